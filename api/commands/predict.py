"""Score each user's target video in a CSV of GIFs, laid out as PHD-GIFs is."""

import argparse
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

from reelpick.commands.common import BAD_INPUT, add_detector_arguments, complain, detector_from
from reelpick.schemas.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("csv", type=Path, metavar="CSV")
    parser.add_argument("--videos", type=Path, required=True, metavar="DIR", help="files named by their ids")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.jsonl", help="one line for each user")
    add_detector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from reelpick.pipelines.gif_table import read_gif_table
    from reelpick.pipelines.outputs import save
    from reelpick.pipelines.predict import predict

    table = read_gif_table(options.csv)
    if options.out.exists() and options.out.samefile(options.csv):
        raise InputError(options.out, "--out would replace the CSV itself")
    detector = detector_from(options)
    track = partial(tqdm, unit="video", delay=1, leave=False, disable=None)
    report = predict(table, options.videos, detector.features, detector.scorer, track)
    for error in report.unreadable:
        complain(error)
    for what, count in report.skipped.items():
        complain(f"skipped {what}: {count}")
    if not report.curves:
        raise InputError(options.csv, f"no user has an is_last row whose video is in {options.videos}")
    lines = (json.dumps({"user_id": user, **asdict(curve)}) + "\n" for user, curve in report.curves.items())
    save(options.out, "".join(lines).encode())
    return BAD_INPUT if report.unreadable else 0

"""Score each user's target video in a CSV of GIFs, laid out as PHD-GIFs is."""

import argparse
import json

from reelpick.commands.common import add_detector_arguments, detector_from, report_gaps
from reelpick.schemas.errors import InputError
from reelpick.schemas.paths import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("csv", type=local_path, metavar="CSV")
    parser.add_argument("--videos", type=local_path, required=True, metavar="DIR", help="files named by their ids")
    parser.add_argument("--out", type=local_path, required=True, metavar="FILE.jsonl", help="one line for each user")
    add_detector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from reelpick.pipelines.datasets.gif_table import read_gif_table
    from reelpick.pipelines.materials import Materials, find_videos
    from reelpick.pipelines.outputs import check_output, save
    from reelpick.pipelines.predict import predict

    data = read_gif_table(options.csv, answers=False)
    check_output(options.out, [options.csv])
    paths, detector = find_videos(options.videos, data), detector_from(options)
    materials = Materials(paths, detector.features, detector.extractor.videos_at_once)
    lines = {
        item.example: json.dumps(
            {"user_id": item.example.user_id, "step_s": item.step_s, "scores": item.scores.round(9).tolist()}
        )
        for item in predict(data, materials, detector.scorer)
    }
    status = report_gaps(materials.unreadable, data)
    if not lines:
        raise InputError(options.csv, f"no user has an is_last row whose video is in {options.videos}")
    save(options.out, "".join(f"{lines[example]}\n" for example in data.examples if example in lines).encode())
    return status

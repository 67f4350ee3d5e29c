"""Cut a video down to its best shots, with their sound."""

import argparse
import json
from dataclasses import asdict

from reelpick.commands.common import add_detector_arguments, complain, detector_from
from reelpick.schemas.errors import InputError
from reelpick.schemas.results import DEFAULT_RATIO


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", metavar="VIDEO")
    add("--out", required=True, metavar="FILE", help="the MP4 to write")
    add("--ratio", type=float, default=DEFAULT_RATIO, help="the most of the video to keep (default: %(default)s)")
    add("--history", nargs="+", action="extend", default=[], metavar="FILE", help="GIFs or clips the viewer made")
    add("--json", action="store_true", help="print one line of JSON")
    add_detector_arguments(parser, categories=True)


def run(options: argparse.Namespace) -> int:
    detector = detector_from(options)
    history = detector.encode_history(options.history)
    summary = detector.summarize(options.video, options.out, history, ratio=options.ratio)
    for warning in [*history.warnings, *([InputError(summary.video, summary.warning)] if summary.warning else [])]:
        complain(warning)
    kept_s = sum(end_s - start_s for start_s, end_s in summary.spans)
    line = f"{summary.path}: {kept_s:.1f} of {summary.duration_s:.1f} s, in {len(summary.spans)} pieces"
    print(json.dumps(asdict(summary)) if options.json else line)
    return 0

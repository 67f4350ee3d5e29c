"""Find the highlights of video files, with no server."""

import argparse
import json
from contextlib import closing
from dataclasses import asdict, replace

from reelpick.commands.common import BAD_INPUT, add_detector_arguments, complain, detector_from
from reelpick.detector import check_history
from reelpick.schemas.errors import InputError
from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_TOP, PREVIEW_FORMATS, Result, Wish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="+", metavar="VIDEO")
    add("--history", nargs="+", action="extend", default=[], metavar="FILE", help="GIFs or clips the viewer made")
    add("--top", type=int, default=DEFAULT_TOP, metavar="N", help="most highlights a video (default: %(default)s)")
    add("--length", type=float, default=DEFAULT_LENGTH_S, metavar="SECONDS", help="of each (default: %(default)g)")
    add("--format", choices=PREVIEW_FORMATS, default="gif", help="of the previews (default: %(default)s)")
    add("--out", metavar="DIR", help="write previews here")
    add("--plot", action="store_true", help="draw the score curve, with thumbnails")
    add("--json", action="store_true", help="print one line of JSON for each video")
    add_detector_arguments(parser, categories=True)


def run(options: argparse.Namespace) -> int:
    wish = Wish(options.top, options.length, options.format)
    check_history(len(options.history))
    detector, refused = detector_from(options), []

    def refuse(error: InputError) -> None:
        complain(error)
        refused.append(error)

    history, outputs = detector.encode_history(options.history, refuse), {"out": options.out, "plot": options.plot}
    for warning in history.warnings:
        complain(warning)
    with closing(detector.detect_many(options.videos, history, **asdict(wish), **outputs, on_error=refuse)) as results:
        for result in results:
            if result.warning:
                complain(InputError(result.video, result.warning))
            print(json.dumps(replace(result, curve=None).to_dict()) if options.json else _describe(result), flush=True)
    return BAD_INPUT if refused else 0


def _describe(result: Result) -> str:
    kind = "personalised" if result.personalised else "no history"
    lines = [f"{result.video}: {result.duration_s:.1f} s, {result.width}x{result.height}, {kind}"]
    lines += [
        f"  {place}. {item.start_s:7.2f} to {item.end_s:7.2f} s  score {item.score:.2f}  {item.preview or ''}".rstrip()
        for place, item in enumerate(result.highlights, 1)
    ]
    lines += [f"  plot: {result.plot}"] if result.plot else []
    return "\n".join(lines)

"""What the commands share."""

import argparse
import sys

from reelpick.detector import Detector
from reelpick.schemas.presets import PRESETS

BAD_INPUT = 2


def complain(message: object) -> None:
    print(f"reelpick: {message}", file=sys.stderr)


def add_detector_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("features")
    group.add_argument("--preset", choices=PRESETS, default="default", help="speed against quality")
    group.add_argument("--backbone", metavar="NAME", help="a Hugging Face model, or a folder that holds one")
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    group.add_argument(
        "--cache", metavar="DIR", default=True, help="where features are kept (default: ~/.cache/reelpick)"
    )
    group.add_argument("--no-cache", dest="cache", action="store_false", help="keep no features")


def detector_from(options: argparse.Namespace) -> Detector:
    return Detector(options.preset, backbone=options.backbone, device=options.device, cache=options.cache)

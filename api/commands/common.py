"""What the commands share."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import TYPE_CHECKING

from reelpick.detector import Detector
from reelpick.schemas.presets import PRESETS
from reelpick.schemas.settings import Settings

if TYPE_CHECKING:
    from reelpick.schemas.examples import DataSet

BAD_INPUT = 2


def complain(message: object) -> None:
    print(f"reelpick: {message}", file=sys.stderr)


def report_gaps(unreadable: Iterable[Exception], *data_sets: "DataSet") -> int:
    """Say what was left out of a data set, and give the exit status."""
    errors = list(unreadable)
    for error in errors:
        complain(error)
    for verb in ("skipped", "kept"):
        for what, count in sum((getattr(data, verb) for data in data_sets), Counter[str]()).items():
            complain(f"{verb} {what}: {count}")
    return BAD_INPUT if errors else 0


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def add_settings(parser: argparse.ArgumentParser, *groups: str) -> None:
    parser.epilog = "Each option in a group is also a variable: --kafka-prefix is REELPICK_KAFKA_PREFIX."
    for group in groups:
        add = parser.add_argument_group(group).add_argument
        for option in (option for option in fields(Settings) if option.metadata["group"] == group):
            among = f": {', '.join(option.metadata['among'])}" if option.metadata["among"] else ""
            add(
                f"--{option.name.replace('_', '-')}",
                action="append" if isinstance(option.default, tuple) else "store",
                metavar=option.metadata["metavar"],
                help=option.metadata["help"] + among + (f" (default: {option.default})" if option.default else ""),
            )


def add_feature_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("features").add_argument
    add("--preset", choices=PRESETS, help="speed against quality; a trained model brings its own")
    add("--backbone", metavar="NAME", help="a Hugging Face model, or a folder that holds one")
    add("--device", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    add("--cache", metavar="DIR", default=True, help="where features are kept (default: ~/.cache/reelpick)")
    add("--no-cache", dest="cache", action="store_false", help="keep no features")


def add_detector_arguments(parser: argparse.ArgumentParser, *, categories: bool = False, also: str = "") -> None:
    parser.add_argument("--model", help=f"a trained model's folder{also} (default: the untrained model)")
    parser.set_defaults(category_model=None)
    if categories:
        parser.add_argument("--category-model", metavar="MODEL", help="supplies the generic part of the score")
    add_feature_arguments(parser)


def detector_from(options: argparse.Namespace) -> Detector:
    names = ("model", "category_model", "backbone", "device", "cache")
    return Detector(options.preset, **{name: getattr(options, name) for name in names})

"""Run the HTTP service on this machine, with nothing else to install."""

import argparse
from dataclasses import fields

from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each option is also a variable, such as REELPICK_PORT. Requests need the token in REELPICK_TOKEN, "
        "or else the one generated into the data folder."
    )
    for option in fields(Settings):
        parser.add_argument(
            f"--{option.name.replace('_', '-')}",
            action="append" if isinstance(option.default, tuple) else "store",
            metavar=option.metadata["metavar"],
            help=option.metadata["help"] + (f" (default: {option.default})" if option.default else ""),
        )


def run(options: argparse.Namespace) -> int:
    settings = Settings.read(vars(options))
    from reelpick.services.launch import serve_until_stopped

    serve_until_stopped(settings)
    return 0

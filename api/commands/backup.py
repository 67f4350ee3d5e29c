"""Copy a service's database and files, while it runs."""

import argparse

from reelpick.commands.common import add_settings
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("place", metavar="BACKUP", help="a folder, or a URI such as s3://bucket/prefix")
    add_settings(parser, "storage")


def run(options: argparse.Namespace) -> int:
    from reelpick.storage.backup import back_up
    from reelpick.storage.bucket import open_bucket
    from reelpick.storage.store import Store

    videos = back_up(Store.existing(Settings.read(vars(options))), open_bucket(options.place))
    print(f"videos backed up: {videos}")
    return 0

"""Fill a new data folder or database from a backup."""

import argparse
import sys

from reelpick.commands.common import add_settings
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("place", metavar="BACKUP", help="a folder, or a URI such as s3://bucket/prefix")
    add_settings(parser, "storage")


def run(options: argparse.Namespace) -> int:
    from reelpick.storage.bucket import open_bucket
    from reelpick.storage.restore import restore
    from reelpick.storage.store import Store

    for video_id in restore(open_bucket(options.place), Store.create(Settings.read(vars(options)))):
        warning = f"video {video_id!r} was replaced or deleted while the backup was made, and is restored as deleted"
        print(f"reelpick: warning: {warning}", file=sys.stderr)
    print("restored")
    return 0

"""Load a platform's existing videos or GIFs from CSV or Parquet, behind live traffic."""

import argparse

from reelpick.commands.common import BAD_INPUT, add_settings, complain
from reelpick.schemas.paths import local_path
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("videos", "gifs"))
    parser.add_argument("table", type=local_path, metavar="FILE", help="with the fields of the Kafka events as columns")
    add_settings(parser, "storage", "uploads")


def run(options: argparse.Namespace) -> int:
    from reelpick.pipelines.backfill import backfill
    from reelpick.pipelines.fetch import Fetcher
    from reelpick.storage.store import Store

    settings, refused = Settings.read(vars(options)).with_absolute_paths(), 0

    def refuse(error: Exception) -> None:
        nonlocal refused
        refused += 1
        complain(error)

    store, fetcher = Store.existing(settings), Fetcher(settings.allow)
    applied = backfill(store, fetcher, options.kind, options.table, refuse, warn=complain)
    print(f"{options.kind} applied: {applied}, refused: {refused}")
    return BAD_INPUT if refused else 0

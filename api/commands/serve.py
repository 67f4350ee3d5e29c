"""Run the service: on this machine with nothing else to install, or with Kafka, PostgreSQL, S3 and a Ray cluster."""

import argparse

from reelpick.commands.common import add_settings
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "storage", "uploads", "model", "extractor", "HTTP", "replicas", "Kafka")
    parser.epilog = f"{parser.epilog} Requests need the token in REELPICK_TOKEN, or else the one in the data folder."


def run(options: argparse.Namespace) -> int:
    settings = Settings.read(vars(options))
    from reelpick.services.launch import serve_until_stopped

    serve_until_stopped(settings)
    return 0

"""Run the service: on this machine with nothing else to install, or with Kafka, PostgreSQL, S3 and a Ray cluster."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from reelpick.commands.common import add_settings
from reelpick.commands.process import run_supervised
from reelpick.schemas.settings import Settings

if TYPE_CHECKING:
    from reelpick.pipelines.supervisor import Supervisor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "storage", "uploads", "model", "extractor", "HTTP", "replicas", "Kafka")
    parser.epilog = f"{parser.epilog} Requests need the token in REELPICK_TOKEN, or else the one in the data folder."


def run(options: argparse.Namespace) -> int:
    return run_supervised(partial(_serve, Settings.read(vars(options))), stopping_is_success=True)


def _serve(settings: Settings, supervisor: "Supervisor") -> int:
    from reelpick.services.launch import serve_until_stopped

    serve_until_stopped(settings, supervisor)

"""List the Kafka events that were refused, or send them back to their topics."""

import argparse
import json
from typing import Any

from reelpick.commands.common import add_settings
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "replay"), help="each covers those that have not been replayed")
    add_settings(parser, "Kafka")


def run(options: argparse.Namespace) -> int:
    from reelpick.services.kafka.broker import Broker
    from reelpick.services.kafka.dead import go_through

    def show(letter: dict[str, Any]) -> None:
        print(json.dumps({name: letter[name] for name in ("topic", "partition", "offset", "reason")}))

    go_through(Broker(Settings.read(vars(options))), show, replay=options.action == "replay")
    return 0

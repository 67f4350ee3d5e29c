"""Send one event to Kafka, as a platform would."""

import argparse
import os
import uuid
from contextlib import closing
from datetime import UTC, datetime

from reelpick.commands.common import add_settings
from reelpick.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="what", required=True, metavar="EVENT")
    upload = kinds.add_parser("upload", help="a video to process")
    upload.add_argument("video_id", metavar="VIDEO")
    upload.add_argument("uri", metavar="URI", help="or a path, under a root that the service allows")
    upload.add_argument("--category")
    upload.add_argument("--recommendable", action="store_true")
    gif = kinds.add_parser("gif", help="a span that a user cut")
    for name, metavar in {
        "user_id": "USER",
        "gif_id": "GIF",
        "video_id": "VIDEO",
        "start_s": "START",
        "end_s": "END",
    }.items():
        gif.add_argument(name, metavar=metavar)
    gif.add_argument("--created-at", metavar="TIME", help="such as 2027-01-31T12:00Z (default: now)")
    deletion = kinds.add_parser("deletion", help="of a video, of a user, or of one of a user's GIFs")
    whose = deletion.add_mutually_exclusive_group(required=True)
    whose.add_argument("--video", dest="video_id", metavar="VIDEO")
    whose.add_argument("--user", dest="user_id", metavar="USER")
    deletion.add_argument("--gif", dest="gif_id", metavar="GIF")
    for command in (upload, gif, deletion):
        command.add_argument("--event-id", metavar="ID", help="(default: a new one)")
        command.add_argument("--occurred-at", metavar="TIME", help="(default: now)")
        add_settings(command, "Kafka")


def run(options: argparse.Namespace) -> int:
    from reelpick.services.kafka.broker import Broker
    from reelpick.services.kafka.framing import DELETIONS, GIFS, UPLOADS
    from reelpick.services.kafka.records import to_event

    given = {name: value for name, value in vars(options).items() if value is not None}
    record = {"event_id": uuid.uuid4().hex, "occurred_at": datetime.now(UTC)} | given
    record["kind"] = "gif" if "gif_id" in given else "user" if "user_id" in given else "video"
    if options.what == "upload" and "://" not in options.uri:
        record["uri"] = os.path.abspath(options.uri)
    event = to_event({"upload": UPLOADS, "gif": GIFS, "deletion": DELETIONS}[options.what], record)
    broker = Broker(Settings.read(given))
    broker.create_topics()
    with broker.explaining(), closing(broker.producer()) as producer:
        producer.publish([event])
    print(event.event_id)
    return 0

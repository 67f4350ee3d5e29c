"""The rows of `everything.py` that a running service answers from what it has stored."""

import itertools
import json
import random
import time
from contextlib import closing
from dataclasses import replace

from serving import Client, empty_deployment, nothing
from speed_table import STOCKED, VIDEO_S, Bench, python, reelpick_command
from stream import committed_by
from timing import best_s
from topics import partitions_of

from reelpick.schemas.events import GifCreated
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import GIFS

USERS, REQUESTS = 60, 50  # For each size.
BARE_PRODUCER = """
import sys, kafka
kafka.KafkaProducer(bootstrap_servers=sys.argv[1]).send("events.dead", b"").get()
"""
draw, numbers = random.Random(0), itertools.count()


def span() -> dict:
    start_s = draw.uniform(0, 0.8 * VIDEO_S - 3)
    return {"video_id": str(draw.randrange(STOCKED)), "start_s": start_s, "end_s": start_s + 3}


def measure(bench: Bench) -> None:
    service = bench.service
    for size, count in bench.sizes(1000, 10_000, 100_000):
        events(bench, size, count)
    floor_s = best_s(python, "-c", BARE_PRODUCER, bench.settings.kafka)
    send_s = best_s(reelpick_command, "send", "gif", "u", "g", "0", 1, 2, f"--kafka={bench.settings.kafka}")
    bench.add("Sending an event", "Command", "Floor: a bare producer", bench.options.sizes[0], floor_s, send_s)
    with empty_deployment(bench.folder) as empty:
        for size, scale in bench.sizes(1, 10, 100):
            routes(bench, size, scale, empty, Client(service.port, service.api.headers["Authorization"]))


def send(bench: Bench, users: list[str]) -> float:
    """A GIF for each. Gives the time from the first being sent to the last being committed."""
    done = committed_by(bench.broker, "reelpick")
    gifs = [GifCreated(user_id=user, gif_id=str(next(numbers)), **span()) for user in users]
    with closing(bench.broker.producer()) as producer, closing(bench.broker.consumer(None)) as consumer:
        wanted, start = (
            sum(consumer.end_offsets(partitions_of(bench.broker, consumer, GIFS)).values()) + len(gifs),
            time.perf_counter(),
        )
        for at in range(0, len(gifs), 1000):
            producer.publish(gifs[at : at + 1000])
    while done() < wanted:
        time.sleep(0.05)
    return time.perf_counter() - start


def events(bench: Bench, size: str, count: int) -> None:
    """The floor sends as many again, under another prefix, and only decodes them."""
    ours_s = send(bench, [f"{size} {draw.randrange(count // 10)}" for _ in range(count)])
    broker = Broker(replace(bench.settings, kafka_prefix=f"{size}."))
    broker.create_topics()
    gifs = [GifCreated(user_id=str(number), gif_id="1", **span()) for number in range(count)]
    with closing(broker.producer()) as producer, closing(broker.consumer("floor")) as consumer:
        consumer.assign(partitions_of(broker, consumer, GIFS))
        start, seen = time.perf_counter(), 0
        for at in range(0, count, 1000):
            producer.publish(gifs[at : at + 1000])
        while seen < count:
            seen += len(
                [broker.framing.decode(GIFS, m.value) for batch in consumer.poll(200, 500).values() for m in batch]
            )
            consumer.commit()
        bench.add("GIFs into z_h", "Kafka", "Floor: send, decode, commit", size, time.perf_counter() - start, ours_s)


def routes(bench: Bench, size: str, scale: int, empty: Client, ours: Client) -> None:
    """Each user has `scale` GIFs. A page or a list of neighbours has `scale` entries, and a batch five times that."""
    users = [f"{size}{number}" for number in range(USERS)]
    send(bench, users * scale)
    leaving = iter(users)

    def of_user(method: str, rest: str, body=lambda: None):
        return lambda: (
            method,
            f"/v1/users/{draw.choice(users)}{rest.format(draw.randrange(STOCKED), next(numbers))}",
            (made := body()) and json.dumps(made),
        )

    requests = {
        "`highlights`": of_user("GET", "/videos/{}/highlights"),
        "`previews`": of_user(
            "POST", "/previews", lambda: {"video_ids": list(map(str, draw.sample(range(STOCKED), 5 * scale)))}
        ),
        "`feed`": of_user("GET", f"/feed?top={scale}"),
        "`similar`": of_user("GET", f"/similar?top={scale}"),
        "`audience`": lambda: ("GET", f"/v1/videos/{draw.randrange(STOCKED)}/audience?top={scale}", None),
        "A user's record": of_user("GET", ""),
        "A GIF into z_h": of_user("PUT", "/gifs/{1}", span),
        "Erasing a user": lambda: ("DELETE", f"/v1/users/{next(leaving)}", None),
    }
    ours.times(requests["`highlights`"], 4 * USERS)  # Brings the users into memory,
    ours.times(requests["`previews`"], 400 // scale)  # and the videos.
    for name, request in requests.items():
        times = (client.median_ms(each, REQUESTS) / 1000 for client, each in ((empty, nothing), (ours, request)))
        bench.add(name, "HTTP", "Floor: an empty deployment", size, *times)

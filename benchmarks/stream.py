"""GIF events through Kafka into a real service on PostgreSQL, beside a consumer that only decodes and commits.

It starts all three on loopback. The users are simulated, with history lengths drawn from a PHD-GIFs table. The videos'
features are random, since no time depends on their values, and there are more of them than a replica keeps in memory.
"""

import argparse
import gc
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from stock import stock_videos

from reelpick.pipelines.datasets import read_labels
from reelpick.schemas.events import GifCreated
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import GIFS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from backends import state_of
from running import Running, eventually
from servers import Kafka, Postgres
from topics import partitions_of

VIDEO_S = 180
PROBE_EVERY, POLL_S = 20, 0.02  # The probes share the two cores. Polling less often only adds to what they measure.


class Load:
    def __init__(self, broker: Broker, lengths: Sequence[int], options: argparse.Namespace) -> None:
        self.broker, self.options, self.draw, self.made = broker, options, random.Random(0), 0
        self.owners = [user for user in range(options.users) for _ in range(self.draw.choice(lengths))]
        self.draw.shuffle(self.owners)
        self.producer = broker.producer()

    def message(self, user: int) -> tuple[str, bytes, bytes]:
        self.made += 1
        start_s, video = self.draw.uniform(0, 0.8 * VIDEO_S - 3), self.draw.randrange(self.options.videos)
        event = GifCreated(
            user_id=str(user), gif_id=str(self.made), video_id=str(video), start_s=start_s, end_s=start_s + 3
        )
        return GIFS, event.user_id.encode(), self.broker.framing.encode(GIFS, event.model_dump())

    def paced(self, rate: int, seconds: int, per_call: int) -> Iterator[list[tuple[str, bytes, bytes]]]:
        """Users make more GIFs in proportion to those that they have, so the long histories are the busy ones."""
        messages = [self.message(self.draw.choice(self.owners)) for _ in range(rate * seconds)]
        start = time.perf_counter()
        for at in range(0, len(messages), per_call):
            time.sleep(max(start + at / rate - time.perf_counter(), 0))
            yield messages[at : at + per_call]


def committed_by(broker: Broker, group: str) -> Callable[[], int]:
    consumer = broker.consumer(group)
    partitions = partitions_of(broker, consumer, GIFS)
    return lambda: sum(consumer.committed(partition) or 0 for partition in partitions)


def percentiles(seconds: Sequence[float]) -> str:
    median, worst = 1000 * np.percentile(seconds, [50, 99])
    return f"median {median:.0f} ms, p99 {worst:.0f} ms, at most {1000 * max(seconds):.0f} ms, of {len(seconds)}"


def measure_service(load: Load, service: Running) -> None:
    done, (consumer,) = committed_by(load.broker, "reelpick"), service.replicas("Consumer")
    first, start, memory = eventually(done, pause_s=0.2), time.perf_counter(), {}
    while (count := done()) < load.made:
        memory.setdefault(10 * count // load.made, consumer.memory_info().rss >> 20)
        time.sleep(0.5)
    print(f"reelpick, a backlog of {load.made}: {(load.made - first) / (time.perf_counter() - start):.0f} a second")
    print(f"  the consumer's memory at each tenth, MiB: {list(memory.values())}", flush=True)

    behind, before, sent, start = [], load.made, 0, 0.0
    for number, messages in enumerate(load.paced(1000, load.options.seconds, 50)):
        start = start or time.perf_counter()
        load.producer.send(messages)
        sent += len(messages)
        if number % 100 == 99:
            behind.append(before + sent - done())
    sending_s = time.perf_counter() - start
    eventually(lambda: done() == load.made, pause_s=0.1)
    print(f"reelpick, {sent} sent in {sending_s:.1f} s: all durable after {time.perf_counter() - start:.1f} s")
    print(f"  uncommitted every 5 s: {behind}; memory {consumer.memory_info().rss >> 20} MiB", flush=True)

    def probe(message: tuple[str, bytes, bytes]) -> float:
        def curve() -> object:
            return service.highlights(message[1].decode(), "0", curve=True, top=1)["curve"]

        before, start = curve(), time.perf_counter()
        load.producer.send([message])
        eventually(lambda: curve() != before, 30, POLL_S)
        return time.perf_counter() - start

    gc.freeze()  # Or this process's own pauses would be counted.
    with ThreadPoolExecutor(32) as pool:
        probes, paced = [], load.paced(100, load.options.seconds, 1)
        for number, (message,) in enumerate(paced):
            if number % PROBE_EVERY:
                pool.submit(load.producer.send, [message])
            else:
                probes.append(pool.submit(probe, message))
        print(f"reelpick, 100 a second, to a changed answer: {percentiles([each.result() for each in probes])}")
    eventually(lambda: done() == load.made, pause_s=0.2)
    print(f"  memory {consumer.memory_info().rss >> 20} MiB", flush=True)


def measure_floor(load: Load) -> None:
    delays, count = [], 0
    with closing(load.broker.consumer("floor")) as consumer:
        consumer.subscribe([GIFS])

        def step() -> int:
            messages = [message for batch in consumer.poll(200, 500).values() for message in batch]
            for message in messages:
                load.broker.framing.decode(GIFS, message.value)
            if messages:
                consumer.commit()
            delays.extend(time.time() - message.timestamp / 1000 for message in messages)
            return len(messages)

        count = first = eventually(step)
        start = time.perf_counter()
        while count < load.made:
            count += step()
        print(f"floor, a backlog of {count}: {(count - first) / (time.perf_counter() - start):.0f} a second")
        delays.clear()
        sender = threading.Thread(target=lambda: [load.producer.send(each) for each in load.paced(100, 10, 1)])
        sender.start()
        while sender.is_alive():
            step()
        print(f"floor, 100 a second, to a commit: {percentiles(delays)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, help="a CSV file of PHD-GIFs")
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--videos", type=int, default=2000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    lengths = [len(example.history) for example in read_labels(options.labels).examples if example.history]
    with Postgres() as postgres, Kafka() as kafka, tempfile.TemporaryDirectory() as folder:
        places = {"database": postgres.new_database(), "files": f"{folder}/files", "kafka": kafka.address}
        store, broker = stock_videos(Settings(**places), options.videos, VIDEO_S), Broker(Settings(**places))
        broker.create_topics()
        load = Load(broker, lengths, options)
        for at in range(0, len(load.owners), 5000):
            load.producer.send(map(load.message, load.owners[at : at + 5000]))
        arguments = [f"--{name}={value}" for name, value in places.items()]
        with Running(Path(folder, "data"), *arguments) as service:
            measure_service(load, service)
        assert len(state_of(store)[1]) == options.users, "a z_h is missing or out of date"
        measure_floor(load)


if __name__ == "__main__":
    main()

"""The read path over HTTP, beside an empty Ray Serve deployment. It starts both, on loopback.

There are 100,000 videos of about three minutes, with random features. `highlights` and `previews` ask about the 300
that the simulated users cut from, which a replica keeps in memory. `feed` reads from disk, unless its
users are few enough for their pages to stay in memory, as the 16 with long histories are. No answer is cached.
"""

import argparse
import http.client
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from inputs import Case, add_input_arguments, make_input
from stock import multiply_videos, stock_videos

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.schemas.events import GifCreated
from reelpick.schemas.settings import Settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import Running, free_port, kill_family

VIDEO_S, IN_MEMORY, USERS, KEEN_USERS = 180, 300, 200, 16
EMPTY = """
import pathlib, signal, sys
from reelpick.pipelines.local_ray import isolate_ray, local_ray
isolate_ray(pathlib.Path(sys.argv[1]))
from ray import serve
with local_ray(0, show_logs=False):
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])}, logging_config=quiet)
    serve.run(serve.deployment(lambda request: "", name="Empty", max_ongoing_requests=256, logging_config=quiet).bind())
    print("ready", flush=True)
    signal.pause()
"""
draw = random.Random(0)
Request = Callable[[], tuple[str, str, str | None]]  # Makes a method, a path and a body.


class Client:
    """As light as can be, since it shares the cores."""

    def __init__(self, port: int, token: str = "") -> None:
        self.port, self.headers = port, {"Authorization": token, "Content-Type": "application/json"}

    def times(self, request: Request, count: int) -> list[float]:
        connection, times = http.client.HTTPConnection("127.0.0.1", self.port), []
        for method, path, body in [request() for _ in range(count)]:
            start = time.perf_counter()
            connection.request(method, path, body and body.encode(), self.headers)
            answer = connection.getresponse()
            assert answer.status < 300, answer.read()
            answer.read()
            times.append(1000 * (time.perf_counter() - start))
        return times

    def median_ms(self, request: Request, count: int = 100) -> float:
        return statistics.median(self.times(request, count))

    def throughput(self, request: Request) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.times, [request] * 8, [80] * 8))
        return 640 / (time.perf_counter() - start)


@contextmanager
def empty_deployment(folder: Path) -> Iterator[Client]:
    command = [sys.executable, "-c", EMPTY, str(folder / "home"), str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as peer:
        try:
            assert peer.stdout.readline() == "ready\n"
            Client(port).times(nothing, 200)
            yield Client(port)
        finally:
            kill_family(peer.pid)


def requests_of(users: list[str]) -> dict[str, Request]:
    in_turn = itertools.cycle(users)

    def fifty() -> str:
        return json.dumps({"video_ids": list(map(str, draw.sample(range(IN_MEMORY), 50)))})

    return {
        "highlights": lambda: (
            "GET",
            f"/v1/users/{draw.choice(users)}/videos/{draw.randrange(IN_MEMORY)}/highlights",
            None,
        ),
        "previews": lambda: ("POST", f"/v1/users/{draw.choice(users)}/previews", fifty()),
        "feed": lambda: ("GET", f"/v1/users/{next(in_turn)}/feed", None),
    }


def nothing() -> tuple[str, str, None]:
    return "GET", "/", None


def compare(title: str, empty: Client, ours: Client, users: list[str], rounds: int) -> None:
    """The two take turns, and each figure is the median of its rounds."""
    requests = requests_of(users)
    ours.throughput(requests["highlights"])  # Brings the users and the videos into memory.
    ours.times(requests["previews"], 30)
    for name, request in requests.items():
        method, unit = (Client.throughput, "a second") if name == "highlights" else (Client.median_ms, "ms")
        more = () if name == "highlights" else (60,)
        pairs = [(method(empty, nothing), method(ours, request, *more)) for _ in range(rounds)]
        floor, figure = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {title} | {name} | {floor:.1f} {unit} | {figure:.1f} | {figure / floor:.2f} |", flush=True)


def fill(data: Path, videos: int) -> None:
    store = stock_videos(Settings(data=str(data)), IN_MEMORY, VIDEO_S)
    multiply_videos(store, IN_MEMORY, videos)
    editions = Editions(store)
    for user, count in [(f"u{n}", 10) for n in range(USERS)] + [(f"keen{n}", 1347) for n in range(KEEN_USERS)]:
        spans = [(str(draw.randrange(IN_MEMORY)), draw.uniform(0, 0.8 * VIDEO_S - 3)) for _ in range(count)]
        gifs = [
            GifCreated(user_id=user, gif_id=str(n), video_id=v, start_s=s, end_s=s + 3)
            for n, (v, s) in enumerate(spans)
        ]
        apply_events(store, editions, gifs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_input_arguments(parser)
    parser.add_argument("--videos", type=int, default=100_000)
    options = parser.parse_args()
    clip = make_input(Case("1080p", "H.264", "short"), options.footage, options.inputs, 60)
    usual, keen = [f"u{n}" for n in range(USERS)], [f"keen{n}" for n in range(KEEN_USERS)]
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder, "data"), options.videos)
        with empty_deployment(Path(folder)) as empty, Running(Path(folder, "data")) as service:
            ours, (detector,) = Client(service.port, service.api.headers["Authorization"]), service.replicas("Detector")
            while detector.cpu_percent(2) > 50:  # Its index is growing.
                pass
            print("| Case | Route | Empty deployment | reelpick | Ratio |\n|---|---|--:|--:|--:|")
            compare("10 GIFs", empty, ours, usual, 3)
            compare("1,347 GIFs", empty, ours, keen, 2)
            for user in ("u0", "keen0"):
                service.cut(user, "new", "0", 1, 2)
                first_ms = ours.median_ms(requests_of([user])["previews"], 1)
                print(f"previews just after a GIF of {user}: {first_ms:.0f} ms")
            measure_images(service, ours, clip)
            for number in range(12):
                service.api.put(f"/v1/videos/upload{number}", content=clip.read_bytes() + bytes(8 + number))
            compare("During uploads", empty, ours, usual, 1)
            assert service.status("upload11") != "ready", "the uploads ended too soon"
            print(f"the detector's memory: {detector.memory_info().rss / 2**30:.1f} GiB")


def measure_images(service: Running, ours: Client, clip: Path) -> None:
    service.upload("real", clip)
    service.settled("real")
    for format in ("gif", "webp", "mp4"):
        url = urlsplit(service.highlights("u1", "real", format=format)["highlights"][0]["preview"])
        size = len(service.api.get(url.geturl()).content)
        warm = ours.median_ms(lambda url=url: ("GET", f"{url.path}?{url.query}", None), 30)
        print(f"{format} bytes, once rendered from 1080p: {warm:.1f} ms, {size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()

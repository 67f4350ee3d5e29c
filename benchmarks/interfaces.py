"""The main job through Python, the command line and HTTP, on a small and a large input. It starts Ray."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from inputs import Case, add_input_arguments, make_input

import reelpick

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from demo import service, upload

PLAIN_SCRIPT = """
import sys
from pathlib import Path
from peers import EagerBackbone, ffmpeg_pipe
from reelpick.schemas.presets import PRESETS
backbone = EagerBackbone(PRESETS["default"])
features = [backbone(batch) for batch in ffmpeg_pipe(Path(sys.argv[1]), PRESETS["default"])]
"""


def report(what: str, work: Callable[[int], object], repeats: int = 1) -> None:
    times = []
    for index in range(repeats):
        start = time.perf_counter()
        work(index)
        times.append(time.perf_counter() - start)
    print(f"| {what} | {statistics.median(times) * 1e3:,.1f} |", flush=True)


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL, cwd=sys.path[0])


def without_a_server(name: str, video: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        report(f"{name}: plain script, whole process", lambda _: python("-c", PLAIN_SCRIPT, video))
        report(
            f"{name}: `detect`, whole process", lambda _: python("-m", "reelpick.cli", "detect", video, "--no-cache")
        )
        detector = reelpick.Detector(cache=cache)
        report(f"{name}: Python, first call", lambda _: detector.detect(video))
        report(f"{name}: Python, features cached", lambda _: detector.detect(video), 5)


def over_http(api, name: str, video: Path) -> None:
    """`serving.py` and `stream.py` time the rest of the service."""
    report(f"{name}: HTTP, upload to ready", lambda _: upload(api, name, video))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser)
    options = parser.parse_args()
    videos = {
        "10 s of 360p": make_input(Case("360p", "H.264", "short"), options.footage, options.inputs, 10).resolve(),
        "60 s of 1080p": make_input(Case("1080p", "H.264", "short"), options.footage, options.inputs, 60).resolve(),
    }
    print("| Work | Median (ms) |\n|---|--:|")
    report("`--help`", lambda _: python("-m", "reelpick.cli", "--help"), 5)
    for name, video in videos.items():
        without_a_server(name, video)
    with tempfile.TemporaryDirectory() as data, service(data) as api:
        for name, video in videos.items():
            over_http(api, name, video)


if __name__ == "__main__":
    main()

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
    def cut(index: int) -> None:
        span = {"video_id": name, "start_s": index / 4, "end_s": index / 4 + 3}
        api.put(f"/v1/users/{name}/gifs/{index}", json=span).raise_for_status()

    def highlights(_: int) -> dict:
        return api.get(f"/v1/users/{name}/videos/{name}/highlights").raise_for_status().json()

    def previews(_: int) -> None:
        api.post(f"/v1/users/{name}/previews", json={"video_ids": [name] * 50}).raise_for_status()

    report(f"{name}: HTTP, upload to ready", lambda _: upload(api, name, video))
    report(f"{name}: HTTP, a new GIF (1 to 20 in the history)", cut, 20)
    report(f"{name}: HTTP, highlights", highlights, 200)
    report(f"{name}: HTTP, `previews` of it 50 times", previews, 30)
    url = highlights(0)["highlights"][0]["preview"]
    report(f"{name}: HTTP, GIF bytes, first time", lambda _: api.get(url).raise_for_status())
    report(f"{name}: HTTP, GIF bytes, cached", lambda _: api.get(url).raise_for_status(), 20)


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
        report("HTTP, `/healthz`", lambda _: api.get("/healthz").raise_for_status(), 200)
        for name, video in videos.items():
            over_http(api, name, video)


if __name__ == "__main__":
    main()

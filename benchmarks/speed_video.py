"""The rows of `everything.py` that decode: highlights from a file, histories from files, previews and summaries."""

import shutil
import time
from contextlib import closing
from pathlib import Path

from inputs import Case, make_input
from peers import EagerBackbone, ffmpeg_pipe
from previews import ffmpeg, recipe
from speed_table import Bench, python, reelpick_command
from timing import best_s
from topics import partitions_of

import reelpick
from reelpick.media.preview import render_preview
from reelpick.schemas.events import VideoUploaded
from reelpick.schemas.presets import PRESETS
from reelpick.schemas.results import PREVIEW_FORMATS
from reelpick.services.kafka.framing import READY

PLAIN_SCRIPT = """
import sys, time
from pathlib import Path
from peers import EagerBackbone, ffmpeg_pipe
from reelpick.schemas.presets import PRESETS
backbone, start = EagerBackbone(PRESETS["default"]), time.perf_counter()
features = [backbone(batch) for batch in ffmpeg_pipe(Path(sys.argv[1]), PRESETS["default"])]
print(time.perf_counter() - start)
"""


def measure(bench: Bench) -> None:
    cache, videos = bench.folder / "cache", {}
    for size, (side, length_s) in bench.sizes(("360p", 10), ("1080p", 60), ("1080p", 600)):
        videos[size] = make_input(
            Case(side, "H.264", "short"), bench.options.footage, bench.options.inputs, length_s
        ).resolve()
    floor_s, help_s = best_s(python, "-c", "pass", repeats=5), best_s(reelpick_command, "--help", repeats=5)
    bench.add("`--help`", "Command", "Floor: Python starting", bench.options.sizes[0], floor_s, help_s)
    detector, torch_s = reelpick.Detector(cache=cache), best_s(python, "-c", "import torch", repeats=2)
    detector.extractor.load()
    loaded_s = {size: detect(bench, size, video, detector) for size, video in videos.items()}
    histories(bench, videos[bench.options.sizes[0]])
    for size, video in videos.items():
        previews(bench, size, video, detector, cache, torch_s)
        summaries(bench, size, video, detector, cache, torch_s)
    for size, video in videos.items():  # Last, so that the service takes no time from the rows above.
        uploads(bench, size, video, loaded_s[size])
        served_previews(bench, size, video)


def detect(bench: Bench, size: str, video: Path, detector: reelpick.Detector) -> float:
    """Gives the plain script's time once its backbone is loaded."""
    start = time.perf_counter()
    loaded_s = float(python("-c", PLAIN_SCRIPT, video))
    whole_s, ours_s = time.perf_counter() - start, best_s(reelpick_command, "detect", video, "--no-cache")
    bench.add("Highlights of a file", "Command", "Plain script, whole process", size, whole_s, ours_s)
    bench.add("Highlights of a file", "Python", "Plain script, loaded", size, loaded_s, best_s(detector.detect, video))
    return loaded_s


def uploads(bench: Bench, size: str, video: Path, loaded_s: float) -> None:
    service, broker = bench.service, bench.broker

    def over_http() -> None:
        with video.open("rb") as file:
            service.api.put(f"/v1/videos/{size}", content=file).raise_for_status()
        while (status := service.status(size)) != "ready":
            assert status != "failed"
            time.sleep(0.1)

    bench.add("Highlights of a file", "HTTP", "Plain script, loaded", size, loaded_s, best_s(over_http))
    with Path(shutil.copy(video, bench.folder / size)).open("ab") as other:  # Other bytes, or it would not be decoded.
        other.write(bytes(8))
    with closing(broker.consumer(None)) as results, closing(broker.producer()) as producer:
        results.assign(partitions_of(broker, results, READY))

        def over_kafka() -> None:
            producer.publish([VideoUploaded(video_id=f"k-{size}", uri=str(bench.folder / size))])
            while not any(m.key.decode() == f"k-{size}" for batch in results.poll(1000).values() for m in batch):
                pass

        bench.add("Highlights of a file", "Kafka", "Plain script, loaded", size, loaded_s, best_s(over_kafka))
    assert service.status(f"k-{size}") == "ready"


def histories(bench: Bench, video: Path) -> None:
    eager, detector, sizes = EagerBackbone(PRESETS["default"]), reelpick.Detector(cache=False), bench.sizes(1, 10, 100)
    detector.extractor.load()
    gifs = [bench.folder / f"{number}.gif" for number in range(max(count for _, count in sizes))]
    for number, path in enumerate(gifs):
        path.write_bytes(render_preview(video, number * 0.08, number * 0.08 + 2, "gif"))

    def plainly(paths: list[Path]) -> list:
        return [eager(batch).mean(0) for path in paths for batch in ffmpeg_pipe(path, PRESETS["default"])]

    for size, count in sizes:
        times = (best_s(work, gifs[:count], repeats=1 + (count == 1)) for work in (plainly, detector.encode_history))
        bench.add("History from GIF files", "Python", "Plain script, loaded", size, *times)


def previews(bench: Bench, size: str, video: Path, detector: reelpick.Detector, cache: Path, torch_s: float) -> None:
    """From cached features, so that the time is the preview's."""
    (best,), out = detector.detect(video, top=1).highlights, bench.folder / "out"
    for format in PREVIEW_FORMATS:
        theirs_s = best_s(
            recipe, video, best.start_s, bench.folder / f"theirs.{format}", best.end_s - best.start_s, repeats=2
        )
        ours_s = best_s(lambda format=format: detector.detect(video, top=1, format=format, out=out), repeats=2)
        bench.add(f"Preview, {format}", "Python", "ffmpeg", size, theirs_s, ours_s)
        ours_s = best_s(
            reelpick_command, "detect", video, "--top=1", f"--format={format}", f"--cache={cache}", f"--out={out}"
        )
        bench.add(f"Preview, {format}", "Command", "Importing torch, then ffmpeg", size, torch_s + theirs_s, ours_s)


def served_previews(bench: Bench, size: str, video: Path) -> None:
    for format in PREVIEW_FORMATS:
        theirs_s = ours_s = 0.0
        spans = bench.service.highlights("anyone", size, format=format)["highlights"]
        for span in spans:
            theirs_s += best_s(
                recipe, video, span["start_s"], bench.folder / f"theirs.{format}", span["end_s"] - span["start_s"]
            )
            ours_s += best_s(lambda span=span: bench.service.api.get(span["preview"]).raise_for_status())
        bench.add(f"Preview, {format}", "HTTP, first fetch", "ffmpeg", size, theirs_s / len(spans), ours_s / len(spans))


def summaries(bench: Bench, size: str, video: Path, detector: reelpick.Detector, cache: Path, torch_s: float) -> None:
    out, start = bench.folder / "summary.mp4", time.perf_counter()
    spans = detector.summarize(video, out).spans
    ours_s, pieces = time.perf_counter() - start, [bench.folder / f"piece{number}.mp4" for number in range(len(spans))]

    def plainly() -> None:
        for (start_s, end_s), piece in zip(spans, pieces, strict=True):
            ffmpeg("-ss", start_s, "-to", end_s, "-i", video, "-preset", "veryfast", piece)
        (listing := bench.folder / "pieces.txt").write_text("".join(f"file {piece.name}\n" for piece in pieces))
        ffmpeg("-f", "concat", "-i", listing, "-c", "copy", "-movflags", "+faststart", out)

    bench.add("Summary", "Python", "ffmpeg", size, theirs_s := best_s(plainly), ours_s)
    ours_s = best_s(reelpick_command, "summarize", video, f"--cache={cache}", f"--out={out}")
    bench.add("Summary", "Command", "Importing torch, then ffmpeg", size, torch_s + theirs_s, ours_s)

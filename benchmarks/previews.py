"""A three-second preview in each format, beside the ffmpeg command at the same size and rate."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from reelpick.media import timeline
from reelpick.media.preview import render_preview

START_S, LENGTH_S, REPEATS = 1, 3, 3


def ffmpeg(*arguments: object) -> str:
    command = ["ffmpeg", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def picture(side: int, rate: str) -> str:
    fit = f"'min({side},iw)':'min({side},ih)':force_original_aspect_ratio=decrease:force_divisible_by=2"
    return f"{rate}scale={fit}:flags=bicubic"


def recipe(video: Path, out: Path) -> None:
    source, small = ("-ss", START_S, "-t", LENGTH_S, "-i", video, "-an"), picture(480, "fps=12.5,")
    if out.suffix == ".gif":  # The usual two passes.
        palette = out.with_suffix(".png")
        ffmpeg(*source[:-1], "-vf", f"{small},palettegen", palette)
        ffmpeg(*source[:-1], "-i", palette, "-lavfi", f"{small}[x];[x][1:v]paletteuse", out)
    elif out.suffix == ".webp":
        ffmpeg(*source, "-vf", small, "-pix_fmt", "yuv420p", "-quality", 70, "-compression_level", 2, out)
    else:
        ffmpeg(*source, "-vf", picture(720, ""), "-preset", "veryfast", "-movflags", "+faststart", out)


def ours(video: Path, out: Path) -> None:
    timeline._read.cache_clear()
    out.write_bytes(render_preview(video, START_S, START_S + LENGTH_S, out.suffix[1:]))


def measure(render: Callable[[Path, Path], None], video: Path, out: Path) -> tuple[float, float]:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        render(video, out)
        times.append(time.perf_counter() - start)
    return min(times), out.stat().st_size / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    print("| Input | Format | ffmpeg (s) | reelpick (s) | Gain | ffmpeg (kB) | reelpick (kB) |\n|---|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        for video in parser.parse_args().videos:
            for format in ("gif", "webp", "mp4"):
                theirs_s, theirs_kb = measure(recipe, video, Path(folder, f"theirs.{format}"))
                ours_s, ours_kb = measure(ours, video, Path(folder, f"ours.{format}"))
                figures = f"{theirs_s:.2f} | {ours_s:.2f} | {theirs_s / ours_s:.1f}x | {theirs_kb:.0f} | {ours_kb:.0f}"
                print(f"| {video.name} | {format} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""Encode the benchmarks' inputs from real footage, with the ffmpeg command. They are kept between runs."""

import argparse
import itertools
import subprocess
from dataclasses import dataclass
from pathlib import Path

FPS = 30
ENCODED_S = 10  # Longer inputs repeat these seconds, which costs a decoder the same as new ones.
# Width, height, H.264's bit rate in kb/s, and length in seconds.
SIZES = {"360p": (640, 360, 1000, 20), "1080p": (1920, 1080, 5000, 20), "4K": (3840, 2160, 20000, 20)}
GOPS = {"short": 2 * FPS, "long": 10 * FPS}
# Extension, share of H.264's bit rate, and encoder options. Keyframes keep to the GOP, whatever the cuts.
CODECS = {
    "H.264": ("mp4", 1.0, "-c:v libx264 -preset veryfast -sc_threshold 0"),
    "HEVC": ("mp4", 0.6, "-c:v libx265 -preset superfast -x265-params scenecut=0:log-level=error"),
    "VP9": ("webm", 0.6, "-c:v libvpx-vp9 -deadline realtime -cpu-used 6 -row-mt 1"),
}


@dataclass(frozen=True)
class Case:
    size: str
    codec: str
    gop: str

    def __str__(self) -> str:
        return f"{self.size} {self.codec} {self.gop}"


CASES = [Case(*values) for values in itertools.product(SIZES, CODECS, GOPS)]


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("footage", type=Path, help=f"a real video of {ENCODED_S * FPS} frames or more")
    parser.add_argument("--inputs", type=Path, default=Path("build/benchmark-inputs"), help="where to keep them")


def make_input(case: Case, footage: Path, folder: Path, length_s: int | None = None) -> Path:
    width, height, rate, usual_s = SIZES[case.size]
    extension, share, options = CODECS[case.codec]
    length_s = length_s or usual_s
    stem = f"{footage.stem}-{case.size}-{case.codec}-{case.gop}"
    once, path = folder / f"{stem}.{extension}", folder / f"{stem}-{length_s}s.{extension}"
    # Every frame is a new one: the footage is sped up or slowed to the rate, not padded with repeats.
    picture = f"setpts=N/{FPS}/TB,scale={width}:{height},setsar=1,format=yuv420p"
    gop = GOPS[case.gop]
    settings = f"-an -r {FPS} -frames:v {ENCODED_S * FPS} -b:v {rate * share:.0f}k -g {gop} -keyint_min {gop}"
    _ffmpeg(once, "-i", str(footage), "-vf", picture, *settings.split(), *options.split())
    _ffmpeg(path, "-stream_loop", str(length_s // ENCODED_S - 1), "-i", str(once), "-c", "copy")
    return path


def _ffmpeg(target: Path, *arguments: str) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_stem("partial")
        subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *arguments, str(partial)], check=True)
        partial.rename(target)

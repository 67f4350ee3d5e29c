"""A three-second preview in each format, beside the ffmpeg command at the same size and rate.

SSIM is FFmpeg's, in RGB, of each side against the same frames from ffmpeg's own scaler.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence
from timing import best_s

from reelpick.media import timeline
from reelpick.media.preview import render_preview

LENGTH_S = 3


def ffmpeg(*arguments: object, given: bytes = b"") -> subprocess.CompletedProcess:
    return subprocess.run(["ffmpeg", "-y", *map(str, arguments)], check=True, capture_output=True, input=given)


def picture(suffix: str) -> str:
    side, rate = (720, "") if suffix == ".mp4" else (480, "fps=12.5,")
    fit = f"'min({side},iw)':'min({side},ih)':force_original_aspect_ratio=decrease:force_divisible_by=2"
    return f"{rate}scale={fit}:flags=bicubic"


def recipe(video: Path, start_s: float, out: Path, length_s: float = LENGTH_S) -> None:
    source, small = ("-ss", start_s, "-t", length_s, "-i", video), picture(out.suffix)
    if out.suffix == ".gif":  # The usual two passes.
        palette = out.with_suffix(".png")
        ffmpeg(*source, "-vf", f"{small},palettegen", palette)
        ffmpeg(*source, "-i", palette, "-lavfi", f"{small}[x];[x][1:v]paletteuse", out)
    elif out.suffix == ".webp":
        ffmpeg(*source, "-an", "-vf", small, "-pix_fmt", "yuv420p", "-quality", 70, "-compression_level", 2, out)
    else:
        ffmpeg(*source, "-an", "-vf", small, "-preset", "veryfast", "-movflags", "+faststart", out)


def ours(video: Path, start_s: float, out: Path) -> None:
    timeline._read.cache_clear()
    out.write_bytes(render_preview(video, start_s, start_s + LENGTH_S, out.suffix[1:]))


def ssim(video: Path, start_s: float, gif: Path) -> float:
    with Image.open(gif) as image:
        frames = np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(image)])
    with av.open(video) as container:  # As players do, and reelpick with them, take untagged HD to be BT.709.
        source = container.streams.video[0].cctx
        matrix = ":in_color_matrix=bt709" if source.colorspace == 2 and source.width >= 1280 else ""
    height, width = frames.shape[1:3]
    raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", 12.5, "-i", "-")
    scaled = f"fps=12.5,scale={width}:{height}:flags=bicubic{matrix if gif.stem == 'ours' else ''},format=rgb24"
    graph = f"[0]{scaled},setpts=N/12.5/TB,format=gbrp[a];[1]format=gbrp[b];[b][a]ssim=shortest=1"
    source_part = ("-ss", start_s, "-t", LENGTH_S, "-i", video)
    done = ffmpeg(*source_part, *raw, "-lavfi", graph, "-an", "-f", "null", "-", given=frames.tobytes())
    return float(re.findall(rb"All:([\d.]+)", done.stderr)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--start", type=float, default=1.0, help="of the span, in seconds")
    parser.add_argument("--formats", nargs="+", default=["gif"])
    options = parser.parse_args()
    print("| Input | ffmpeg (s) | reelpick (s) | Gain | Size against ffmpeg's | ffmpeg's SSIM | reelpick's |")
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for video in options.videos:
            for format in options.formats:
                files = [Path(folder, f"{side}.{format}") for side in ("theirs", "ours")]
                theirs_s, ours_s = (
                    best_s(render, video, options.start, file, repeats=2)
                    for render, file in zip((recipe, ours), files, strict=True)
                )
                size = files[1].stat().st_size / files[0].stat().st_size
                quality = " | ".join(f"{ssim(video, options.start, f):.3f}" if format == "gif" else "" for f in files)
                figures = f"{theirs_s:.2f} | {ours_s:.2f} | {theirs_s / ours_s:.1f}x | {size:.2f} | {quality}"
                print(f"| {video.name}, {format} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""Encode a span as a looping GIF, an animated WebP or a silent MP4."""

import io
from collections.abc import Iterable, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from tempfile import NamedTemporaryFile

import av
from av.video.reformatter import Colorspace

from reelpick.media.clip import pictures_at, yuv_at
from reelpick.media.isolation import PULSE
from reelpick.media.palette import quantise
from reelpick.media.threads import in_order
from reelpick.media.timeline import Timeline, timeline_around
from reelpick.schemas.results import PreviewFormat

# Raise this when the bytes of a preview change, so that cached ones are rendered again.
RENDERER_VERSION = 3
MEDIA_TYPES = {"gif": "image/gif", "webp": "image/webp", "mp4": "video/mp4"}
H264_OPTIONS = {"preset": "veryfast", "crf": "23", "color_range": "tv"}
H264_OPTIONS |= dict.fromkeys(("color_primaries", "color_trc"), "bt709")

_IMAGE_SIDE, _VIDEO_SIDE = 480, 720
_IMAGE_RATE = Fraction(25, 2)  # A GIF counts time in hundredths of a second, and this is eight of them.
_VIDEO_RATE = 30


def render_preview(path: Path, start_s: float, end_s: float, format: PreviewFormat) -> bytes:
    timeline = timeline_around(path, start_s, end_s)
    rate = video_rate(timeline, start_s, end_s) if format == "mp4" else _IMAGE_RATE
    times = frame_times(start_s, end_s, max(1, round((end_s - start_s) * rate)), rate)
    return {"gif": _gif, "webp": _webp, "mp4": _mp4}[format](timeline, times, rate)


def frame_times(start_s: float, end_s: float, count: int, rate: Fraction) -> list[float]:
    """Just short of the middle of each frame's time, which no rounding can push into the shot before or after."""
    return [min(start_s + (index + 0.5) / rate, end_s) - 1e-4 for index in range(count)]


def video_rate(timeline: Timeline, start_s: float, end_s: float) -> Fraction:
    """The span's own frame rate, or every second or third frame of it, so that motion stays even."""
    count = timeline.on_screen(end_s) - timeline.on_screen(start_s)
    rate = max(count / (end_s - start_s), 10.0)
    return Fraction(round(rate / max(1, round(rate / _VIDEO_RATE))))


def write_frames(stream: av.VideoStream, frames: Iterable[av.VideoFrame], rate: Fraction, first: int = 0) -> None:
    """Numbered from `first`. They are made on another thread, while this one encodes."""
    with closing(in_order(iter, [frames], 1)) as ahead:
        for index, frame in enumerate(ahead, first):
            frame.pts, frame.duration, frame.time_base = index, 1, 1 / rate
            if index == 0:
                stream.cctx.width, stream.cctx.height = frame.width, frame.height
                stream.cctx.pix_fmt, stream.cctx.thread_type = frame.format.name, "AUTO"
                stream.cctx.colorspace = frame.colorspace
            stream.container.mux(stream.encode(frame))  # type: ignore[attr-defined]
            PULSE.set()


def _gif(timeline: Timeline, times_s: Sequence[float], rate: Fraction) -> bytes:
    palette, indexed = quantise(list(pictures_at(timeline, times_s, _IMAGE_SIDE)))
    with av.open(buffer := io.BytesIO(), "w", "gif") as output:
        _encode(output, "gif", (av.VideoFrame.from_ndarray((each, palette), "pal8") for each in indexed), rate, {})
    return buffer.getvalue()


def _webp(timeline: Timeline, times_s: Sequence[float], rate: Fraction) -> bytes:
    frames = yuv_at(timeline, times_s, _IMAGE_SIDE, Colorspace.ITU601)
    with av.open(buffer := io.BytesIO(), "w", "webp", container_options={"loop": "0"}) as output:
        _encode(output, "libwebp", frames, rate, {"quality": "70", "compression_level": "2"})
    return buffer.getvalue()


def _mp4(timeline: Timeline, times_s: Sequence[float], rate: Fraction) -> bytes:
    with NamedTemporaryFile() as file:  # Moving the index to the front, to play while loading, needs a file.
        with av.open(file.name, "w", "mp4", container_options={"movflags": "+faststart"}) as output:
            _encode(output, "libx264", yuv_at(timeline, times_s, _VIDEO_SIDE), rate, H264_OPTIONS)
        return file.read()


def _encode(
    output: av.container.OutputContainer,
    codec: str,
    frames: Iterable[av.VideoFrame],
    rate: Fraction,
    options: dict[str, str],
) -> None:
    stream = output.add_stream(codec, rate, options)
    assert isinstance(stream, av.VideoStream)
    write_frames(stream, frames, rate)
    output.mux(stream.encode(None))

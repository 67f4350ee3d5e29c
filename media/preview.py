"""Encode a span as a looping GIF, an animated WebP or a silent MP4."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from reelpick.media.clip import pictures_at
from reelpick.media.palette import quantise
from reelpick.media.picture import Picture
from reelpick.media.threads import in_order
from reelpick.media.timeline import Timeline, read_timeline
from reelpick.schemas.results import PreviewFormat

# Raise this when the bytes of a preview change, so that cached ones are rendered again.
RENDERER_VERSION = 1
MEDIA_TYPES = {"gif": "image/gif", "webp": "image/webp", "mp4": "video/mp4"}
H264_OPTIONS = {"preset": "veryfast", "crf": "23", "color_range": "tv"}
H264_OPTIONS |= dict.fromkeys(("colorspace", "color_primaries", "color_trc"), "bt709")

_IMAGE_SIDE, _VIDEO_SIDE = 480, 720
_IMAGE_RATE = Fraction(25, 2)  # A GIF counts time in hundredths of a second, and this is eight of them.
_VIDEO_RATE = 30


def render_preview(path: Path, start_s: float, end_s: float, format: PreviewFormat) -> bytes:
    timeline = read_timeline(path)
    rate = video_rate(timeline, start_s, end_s) if format == "mp4" else _IMAGE_RATE
    # The middle of each frame's time, which no rounding can push into the shot before or after.
    count = max(1, round((end_s - start_s) * rate))
    times = [start_s + (end_s - start_s) * (index + 0.5) / count for index in range(count)]
    pictures = pictures_at(timeline, times, _VIDEO_SIDE if format == "mp4" else _IMAGE_SIDE)
    with closing(in_order(iter, [pictures], 1)) as ahead:  # Decoded on another thread, while this one encodes.
        return {"gif": _gif, "webp": _webp, "mp4": _mp4}[format](ahead, rate)


def video_rate(timeline: Timeline, start_s: float, end_s: float) -> Fraction:
    """The span's own frame rate, or every second or third frame of it, so that motion stays even."""
    count = timeline.on_screen(end_s) - timeline.on_screen(start_s)
    rate = max(count / (end_s - start_s), 10.0)
    return Fraction(round(rate / max(1, round(rate / _VIDEO_RATE))))


def to_yuv(pictures: Iterator[Picture], matrix: Colorspace) -> Iterator[av.VideoFrame]:
    scaler = VideoReformatter()
    for picture in pictures:
        frame = av.VideoFrame.from_numpy_buffer(picture, "rgb24")
        yield scaler.reformat(
            frame, format="yuv420p", dst_colorspace=matrix, dst_color_range=ColorRange.MPEG, threads=1
        )


def _gif(pictures: Iterator[Picture], rate: Fraction) -> bytes:
    palette, indexed = quantise(list(pictures))
    buffer = io.BytesIO()
    with av.open(buffer, "w", "gif") as output:
        _encode(output, "gif", (av.VideoFrame.from_ndarray((each, palette), "pal8") for each in indexed), rate, {})
    return buffer.getvalue()


def _webp(pictures: Iterator[Picture], rate: Fraction) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", "webp", container_options={"loop": "0"}) as output:
        frames = to_yuv(pictures, Colorspace.ITU601)
        _encode(output, "libwebp", frames, rate, {"quality": "70", "compression_level": "2"})
    return buffer.getvalue()


def _mp4(pictures: Iterator[Picture], rate: Fraction) -> bytes:
    frames = to_yuv(pictures, Colorspace.ITU709)
    with TemporaryDirectory() as folder:  # Moving the index to the front, to play while loading, needs a file.
        path = Path(folder, "preview.mp4")
        with av.open(path, "w", container_options={"movflags": "+faststart"}) as output:
            _encode(output, "libx264", frames, rate, H264_OPTIONS)
        return path.read_bytes()


def _encode(
    output: av.container.OutputContainer,
    codec: str,
    frames: Iterable[av.VideoFrame],
    rate: Fraction,
    options: dict[str, str],
) -> None:
    stream = output.add_stream(codec, rate, options)
    assert isinstance(stream, av.VideoStream)
    for index, frame in enumerate(frames):
        frame.pts, frame.duration, frame.time_base = index, 1, 1 / rate
        if index == 0:
            stream.cctx.width, stream.cctx.height = frame.width, frame.height
            stream.cctx.pix_fmt, stream.cctx.thread_type = frame.format.name, "AUTO"
        output.mux(stream.encode(frame))
    output.mux(stream.encode(None))

"""The pictures of a span, decoded exactly, at a steady rate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from av import FFmpegError, VideoFrame
from av.video.reformatter import Colorspace, Interpolation

from reelpick.media.container import unreadable
from reelpick.media.picture import Painter, Picture, displayed_size
from reelpick.media.reader import Reader, frames_between
from reelpick.media.timeline import Timeline
from reelpick.schemas.errors import InputError

T = TypeVar("T")
Size = int | tuple[int, int]  # A width and height, or the longest side that the video's own shape may have.


def pictures_at(timeline: Timeline, times_s: Sequence[float], size: Size) -> Iterator[Picture]:
    """What is on screen at each of some rising times. A damaged frame is covered by its neighbour."""
    return _painted_at(timeline, times_s, size, Painter.paint)


def yuv_at(
    timeline: Timeline, times_s: Sequence[float], size: Size, matrix: Colorspace | None = None
) -> Iterator[VideoFrame]:
    return _painted_at(timeline, times_s, size, partial(Painter.paint_yuv, matrix=matrix))


def _painted_at(
    timeline: Timeline, times_s: Sequence[float], size: Size, paint: Callable[[Painter, VideoFrame], T]
) -> Iterator[T]:
    packets = [int(timeline.shown[timeline.on_screen(time_s)]) for time_s in times_s]
    due = timeline.time_s[packets].tolist()
    done, painter = 0, None
    picture: T | None = None
    try:
        with closing(Reader(timeline)) as reader:
            for packet, frame in frames_between(reader, timeline, packets):
                if painter is None:
                    sides = _fit(displayed_size(frame, timeline.pixel_aspect), size) if isinstance(size, int) else size
                    painter = Painter(*sides, Interpolation.BICUBIC)
                before, picture = picture, paint(painter, frame)
                while done < len(due) and due[done] <= timeline.time_s[packet]:
                    yield before if before is not None and due[done] < timeline.time_s[packet] else picture
                    done += 1
    except FFmpegError as error:
        raise unreadable(timeline.path, error) from error
    if picture is None:
        raise InputError(timeline.path, f"no frame from {times_s[0]:g} s to {times_s[-1]:g} s can be decoded")
    yield from [picture] * (len(due) - done)


def _fit(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    """Never enlarged, and even, as H.264 in browsers needs."""
    scale = min(1.0, longest_side / max(size))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in size)
    return width, height

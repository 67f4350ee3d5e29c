"""The pictures of a span, decoded exactly, at a steady rate."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from av import FFmpegError, VideoFrame
from av.video.reformatter import Colorspace

from reelpick.media.container import unreadable
from reelpick.media.picture import SMOOTH, Frame, Painter, Picture, even_size
from reelpick.media.reader import Reader, frames_between
from reelpick.media.timeline import Timeline
from reelpick.schemas.errors import InputError

T = TypeVar("T")
Target = Painter | int  # A painter, or the longest side of one to make for the shape of the first frame.


def pictures_at(timeline: Timeline, times_s: Sequence[float], target: Target) -> Iterator[Picture]:
    """What is on screen at each of some rising times. A damaged frame is covered by its neighbour."""
    return _painted_at(timeline, times_s, target, Painter.paint)


def yuv_at(
    timeline: Timeline, times_s: Sequence[float], target: Target, matrix: Colorspace | None = None
) -> Iterator[VideoFrame]:
    return _painted_at(timeline, times_s, target, partial(Painter.paint_yuv, matrix=matrix))


def painter_for(timeline: Timeline, times_s: Sequence[float], longest_side: int) -> Target:
    """One for the size that the video has at most of these times. Only keyframes are decoded to find it."""
    keys = Counter(timeline.key_for(packet) for packet in _on_screen(timeline, times_s))
    sizes = Counter[tuple[int, int]]()
    with closing(Reader(timeline)) as reader:
        for key, count in keys.items():
            sizes.update({frame.displayed: count for _, frame in reader.decode(key, key, {key})})
    return _fitted_painter(sizes.most_common(1)[0][0], longest_side) if sizes else longest_side


def _painted_at(
    timeline: Timeline, times_s: Sequence[float], target: Target, paint: Callable[[Painter, Frame], T]
) -> Iterator[T]:
    packets = _on_screen(timeline, times_s)
    due, done = timeline.time_s[packets].tolist(), 0
    picture: T | None = None
    try:
        with closing(Reader(timeline)) as reader:
            for packet, frame in frames_between(reader, timeline, packets):
                if isinstance(target, int):
                    target = _fitted_painter(frame.displayed, target)
                before, picture = picture, paint(target, frame)
                while done < len(due) and due[done] <= timeline.time_s[packet]:
                    yield before if before is not None and due[done] < timeline.time_s[packet] else picture
                    done += 1
    except FFmpegError as error:
        raise unreadable(timeline.path, error) from error
    if picture is None:
        raise InputError(timeline.path, f"no frame from {times_s[0]:g} s to {times_s[-1]:g} s can be decoded")
    yield from [picture] * (len(due) - done)


def _on_screen(timeline: Timeline, times_s: Sequence[float]) -> list[int]:
    return [int(timeline.shown[timeline.on_screen(time_s)]) for time_s in times_s]


def _fitted_painter(size: tuple[int, int], longest_side: int) -> Painter:
    """Its size is never larger than `size`, and is even, as H.264 in browsers needs."""
    return Painter(*even_size(size, min(1.0, longest_side / max(size))), SMOOTH, keeps_shape=True)

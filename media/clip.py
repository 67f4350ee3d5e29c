"""The pictures of a span, decoded exactly, at a steady rate."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from av import FFmpegError
from av.video.reformatter import Interpolation

from reelpick.media.container import unreadable
from reelpick.media.picture import Painter, Picture, displayed_size
from reelpick.media.reader import Reader, frames_between
from reelpick.media.timeline import Timeline
from reelpick.schemas.errors import InputError


def pictures_at(timeline: Timeline, times_s: Sequence[float], size: int | tuple[int, int]) -> Iterator[Picture]:
    """What is on screen at each of some rising times. A damaged frame is covered by its neighbour.

    `size` is a width and height, or the longest side that the video's own shape may have.
    """
    packets = [int(timeline.shown[timeline.on_screen(time_s)]) for time_s in times_s]
    due = timeline.time_s[packets].tolist()
    done, painter = 0, None
    picture: Picture | None = None
    try:
        with closing(Reader(timeline)) as reader:
            for packet, frame in frames_between(reader, timeline, packets):
                if painter is None:
                    sides = _fit(displayed_size(frame, timeline.pixel_aspect), size) if isinstance(size, int) else size
                    painter = Painter(*sides, Interpolation.BICUBIC)
                before, picture = picture, painter.paint(frame)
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

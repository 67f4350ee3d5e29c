"""Stream one small picture for each step of a video, decoding as little as that allows."""

import math
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import av

from reelpick.media.container import unreadable
from reelpick.media.picture import Painter, Picture, displayed_size
from reelpick.media.plan import Run, plan_runs, step_of
from reelpick.media.reader import Reader, frames_between
from reelpick.media.threads import in_order
from reelpick.media.timeline import Timeline

# From 720p up, a picture is shrunk so far that the edges of its blocks vanish without deblocking.
_LARGE = 1280 * 720


@dataclass(frozen=True)
class Sample:
    time_s: float
    picture: Picture
    displayed: tuple[int, int]  # The width and height of the frame itself.
    clip: Picture | None = None  # Consecutive pictures around this one, for a backbone that sees motion.


def sample_frames(timeline: Timeline, step_s: float, size: int, threads: int) -> Generator[Sample, None, None]:
    """Square pictures in time order, at most one a step. A step whose frames are all damaged has none."""
    runs = plan_runs(timeline, step_s)
    workers = min(threads, len(runs))
    local = threading.local()

    def sample(run: Run) -> Iterator[Sample]:
        if not hasattr(local, "reader"):
            # Whole GOPs on threads of their own scale best. With too few, the decoder's threads help out.
            reader = Reader(timeline, threads=math.ceil(threads / workers), deblock=timeline.pixels < _LARGE)
            local.reader, local.painter = readers.enter_context(closing(reader)), Painter(size, size)
        for packet, frame in _decode_run(local.reader, timeline, run, step_s):
            displayed = displayed_size(frame, timeline.pixel_aspect)
            yield Sample(float(timeline.time_s[packet]), local.painter.paint(frame), displayed)

    with ExitStack() as readers:
        try:
            yield from in_order(sample, runs, workers)
        except av.FFmpegError as error:
            raise unreadable(timeline.path, error) from error


def _decode_run(reader: Reader, timeline: Timeline, run: Run, step_s: float) -> Iterator[tuple[int, av.VideoFrame]]:
    done = 0
    for packet, frame in reader.decode(run.key, max(run.picks), set(run.picks)):
        if done == len(run.picks) or packet != run.picks[done]:
            break
        yield packet, frame
        done += 1
    if done == len(run.picks):
        return

    # A packet gave no frame: it is damaged, or half of one. Take any frame of each step that is left.
    first, last = step_of(timeline.time_s[[run.picks[done], run.picks[-1]]], step_s)
    steps = step_of(timeline.shown_s, step_s)
    packets = timeline.shown[(steps >= first) & (steps <= last)].tolist()
    for packet, frame in frames_between(reader, timeline, packets):
        step = step_of(timeline.time_s[packet], step_s)
        if step >= first:
            yield packet, frame
            first = step + 1

"""Stream one small picture for each step of a video, decoding as little as that allows."""

import math
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import islice

import av
import numpy as np

from reelpick.media.bars import find_bars
from reelpick.media.clip import pictures_at
from reelpick.media.container import unreadable
from reelpick.media.picture import SMOOTH, Frame, Painter, Picture
from reelpick.media.plan import Run, count_steps, plan_runs, step_of
from reelpick.media.reader import Reader, frames_between
from reelpick.media.threads import in_order
from reelpick.media.timeline import Timeline
from reelpick.schemas.errors import InputError

# From 720p up, a picture is shrunk so far that the edges of its blocks vanish without deblocking.
# Below it, NVDEC would take longer to start and to copy frames back than a core takes to decode them.
_LARGE = 1280 * 720
_GPU_READERS = 2  # Each holds a few dozen frames of the GPU's memory.
_GLIMPSES, _GLIMPSE_SIDE = 8, 200


@dataclass(frozen=True)
class Sample:
    time_s: float
    picture: Picture
    displayed: tuple[int, int]  # The width and height of the frame itself.
    clip: Picture | None = None  # Consecutive pictures around this one, for a backbone that sees motion.


def sample_frames(
    timeline: Timeline, step_s: float, size: int, threads: int, gpu: int | None = None, damaged: set[int] | None = None
) -> Generator[Sample, None, None]:
    """Square pictures in time order, without black bars, at most one a step. One of only damaged frames has none.

    At the end, `damaged` has the packets that the decoder found fault with.
    """
    runs = plan_runs(timeline, step_s)
    gpu = gpu if gpu is not None and timeline.pixels >= _LARGE and nvdec_agrees(timeline, gpu) else None
    workers = min(threads if gpu is None else _GPU_READERS, len(runs))
    local, readers = threading.local(), list[Reader]()

    def sample(run: Run) -> Iterator[Sample]:
        if not hasattr(local, "reader"):
            # Whole GOPs on threads of their own scale best. With too few, the decoder's threads help out.
            reader = _reader(timeline, math.ceil(threads / workers), gpu)
            local.reader, local.painter = stack.enter_context(closing(reader)), Painter(size + 2 * left, size + 2 * top)
            readers.append(reader)
        for packet, frame in _decode_run(local.reader, timeline, run, step_s):
            picture = local.painter.paint(frame)[top : top + size, left : left + size]
            yield Sample(float(timeline.time_s[packet]), picture, frame.displayed)

    with ExitStack() as stack:
        try:
            with closing(_glimpses(timeline)) as glimpses:
                left, top = (round(size * bar / (1 - 2 * bar)) for bar in find_bars(glimpses))
            yield from in_order(sample, runs, workers)
        except av.FFmpegError as error:
            raise unreadable(timeline.path, error) from error
    if damaged is not None:
        damaged.update(*(reader.damaged for reader in readers))


def sample_clips(
    timeline: Timeline, step_s: float, frames: int, scaled: tuple[int, int], size: int, damaged: set[int] | None = None
) -> Generator[Sample, None, None]:
    """`frames` pictures spread evenly over each step, whatever the frame rate, scaled and then cropped to a square."""
    for first in list(sample_frames(timeline, timeline.duration_s, 16, 1, damaged=damaged))[:1]:
        times = (np.arange(count_steps(timeline, step_s) * frames) + 0.5) * step_s / frames
        pictures = pictures_at(timeline, times.tolist(), Painter(*scaled, SMOOTH))
        left, top = ((side - size) // 2 for side in scaled)
        for middle_s in times[frames // 2 :: frames].tolist():
            clip = np.stack(list(islice(pictures, frames)))[:, top : top + size, left : left + size]
            yield Sample(
                min(middle_s, math.nextafter(timeline.duration_s, 0)), clip[frames // 2], first.displayed, clip
            )


def nvdec_agrees(timeline: Timeline, gpu: int) -> bool:
    """Whether this GPU decodes this video at all, and its first glimpse as the CPU does."""
    failures = suppress(InputError, av.FFmpegError, RuntimeError, ValueError, StopIteration)
    with failures, closing(_glimpses(timeline, gpu)) as theirs, closing(_glimpses(timeline)) as ours:
        return bool(np.abs(next(theirs).astype(np.int16) - next(ours)).mean() < 2)
    return False


def _reader(timeline: Timeline, threads: int, gpu: int | None) -> Reader:
    if gpu is not None:
        return Reader(timeline, threads=1, gpu=gpu)
    return Reader(timeline, threads=threads, deblock=timeline.pixels < _LARGE)


def _glimpses(timeline: Timeline, gpu: int | None = None) -> Generator[Picture, None, None]:
    """A few frames from all over the video, each decoded when it is asked for. The cheapest come first."""
    step_s, painter = timeline.duration_s / _GLIMPSES, Painter(_GLIMPSE_SIDE, _GLIMPSE_SIDE)
    runs = sorted(plan_runs(timeline, step_s), key=lambda run: run.picks[0] != run.key)
    with closing(_reader(timeline, 1, gpu)) as reader:
        for run in runs:
            for _, frame in reader.decode(run.key, max(run.picks), set(run.picks)):
                yield painter.paint(frame)


def _decode_run(reader: Reader, timeline: Timeline, run: Run, step_s: float) -> Iterator[tuple[int, Frame]]:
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

"""All that extraction needs from a decoder, as one stream that can cross from the decoder's process."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelpick.media.reader import Reader
from reelpick.media.sampler import Sample
from reelpick.media.signals import SignalMeter
from reelpick.media.timeline import Timeline, read_timeline

Sampler = Callable[..., Iterator[Sample]]  # Given a timeline, and a set to note `damaged` packets in.

# Pixels in all. Up to this, decoding the frames that sampling skips, to find damage in them, takes a tenth of a second.
_SMALL = 640 * 360 * 300


def scan(path: Path, sampler: Sampler) -> Iterator[Timeline | tuple[Sample, NDArray[np.float32]] | set[int]]:
    """The timeline, then each sample with its signals, then the packets that the decoder found damaged."""
    timeline, meter, damaged = read_timeline(path), SignalMeter(), set[int]()
    yield timeline
    for sample in sampler(timeline, damaged=damaged):
        yield sample, meter.measure(sample.picture)
    if timeline.pixels * len(timeline.time_s) <= _SMALL:
        with closing(Reader(timeline, threads=1, deblock=False, strict=True)) as reader:
            deque(reader.decode(0, len(timeline.time_s) - 1, range(len(timeline.time_s))), maxlen=0)
        damaged |= reader.damaged
    yield damaged

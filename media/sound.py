"""The sound of spans of a video, as stereo samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np
from numpy.typing import NDArray

from reelpick.media.clock import WRAP_S, Stretch
from reelpick.media.container import open_container, read_packets, select_sound
from reelpick.media.timeline import Part, Timeline

RATE = 48_000
_FADE = RATE // 200  # Samples at each end of a span, so that a join does not click.
_JITTER = RATE // 50  # A timestamp this near to where the last frame ended is only rounded.
_INTERLEAVE_S = 1.5  # Sound is stored within this long of the picture that it goes with.

Samples = NDArray[np.float32]  # (2, count)


def has_sound(timeline: Timeline) -> bool:
    """Whether any part has."""
    for part in timeline.parts:
        with open_container(timeline.path, part.extent) as container:
            if select_sound(container) is not None:
                return True
    return False


def sound_of(timeline: Timeline, spans: Sequence[tuple[float, int]]) -> Iterator[Samples]:
    """For each span, given as its start and its number of samples, in order. What is missing is silence."""
    chunks = (chunk for part in timeline.parts for chunk in _chunks(timeline, part))
    chunk = next(chunks, None)
    for start_s, count in spans:
        first, samples = round(start_s * RATE), np.zeros((2, count), np.float32)
        while chunk is not None:
            at, values = chunk[0] - first, chunk[1]
            low, high = max(at, 0), min(at + values.shape[1], count)
            if low < high:
                samples[:, low:high] = values[:, low - at : high - at]
            if at + values.shape[1] > count:
                break
            chunk = next(chunks, None)
        edge = np.minimum(np.arange(count), np.arange(count)[::-1])
        yield samples * np.minimum(edge / _FADE, 1).astype(np.float32)


def _chunks(timeline: Timeline, part: Part) -> Iterator[tuple[int, Samples]]:
    """A part's decoded sound, each piece with the number of its first sample on the video's clock.

    Sound that outlasts the pictures of its stretch is dropped, or it would play over those of the next.
    """
    clock, stretch = _SoundClock(timeline, part), part.stretches[0]
    resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
    position = round(stretch.start_s * RATE)
    with open_container(timeline.path, part.extent) as container:
        stream = select_sound(container)
        for packet in read_packets(container, stream) if stream else ():
            with suppress(av.FFmpegError):  # A damaged packet leaves a gap.
                for frame in packet.decode():
                    # A packet with no place of its own was split from the one before, and its time is only a guess.
                    if frame.time is not None and packet.pos is not None:
                        stretch, time_s = clock.place(frame.time, packet.pos)
                        position = round(time_s * RATE) if abs(time_s * RATE - position) > _JITTER else position
                    kind = (frame.format.name, frame.layout.name, frame.sample_rate)
                    if kind not in resamplers:
                        resamplers[kind] = av.AudioResampler("fltp", "stereo", RATE)
                    for converted in resamplers[kind].resample(frame):
                        skipped = max(round(stretch.start_s * RATE) - position, 0)
                        kept = converted.to_ndarray()[:, skipped : max(round(stretch.end_s * RATE) - position, 0)]
                        if kept.size:
                            yield position + skipped, np.asarray(kept, np.float32)
                        position += converted.samples


class _SoundClock:
    """Finds the stretch that a piece of sound belongs to, from the pictures that are stored beside it."""

    def __init__(self, timeline: Timeline, part: Part) -> None:
        self._stretches = part.stretches
        packets = part.packets.start + np.flatnonzero(timeline.offset[part.packets.start : part.packets.stop] >= 0)
        self._offsets, self._times_s = timeline.offset[packets], timeline.time_s[packets]
        self._owners = np.searchsorted([each.first_packet for each in part.stretches], packets, "right") - 1

    def place(self, own_s: float, offset: int) -> tuple[Stretch, float]:
        """The stretch, and the time in the video, of sound with this time and byte offset in its part."""
        if len(self._stretches) == 1 or not len(self._offsets):
            return self._stretches[0], _in_video(own_s, self._stretches[0])
        at = max(int(np.searchsorted(self._offsets, offset)) - 1, 0)
        owner = self._stretches[self._owners[at]]

        def misfit_s(stretch: Stretch) -> float:
            return float(abs(_in_video(own_s, stretch) - self._times_s[at])) + _INTERLEAVE_S * (stretch is not owner)

        best = min(self._stretches[max(self._owners[at] - 1, 0) : self._owners[at] + 2], key=misfit_s)
        return best, _in_video(own_s, best)


def _in_video(own_s: float, stretch: Stretch) -> float:
    """A time on the file's clock as a time in the video, whether or not that clock has wrapped."""
    time_s, middle_s = own_s + stretch.shift_s, (stretch.start_s + stretch.end_s) / 2
    return time_s + WRAP_S * round((middle_s - time_s) / WRAP_S)

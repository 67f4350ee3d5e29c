"""The sound of spans of a video, as stereo samples."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np
from av.stream import Discard
from numpy.typing import NDArray

from reelpick.media.container import open_video
from reelpick.media.isolation import PULSE
from reelpick.media.timeline import Timeline

RATE = 48_000
_FADE = RATE // 200  # Samples at each end of a span, so that a join does not click.
_JITTER = RATE // 50  # A timestamp this near to where the last frame ended is only rounded.

Samples = NDArray[np.float32]  # (2, count)


def has_sound(timeline: Timeline) -> bool:
    with open_video(timeline.path) as (container, _):
        return any(stream.cctx is not None for stream in container.streams.audio)


def sound_of(timeline: Timeline, spans: Sequence[tuple[float, int]]) -> Iterator[Samples]:
    """For each span, given as its start and its number of samples, in order. What is missing is silence."""
    chunks = _chunks(timeline)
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


def _chunks(timeline: Timeline) -> Iterator[tuple[int, Samples]]:
    """Decoded sound, each piece with the number of its first sample on the video's clock."""
    with open_video(timeline.path) as (container, picture), suppress(av.InvalidDataError, av.EOFError):
        usable = [stream for stream in container.streams.audio if stream.cctx is not None]
        stream = max(usable, key=lambda each: bool(each.disposition & av.stream.Disposition.default))
        stream.discard, picture.discard = Discard.default, Discard.all
        resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        position = 0
        for packet in container.demux(stream):
            PULSE.set()
            with suppress(av.InvalidDataError):
                for frame in packet.decode():
                    stamped = position if frame.time is None else round((frame.time - timeline.origin_s) * RATE)
                    position = stamped if abs(stamped - position) > _JITTER else position
                    kind = (frame.format.name, frame.layout.name, frame.sample_rate)
                    if kind not in resamplers:
                        resamplers[kind] = av.AudioResampler("fltp", "stereo", RATE)
                    for converted in resamplers[kind].resample(frame):
                        yield position, np.asarray(converted.to_ndarray(), np.float32)
                        position += converted.samples

"""Turn a recording's own clock, which may wrap, restart or jump, into one that runs on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelpick.media.packets import MISSING

Seconds = NDArray[np.float64]

WRAP_S = 2**33 / 90_000  # MPEG's clock returns to zero after this, which is 26.5 hours.
# A gap between frames is a jump in the clock if it is over this long, and over this many times the usual gap.
_JUMP_S, _JUMP_GAPS = 10.0, 10
# Browsers show a frame of an animated image for the second time if it states no more than the first.
_TOO_BRIEF_S, _INSTEAD_S = 0.0105, 0.1


class Stretch(NamedTuple):
    """Frames between two breaks in the file's own clock, which its sound follows too."""

    first_packet: int
    start_s: float
    end_s: float
    shift_s: float  # Added to a time on the file's clock, it gives the time in the video.

    def moved(self, packets: int, by_s: float) -> "Stretch":
        return Stretch(self.first_packet + packets, self.start_s + by_s, self.end_s + by_s, self.shift_s + by_s)


def decoding_clock(dts: NDArray[np.int64], tick_s: float, frame_s: float) -> Seconds:
    """Decoding times. A packet without one comes a frame after the packet before it."""
    index = np.arange(len(dts))
    known = np.maximum.accumulate(np.where(dts == MISSING, 0, index))
    base = np.where(dts[known] == MISSING, 0, dts[known])
    return base * tick_s + (index - known) * frame_s


def as_browsers_time(lengths_s: Seconds) -> Seconds:
    """How long each frame of an animated image is shown, given how long it says."""
    return np.where(lengths_s < _TOO_BRIEF_S, _INSTEAD_S, lengths_s)


def unwrap(time_s: Seconds, decoding_s: Seconds) -> tuple[Seconds, Seconds]:
    """Both of an MPEG stream's times, counting on past the point where its clock returns to zero."""
    decoding_s = np.unwrap(decoding_s, period=WRAP_S)
    return time_s + WRAP_S * np.round((decoding_s - time_s) / WRAP_S), decoding_s


def close_breaks(
    time_s: Seconds, decoding_s: Seconds, frame_s: float, is_pause: Callable[[NDArray[np.intp], float], bool]
) -> tuple[Seconds, list[Stretch]]:
    """Packets' times with each stretch playing straight after the one before, and those stretches.

    `is_pause` is given the packets between two restarts and a time in a long gap. It says if the clock ran on there.
    """
    closed, stretches = time_s.copy(), list[Stretch]()
    restarts = np.flatnonzero(np.diff(decoding_s) < -2 * frame_s) + 1
    for packets in np.split(np.arange(len(time_s)), restarts):
        # Jumps are looked for in the order of showing, since a frame from after one may be decoded before it.
        in_order = packets[np.argsort(time_s[packets], kind="stable")]
        gaps = np.diff(time_s[in_order])
        usual_s = float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else frame_s
        long = np.flatnonzero(gaps > max(_JUMP_S, _JUMP_GAPS * usual_s))
        jumps = [at + 1 for at in long if not is_pause(packets, time_s[in_order[at]] + gaps[at] / 2)]
        for each in np.split(in_order, jumps):
            first_s, last_s = time_s[each[[0, -1]]].tolist()
            shift_s = stretches[-1].end_s - first_s if stretches else 0.0
            closed[each] += shift_s
            stretches.append(Stretch(int(each.min()), first_s + shift_s, last_s + usual_s + shift_s, shift_s))
    return closed, stretches

"""Choose the frame of each step that is cheapest to decode, and group the choices by keyframe."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reelpick.media.timeline import Timeline


@dataclass(frozen=True)
class Run:
    """Decoding from `key` reaches all of `picks`, which are in the order that they are shown."""

    key: int
    picks: list[int]


def count_steps(timeline: Timeline, step_s: float) -> int:
    """A sliver at the end, in which no frame starts, belongs to the step before it."""
    return max(int(step_of(timeline.shown_s[-1], step_s)) + 1, round(timeline.duration_s / step_s))


def step_of(time_s: ArrayLike, step_s: float) -> NDArray[np.int64]:
    return np.floor(np.asarray(time_s) / step_s + 1e-9).astype(np.int64)


def plan_runs(timeline: Timeline, step_s: float) -> list[Run]:
    runs: list[Run] = []
    for packet in _pick_frames(timeline, step_s):
        key = timeline.key_for(packet)
        # An open GOP's leading frames come after the next keyframe, which is then decoded already.
        if runs and key <= max(runs[-1].key, runs[-1].picks[-1]) and key >= runs[-1].key:
            runs[-1].picks.append(packet)
        else:
            runs.append(Run(key, [packet]))
    return runs


def _pick_frames(timeline: Timeline, step_s: float) -> list[int]:
    """One packet for each step that has a frame, in the order that they are shown."""
    shown, times = timeline.shown, timeline.shown_s
    is_key = np.isin(shown, timeline.keys)
    is_anchor = timeline.is_anchor[shown]  # These are decoded anyway, since later frames need them.
    steps = step_of(times, step_s)
    edges = [0, *(np.flatnonzero(np.diff(steps)) + 1).tolist(), len(shown)]
    last_step = count_steps(timeline, step_s) - 1

    picks = []
    for at in range(len(edges) - 1):
        low, high = edges[at], edges[at + 1]
        following = slice(high, edges[min(at + 2, len(edges) - 1)])
        next_step = steps[high] if high < len(shown) else last_step + 1
        off_centre = np.abs(times[low:high] - (steps[low] + 0.5) * step_s)
        if next_step > steps[low] + 1:
            choice = high - low - 1  # It stays on screen through the steps that have no frame.
        elif is_key[low:high].any():
            choice = int(np.where(is_key[low:high], off_centre, np.inf).argmin())
        elif high == len(shown) or is_key[following].any():
            choice = int(shown[low:high].argmin())  # The GOP's last: what follows it is never decoded.
        else:
            choice = int((off_centre + step_s * ~is_anchor[low:high]).argmin())
        picks.append(int(shown[low + choice]))
    return picks

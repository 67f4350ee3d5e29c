"""Narrow a cut down to a frame or two, from packet sizes and without decoding anything.

An encoder meets a cut with a keyframe, or else with a frame far larger than those around it.
"""

import numpy as np

from reelpick.media.timeline import Timeline

_BURST = 2.0  # Times the size of the I- or P-frame before it, or of a usual one nearby.
_NEARBY = 30  # Frames.


def locate_cut(timeline: Timeline, before_s: float, after_s: float) -> tuple[float, float]:
    """Given a frame of each shot: until when the first surely lasts, and from when the second surely does."""
    low, high = timeline.on_screen(before_s) + 1, timeline.on_screen(after_s) + 1
    between = timeline.shown[low:high]
    sizes = timeline.size[between]
    nearby = np.sort(timeline.shown[max(low - _NEARBY, 0) : high + _NEARBY])
    anchors = nearby[timeline.is_anchor[nearby] | (nearby == nearby[0])]
    latest = timeline.size[anchors[np.maximum(np.searchsorted(anchors, between) - 1, 0)]]
    usual = np.minimum(latest, np.median(timeline.size[anchors]))
    is_burst = sizes >= np.maximum(_BURST * usual, sizes.max() / 3)
    suspects = np.flatnonzero(np.isin(between, timeline.keys) | is_burst)
    # A keyframe that was due anyway may hold the cut, but is no sign of it.
    gops = np.diff(timeline.time_s[timeline.keys], prepend=-np.inf, append=np.inf)
    due = timeline.keys[np.isclose(gops[:-1], gops[1:], atol=2e-3)]
    if np.isin(between[suspects], due).all():
        return float(timeline.shown_s[low]), after_s
    # The B-frames shown just before a suspect are coded from it, so may belong to the new shot for free.
    first = suspects[0]
    while first > 0 and between[first - 1] > between[suspects[0]]:
        first -= 1
    return float(timeline.shown_s[low + first]), float(timeline.shown_s[low + suspects[-1]])

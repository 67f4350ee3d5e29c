"""Narrow a cut down to a frame or two, from packet sizes and without decoding anything.

An encoder meets a cut with a keyframe, or else with a frame far larger than those around it.
"""

import numpy as np

from reelpick.media.timeline import Timeline

_BURST = 2.0  # Times the size of a usual I- or P-frame nearby.
_NEARBY = 30  # Frames.


def locate_cut(timeline: Timeline, before_s: float, after_s: float) -> tuple[float, float]:
    """Given a frame of each shot: until when the first surely lasts, and from when the second surely does."""
    low, high = timeline.on_screen(before_s) + 1, timeline.on_screen(after_s) + 1
    nearby = timeline.shown[max(low - _NEARBY, 0) : high + _NEARBY]
    between = timeline.shown[low:high]
    is_key = np.isin(between, timeline.keys)
    usual = np.median(timeline.size[nearby[timeline.is_anchor[nearby]]]) if timeline.is_anchor[nearby].any() else 0
    sizes = timeline.size[between]
    suspects = np.flatnonzero(is_key | (sizes >= max(_BURST * usual, sizes.max() / 3)))
    if not len(suspects):
        return float(timeline.shown_s[low]), after_s
    # The B-frames shown just before a suspect are coded from it, so may belong to the new shot for free.
    first = suspects[0]
    while first > 0 and between[first - 1] > between[suspects[0]]:
        first -= 1
    return float(timeline.shown_s[low + first]), float(timeline.shown_s[low + suspects[-1]])

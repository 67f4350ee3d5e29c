"""Find a video's cuts."""

import numpy as np
from numpy.typing import NDArray

from reelpick.media.cuts import locate_cut
from reelpick.media.timeline import Timeline
from reelpick.schemas.features import Signal

# A cut is a change of content, colour and layout that stands out from the changes beside it,
# or one so complete that fast motion cannot explain it.
_STANDS_OUT = 0.4
_COMPLETE = 1.1


def find_cuts(
    timeline: Timeline, frame_s: NDArray[np.float64], embeddings: NDArray[np.float16], signals: NDArray[np.float32]
) -> NDArray[np.float64]:
    """From distinct sampled frames to (cuts, 2): the times between which each cut lies."""
    content = 1 - np.einsum("td,td->t", embeddings[1:], embeddings[:-1], dtype=np.float32)
    change = content + signals[1:, Signal.MOTION] + signals[1:, Signal.COLOUR_CHANGE] / 2
    beside = np.pad(change, 1, constant_values=np.inf)
    calmer = np.minimum(beside[:-2], beside[2:])
    found = np.flatnonzero((change - calmer > _STANDS_OUT) | (change > _COMPLETE))
    return np.array([locate_cut(timeline, frame_s[at], frame_s[at + 1]) for at in found]).reshape(-1, 2)

"""Find a video's cuts."""

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.media.cuts import locate_cut
from reelpick.media.timeline import Timeline
from reelpick.models.pace import find_holds
from reelpick.schemas.features import Signal

# A cut is a change of content, colour and layout that stands out from the changes beside it,
# or one so complete that fast motion cannot explain it.
_STANDS_OUT = 0.4
_COMPLETE = 1.1
_RESHAPED = 0.03  # A change of aspect ratio by this share is a cut too. Another size alone is not.


def find_cuts(
    timeline: Timeline,
    frame_s: NDArray[np.float64],
    embeddings: NDArray[np.float16],
    signals: NDArray[np.float32],
    aspects: NDArray[np.float64],
) -> NDArray[np.float64]:
    """From distinct sampled frames to (cuts, 2): the times between which each cut lies."""
    content = 1 - np.einsum("td,td->t", embeddings[1:], embeddings[:-1], dtype=np.float32)
    change = content + signals[1:, Signal.MOTION] + signals[1:, Signal.COLOUR_CHANGE] / 2
    # Beside the repeats of a slow video's pictures every change would stand out, so they are left out.
    motion = torch.tensor(signals[None, :, Signal.MOTION])
    starts = find_holds(motion, torch.ones_like(motion, dtype=torch.bool)).start[0].numpy()
    places = np.flatnonzero(np.diff(starts))
    change = change[places]
    beside = np.pad(change, 1, constant_values=np.inf)
    calmer = np.minimum(beside[:-2], beside[2:])
    found = places[(change - calmer > _STANDS_OUT) | (change > _COMPLETE)]
    found = np.union1d(found, np.flatnonzero(np.abs(np.diff(np.log(aspects))) > _RESHAPED))
    return np.array([locate_cut(timeline, frame_s[at], frame_s[at + 1]) for at in found.tolist()]).reshape(-1, 2)

"""What makes a good preview for anyone: motion, novelty and a clear picture."""

import torch
from torch import Tensor
from torch.nn import functional

from reelpick.models import tain
from reelpick.models.base import Videos, masked_mean
from reelpick.schemas.features import Signal


def appeal(videos: Videos) -> Tensor:
    """(batch, steps), from -1 to 1, relative to the rest of each video."""
    typical = functional.normalize(masked_mean(videos.embeddings, videos.mask), dim=2)
    novelty = 1 - (videos.embeddings * typical).sum(2)
    motion = (_motion(videos) / 0.01).log1p()
    sharpness = videos.signals[..., Signal.SHARPNESS].clamp_max(0.8)
    measures = tain.normalise(torch.stack([motion, novelty, sharpness], 2), videos.mask)
    return (measures @ measures.new_tensor([0.5, 0.25, 0.25])).tanh()


def blankness(videos: Videos) -> Tensor:
    """(batch, steps): 1 for a black or featureless picture, 0 for an ordinary one."""
    dark = _ramp(videos.signals[..., Signal.BRIGHTNESS], bad=0.08, good=0.14)
    return torch.maximum(dark, _ramp(videos.signals[..., Signal.CONTRAST], bad=0.01, good=0.02))


def dullness(videos: Videos) -> Tensor:
    """(batch, steps): 1 for a frozen or blurred picture, 0 for an ordinary one."""
    frozen = _ramp(_motion(videos), bad=2e-5, good=1e-4) * (videos.mask.sum(1, keepdim=True) > 1)
    return torch.maximum(frozen, _ramp(videos.signals[..., Signal.SHARPNESS], bad=0.33, good=0.45))


def _motion(videos: Videos) -> Tensor:
    """The lesser of the motion into a step and out of it, so that a cut does not count as motion."""
    into = videos.signals[..., Signal.MOTION]
    out_of = torch.where(functional.pad(videos.mask[:, 1:], (0, 1)), functional.pad(into[:, 1:], (0, 1)), into)
    return torch.cat([out_of[:, :1], torch.minimum(into, out_of)[:, 1:]], 1)


def _ramp(values: Tensor, *, bad: float, good: float) -> Tensor:
    return ((good - values) / (good - bad)).clamp(0, 1)

"""What makes a good preview for anyone: motion, novelty and a clear picture.

A step is judged against its own video. The thresholds here are for ordinary footage, and each is lowered in
proportion where even the best of a video is darker, flatter, softer or calmer than that.
"""

import torch
from torch import Tensor
from torch.nn import functional

from reelpick.models import tain
from reelpick.models.base import Videos, masked_mean
from reelpick.models.pace import find_holds
from reelpick.schemas.features import Signal

# What the best of ordinary footage reaches.
_USUAL_BRIGHTNESS, _USUAL_CONTRAST, _USUAL_SHARPNESS, _USUAL_MOTION = 0.6, 0.15, 0.6, 2e-3
# Footage with a smaller share of the usual light than this is black, and has nothing to judge a step against.
_LEAST_LIGHT = 0.05
# A video's best is what it keeps up for this many steps, so that a flash does not set it. For all but motion,
# which may come in one burst, it must also keep that up for this share of its length.
_BEST_STEPS, _BEST_SHARE = 4, 0.05
# Below this share of the usual contrast, gentle motion is lost in compression's noise. A step then counts as
# frozen only if nothing moves within this many steps of it.
_FAINT, _FAINT_REACH = 0.5, 2


def appeal(videos: Videos) -> Tensor:
    """(batch, steps), from -1 to 1, relative to the rest of each video."""
    typical = functional.normalize(masked_mean(videos.embeddings, videos.mask), dim=2)
    novelty = 1 - (videos.embeddings * typical).sum(2)
    motion = (_motion(videos) / (0.01 * _contrast_level(videos))).log1p()
    sharpness = videos.signals[..., Signal.SHARPNESS].clamp_max(0.8)
    measures = tain.normalise(torch.stack([motion, novelty, sharpness], 2), videos.mask)
    return (measures @ measures.new_tensor([0.5, 0.25, 0.25])).tanh()


def blankness(videos: Videos) -> Tensor:
    """(batch, steps): 1 for a black or featureless picture, 0 for an ordinary one."""
    brightness = videos.signals[..., Signal.BRIGHTNESS]
    flat = _ramp(videos.signals[..., Signal.CONTRAST] / _contrast_level(videos), bad=0.01, good=0.02)
    # A white card says nothing of how well the footage is lit.
    level = _level(brightness * (1 - flat), videos.mask, _USUAL_BRIGHTNESS).clamp_min(_LEAST_LIGHT)
    return torch.maximum(flat, _ramp(brightness / level, bad=0.08, good=0.14))


def dullness(videos: Videos) -> Tensor:
    """(batch, steps): 1 for a frozen or blurred picture, 0 for an ordinary one, and for the least dull of a video."""
    motion, sharpness = _motion(videos), videos.signals[..., Signal.SHARPNESS]
    liveliness = _level(motion, videos.mask, _USUAL_MOTION, share=0)
    contrast = _contrast_level(videos)
    nearby = functional.max_pool1d(motion * videos.mask, 2 * _FAINT_REACH + 1, stride=1, padding=_FAINT_REACH)
    motion = torch.where(contrast < _FAINT, nearby, motion)
    frozen = _ramp(motion / liveliness.clamp_min(1e-6), bad=2e-5, good=1e-4) * (liveliness > 0)
    # In faint pictures the measure of sharpness follows contrast too, and so differs more from scene to scene.
    focus = _level(sharpness, videos.mask, _USUAL_SHARPNESS) * contrast.sqrt()
    dull = torch.maximum(frozen, _ramp(sharpness / focus.clamp_min(1e-6), bad=0.33, good=0.45))
    least = dull.masked_fill(~videos.mask | (blankness(videos) > 0.5), 1).amin(1, keepdim=True)
    return (dull - least).clamp_min(0)


def _motion(videos: Videos) -> Tensor:
    """The lesser of the motion into a step's picture and out of it, so that a cut does not count as motion."""
    motion, lengths = videos.signals[..., Signal.MOTION], videos.mask.sum(1, keepdim=True)
    start, end = find_holds(motion, videos.mask)
    into, out_of = motion.gather(1, start), motion.gather(1, end.minimum(lengths - 1))
    return torch.where(end >= lengths, into, torch.where(start == 0, out_of, torch.minimum(into, out_of)))


def _contrast_level(videos: Videos) -> Tensor:
    return _level(videos.signals[..., Signal.CONTRAST], videos.mask, _USUAL_CONTRAST).clamp_min(_LEAST_LIGHT)


def _level(values: Tensor, mask: Tensor, usual: float, share: float = _BEST_SHARE) -> Tensor:
    """(batch, 1): each video's best as a share of the `usual` best, up to 1."""
    lengths = mask.sum(1, keepdim=True)
    count = (lengths * share).long().clamp_min(_BEST_STEPS).minimum((lengths + 1) // 2)  # At most half of it.
    best = (values * mask).sort(1, descending=True).values.gather(1, count - 1)
    return (best / usual).clamp_max(1)


def _ramp(values: Tensor, *, bad: float, good: float) -> Tensor:
    return ((good - values) / (good - bad)).clamp(0, 1)

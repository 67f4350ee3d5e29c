"""Tell a picture that is held because its video is slow from one that has frozen.

A camera that takes one picture a second shows each for two steps, whether it stores it once or thirty times.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_CHANGE = 2e-5  # In motion.
# Compression goes on altering a repeated picture, most of all at a keyframe. That stays below this much motion, and
# below this share of the video's largest. Unlike a calm scene's motion, it does not go on for this many steps.
_MOST_NOISE, _NOISE_SHARE, _LASTING_STEPS = 2e-3, 0.1, 5
_DIP = 0.15  # So small a change is noise even there, if it is below this share of the changes on both sides.
_SLACK = 3  # A hold may last this many times the video's quickest, since frame rates vary.
_SHARE_OF_HOLDS = 0.1  # In a video that can change at every step, short holds are its pace from this share of pictures.


class Holds(NamedTuple):
    """For each step, the run of steps that show its picture at the video's own pace. Each is (batch, steps)."""

    start: Tensor
    end: Tensor  # The step after the last.


def find_holds(motion: Tensor, mask: Tensor) -> Holds:
    """A step of an ordinary video, or of a stretch that is frozen for longer than the pace explains, is its own run."""
    steps, lengths = torch.arange(mask.shape[1], device=mask.device), mask.sum(1, keepdim=True)
    is_new = _is_new_picture(motion * mask)
    start = torch.where(is_new, steps, 0).cummax(1).values
    later = functional.pad(torch.where(is_new, steps, lengths)[:, 1:], (0, 1), value=len(steps)).minimum(lengths)
    end = later.flip(1).cummin(1).values.flip(1)
    held = end - start

    # The quickest that it keeps up for two pictures in a row. The first and last are cut short, so say nothing.
    is_whole = is_new & (end < lengths)
    following = end.clamp_max(len(steps) - 1)
    pairs = torch.where(is_whole & is_whole.gather(1, following), held.maximum(held.gather(1, following)), len(steps))
    quickest = pairs.amin(1, keepdim=True)
    short_holds = (is_whole & (held > 1) & (held <= _SLACK)).sum(1, keepdim=True)
    often_holds = short_holds >= _SHARE_OF_HOLDS * is_whole.sum(1, keepdim=True)
    is_slow = (quickest < len(steps)) & ((quickest > 1) | often_holds)
    is_held = is_slow & (held <= _SLACK * quickest) & mask
    return Holds(torch.where(is_held, start, steps), torch.where(is_held, end, steps + 1))


def _is_new_picture(motion: Tensor) -> Tensor:
    moves, reach = motion > _LEAST_CHANGE, _LASTING_STEPS // 2
    in_mid_run = functional.pad(moves, (reach, reach)).unfold(1, _LASTING_STEPS, 1).all(2)
    lasts = functional.pad(in_mid_run, (reach, reach)).unfold(1, _LASTING_STEPS, 1).any(2)
    is_large = motion > (_NOISE_SHARE * motion.amax(1, keepdim=True)).clamp_max(_MOST_NOISE)
    padded = functional.pad(motion, (1, 1))
    is_dip = motion < _DIP * torch.minimum(padded[:, :-2], padded[:, 2:])
    return moves & (is_large | (lasts & ~is_dip))

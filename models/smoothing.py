"""Average each step with the nearby steps that look like it, which keeps the edges of shots sharp.

The steps are cut into blocks as long as the reach, and each block looks at itself and its two neighbours.
That makes the band of weights a few dense products, with a cost that is linear in the video's length.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional


def neighbour_weights(directions: Tensor, mask: Tensor, spread_steps: float, temperature: float) -> Tensor:
    """From unit vectors (batch, steps, width) to weights (batch, blocks, reach, 3 * reach) that sum to 1."""
    reach = math.ceil(3 * spread_steps)
    blocks = _blocks(directions, reach)
    likeness = torch.cat([blocks[:, 1:-1] @ near.transpose(2, 3) for near in _neighbours(blocks)], 3)
    real = torch.cat(_neighbours(_blocks(mask[..., None], reach)), 2).transpose(2, 3)
    places = torch.arange(3 * reach, device=mask.device)
    distance = (places - reach - places[:reach, None]).abs()
    closeness = likeness / temperature - (distance / spread_steps).square() / 2
    return closeness.masked_fill(~real | (distance > reach), -1e4).softmax(3)


def smooth(values: Tensor, weights: Tensor) -> Tensor:
    """(batch, steps, channels) to the same."""
    parts = zip(weights.chunk(3, 3), _neighbours(_blocks(values, weights.shape[2])), strict=True)
    before, own, after = (share @ near for share, near in parts)
    return (before + own + after).flatten(1, 2)[:, : values.shape[1]]


def _blocks(values: Tensor, reach: int) -> Tensor:
    """With an empty block at each end."""
    return functional.pad(values, (0, 0, reach, reach + -values.shape[1] % reach)).unflatten(1, (-1, reach))


def _neighbours(blocks: Tensor) -> list[Tensor]:
    return [blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]]

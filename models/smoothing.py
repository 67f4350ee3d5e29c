"""Average each step with the nearby steps that look like it, which keeps the edges of shots sharp."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def neighbour_weights(directions: Tensor, mask: Tensor, spread_steps: float, temperature: float) -> Tensor:
    """From unit vectors (batch, steps, width) to weights (batch, steps, window) that sum to 1."""
    reach = math.ceil(3 * spread_steps)
    likeness = torch.stack([(directions * other).sum(2) for other in _shifted(directions, reach)], 2)
    distance = torch.arange(-reach, reach + 1, device=mask.device) / spread_steps
    real = functional.pad(mask, (reach, reach)).unfold(1, 2 * reach + 1, 1)
    return (likeness / temperature - distance.square() / 2).masked_fill(~real, -1e4).softmax(2)


def smooth_vectors(vectors: Tensor, weights: Tensor) -> Tensor:
    total = torch.zeros_like(vectors)
    for weight, other in zip(weights.unbind(2), _shifted(vectors, weights.shape[2] // 2), strict=True):
        total = total.addcmul(weight[..., None], other)
    return total


def smooth_scores(scores: Tensor, weights: Tensor) -> Tensor:
    reach = weights.shape[2] // 2
    return (functional.pad(scores, (reach, reach)).unfold(1, 2 * reach + 1, 1) * weights).sum(2)


def _shifted(vectors: Tensor, reach: int) -> list[Tensor]:
    padded = functional.pad(vectors, (0, 0, reach, reach))
    return [padded[:, start : start + vectors.shape[1]] for start in range(2 * reach + 1)]

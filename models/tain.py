"""Temporal-adaptive instance normalisation (Rochan, Reddy, Ye and Wang, ECCV 2020, section 3.2).

Equation 2 has two halves. `normalise` depends only on the video, so runs once for each upload.
`modulate` applies the user's gamma and delta.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models.base import masked_mean

_EPSILON = 1e-5


def normalise(activations: Tensor, mask: Tensor) -> Tensor:
    """Each channel of (batch, steps, channels) to zero mean and unit variance over its real steps."""
    mean, scale = statistics(activations, mask)
    return (activations - mean) * scale * mask[..., None]


def statistics(activations: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """What `normalise` takes away and then multiplies by, each (batch, 1, channels)."""
    mean = masked_mean(activations, mask)  # Equation 3.
    variance = masked_mean((activations - mean).square(), mask)  # Equation 4.
    return mean, (variance + _EPSILON).rsqrt()


def modulate(normalised: Tensor, gamma: Tensor, delta: Tensor, layer: nn.Linear) -> Tensor:
    """`layer(normalised * gamma + delta)`: T-AIN and the 1x1 convolution that always follows it.

    Gamma and delta are (batch, channels).
    """
    weight, shift = fold(gamma, delta, layer)
    return torch.baddbmm(shift, weight, normalised.mT).mT


def fold(gamma: Tensor, delta: Tensor, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    """One weight (batch, outputs, channels) and shift (batch, outputs, 1) for both steps, which saves a pass."""
    return layer.weight * gamma[:, None], functional.linear(delta, layer.weight, layer.bias)[:, :, None]

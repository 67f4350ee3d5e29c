"""What training has learnt about the kinds of GIF that it saw, and silence about all others."""

import torch
from torch import Tensor, nn

from reelpick.models.clusters import k_means

_ROUNDS = 10
_TEMPERATURE = 0.03
# Cosines to the nearest prototype: below the first a GIF is new, and above the second it is familiar.
_NEW, _FAMILIAR = 0.55, 0.75


class GifMemory(nn.Module):
    """Each prototype learns what else those who cut such a GIF go on to cut."""

    prototypes: Tensor

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(size, width))
        self.also = nn.Parameter(torch.zeros(size, width))

    def prime(self, gifs: Tensor) -> None:
        centres, _ = k_means(gifs, gifs[torch.randperm(len(gifs))[: len(self.prototypes)]], _ROUNDS)
        self.prototypes[: len(centres)] = centres

    def forward(self, gifs: Tensor) -> tuple[Tensor, Tensor]:
        """For (batch, gifs, width): what to add to each, and from 0 to 1 how familiar it is, (batch, gifs, 1)."""
        likeness = gifs @ self.prototypes.T
        familiar = ((likeness.amax(2, keepdim=True) - _NEW) / (_FAMILIAR - _NEW)).clamp(0, 1)
        return familiar * ((likeness / _TEMPERATURE).softmax(2) @ self.also), familiar

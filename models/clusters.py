"""Spherical k-means, with no randomness of its own."""

import torch
from torch import Tensor
from torch.nn import functional


def k_means(vectors: Tensor, centres: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """From unit vectors and first centres, to the last centres and each vector's. An empty one is zero."""
    owners = vectors.new_zeros(len(vectors), dtype=torch.long)
    for _ in range(rounds if len(vectors) else 0):
        owners = (vectors @ centres.T).argmax(1)
        centres = functional.normalize(torch.zeros_like(centres).index_add(0, owners, vectors), dim=1)
    return centres, owners


def gather(vectors: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """At most `most` centres, none empty, and each vector's. They start far apart, so that a rare kind gets one."""
    if len(vectors) <= most:
        return vectors, torch.arange(len(vectors), device=vectors.device)
    chosen, nearest = [len(vectors) - 1], vectors @ vectors[-1]
    while len(chosen) < most:
        chosen.append(int(nearest.argmin()))
        nearest = torch.maximum(nearest, vectors @ vectors[chosen[-1]])
    centres, owners = k_means(vectors, vectors[chosen], 4)
    used, owners = owners.unique(return_inverse=True)
    return centres[used], owners

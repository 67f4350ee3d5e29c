"""A user with a history, as scoring and the feed need them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.models.base import State
from reelpick.models.clusters import gather

_INTERESTS, _LIKES = 8, 64


@dataclass(frozen=True, eq=False)
class Viewer:
    state: State
    names: Sequence[str]  # Of the GIFs, oldest first.
    vectors: NDArray[np.float32]
    number: int | None = None  # In a service.
    contents: Collection[str] = frozenset()  # Of the videos that they cut from.

    @cached_property
    def interests(self) -> NDArray[np.float32]:
        """A few directions that between them cover the history."""
        return gather(torch.from_numpy(self.vectors), _INTERESTS)[0].numpy()

    @cached_property
    def likes(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The GIFs, or groups of them if there are many, and each one's share of the history."""
        centres, owners = gather(torch.from_numpy(self.vectors), _LIKES)
        return centres.numpy(), (owners.bincount() / len(owners)).numpy()

"""The interface of every model: scoring in three parts, each run only when its own input changes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

# Every tensor of a state has the batch as its first dimension. States are stored, and modules hold none.
State = dict[str, Tensor]


@dataclass(frozen=True)
class Videos:
    """A batch of videos, padded at the end."""

    embeddings: Tensor  # (batch, steps, width)
    signals: Tensor  # (batch, steps, len(Signal))
    mask: Tensor  # (batch, steps), true for real steps


@dataclass(frozen=True)
class Histories:
    """A batch of users' GIFs, oldest first and padded at the end. A history may be empty."""

    gifs: Tensor  # (batch, gifs, width)
    mask: Tensor  # (batch, gifs)


@dataclass(frozen=True)
class Batch:
    videos: Videos | State  # Already encoded, for a model that does not learn how.
    histories: Histories
    labels: Tensor  # (batch, steps): the share of each step that the user cut
    crowd: Tensor  # (batch, steps): the share of other users who cut it
    seeds: list[int]  # For each example, so that what is sampled from it does not depend on its batch.
    unlabelled: Videos | None = None  # For each example, a video of the category to transfer to.

    @property
    def mask(self) -> Tensor:
        return self.videos.mask if isinstance(self.videos, Videos) else self.videos["mask"]


@dataclass(frozen=True)
class Recipe:
    """How an architecture is trained unless the user says otherwise."""

    learning_rate: float
    epochs: int
    patience: int
    batch_size: int
    momentum: float | None = None  # SGD if given, and otherwise Adam.
    weight_decay: float = 0.0
    decay_epochs: int | None = None  # The learning rate falls tenfold this often.
    mixed_precision: bool = False
    cpu_chunk: int | None = None  # On a CPU, take a batch this many examples at a time, to stay in the cache.


class HighlightModel(nn.Module, ABC):
    recipe: ClassVar[Recipe]
    works_untrained: ClassVar[bool] = False
    learns_video: ClassVar[bool] = True  # Whether `encode_video` has weights.
    heeds_crowd: ClassVar[bool] = False
    # Raised when `encode_video` comes to give other values, so that stored states are made again as they are read.
    video_revision: ClassVar[int] = 1
    personalises: bool = True
    # Whether z_h is `mean_history`, which one more GIF updates without the rest being read.
    averages_history: bool = True

    @abstractmethod
    def encode_video(self, videos: Videos) -> State:
        """Everything that does not depend on the viewer."""

    @abstractmethod
    def encode_history(self, histories: Histories) -> State:
        """Everything that does not depend on the video, with the history embedding as "z_h"."""

    @abstractmethod
    def score(self, video: State, user: State) -> Tensor:
        """Highlight logits, (batch, steps). Those of padded steps mean nothing.

        The crowd changes without the video changing, so the caller adds it to the state, as "crowd".
        """

    def score_many(self, videos: Sequence[State], user: State) -> tuple[Tensor, Tensor, list[int]]:
        """For one user and states from `encode_one_video`: logits (videos, steps), votes (videos, voters, steps) if
        the model has any, and each video's number of steps.
        """
        curves = [self.score(video, user)[0] + (video["added"][0] if "added" in video else 0) for video in videos]
        logits = pad_sequence(curves, batch_first=True)
        return logits, logits[:, None][:, :0], [len(curve) for curve in curves]

    def encode_one_video(self, video: Videos) -> State:
        """For serving, laid out as `score_many` reads it fastest."""
        return self.encode_video(video)

    def encode_one_history(self, history: Histories) -> State:
        """For serving, where a model may take shortcuts. With votes, "voters" gives the GIF that stands for each."""
        return self.encode_history(history)

    def forward(self, videos: Videos | State, histories: Histories, crowd: Tensor | None = None) -> Tensor:
        video = self.encode_video(videos) if isinstance(videos, Videos) else videos
        return self.score(video | ({} if crowd is None else {"crowd": crowd}), self.encode_history(histories))

    def loss(self, batch: Batch) -> Tensor:
        """(batch,). Cross-entropy, the mean over steps: equation 6 of Rochan et al."""
        logits = self(batch.videos, batch.histories, batch.crowd).float()
        errors = functional.binary_cross_entropy_with_logits(logits, batch.labels, reduction="none")
        return masked_mean(errors[..., None], batch.mask).flatten()

    def prime(self, gifs: Iterable[Tensor]) -> None:
        """Look at a sample of the training histories, each (gifs, width), before training."""

    def with_generic(self, video: State, generic: Tensor) -> State:
        """The video's state, with another model's opinion (batch, steps) as the part that holds for anyone."""
        return video | {"added": generic}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """(batch, items, width) to (batch, 1, width). Zero where there are no items."""
    weights = mask[..., None].to(values.dtype)
    return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp_min(1)


def stack(states: Sequence[State], names: Iterable[str]) -> State:
    """One batch from states of one item each, padded with zeros, which is also what a mask has there."""
    return {name: _join([state[name] for state in states]) for name in names}


def _join(items: list[Tensor]) -> Tensor:
    if len(items) == 1:
        return items[0]
    if len({item.shape for item in items}) == 1:
        return torch.cat(items)
    return pad_sequence([item[0] for item in items], batch_first=True)


def mean_history(histories: Histories) -> Tensor:
    """A z_h for models that do not learn one."""
    return functional.normalize(masked_mean(histories.gifs, histories.mask)[:, 0], dim=1)


def set_divergence(target: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
    """KL(softmax(target) || softmax(logits)) over the real items of each set: (batch, items) to (batch,)."""
    wanted, given = (values.float().masked_fill(~mask, -1e4).log_softmax(1) for values in (target, logits))
    return torch.where(mask, wanted.exp() * (wanted - given), 0).sum(1)

"""The interface of every model: scoring in three parts, each run only when its own input changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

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


class HighlightModel(nn.Module, ABC):
    @abstractmethod
    def encode_video(self, videos: Videos) -> State:
        """Everything that does not depend on the viewer."""

    @abstractmethod
    def encode_history(self, histories: Histories) -> State:
        """Everything that does not depend on the video, with the history embedding as "z_h"."""

    @abstractmethod
    def score(self, video: State, user: State) -> Tensor:
        """Highlight logits, (batch, steps). Those of padded steps mean nothing."""

    def forward(self, videos: Videos, histories: Histories) -> Tensor:
        return self.score(self.encode_video(videos), self.encode_history(histories))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """(batch, items, width) to (batch, 1, width). Zero where there are no items."""
    weights = mask[..., None].to(values.dtype)
    return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp_min(1)

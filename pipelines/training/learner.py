"""One worker's share of a training step, and of a validation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from reelpick.media.threads import in_order
from reelpick.models.backbone import has_bf16
from reelpick.models.base import Batch, HighlightModel, Histories, Recipe, State
from reelpick.pipelines.metrics import average_precision
from reelpick.pipelines.training.batches import load_batch, pad, pad_videos
from reelpick.pipelines.training.shards import Shard
from reelpick.pipelines.training.states import VideoStates

_VALIDATION_BATCH = 32


@dataclass(frozen=True)
class Team:
    """This worker among the rest."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()


class Learner:
    def __init__(self, model: HighlightModel, recipe: Recipe, team: Team, states: Path | None = None) -> None:
        """`states` is a folder for the training shard's encoded videos."""
        self.device, self._states = torch.device(team.device), None if model.learns_video else states
        self.model, self.recipe, self.team = model.to(self.device), recipe, team
        self._encoded: Callable[[Sequence[int]], State] | None = None
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        settings = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
        self.optimiser: torch.optim.Optimizer = (
            torch.optim.Adam(self.weights, fused=True, **settings)  # type: ignore[arg-type]
            if recipe.momentum is None
            else torch.optim.SGD(self.weights, momentum=recipe.momentum, fused=True, **settings)  # type: ignore[arg-type]
        )

    def train(self, shard: Shard, batches: list[list[int]], seed: int, max_history: int | None) -> Iterator[float]:
        """Step through global batches, and give the loss of each. The next is read while this one runs."""
        self.model.train()
        for chunks, total in in_order(lambda numbers: self.share(shard, numbers, seed, max_history), batches, 1):
            loss = self.backward(chunks, total)
            self.optimiser.step()
            yield loss

    def share(
        self, shard: Shard, numbers: list[int], seed: int, max_history: int | None
    ) -> Iterator[tuple[list[Batch], int]]:
        """This worker's part of a global batch, in chunks, and the size of the whole."""
        own = numbers[self.team.rank :: self.team.size]
        size = (self.recipe.cpu_chunk if self.device.type == "cpu" else None) or len(numbers)
        chunks = (own[start : start + size] for start in range(0, len(own), size))
        if self._states and not self._encoded:
            self._encoded = VideoStates(self.model, shard, self._states, self.device).batch
        yield (
            [load_batch(shard, chunk, self.device, seed, max_history, self._encoded) for chunk in chunks],
            len(numbers),
        )

    def backward(self, chunks: list[Batch], total: int) -> float:
        """Leave every worker with the gradient of the mean loss of all `total` examples.

        Each worker divides by the global count and the results are summed. A mean of the workers' means would
        overweight the examples of a smaller share, and could not take an empty one.
        """
        self.optimiser.zero_grad()
        loss = torch.zeros((), device=self.device)
        for chunk in chunks:
            with self._precision():
                part = self.model.loss(chunk).sum() / total
            part.backward()
            loss += part.detach()
        gradients = []
        for weight in self.weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(weight.grad)
        self.team.add_up([loss, *gradients])
        return float(loss)

    @torch.no_grad()
    def validate(self, shard: Shard) -> float:
        """mAP in per cent, over steps. Each video is encoded once for all its viewers."""
        self.model.eval()
        total = 0.0
        for number in np.unique(shard.video_of)[self.team.rank :: self.team.size].tolist():
            with self._precision():
                video = self.model.encode_video(pad_videos(shard.clips([number]), self.device))
            viewers = np.flatnonzero(shard.video_of == number).tolist()
            for start in range(0, len(viewers), _VALIDATION_BATCH):
                rows = shard.rows(viewers[start : start + _VALIDATION_BATCH])
                each = {name: value.expand(len(rows), *value.shape[1:]) for name, value in video.items()}
                each["crowd"] = pad([row.crowd for row in rows], self.device)[0]
                with self._precision():
                    user = self.model.encode_history(Histories(*pad([row.gifs for row in rows], self.device)))
                scores = self.model.score(each, user).float().cpu().numpy()
                total += sum(average_precision(row.labels, curve) for row, curve in zip(rows, scores, strict=True))
        self.team.add_up([summed := torch.tensor(total, device=self.device)])
        return 100 * float(summed) / len(shard)

    def _precision(self) -> AbstractContextManager[object]:
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.recipe.mixed_precision and has_bf16(self.device)
        )

"""Set-based learning and the dual learner (Xu, Wang, Ni, Zhu, Sun and Wang, ICCV 2021). Neither uses a history."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models.base import Batch, HighlightModel, Histories, Recipe, State, Videos, mean_history, set_divergence
from reelpick.schemas.features import FeatureSpec

_SET = 20
_NEIGHBOURS = 10
_LAYERS, _HEADS, _DROPOUT = 5, 8, 0.5
_DISTILLATION = 1.0  # Lambda.
_SETS_AT_ONCE = 256


def _head(width: int, scale: float) -> nn.Module:
    first, second = max(1, round(1024 * scale)), max(1, round(256 * scale))
    hidden = [(nn.Linear(*sizes), nn.ReLU(), nn.Dropout(_DROPOUT)) for sizes in ((width, first), (first, second))]
    return nn.Sequential(*hidden[0], *hidden[1], nn.Linear(second, 1), nn.Flatten(-2))


class SetModel(HighlightModel):
    recipe = Recipe(
        learning_rate=1e-3,
        epochs=50,
        patience=10,
        batch_size=8,
        momentum=0.9,
        weight_decay=5e-4,
        decay_epochs=20,
        mixed_precision=True,
    )
    personalises = False

    def __init__(self, spec: FeatureSpec, scale: float = 1.0) -> None:
        """At a `scale` of 1 the transformer is as wide as its input, as in the paper."""
        super().__init__()
        self.gain = spec.width**0.5
        self.width = _HEADS * max(1, round(spec.width * scale / _HEADS))
        self.narrow = nn.Identity() if self.width == spec.width else nn.Linear(spec.width, self.width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                self.width, _HEADS, 2 * self.width, _DROPOUT, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(_LAYERS)
        )
        self.fine = _head(self.width, scale)

    def contextualise(self, sets: Tensor, mask: Tensor) -> Tensor:
        """(sets, items, width). There are no positions: a set has no order."""
        hidden = self.narrow(sets * self.gain)
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=~mask)
        return hidden

    def judge(self, hidden: Tensor) -> Tensor:
        return self.fine(hidden)

    def encode_video(self, videos: Videos) -> State:
        """Each step is scored in the set of its neighbours."""
        vectors = functional.pad(videos.embeddings, (0, 0, _NEIGHBOURS, _NEIGHBOURS))
        real = functional.pad(videos.mask, (_NEIGHBOURS, _NEIGHBOURS))
        window = torch.arange(2 * _NEIGHBOURS + 1, device=real.device)
        scores = []
        for places in videos.mask.nonzero().split(_SETS_AT_ONCE):
            around = places[:, :1], places[:, 1:] + window
            scores.append(self.judge(self.contextualise(vectors[around], real[around])[:, _NEIGHBOURS]).float())
        return {"logits": vectors.new_zeros(videos.mask.shape).masked_scatter(videos.mask, torch.cat(scores))}

    def encode_history(self, histories: Histories) -> State:
        return {"z_h": mean_history(histories)}

    def score(self, video: State, user: State) -> Tensor:
        return video["logits"]

    def loss(self, batch: Batch) -> Tensor:
        vectors, mask, places = _draw(batch.videos, batch.seeds)
        labels = batch.labels.gather(1, places) * mask
        # A set with no highlight in it teaches nothing.
        return set_divergence(labels, self.fine(self.contextualise(vectors, mask)), mask) * (labels.amax(1) > 0)


class DualLearner(SetModel):
    """The fine learner knows highlights from a category with labels, and the coarse one knows the category without."""

    def __init__(self, spec: FeatureSpec, scale: float = 1.0) -> None:
        super().__init__(spec, scale)
        self.coarse = _head(self.width, scale)

    def judge(self, hidden: Tensor) -> Tensor:
        return (self.fine(hidden) + self.coarse(hidden)) / 2

    def loss(self, batch: Batch) -> Tensor:
        if batch.unlabelled is None:
            raise ValueError("the dual learner needs unlabelled videos of its target category")
        source, source_mask, _ = _draw(batch.videos, batch.seeds)
        target, target_mask, _ = _draw(batch.unlabelled, [seed + 1 for seed in batch.seeds])

        half = _SET // 2
        mixed = torch.cat([source[:, :half], target[:, :half]], 1)
        mask = torch.cat([source_mask[:, :half], target_mask[:, :half]], 1)
        is_target = (torch.arange(_SET, device=mask.device) >= half).expand_as(mask)
        coarse = set_divergence(is_target, self.coarse(self.contextualise(mixed, mask)), mask)

        hidden = self.contextualise(target, target_mask)
        opinions = self.coarse(hidden), self.fine(hidden)
        agreed = ((opinions[0] + opinions[1]) / 2).detach()
        distillation = sum(set_divergence(agreed, opinion, target_mask) for opinion in opinions) / 2
        return coarse + super().loss(batch) + _DISTILLATION * distillation


def _draw(videos: Videos | State, seeds: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """A random set of each video's steps, in random order: its vectors, its mask, and where they came from."""
    assert isinstance(videos, Videos)
    lengths = videos.mask.sum(1)
    places = torch.zeros(len(seeds), _SET, dtype=torch.long)
    for row, (length, seed) in enumerate(zip(lengths.tolist(), seeds, strict=True)):
        places[row, :length] = torch.randperm(length, generator=torch.Generator().manual_seed(seed))[:_SET]
    places = places.to(lengths.device)
    mask = torch.arange(_SET, device=lengths.device) < lengths[:, None]
    return videos.embeddings.take_along_dim(places[..., None], 1), mask, places

"""The default model. Each GIF in a history votes for the moments of a video that look most like it.

A vote is a softmax over the whole video, so each GIF has the same say, each step is judged against the set of the
others, and a user's several interests stay apart where one vector would blur them. Beside the votes, z_h modulates the
video through T-AIN. Every learned part starts at zero, so the model works before it is trained.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models import generic, smoothing, tain
from reelpick.models.base import (
    Batch,
    HighlightModel,
    Histories,
    Recipe,
    State,
    Videos,
    masked_mean,
    mean_history,
    set_divergence,
    stack,
)
from reelpick.models.clusters import gather
from reelpick.models.dense import as_columns, multiply_each
from reelpick.models.memory import GifMemory
from reelpick.schemas.features import FeatureSpec

PARTS = ("votes", "smoothing", "t-ain", "memory", "position", "crowd")

# Chosen on users simulated from the taste benchmark's training and validation clips.
_VOTE_TEMPERATURE = 0.1
_SMOOTHING_S = 3.0
_SMOOTHING_TEMPERATURE = 0.3
_Z_H_WEIGHT = 0.3
_APPEAL_WEIGHT = 0.05

_CATEGORY_WEIGHT = 0.5  # Beside a history, of a model that was trained for the video's category.
_FLAW = 20.0  # In logits. A flaw outweighs anything else that can be said for a step.
_VOTE_FLOOR = 0.02
_VOTE_ALONE_UP_TO, _GROUPS = 64, 32
# With a history and without. There, one other user's cut outweighs motion and novelty.
_CROWD_WEIGHTS = 0.5, 2.0
_CROWD_FLOOR = 0.05
# Embeddings closer than this differ by noise, which must not be scaled up into a direction.
_LEAST_DIFFERENCE = 0.05
_PROTOTYPES = 256
_POSITIONS = 20
# Adam moves every weight at one pace. These scale that pace to what each part needs.
_SCALAR_PACE, _AFFINE_PACE = 5.0, 0.3


class DefaultModel(HighlightModel):
    recipe = Recipe(learning_rate=1e-3, epochs=10, patience=2, batch_size=32, cpu_chunk=16)
    works_untrained = True
    learns_video = False
    heeds_crowd = True
    video_revision = 2

    def __init__(self, spec: FeatureSpec, without: Sequence[str] = ()) -> None:
        """`without` names `PARTS` to leave out, to measure what they earn."""
        super().__init__()
        self.parts = {part: float(part not in without) for part in PARTS}
        self.spread_steps = _SMOOTHING_S / spec.step_s if self.parts["smoothing"] else 0.01
        self.memory = GifMemory(spec.width, _PROTOTYPES)
        # The paper's FC layer, as a correction to gamma = z_h and delta = 0.
        self.affine = nn.Linear(spec.width, 2 * spec.width)
        nn.init.zeros_(self.affine.weight)
        nn.init.zeros_(self.affine.bias)
        self.readout = nn.Linear(spec.width, 1, bias=False).requires_grad_(False)
        nn.init.constant_(self.readout.weight, _Z_H_WEIGHT * spec.width**-0.5)
        self.position = nn.Parameter(torch.zeros(_POSITIONS))
        self.crowd_weight = nn.Parameter(torch.zeros(()))
        self.vote_weight = nn.Parameter(torch.zeros(()))

    def prime(self, gifs: Iterable[Tensor]) -> None:
        self.memory.prime(torch.cat(list(gifs)))

    def encode_video(self, videos: Videos) -> State:
        # What all of a video shares says nothing about which moment to cut.
        centre = masked_mean(videos.embeddings, videos.mask)
        directions = functional.normalize(videos.embeddings - centre, dim=2, eps=_LEAST_DIFFERENCE)
        weights = smoothing.neighbour_weights(directions, videos.mask, self.spread_steps, _SMOOTHING_TEMPERATURE)
        keys = smoothing.smooth(directions, weights)
        appeal, blank, dull = generic.appeal(videos), generic.blankness(videos), generic.dullness(videos)
        place = (torch.arange(keys.shape[1], device=keys.device) + 0.5) / videos.mask.sum(1, keepdim=True)
        mean, scale = tain.statistics(keys, videos.mask)
        return {
            "mask": videos.mask,
            "centre": centre,
            "weights": weights,
            "keys": keys,
            "mean": mean[:, 0],
            "scale": scale[:, 0],
            "place": (place * _POSITIONS).long().clamp_max(_POSITIONS - 1),
            "appeal": appeal,
            "generic": 2 * appeal - _FLAW * (blank + dull),
            # A history may show a taste for still or soft pictures, so there they cost little.
            "prior": _APPEAL_WEIGHT * (appeal - 2 * dull) - _FLAW * blank,
        }

    def with_generic(self, video: State, generic: Tensor) -> State:
        return video | {
            "generic": video["generic"] + 2 * (generic - video["appeal"]),
            "prior": video["prior"] + _CATEGORY_WEIGHT * generic - _APPEAL_WEIGHT * video["appeal"],
        }

    def encode_history(self, histories: Histories) -> State:
        return self._encode(histories.gifs, histories.mask.to(histories.gifs.dtype), mean_history(histories))

    def encode_one_history(self, history: Histories) -> State:
        """A long history votes in groups of GIFs that look alike, each with the say of all its members."""
        (gifs,) = history.gifs
        if len(gifs) <= _VOTE_ALONE_UP_TO:
            return self.encode_history(history) | {"voters": torch.arange(len(gifs), device=gifs.device)[None]}
        centres, owners = gather(gifs, _GROUPS)
        members = functional.one_hot(owners).T.to(gifs.dtype)
        typical = (centres @ gifs.T + 2 * members).argmax(1)
        return self._encode(centres[None], members.sum(1)[None], mean_history(history)) | {"voters": typical[None]}

    def _encode(self, gifs: Tensor, say: Tensor, z_h: Tensor) -> State:
        # Learned corrections reach only GIFs like those seen in training, so a new taste loses nothing by them.
        also, familiar = self.memory(gifs)
        trust = masked_mean(familiar, say)[:, 0].square()
        gamma, delta = (self.affine(z_h) * trust * _AFFINE_PACE).chunk(2, 1)
        gifs = gifs + self.parts["memory"] * trust[:, None] * also
        return {"z_h": z_h, "gamma": z_h + gamma, "delta": delta, "gifs": gifs, "say": say}

    def score(self, video: State, user: State) -> Tensor:
        rows, shift = self._ask(video, user)
        return self._count(video, user, rows @ video["keys"].mT, shift)[0]

    def encode_one_video(self, video: Videos) -> State:
        state = self.encode_video(video)
        return state | {"keys": as_columns(state["keys"])}

    def score_many(self, videos: Sequence[State], user: State) -> tuple[Tensor, Tensor, list[int]]:
        batch = stack(videos, videos[0].keys() - {"keys", "appeal"})
        rows, shift = self._ask(batch, user)
        products = multiply_each(rows, [video["keys"] for video in videos])[..., : batch["mask"].shape[1]]
        return *self._count(batch, user, products, shift), [video["mask"].shape[1] for video in videos]

    def _ask(self, video: State, user: State) -> tuple[Tensor, Tensor]:
        """What to multiply the keys by: a row for each GIF, then one for T-AIN, whose shift comes with it."""
        queries = functional.normalize(user["gifs"] - video["centre"], dim=2, eps=_LEAST_DIFFERENCE)
        # The normalisation is folded into gamma and delta, so that a video's state holds its keys only once.
        gamma = user["gamma"] * video["scale"]
        weight, shift = tain.fold(gamma, user["delta"] - gamma * video["mean"], self.readout)
        return torch.cat([queries, weight], 1), shift

    def _count(self, video: State, user: State, products: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the votes (batch, gifs, steps)."""
        likeness, modulated = products[:, :-1] / _VOTE_TEMPERATURE, (products[:, -1:] + shift).mT
        votes, count = likeness.masked_fill(~video["mask"][:, None], -1e4).softmax(2), user["say"].sum(1, keepdim=True)
        share = (user["say"][:, None] @ votes).mT / count.clamp_min(1)[..., None]
        # How many times an even share of the votes each step gets.
        voted = (share * video["mask"].sum(1)[:, None, None] + _VOTE_FLOOR).log()
        voted = voted * (self.parts["votes"] * (_SCALAR_PACE * self.vote_weight).exp())
        personal = smoothing.smooth(voted + self.parts["t-ain"] * modulated, video["weights"])[..., 0]
        logits = torch.where(count > 0, personal + video["prior"], video["generic"])
        logits = logits + (self.position * (_SCALAR_PACE * self.parts["position"]))[video["place"]]
        if "crowd" in video:
            weight = torch.where(count > 0, *_CROWD_WEIGHTS) * (_SCALAR_PACE * self.crowd_weight).exp()
            logits = logits + self.parts["crowd"] * weight * (video["crowd"] / _CROWD_FLOOR).log1p()
        return logits, votes

    def loss(self, batch: Batch) -> Tensor:
        """The set-based loss of Xu et al., over the whole video: only the order within a video matters."""
        logits = self(batch.videos, batch.histories, batch.crowd)
        return set_divergence((batch.labels + 1e-6).log(), logits, batch.mask)

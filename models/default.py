"""The default model. Each GIF in a history votes for the moments of a video that look most like it.

A vote is a softmax over time, so each GIF has the same say, and a user's several interests stay apart
where one vector would blur them. Beside the votes, z_h modulates the video through T-AIN.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models import generic, smoothing, tain
from reelpick.models.base import HighlightModel, Histories, State, Videos, masked_mean

# Chosen on the taste benchmark's validation files (docs/models.md).
_VOTE_TEMPERATURE = 0.1
_SMOOTHING_S = 3.0
_SMOOTHING_TEMPERATURE = 0.6
_Z_H_WEIGHT = 0.3
_APPEAL_WEIGHT = 0.05

# In logits. A flaw outweighs anything else that can be said for a step.
_FLAW = 20.0
_VOTE_FLOOR = 0.02
# Embeddings closer than this differ by noise, which must not be scaled up into a direction.
_LEAST_DIFFERENCE = 0.05


class DefaultModel(HighlightModel):
    def __init__(self, width: int, step_s: float) -> None:
        super().__init__()
        self.spread_steps = _SMOOTHING_S / step_s
        # The paper's FC layer, as a correction to gamma = z_h and delta = 0. It starts at zero.
        self.affine = nn.Linear(width, 2 * width)
        nn.init.zeros_(self.affine.weight)
        nn.init.zeros_(self.affine.bias)
        self.readout = nn.Parameter(torch.full((1, width), _Z_H_WEIGHT * width**-0.5))

    def encode_video(self, videos: Videos) -> State:
        # What all of a video shares says nothing about which moment to cut.
        centre = masked_mean(videos.embeddings, videos.mask)
        directions = functional.normalize(videos.embeddings - centre, dim=2, eps=_LEAST_DIFFERENCE)
        weights = smoothing.neighbour_weights(directions, videos.mask, self.spread_steps, _SMOOTHING_TEMPERATURE)
        keys = smoothing.smooth_vectors(directions, weights)
        appeal, blank, dull = generic.appeal(videos), generic.blankness(videos), generic.dullness(videos)
        return {
            "mask": videos.mask,
            "centre": centre,
            "weights": weights,
            "keys": keys,
            "normalised": tain.normalise(keys, videos.mask),
            "generic": 2 * appeal - _FLAW * torch.maximum(blank, dull),
            # A history may show a taste for still or soft pictures, so there they cost little.
            "prior": _APPEAL_WEIGHT * (appeal - 2 * dull) - _FLAW * blank,
        }

    def encode_history(self, histories: Histories) -> State:
        z_h = functional.normalize(masked_mean(histories.gifs, histories.mask)[:, 0], dim=1)
        gamma, delta = self.affine(z_h).chunk(2, 1)
        return {"z_h": z_h, "gamma": z_h + gamma, "delta": delta, "gifs": histories.gifs, "mask": histories.mask}

    def score(self, video: State, user: State) -> Tensor:
        count = user["mask"].sum(1, keepdim=True)
        queries = functional.normalize(user["gifs"] - video["centre"], dim=2, eps=_LEAST_DIFFERENCE)
        likeness = queries @ video["keys"].transpose(1, 2) / _VOTE_TEMPERATURE
        votes = likeness.masked_fill(~video["mask"][:, None], -1e4).softmax(2)
        share = (user["mask"][:, None].to(votes.dtype) @ votes)[:, 0] / count.clamp_min(1)
        # How many times an even share of the votes each step gets.
        personal = (share * video["mask"].sum(1, keepdim=True) + _VOTE_FLOOR).log()
        personal = personal + tain.modulate(video["normalised"], user["gamma"], user["delta"], self.readout)[..., 0]
        personal = smoothing.smooth_scores(personal, video["weights"])
        return torch.where(count > 0, personal + video["prior"], video["generic"])

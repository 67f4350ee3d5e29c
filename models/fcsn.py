"""Adaptive-H-FCSN and its baselines (Rochan, Reddy, Ye and Wang, ECCV 2020, sections 3.3 and 4.3)."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelpick.models import tain
from reelpick.models.base import HighlightModel, Histories, Recipe, State, Videos, masked_mean, mean_history
from reelpick.models.fcsn_encoders import AttentionHistory, ConvolutionHistory, Encoder
from reelpick.schemas.features import FeatureSpec

# Where the decoder's gamma and delta come from (table 2). "none" has no normalisation at all, as in FCSN.
Affine = Literal["none", "fixed", "learned", "adaptive"]
History = Literal["none", "aggregate", "convolution", "attention"]

_SKIP_CROP, _OUTPUT_CROP = 5, 27


class Fcsn(HighlightModel):
    recipe = Recipe(learning_rate=1e-4, epochs=10, patience=5, batch_size=16, mixed_precision=True)

    def __init__(self, spec: FeatureSpec, affine: Affine, history: History, scale: float = 1.0) -> None:
        """`scale` multiplies the width of every layer. At 1 they are the paper's."""
        super().__init__()
        self.affine, self.history, self.personalises = affine, history, history != "none"
        self.averages_history = affine != "adaptive"
        self.encoder = Encoder(spec.width, scale)
        deep, skip = self.encoder.deep_width, self.encoder.skip_width
        self.widths = [deep, skip, deep, skip]  # Of the two gammas, then the two deltas.
        self.score_deep, self.score_skip = nn.Linear(deep, 2), nn.Linear(skip, 2)
        self.deconv1, self.deconv2 = Upsample(2), Upsample(16)
        identity = torch.cat([torch.ones(deep + skip), torch.zeros(deep + skip)])
        if affine == "adaptive":
            kind = ConvolutionHistory if history == "convolution" else AttentionHistory
            self.history_encoder = kind(spec.width, scale)
            self.fc = nn.Linear(deep, len(identity))
            self.fc.bias.data.copy_(identity)
        else:
            self.values = nn.Parameter(identity, requires_grad=affine == "learned")

    def encode_video(self, videos: Videos) -> State:
        if self.history == "aggregate":  # The history is added to the input, so nothing can be done ahead.
            return {"embeddings": videos.embeddings, "mask": videos.mask}
        return self._encode(videos.embeddings, videos.mask)

    def encode_history(self, histories: Histories) -> State:
        if self.affine == "adaptive":
            z_h = self.history_encoder(histories).float()
            state, values = {"z_h": z_h}, self.fc(z_h)
        else:
            state = {"z_h": mean_history(histories), "mean": masked_mean(histories.gifs, histories.mask)}
            values = self.values.expand(len(histories.gifs), -1)
        names = ("gamma_deep", "gamma_skip", "delta_deep", "delta_skip")
        return state | dict(zip(names, values.float().split(self.widths, 1), strict=True))

    def score(self, video: State, user: State) -> Tensor:
        if self.history == "aggregate":
            video = self._encode(video["embeddings"] + user["mean"], video["mask"])
        deep = tain.modulate(video["deep"], user["gamma_deep"], user["delta_deep"], self.score_deep)
        skip = tain.modulate(video["skip"], user["gamma_skip"], user["delta_skip"], self.score_skip)
        merged = (self.deconv1(deep * video["deep_real"]) + skip) * video["skip_real"]
        other, highlight = self.deconv2(merged).narrow(1, _OUTPUT_CROP, video["mask"].shape[1]).unbind(2)
        return highlight - other

    def _encode(self, embeddings: Tensor, mask: Tensor) -> State:
        deep, deep_mask, skip, skip_mask = self.encoder(embeddings, mask)
        deep, skip = deep.float(), skip.float()
        if self.affine != "none":
            deep, skip = tain.normalise(deep, deep_mask), tain.normalise(skip, skip_mask)
        length = 2 * deep.shape[1] + 2
        skip_real = torch.arange(length, device=mask.device) < 2 * deep_mask.sum(1, keepdim=True) + 2
        return {
            "mask": mask,
            "deep": deep,
            "deep_real": deep_mask[..., None].float(),
            "skip": skip.narrow(1, _SKIP_CROP, length),
            "skip_real": skip_real[..., None].float(),
        }


class Upsample(nn.Module):
    """A two-channel deconvolution with a kernel of twice its stride and no bias, on (batch, steps, 2).

    It starts as linear interpolation. As one matrix product it takes a fraction of the time of `conv_transpose1d`.
    """

    def __init__(self, stride: int) -> None:
        super().__init__()
        ramp = 1 - (torch.arange(2 * stride) - stride + 0.5).abs() / stride
        kernel = torch.eye(2)[:, None, :] * ramp[None, :, None]  # (in, taps, out)
        # Rows: the step before, whose second half of taps lands here, then this step.
        self.weight = nn.Parameter(torch.cat([kernel[:, stride:], kernel[:, :stride]]).flatten(1))

    def forward(self, steps: Tensor) -> Tensor:
        pairs = functional.pad(steps.flatten(1), (2, 2)).unfold(1, 4, 2)
        return (pairs @ self.weight).view(len(steps), -1, 2)

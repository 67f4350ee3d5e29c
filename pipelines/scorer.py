"""A model at work on one video and one user at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.models.base import HighlightModel, Histories, State, Videos
from reelpick.models.default import DefaultModel
from reelpick.schemas.features import FeatureSpec, VideoFeatures

# Raise this when a change to the untrained model makes stored states differ from fresh ones.
_UNTRAINED = "default-untrained-1"


class Scorer:
    def __init__(self, model: HighlightModel, name: str, spec: FeatureSpec) -> None:
        self.model = model.eval().requires_grad_(False)
        self.spec = spec
        self.version = f"{name}-{spec.extractor[:8]}"
        self.no_history = self.encode_history([])

    @classmethod
    def untrained(cls, spec: FeatureSpec) -> "Scorer":
        return cls(DefaultModel(spec.width, spec.step_s), _UNTRAINED, spec)

    def encode_video(self, features: VideoFeatures) -> State:
        if features.extractor != self.spec.extractor:
            raise ValueError(f"features of extractor {features.extractor} given to a model of {self.spec.extractor}")
        embeddings = torch.tensor(features.embeddings, dtype=torch.float32)[None]
        mask = torch.ones(embeddings.shape[:2], dtype=torch.bool)
        return self.model.encode_video(Videos(embeddings, torch.tensor(features.signals)[None], mask))

    def encode_history(self, gifs: Sequence[NDArray[np.float32]]) -> State:
        """From each GIF's pooled features, oldest first."""
        vectors = torch.from_numpy(np.array(gifs, np.float32).reshape(1, len(gifs), self.spec.width))
        return self.model.encode_history(Histories(vectors, torch.ones(1, len(gifs), dtype=torch.bool)))

    @torch.inference_mode()
    def score(self, video: State, user: State) -> NDArray[np.float32]:
        """A logit for each step."""
        return self.model.score(video, user)[0].numpy()

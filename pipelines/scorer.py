"""A model at work on one video and one user at a time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.models import tain
from reelpick.models.base import HighlightModel, Histories, State, Videos
from reelpick.models.default import DefaultModel
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec, VideoFeatures
from reelpick.schemas.presets import Preset, choose_preset
from reelpick.storage.model_folder import load_model, read_card

# Raise this, and migrate the encodings, when a change to a model's code makes stored states differ from fresh ones.
# Where only videos' states do, raising the model's `video_revision` is enough.
_CODE = 2
_CPU_BATCH = 50  # Videos. A larger batch falls out of the cache.

Steps = NDArray[np.float32]


def preset_for(model: str | Path | None, name: str | None, backbone: str | None) -> Preset:
    """A trained model brings the preset that it was trained with."""
    return choose_preset(read_card(Path(model)).preset if model and not name else name or "default", backbone)


class Scorer:
    def __init__(self, model: HighlightModel, name: str, spec: FeatureSpec, device: str = "cpu") -> None:
        self.model = model.eval().requires_grad_(False).to(device)
        self.spec, self.device = spec, device
        self.version = f"{name}-{_CODE}-{spec.extractor[:8]}"
        self.no_history = self.encode_history([])

    @classmethod
    def load(
        cls, model: str | Path | None, spec: FeatureSpec, device: str = "cpu", *, equivalent: Sequence[FeatureSpec] = ()
    ) -> "Scorer":
        """From a model's folder, or else the untrained default. `equivalent` are other specs of the same features."""
        if not model:
            return cls(DefaultModel(spec), "default-untrained", spec, device)
        card = read_card(Path(model))
        if card.spec not in (spec, *equivalent):
            trained = f"{card.preset.backbone} at {card.preset.size} px every {card.preset.step_s:g} s"
            raise InputError(model, f"this model needs the extractor that it was trained with: {trained}")
        return cls(load_model(Path(model), card), f"{card.design.arch}-{card.weights_sha256[:8]}", spec, device)

    def encode_video(self, features: VideoFeatures) -> State:
        if features.extractor != self.spec.extractor:
            raise ValueError(f"features of extractor {features.extractor} given to a model of {self.spec.extractor}")
        embeddings, signals = (
            torch.tensor(rows, device=self.device)[None] for rows in (features.embeddings, features.signals)
        )
        return self.model.encode_one_video(Videos(embeddings.float(), signals, self._all_real(len(features.signals))))

    def encode_history(self, gifs: Sequence[NDArray[np.float32]] | NDArray[np.float32]) -> State:
        """From each GIF's pooled features, oldest first."""
        vectors = torch.from_numpy(np.asarray(gifs, np.float32).reshape(1, len(gifs), self.spec.width))
        histories = Histories(vectors.to(self.device), self._all_real(len(gifs)))
        return self.model.encode_one_history(histories)

    def direction(self, user: State) -> NDArray[np.float32]:
        """z_h as a unit vector, since in a search by inner product a long one would be everyone's neighbour."""
        return torch.nn.functional.normalize(user["z_h"], dim=1)[0].cpu().numpy()

    def personalises(self, user: State | None) -> bool:
        return user is not None and self.model.personalises

    def with_generic(self, video: State, other: "Scorer", others_state: State) -> State:
        """Let a model made for the video's category supply the part of the score that holds for anyone."""
        logits = other.model.score_many([others_state], other.no_history)[0]
        standard = tain.normalise(logits[..., None], torch.ones_like(logits, dtype=torch.bool))[..., 0]
        return self.model.with_generic(video, standard.tanh())

    def score(self, video: State, user: State | None, crowd: Steps | None = None) -> Steps:
        """A logit for each step. `user` is None for a viewer with no history."""
        return self.score_many([video], user, [crowd])[0][0]

    @torch.inference_mode()
    def score_many(
        self, videos: Sequence[State], user: State | None, crowds: Sequence[Steps | None]
    ) -> list[tuple[Steps, Steps]]:
        """Each video's logits and votes. Videos of like length, with a crowd or without, are scored together."""
        groups, scored = defaultdict(list), {}
        for place, (video, crowd) in enumerate(zip(videos, crowds, strict=True)):
            steps = video["mask"].shape[1] if "mask" in video else 0
            state = video if crowd is None else video | {"crowd": torch.from_numpy(crowd[None]).to(self.device)}
            groups[steps.bit_length(), crowd is None].append((place, state))
        size = _CPU_BATCH if self.device == "cpu" else max(len(videos), 1)
        for group in (alike[at : at + size] for alike in groups.values() for at in range(0, len(alike), size)):
            states = [state for _, state in group]
            logits, votes, lengths = self.model.score_many(states, self.no_history if user is None else user)
            curves, shares = logits.cpu().numpy(), votes.cpu().numpy()
            for at, ((place, _), length) in enumerate(zip(group, lengths, strict=True)):
                scored[place] = curves[at, :length], shares[at, :, :length]
        return [scored[place] for place in range(len(videos))]

    def _all_real(self, count: int) -> torch.Tensor:
        return torch.ones(1, count, dtype=torch.bool, device=self.device)

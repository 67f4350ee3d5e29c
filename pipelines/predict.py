"""Score the target video of each example in a data set, with a model or with a baseline that needs no video."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reelpick.pipelines.materials import Materials
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.spans import probability
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.examples import DataSet, Example, covered

_BASELINE_STEP_S = 0.1
_POSITIONS = 100


@dataclass(frozen=True)
class Prediction:
    example: Example
    step_s: float
    scores: NDArray[np.float64]  # From 0 to 1.
    duration_s: float
    cuts: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))


def predict(data: DataSet, materials: Materials, scorer: Scorer) -> Iterator[Prediction]:
    """Grouped by video, which is encoded once for all its viewers."""
    for features, viewers in materials.by_video(data):
        video = scorer.encode_video(features)
        for example, gifs in viewers:
            step_s = features.step_s / data.clock(example, features.duration_s)
            crowd = example.crowd.shares(len(features.frame_s), step_s)
            logits = scorer.score(video, scorer.encode_history(gifs) if gifs else None, crowd)
            yield Prediction(example, features.step_s, probability(logits), features.duration_s, features.cuts)


def predict_baseline(data: DataSet, name: str, seed: int) -> Iterator[Prediction]:
    """`random`; `position`, where in a video GIFs tend to lie; or `crowd`, what others cut from this one."""
    random = np.random.default_rng(seed)
    prior = _fit_position(data) if name == "position" else np.zeros(_POSITIONS)
    for example in data.examples:
        if example.video_s is None:
            data.skipped["users whose target video has no usable duration"] += 1
            continue
        count = int(np.ceil(example.video_s / _BASELINE_STEP_S))
        if name == "random":
            scores = random.random(count)
        elif name == "crowd":
            scores = example.crowd.shares(count, _BASELINE_STEP_S).astype(np.float64)
        else:
            scores = np.interp(_middles(count), _middles(_POSITIONS), prior)
        yield Prediction(example, _BASELINE_STEP_S, scores, example.video_s)


def _middles(count: int) -> NDArray[np.float64]:
    return (np.arange(count) + 0.5) / count


def _fit_position(data: DataSet) -> NDArray[np.float64]:
    """Fitted on history rows alone. Each user has one say, spread evenly over their GIFs."""
    places, density = _middles(10 * _POSITIONS), np.zeros(10 * _POSITIONS)
    for example in data.examples:
        spans = [(cut.start_s / cut.video_s, cut.end_s / cut.video_s) for cut in example.history if cut.video_s]
        for span in spans:
            inside = covered([span], places)
            density += inside / max(inside.sum(), 1) / len(spans)
    if not density.any():
        raise ReelpickError("the position prior is fitted on history rows with a video_duration, and there are none")
    coarse = density.reshape(_POSITIONS, -1).sum(1)
    return coarse / coarse.max()

"""From scores for each step to the spans that become previews."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.schemas.features import VideoFeatures, shots_between, unit

Times = TypeVar("Times", float, NDArray[np.float64])

# Costs are in logits.
_STRADDLE_COST = 4.0
_LIKENESS_COST = 3.0
_HOPELESS = 14.0  # So far below the best span that a shorter list is better.
# Cosines between spans: from the first they look alike, and from the second they are the same footage.
_ALIKE, _SAME = 0.85, 0.985


@dataclass(frozen=True)
class Span:
    start_s: float
    end_s: float
    score: float
    rows: slice  # Of the video's steps.


class Candidates:
    """The spans of one length that a video offers. There are few, so that many viewers share a render."""

    def __init__(self, features: VideoFeatures, length_s: float) -> None:
        self._features = features
        rows = np.array(_lay_out(features, _down(min(length_s, features.duration_s)) or features.duration_s))
        self.start_s, self.end_s = rows[:, 0], rows[:, 1]
        self._cost = rows[:, 2]
        self._low, self._high = features.rows_of(self.start_s, self.end_s)
        self._steps = (self._high - self._low).astype(np.float64)

    def choose(self, logits: NDArray[np.float32], top: int) -> list[Span]:
        """Up to `top` spans, best first. None overlaps or repeats a better one."""
        totals = np.zeros(len(logits) + 1)
        logits.cumsum(dtype=np.float64, out=totals[1:])
        value = merit = (totals[self._high] - totals[self._low]) / self._steps - self._cost
        least = merit[merit.argmax()] - _HOPELESS
        spans: list[Span] = []
        while len(spans) < top and value[best := value.argmax()] >= least:
            start_s, end_s = float(self.start_s[best]), float(self.end_s[best])
            rows = slice(int(self._low[best]), int(self._high[best]))
            spans.append(Span(start_s, end_s, float(probability(value[best])), rows))
            if len(spans) < top:
                likeness = self._vectors @ self._vectors[best]
                repeats = np.clip((likeness - _ALIKE) / (_SAME - _ALIKE), 0, 1)
                value = np.minimum(value, merit - _LIKENESS_COST * repeats)
                value[(likeness > _SAME) | ((self.start_s < end_s) & (self.end_s > start_s))] = -np.inf
        return spans

    @cached_property
    def _vectors(self) -> NDArray[np.float32]:
        steps = torch.tensor(self._features.embeddings).float().numpy()  # NumPy is slow with half precision.
        sums = np.stack(
            [steps[low:high].sum(0) for low, high in zip(self._low.tolist(), self._high.tolist(), strict=True)]
        )
        return unit(sums)


def probability(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.tanh(np.asarray(logits, np.float64) / 2)


def _lay_out(features: VideoFeatures, length_s: float) -> list[tuple[float, float, float]]:
    """Each candidate's start, end and cost."""
    video_s = _down(features.duration_s) or features.duration_s
    rows: list[tuple[float, float, float]] = []
    for start_s, end_s in shots_between(features.cuts, video_s):
        start_s, end_s = _up(start_s), _down(end_s)
        spare_s = end_s - start_s - length_s
        if spare_s > -1e-6:  # Spread over the shot, half a span apart at most, from its start to its end.
            starts = _down(np.linspace(start_s, start_s + spare_s, math.ceil(2 * spare_s / length_s - 0.1) + 1))
            rows += zip(starts.tolist(), (starts + length_s).round(3).tolist(), [0.0] * len(starts), strict=True)
            continue
        # A short shot, whole, looks better than one with a cut in it.
        if end_s - start_s >= max(length_s / 3, min(length_s / 2, 1)):
            rows.append((start_s, end_s, -spare_s / length_s))
        start_s = max(min(start_s, _down(video_s - length_s)), 0.0)
        rows.append((start_s, min(round(start_s + length_s, 3), video_s) or video_s, _STRADDLE_COST))
    return rows


def _down(time_s: Times) -> Times:
    return (time_s * 1000 + 1e-6) // 1 / 1000


def _up(time_s: float) -> float:
    return math.ceil(time_s * 1000 - 1e-6) / 1000

"""From scores for each step to the spans that become previews."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from reelpick.schemas.features import VideoFeatures, shots_between

Times = TypeVar("Times", float, NDArray[np.float64])

# Costs are in logits.
_STRADDLE_COST = 4.0
_LIKENESS_COST = 3.0
_HOPELESS = 14.0  # So far below the best span that a shorter list is better.
# Cosines between spans: from the first they look alike, and from the second they are the same footage.
_ALIKE, _SAME = 0.85, 0.985
_MOST_ROWS = 4096  # Embeddings that are worked on at once, which take 12 MB at a width of 768.
_FEW = 256  # Up to this many candidates, the likeness of every pair is kept, in at most 256 KiB.
_FIRST_LEADERS = 8  # Where there are more, comparing this many of the best is usually enough.


@dataclass(frozen=True)
class Span:
    start_s: float
    end_s: float
    score: float
    rows: slice  # Of the video's steps.


class Candidates:
    """The spans of one length that a video offers. There are few, so that many viewers share a render."""

    def __init__(self, features: VideoFeatures, length_s: float) -> None:
        self._embeddings = features.embeddings
        length_s = _down(min(length_s, features.duration_s)) or features.duration_s
        self.start_s, self.end_s, self._cost = _lay_out(features, length_s)
        self._low, self._high = features.rows_of(self.start_s, self.end_s)
        self._steps = self._high - self._low
        self._is_few = len(self._low) <= _FEW and self._steps.sum() <= _MOST_ROWS

    @property
    def nbytes(self) -> int:
        """The most memory that this comes to hold, apart from the video's features."""
        columns = (self.start_s, self.end_s, self._cost, self._low, self._high, self._steps)
        table = len(self._low) ** 2 * np.dtype(np.float32).itemsize if self._is_few else 0
        return sum(column.nbytes for column in columns) + table

    def choose(self, logits: NDArray[np.float32], top: int) -> list[Span]:
        """Up to `top` spans, best first. None overlaps or repeats a better one."""
        totals = np.zeros(len(logits) + 1)
        logits.cumsum(dtype=np.float64, out=totals[1:])
        merit = (totals[self._high] - totals[self._low]) / self._steps - self._cost
        value, least = merit.copy(), merit[merit.argmax()] - _HOPELESS
        chosen: list[int] = []
        spans: list[Span] = []
        while value[best := int(value.argmax())] >= least:
            start_s, end_s = float(self.start_s[best]), float(self.end_s[best])
            rows = slice(int(self._low[best]), int(self._high[best]))
            spans.append(Span(start_s, end_s, float(probability(value[best])), rows))
            if len(spans) == top:
                break
            chosen.append(best)
            value[(self.start_s < end_s) & (self.end_s > start_s)] = -np.inf
            if self._is_few:
                np.minimum(value, merit - self._repeat_costs[best], out=value)
            else:
                self._mark_down_leaders(value, merit, least, chosen)
        return spans

    def _mark_down_leaders(
        self, value: NDArray[np.float64], merit: NDArray[np.float64], least: float, chosen: list[int]
    ) -> None:
        """Lower `value` for likeness to the chosen spans, from the top down, until the highest allows for it.

        Likeness can only lower a value, so the rest of a long video need not be compared.
        """
        theirs, is_done = self._vectors(np.array(chosen)), np.zeros(len(value), bool)
        count, most = _FIRST_LEADERS, max(_MOST_ROWS // int(self._steps.max()), 1)
        while value[best := value.argmax()] >= least and not is_done[best]:
            places = np.flatnonzero(~is_done & (value >= least))
            if len(places) > count:
                places = places[np.argpartition(-value[places], count)[:count]]
            value[places] = merit[places] - _repeat_cost(self._vectors(places) @ theirs.T).max(1)
            is_done[places], count = True, min(4 * count, most)

    @cached_property
    def _repeat_costs(self) -> NDArray[np.float32]:
        """What each candidate loses once each other is chosen."""
        vectors = self._vectors(np.arange(len(self._low)))
        return _repeat_cost(vectors @ vectors.T)

    def _vectors(self, places: NDArray[np.intp]) -> torch.Tensor:
        """A unit vector for each candidate. NumPy is slow with half precision, so torch adds up the steps."""
        counts = self._steps[places]
        firsts = counts.cumsum() - counts
        rows = np.repeat(self._low[places] - firsts, counts) + np.arange(counts.sum())
        steps = torch.from_numpy(self._embeddings[rows]).float()
        sums = functional.embedding_bag(torch.arange(len(rows)), steps, torch.from_numpy(firsts), mode="sum")
        return functional.normalize(sums, dim=1)


def _repeat_cost(cosines: torch.Tensor) -> NDArray[np.float32]:
    likeness = cosines.numpy()
    cost = _LIKENESS_COST * ((likeness - _ALIKE) / (_SAME - _ALIKE)).clip(0, 1)
    return np.where(likeness > _SAME, np.float32(np.inf), cost)


def probability(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.tanh(np.asarray(logits, np.float64) / 2)


def _lay_out(features: VideoFeatures, length_s: float) -> NDArray[np.float64]:
    """Three rows: each candidate's start, its end and its cost."""
    video_s = _down(features.duration_s) or features.duration_s
    columns: list[ArrayLike] = []
    for start_s, end_s in shots_between(features.cuts, video_s):
        start_s, end_s = _up(start_s), _down(end_s)
        spare_s = end_s - start_s - length_s
        if spare_s > -1e-6:  # Spread over the shot, half a span apart at most, from its start to its end.
            starts = _down(np.linspace(start_s, start_s + spare_s, math.ceil(2 * spare_s / length_s - 0.1) + 1))
            columns.append([starts, (starts + length_s).round(3), np.zeros(len(starts))])
            continue
        # A short shot, whole, looks better than one with a cut in it.
        if end_s - start_s >= max(length_s / 3, min(length_s / 2, 1)):
            columns.append([[start_s], [end_s], [-spare_s / length_s]])
        start_s = max(min(start_s, _down(video_s - length_s)), 0.0)
        columns.append([[start_s], [min(round(start_s + length_s, 3), video_s) or video_s], [_STRADDLE_COST]])
    return np.concatenate(columns, 1, dtype=np.float64)


def _down(time_s: Times) -> Times:
    return (time_s * 1000 + 1e-6) // 1 / 1000


def _up(time_s: float) -> float:
    return math.ceil(time_s * 1000 - 1e-6) / 1000

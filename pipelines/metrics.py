"""How well one curve of scores matches one person's highlights. Both are given on a grid of tenths of a second."""

import numpy as np
from numpy.typing import NDArray

GRID_S = 0.1

Scores = NDArray[np.floating]
Labels = NDArray[np.bool_]


def average_precision(labels: Labels | Scores, scores: Scores, *, interpolated: bool = False) -> float:
    """Equal scores are taken together, so their order never matters. A label may be a share of its item."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    hits = np.cumsum(labels[order])[ends]
    precision = hits / (ends + 1)
    if interpolated:
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(np.diff(hits, prepend=0) @ precision / hits[-1])


def block_means(values: Scores | Labels, block_s: float) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The mean of each block, and the block of each grid point."""
    block = np.arange(len(values)) // round(block_s / GRID_S)
    return (np.bincount(block, values) / np.bincount(block)).round(12), block


def normalised_summary_duration(gif: Labels, scores: Scores) -> float:
    """nMSD (Gygli, Song and Cao, 2016): how much must be watched, best first, to see half of one GIF. Low is good."""
    half = gif.sum() / 2
    needed = (scores >= np.sort(scores[gif])[-int(np.ceil(half))]).sum()
    return float((needed - half) / (len(scores) - half))


def recall_at_five(labels: Labels, scores: Scores, block_s: float) -> float:
    """The share of the highlights that lies in the five best blocks."""
    means, block = block_means(scores, block_s)
    return float(labels[np.isin(block, np.argsort(-means, kind="stable")[:5])].sum() / labels.sum())


def top_five_precision(labels: Labels, scores: Scores, block_s: float) -> float:
    """Average precision over the five best blocks. One is right if it has half the highlight that any has."""
    shares, _ = block_means(labels, block_s)
    right = (shares >= shares.max() / 2)[np.argsort(-block_means(scores, block_s)[0], kind="stable")[:5]]
    return float((np.cumsum(right) / np.arange(1, len(right) + 1))[right].mean()) if right.any() else 0.0


def f_score(chosen: Labels, wanted: Labels) -> float:
    return float(2 * (chosen & wanted).sum() / max(chosen.sum() + wanted.sum(), 1))

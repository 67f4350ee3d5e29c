"""Choose the shots of a summary: the most score that fits a length (Rochan et al., section 4.6)."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.features import shots_between

_LONGEST_PIECE_S = 4.0  # A longer shot is offered in pieces, or it would be all or nothing.
_SHORTEST_SHOT_S = 0.3
_CELLS = 4000  # The knapsack measures the budget in this many.


def check_ratio(ratio: float) -> None:
    if not 0 < ratio <= 1:
        raise ReelpickError(f"ratio must be above 0 and at most 1, not {ratio!r}")


def choose_shots(
    scores: NDArray[np.floating], step_s: float, duration_s: float, cuts: NDArray[np.float64], ratio: float
) -> list[tuple[float, float]]:
    """Spans in time order that last at most `ratio` of the video. Scores are not negative."""
    if ratio == 1:
        return [(0.0, duration_s)]
    budget_s = ratio * duration_s
    shots = shots_between(cuts, duration_s)
    # A quarter of the budget, so that pieces can fill it, but a second where the budget has room for one.
    piece_s = min(_LONGEST_PIECE_S, max(budget_s / 4, 1.0), 0.99 * budget_s)
    pieces = []
    for start_s, end_s in [(a, b) for a, b in shots if b - a >= _SHORTEST_SHOT_S] or [(0.0, duration_s)]:
        count = math.ceil((end_s - start_s) / piece_s)
        pieces += list(pairwise(np.linspace(start_s, end_s, count + 1).tolist()))
    edges = np.array(pieces)
    area = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
    values = np.diff(np.interp(edges / step_s, np.arange(len(area)), area))[:, 0] + 1e-9
    sizes = np.ceil(np.diff(edges)[:, 0] / budget_s * _CELLS).astype(int)  # Rounded up, so the budget holds.

    spans: list[tuple[float, float]] = []
    for start_s, end_s in (pieces[index] for index in knapsack(values, sizes, _CELLS)):
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start_s else start_s, end_s))
    return spans


def knapsack(values: NDArray[np.float64], sizes: NDArray[np.int_], capacity: int) -> list[int]:
    """The items, in order, with the most value in all whose sizes fit."""
    best, taken = np.zeros(capacity + 1), np.zeros((len(values), capacity + 1), bool)
    for item, (value, size) in enumerate(zip(values, sizes, strict=True)):
        if size <= capacity:
            with_it = best[: capacity + 1 - size] + value
            taken[item, size:] = with_it > best[size:]
            best[size:] = np.maximum(best[size:], with_it)
    chosen = []
    for item in reversed(range(len(values))):
        if taken[item, capacity]:
            chosen.append(item)
            capacity -= sizes[item]
    return chosen[::-1]

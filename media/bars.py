"""Find the black bars around a letterboxed or pillarboxed video, which are no part of what it shows."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from reelpick.media.picture import Picture

Bars = tuple[float, float]  # The share of the width, and of the height, that a bar takes at each side.

_BLACK = 24  # Of 255. Compression leaves a little noise in a bar.
_THINNEST, _THICKEST = 0.02, 0.375


def find_bars(pictures: Iterable[Picture]) -> Bars:
    """From pictures spread over a video. One that reaches the edges settles it, and the rest are not asked for."""
    lit = np.zeros((1, 1), bool)
    for picture in pictures:
        lit = lit | (picture > _BLACK).any(2)
        if max(_margin(lit) / lit.shape[0], _margin(lit.T) / lit.shape[1]) < _THINNEST:
            break
    return _bar(lit.T), _bar(lit)


def _margin(lit: NDArray[np.bool_]) -> int:
    """The rows that are black at both top and bottom."""
    rows = np.asarray(lit.any(1))
    return int(np.argmax(np.append(rows | rows[::-1], True)))


def _bar(lit: NDArray[np.bool_]) -> float:
    """A bar ends in a straight edge, which a title or a figure on black does not have."""
    rows = _margin(lit) + 1  # The first that is lit is partly bar.
    if not _THINNEST <= (rows - 1) / len(lit) <= _THICKEST:
        return 0.0
    edge = (lit[rows + 1] | lit[-2 - rows]).sum()
    return rows / len(lit) if edge > 0.6 * lit.any(0).sum() else 0.0

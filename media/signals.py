"""Cheap measures of picture quality and of change, taken from the sampled pictures."""

import numpy as np
from numpy.typing import NDArray

from reelpick.media.picture import Picture
from reelpick.schemas.features import Signal

_LUMA = np.array([0.2126, 0.7152, 0.0722], np.float32) / 255
_CELL = 4  # Motion compares cells of this many pixels a side.
_NOISE = 2 / 255  # Compression alone moves a cell by up to this much.


class SignalMeter:
    """Measures one video's pictures, in order."""

    def __init__(self) -> None:
        self._before: tuple[NDArray[np.float32], NDArray[np.float64]] | None = None

    def measure(self, picture: Picture) -> NDArray[np.float32]:
        luma = picture.astype(np.float32) @ _LUMA
        side = len(luma) // _CELL * _CELL
        rows = luma[:side, :side].reshape(-1, _CELL, side).sum(1)
        cells = rows.reshape(-1, _CELL) @ np.full(_CELL, _CELL**-2, np.float32)
        levels = picture[::2, ::2] >> 6
        colours = np.bincount((levels[..., 0] * 16 + levels[..., 1] * 4 + levels[..., 2]).ravel(), minlength=64)
        shares = colours / colours.sum()

        # Blur removes curvature faster than slope, so their ratio does not depend on contrast.
        across, down = np.diff(luma, axis=1), np.diff(luma, axis=0)
        slope = np.abs(across).mean() + np.abs(down).mean()
        curvature = np.abs(np.diff(across, axis=1)).mean() + np.abs(np.diff(down, axis=0)).mean()

        signals = np.zeros(len(Signal), np.float32)
        signals[Signal.BRIGHTNESS] = np.partition(cells, -1 - len(cells) // 100)[-1 - len(cells) // 100]
        signals[Signal.CONTRAST] = luma.std()
        signals[Signal.SHARPNESS] = curvature / (slope + 2 * _NOISE)
        if self._before is not None:
            signals[Signal.MOTION] = np.maximum(np.abs(cells - self._before[0]) - _NOISE, 0).mean()
            signals[Signal.COLOUR_CHANGE] = np.abs(shares - self._before[1]).sum() / 2
        self._before = (cells, shares)
        return signals

"""Map HDR pictures (PQ and HLG, as ITU-R BT.2100 defines them) to what an ordinary screen shows."""

from functools import cache

import numpy as np
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
DISPLAY_GAMMA = 2.4  # Of an ordinary screen, ITU-R BT.1886.

_WHITE_NITS = 203  # Diffuse white, ITU-R BT.2408.
_HLG_PEAK_NITS = 1000
_KNEE = 0.5  # Light below this share of white is left alone, and the rest is eased towards 1.
_LEVELS = 4096
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)


def tone_map(rgb: NDArray[np.uint16], transfer: int, gamut: NDArray[np.float32]) -> NDArray[np.uint8]:
    """`gamut` takes the picture's linear RGB to BT.709's."""
    light = light_levels(transfer)[rgb >> 4]
    if transfer == ColorTrc.ARIB_STD_B67:  # HLG describes the scene; the display adds a gamma of 1.2.
        light *= ((light @ _BT2020_LUMA) ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS))[..., None]
    light = np.maximum(light @ gamut.T, 0)
    # Scaling all three channels by the brightest keeps the hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    over = peak - _KNEE
    light *= ((_KNEE + (1 - _KNEE) * over / (over + 1 - _KNEE)) / peak)[..., None]
    return (light ** (1 / DISPLAY_GAMMA) * 255 + 0.5).astype(np.uint8)


@cache
def light_levels(transfer: int) -> NDArray[np.float32]:
    """The light of evenly spaced signals from 0 to 1."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (32 / 2523)
        share = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        return (share * 10_000 / _WHITE_NITS).astype(np.float32)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)

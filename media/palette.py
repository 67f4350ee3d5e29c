"""Reduce a span's pictures to one palette fitted to them all, for GIF."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelpick.media.picture import Picture

_COLOURS = 255  # The last entry is transparent, which lets the encoder skip what has not changed.
_SAMPLES = 12_000
_ROUNDS = 4
_WEIGHTS = np.array([0.6, 0.8, 0.4], np.float32)  # The eye minds green most and blue least.
# Ordered dithering holds still from frame to frame. These are steps of a level, within a cell of four.
_DITHER = np.array([[0, 2], [3, 1]], np.uint8)


def quantise(pictures: Sequence[Picture]) -> tuple[NDArray[np.uint8], list[NDArray[np.uint8]]]:
    """The palette as ARGB rows, and each picture as indices into it."""
    colours = _fit(pictures)
    height, width, _ = pictures[0].shape
    dither = np.tile(_DITHER, (height // 2 + 1, width // 2 + 1))[:height, :width, None].repeat(3, 2)
    ceiling = 255 - dither
    # The nearest colour is looked up once for each cell of a 64-sided cube, when a pixel first falls in it.
    table = np.full(64**3, _COLOURS, np.uint8)
    indexed = []
    for picture in pictures:
        levels = (np.minimum(picture, ceiling) + dither) >> 2
        cells = levels[..., 0].astype(np.int32) << 12 | levels[..., 1].astype(np.int32) << 6 | levels[..., 2]
        indices = table.take(cells)
        if len(new := np.unique(cells[indices == _COLOURS])):
            table[new] = _nearest(np.stack([new >> 12, new >> 6 & 63, new & 63], 1).astype(np.float32) * 4, colours)
            indices = table.take(cells)
        indexed.append(indices)
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours), 0], palette[: len(colours), 1:] = 255, colours
    return palette, indexed


def _fit(pictures: Sequence[Picture]) -> NDArray[np.float32]:
    """Colours spread over a sample of the pixels, then moved by a few rounds of k-means."""
    random, each = np.random.default_rng(0), _SAMPLES // len(pictures) + 1
    flat = [picture.reshape(-1, 3) for picture in pictures]
    sample = np.concatenate([pixels[random.integers(len(pixels), size=each)] for pixels in flat])
    start = Image.fromarray(sample[None]).quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).getpalette()
    colours, points = np.array(start, np.float32).reshape(-1, 3)[:_COLOURS], sample.astype(np.float32)
    for _ in range(_ROUNDS):
        owners = _nearest(points, colours)
        counts = np.bincount(owners, minlength=len(colours))
        sums = np.stack([np.bincount(owners, channel, len(colours)) for channel in points.T], 1)
        colours[counts > 0] = (sums / np.maximum(counts, 1)[:, None])[counts > 0]
    return colours.round()


def _nearest(points: NDArray[np.float32], colours: NDArray[np.float32]) -> NDArray[np.intp]:
    weighted = colours * _WEIGHTS**2
    closeness = points @ weighted.T
    closeness -= (colours * weighted).sum(1) / 2
    return closeness.argmax(1)

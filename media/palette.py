"""Reduce a span's pictures to one palette fitted to them all, for GIF.

There is no dithering. With a palette that fits, its noise costs more in quality and size than banding does.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelpick.media.picture import Picture

_COLOURS = 255  # The last entry is transparent, which lets the encoder skip what has not changed.
_SAMPLES = 16_000
_ROUNDS = 8
_COARSER_FROM = (2.0, 3.5)  # The palette's mean error, in levels, from which a cell is two levels wide, and four.
_DARK = 16  # Below this a cell is one level wide.
# Distances are taken on this scale, since an error of one level shows most in the dark, and in a black bar.
_SEEN = (np.arange(256) + 8 * np.log1p(np.arange(256))).astype(np.float32)


def quantise(pictures: Sequence[Picture]) -> tuple[NDArray[np.uint8], list[NDArray[np.uint8]]]:
    """The palette as ARGB rows, and each picture as indices into it."""
    colours, error = _fit(pictures)
    # The nearest colour is looked up once for each cell of a cube, when a pixel first falls in it.
    # The closer the palette fits, the finer the cells must be, and the fewer of them the pictures reach.
    width = 2 ** int(np.searchsorted(_COARSER_FROM, error))
    firsts = np.concatenate([np.arange(_DARK), np.arange(_DARK, 256, width)])
    side, cell_of = len(firsts), np.searchsorted(firsts, np.arange(256), "right").astype(np.int32) - 1
    middles, seen = _SEEN[firsts + np.where(firsts < _DARK, 0, width // 2)], _SEEN[colours]
    table = np.zeros(side**3, np.uint8)  # One more than the index, so that untouched pages take no memory.
    indexed = []
    for picture in pictures:
        levels = picture if width == 1 else cell_of.take(picture)
        cells = (levels[..., 0].astype(np.int32) * side + levels[..., 1]) * side + levels[..., 2]
        indices = table.take(cells)
        if len(new := np.unique(cells[indices == 0])):
            table[new] = _nearest(middles[np.stack(np.unravel_index(new, (side,) * 3), 1)], seen) + 1
            indices = table.take(cells)
        indexed.append(indices - 1)
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours), 0], palette[: len(colours), 1:] = 255, colours
    return palette, indexed


def _fit(pictures: Sequence[Picture]) -> tuple[NDArray[np.intp], float]:
    """Colours spread over a sample of the pixels, then moved by a few rounds of k-means, and how far they miss."""
    random, each = np.random.default_rng(0), _SAMPLES // len(pictures) + 1
    flat = [picture.reshape(-1, 3) for picture in pictures]
    sample = np.concatenate([pixels[random.integers(len(pixels), size=each)] for pixels in flat])
    stretch = 255 / _SEEN[-1]
    spread = Image.fromarray((_SEEN * stretch).round().astype(np.uint8)[sample[None]])
    start = spread.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).getpalette()
    colours, points = np.array(start, np.float32).reshape(-1, 3)[:_COLOURS] / stretch, _SEEN[sample]
    for _ in range(_ROUNDS):
        owners = _nearest(points, colours)
        counts = np.bincount(owners, minlength=len(colours))
        sums = np.stack([np.bincount(owners, channel, len(colours)) for channel in points.T], 1)
        colours[counts > 0] = (sums / np.maximum(counts, 1)[:, None])[counts > 0]
    levels = np.interp(colours, _SEEN, np.arange(256)).round().astype(np.intp)
    return levels, float(np.abs(sample - levels[owners]).mean())


def _nearest(points: NDArray[np.float32], colours: NDArray[np.float32]) -> NDArray[np.intp]:
    closeness = points @ colours.T
    closeness -= (colours * colours).sum(1) / 2
    return closeness.argmax(1)

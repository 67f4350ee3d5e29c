"""What is kept of a video once it has been decoded."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Signal(IntEnum):
    """Columns of `VideoFeatures.signals`. Light is measured from 0 to 1."""

    BRIGHTNESS = 0  # Of the brightest hundredth of the picture.
    CONTRAST = 1
    SHARPNESS = 2
    MOTION = 3  # Since the step before.
    COLOUR_CHANGE = 4  # Since the step before.


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Along the last axis. Zero stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-12)))


def shots_between(cuts: NDArray[np.float64], duration_s: float) -> list[tuple[float, float]]:
    """When each shot has surely begun, and until when it surely lasts."""
    return list(zip([0.0, *cuts[:, 1]], [*cuts[:, 0], duration_s], strict=True))


@dataclass(frozen=True)
class FeatureSpec:
    """What a model must know of the extractor that feeds it."""

    extractor: str  # Its version.
    width: int
    step_s: float


@dataclass(frozen=True)
class VideoFeatures:
    """Row i stands for the step from `i * step_s` to `(i + 1) * step_s`."""

    extractor: str
    step_s: float
    duration_s: float
    width: int
    height: int
    damaged_steps: int  # Steps with a damaged frame, or none that could be read. They count as blank.
    embeddings: NDArray[np.float16]
    signals: NDArray[np.float32]
    frame_s: NDArray[np.float64]  # When the frame that each row was computed from is shown.
    cuts: NDArray[np.float64]  # A row for each cut: the earliest and the latest time that it can be at.
    cut_off: bool = False  # The file ends before the video does.

    @property
    def nbytes(self) -> int:
        return self.embeddings.nbytes + self.signals.nbytes + self.frame_s.nbytes + self.cuts.nbytes

    @property
    def warning(self) -> str | None:
        damaged_s = min(self.damaged_steps * self.step_s, self.duration_s)
        faults = [f"the file is cut off, and was read as far as {self.duration_s:.1f} s"] if self.cut_off else []
        faults += [f"about {damaged_s:.1f} s of the video is damaged and was passed over"] if damaged_s else []
        return "; ".join(faults) or None

    def rows_of(self, start_s: ArrayLike, end_s: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each span, the range of rows whose frames lie inside it, or else the row of its middle."""
        # A frame that stays on screen counts in each of its steps.
        times = np.maximum(self.frame_s, np.arange(len(self.frame_s)) * self.step_s)
        low, high = np.searchsorted(times, np.subtract(start_s, 1e-3)), np.searchsorted(times, np.subtract(end_s, 1e-6))
        middle = np.minimum(np.add(start_s, end_s) / 2 // self.step_s, len(times) - 1).astype(np.intp)
        return np.where(high > low, low, middle), np.where(high > low, high, middle + 1)

    def pool(self, start_s: float = 0, end_s: float = math.inf) -> NDArray[np.float32]:
        """One unit vector for a span, such as a GIF's."""
        low, high = self.rows_of(start_s, min(end_s, self.duration_s))
        return unit(self.embeddings[int(low) : int(high)].mean(0, dtype=np.float32))

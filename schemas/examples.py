"""Labelled data, in one shape whichever data set it came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Spans = Sequence[tuple[float, float]]  # Starts and ends, in seconds.

CROWD_SIZE = 64  # In a service, a video's crowd is the latest users to cut from it.
_LOOSENESS_S = 1.0
_POINTS = 5  # In each step, at which a cut is sampled.


def covered(spans: Spans, times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which of some rising times lie in any of the spans."""
    inside = np.zeros(len(times), bool)
    for low, high in np.searchsorted(times, np.reshape(spans, (-1, 2))).tolist():
        inside[low:high] = True
    return inside


@dataclass(frozen=True)
class Cut:
    """A GIF in a history."""

    video_id: str
    start_s: float
    end_s: float
    video_s: float | None = None


@dataclass(frozen=True, eq=False)
class Crowd:
    """What other users cut from a video, a list of spans for each. One user counts once."""

    users: Sequence[Spans] = ()

    def votes(self, count: int, step_s: float) -> NDArray[np.float32]:
        """(users, steps), up to 1 however many GIFs a user made. People cut loosely, so the edges are blurred."""
        from scipy.ndimage import gaussian_filter1d

        points = (np.arange(count * _POINTS) + 0.5) * step_s / _POINTS
        cut = np.array([covered(spans, points).reshape(count, _POINTS).mean(1) for spans in self.users], np.float32)
        blurred = gaussian_filter1d(cut.reshape(-1, count), _LOOSENESS_S / step_s, axis=1, mode="nearest")
        return np.asarray((cut.reshape(-1, count) + blurred) / 2)

    def shares(self, count: int, step_s: float) -> NDArray[np.float32]:
        return _shares(self, count, step_s)


def crowd_shares(votes: NDArray[np.float32], say: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each step, the share of the crowd that cut it, shrunk towards none when the crowd is small."""
    return np.asarray(say @ votes / (say.sum() + 1), np.float32)


@lru_cache(maxsize=256)
def _shares(crowd: Crowd, count: int, step_s: float) -> NDArray[np.float32]:
    return crowd_shares(crowd.votes(count, step_s), np.ones(len(crowd.users), np.float32))


@dataclass(frozen=True, eq=False)
class Example:
    """One person's highlights of one video, and what was known beforehand."""

    user_id: str
    video_id: str
    answer: Spans = ()
    video_s: float | None = None  # By the labels' own clock.
    history: Sequence[Cut] = ()
    crowd: Crowd = field(default_factory=Crowd)
    importance: NDArray[np.float32] | None = None  # TVSum's rating of each frame.


@dataclass
class DataSet:
    kind: Literal["gifs", "summe", "tvsum", "youtube-highlights"]
    examples: list[Example]
    skipped: Counter[str] = field(default_factory=Counter)  # By what was wrong.
    kept: Counter[str] = field(default_factory=Counter)  # Dirty, but of some use.

    def clock(self, example: Example, duration_s: float) -> float:
        """Seconds of the real video in one of the labels'. Labels that count frames are stretched to fit it."""
        return duration_s / example.video_s if self.kind != "gifs" and example.video_s else 1.0

"""Which recommendable videos to show a user, and in what order."""

import math
from itertools import chain, zip_longest

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.models.clusters import k_means
from reelpick.pipelines.popularity import Popularity
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.features import Signal, VideoFeatures, unit
from reelpick.schemas.limits import FEED_DEPTH
from reelpick.storage.crowds import CrowdStore
from reelpick.storage.index import MOST_SCENES, SceneIndex

# Chosen on the development users of benchmarks/feed_quality.py.
_TEMPERATURE = 0.2
_REPETITION_COST = 0.004  # In cosine, times the square of the videos that an interest has already supplied.
_KINDRED = 0.5  # The cosine from which two interests count as one.
_DUPLICATE = 0.97
_SCENE_S = 30


def scenes_of(features: VideoFeatures) -> NDArray[np.float16]:
    """A few unit vectors that stand for a video. Featureless pictures would only match each other."""
    shown = features.signals[:, Signal.CONTRAST] > 0.01
    steps = torch.tensor(features.embeddings[shown] if shown.any() else features.embeddings).float()
    count = min(MOST_SCENES, max(1 + len(features.cuts), math.ceil(features.duration_s / _SCENE_S)))
    centres, owners = k_means(steps, steps[((torch.arange(count) + 0.5) / count * len(steps)).long()], 4)
    return centres[owners.unique()].half().numpy()


class Recommender:
    def __init__(self, index: SceneIndex, crowds: CrowdStore) -> None:
        self._index, self._popularity = index, Popularity(crowds)

    def rank(self, viewer: Viewer | None) -> list[int]:
        """Videos' numbers, best first. The index may lag, so the caller checks each against the database."""
        found = []
        if viewer:
            each = (3 * FEED_DEPTH + 2 * len(viewer.contents)) // len(viewer.interests)
            in_turn = chain.from_iterable(zip_longest(*self._index.near(viewer.interests, each)))
            found = self._unseen([number for number in in_turn if number is not None], viewer)[:FEED_DEPTH]
        ranked = self._in_order(found, viewer)
        if len(ranked) < FEED_DEPTH // 2:
            more = self._unseen([*ranked, *self._popularity.ranking(self._index.seen)], viewer)[:FEED_DEPTH]
            ranked = ranked if set(more) <= set(found) else self._in_order(more, viewer)
        return ranked

    def _in_order(self, numbers: list[int], viewer: Viewer | None) -> list[int]:
        scenes = self._index.scenes(numbers)
        order = np.argsort(-_merit(scenes, viewer), kind="stable") if viewer and numbers else np.arange(len(numbers))
        return [numbers[at] for at in order[~_repeats(scenes.sum(1)[order])]]

    def _unseen(self, numbers: list[int], viewer: Viewer | None) -> list[int]:
        """The first upload of each content that is on offer, and that the viewer has not cut from."""
        cut, first = viewer.contents if viewer else (), dict[str, int]()
        for number in numbers:
            if (content := self._index.content(number)) and content not in cut:
                first.setdefault(content, number)
        return list(first.values())


def _merit(scenes: NDArray[np.float32], viewer: Viewer) -> NDArray[np.float64]:
    """A soft maximum of the cosines between the GIFs and a video's best scene.

    Unlike a highlight's score it is not relative to the rest of the video, so videos can be compared by it.
    """
    (likes, shares), flat = viewer.likes, scenes.reshape(-1, scenes.shape[2])
    affinity = _TEMPERATURE * np.log(np.exp(flat @ likes.T / _TEMPERATURE) @ shares).reshape(len(scenes), -1)
    merit, best = affinity.max(1).astype(np.float64), scenes[np.arange(len(scenes)), affinity.argmax(1)]
    interest = (best @ viewer.interests.T).argmax(1)
    kindred = (viewer.interests @ viewer.interests.T > _KINDRED)[interest][:, interest]
    before = (kindred & (merit[:, None] < merit)).sum(1)
    # The logarithm gives each interest places in proportion to its GIFs. The first few of one come cheaper.
    return np.asarray(merit - np.minimum(_REPETITION_COST * before**2, _TEMPERATURE * np.log1p(before)))


def _repeats(videos: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which show the same footage as one before them."""
    units = unit(videos)
    return np.asarray(np.tril(units @ units.T > _DUPLICATE, -1).any(1))

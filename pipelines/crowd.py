"""What other users cut from each video, weighed for one viewer."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelpick.pipelines.memo import Memo
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.examples import CROWD_SIZE, Crowd, crowd_shares
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.index import UserIndex
from reelpick.storage.store import Store
from reelpick.storage.tables import Record

_MEMORY_BYTES = 2**27
# A user's say, where a viewer with no history gives everyone 1: this, plus that times the squared cosine of their z_h.
_STRANGERS_SAY, _TWINS_SAY = 0.25, 2.0


class _Votes(NamedTuple):
    users: list[int]
    votes: NDArray[np.float32]  # (users, steps)


class Crowds:
    def __init__(self, store: Store, index: UserIndex) -> None:
        self._store, self._index = store, index
        self._kept = Memo[tuple[int, str, int], _Votes](_MEMORY_BYTES, lambda kept: 512 + kept.votes.nbytes)

    def shares(
        self, rows: Sequence[Record], features: Sequence[VideoFeatures], viewer: Viewer | None
    ) -> list[NDArray[np.float32] | None]:
        """For each video, None if no one has cut from it. The viewer's own GIFs are left out."""
        crowds = [self._votes(*each) for each in zip(rows, features, strict=True)]
        everyone = [user for crowd in crowds if crowd for user in crowd.users]
        say = np.ones(len(everyone), np.float32)
        if viewer and everyone:
            nearness = self._index.vectors.vectors(everyone) @ viewer.state["z_h"][0].cpu().numpy()
            say = (_STRANGERS_SAY + _TWINS_SAY * nearness.clip(0) ** 2) * (np.array(everyone) != viewer.number)
        shares: list[NDArray[np.float32] | None] = []
        for crowd in crowds:
            shares.append(crowd_shares(crowd.votes, say[: len(crowd.users)]) if crowd else None)
            say = say[len(crowd.users) if crowd else 0 :]
        return shares

    def forget_erased(self) -> None:
        self._kept.keep_only(lambda keys: map(_key, self._store.videos.by_number([key[0] for key in keys]).values()))

    def _votes(self, row: Record, features: VideoFeatures) -> _Votes | None:
        def read() -> _Votes:
            cuts = groupby(self._store.crowds.cuts(row.video_id, row.duration_s, CROWD_SIZE), lambda cut: cut.number)
            spans = {number: [(cut.start_s, cut.end_s) for cut in own] for number, own in cuts}
            return _Votes(list(spans), Crowd(list(spans.values())).votes(len(features.frame_s), features.step_s))

        return self._kept.get(_key(row), read) if row.crowd_tick else None


def _key(row: Record) -> tuple[int, str, int]:
    return row.number, row.content, row.crowd_tick

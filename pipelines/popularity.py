"""The popular and the fresh videos, which a user with no history is shown."""

import math
import threading
import time

from reelpick.schemas.limits import FEED_DEPTH
from reelpick.storage.crowds import CrowdStore, Standing

_FRESH_S = 2 * 24 * 3600
_VOTES_LAST_S = 10.0
_REST = 20  # Times as long as a count of the votes took, before they are counted again.
_RANKING_LASTS_S = 1.0  # While videos keep coming, once there are enough of them to fill a feed.


class Popularity:
    """Keeps a ranking in memory. One request at a time brings it up to date, and the others do not wait for that."""

    def __init__(self, crowds: CrowdStore) -> None:
        self._crowds, self._lock = crowds, threading.Lock()
        self._ranking: list[int] = []
        self._most_voted: dict[int, Standing] = {}
        self._catalogue_version: object = None
        self._ranked_at = self._counted_at = self._rested_at = -math.inf

    def ranking(self, catalogue_version: object) -> list[int]:
        """Videos' numbers, best first. `catalogue_version` must change whenever the videos on offer do."""
        if self._lock.acquire(blocking=not self._ranking):
            try:
                self._refresh(catalogue_version)
            finally:
                self._lock.release()
        return self._ranking

    def _refresh(self, catalogue_version: object) -> None:
        now = time.monotonic()
        may_wait = len(self._ranking) >= FEED_DEPTH and now - self._ranked_at < _RANKING_LASTS_S
        has_changed = catalogue_version != self._catalogue_version and not may_wait
        if now > self._rested_at and (has_changed or now - self._counted_at > _VOTES_LAST_S):
            self._most_voted = self._crowds.most_voted(FEED_DEPTH)
            self._counted_at, self._rested_at = now, now + _REST * (time.monotonic() - now)
        elif not has_changed:
            return
        standings, now_s = self._crowds.newest(FEED_DEPTH) | self._most_voted, time.time()
        self._ranking = sorted(standings, key=lambda number: (-_merit(standings[number], now_s), -number))
        self._catalogue_version, self._ranked_at = catalogue_version, now


def _merit(video: Standing, now_s: float) -> float:
    """A new upload counts for as much as six votes, and that fades in days."""
    return math.log1p(video.votes) + 2 * math.exp(min(video.uploaded_us / 1e6 - now_s, 0) / _FRESH_S)

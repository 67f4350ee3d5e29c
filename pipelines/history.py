"""Keep each user's z_h equal to a fresh encoding of their whole history, without decoding any video."""

import threading

import numpy as np
from cachetools import LRUCache, cached

from reelpick.models.base import State
from reelpick.pipelines.catalogue import Catalogue
from reelpick.pipelines.scorer import Scorer
from reelpick.storage.formats import dump_state, load_state
from reelpick.storage.tables import Record
from reelpick.storage.users import Encoding, UserStore

_MEMORY_BYTES = 2**28


def gif_status(gif: Record) -> str:
    if gif.status != "ready":
        return "waiting"
    return "counted" if gif.start_s < gif.duration_s else "outside"


class HistoryEncoder:
    def __init__(self, users: UserStore, catalogue: Catalogue, scorer: Scorer) -> None:
        self._users = users
        self._catalogue = catalogue
        self._scorer = scorer
        self._stored = cached(LRUCache(_MEMORY_BYTES, _size), lock=threading.Lock())(self._read)

    def current(self, user_id: str) -> State | None:
        """A state that reflects every event acknowledged before this call. None with no usable history."""
        while (head := self._users.head(user_id)) is not None:
            if not head.stale:
                return self._stored(head.number, head.revision)
            try:
                return self._encode(user_id, head.revision)
            except FileNotFoundError:  # Harmless only if a video was removed since, which is a new revision.
                if self._users.head(user_id) == head:
                    raise
        return None

    def refresh_stale(self) -> bool:
        """Catch up on users whose videos changed, or whose update a crash cut short. False if there were none."""
        stale = self._users.stale(limit=64)
        for user_id in stale:
            self.current(user_id)
        return bool(stale)

    def _encode(self, user_id: str, revision: int) -> State | None:
        gifs = [gif for gif in self._users.history(user_id) if gif_status(gif) == "counted"]
        pooled = {
            gif.gif_id: self._catalogue.load(gif.content).features.pool(gif.start_s, gif.end_s).tobytes()
            for gif in gifs
            if gif.vector is None
        }
        state, encoding = None, Encoding(self._scorer.version, None, None)
        if gifs:
            vectors = [np.frombuffer(gif.vector or pooled[gif.gif_id], np.float32) for gif in gifs]
            state = self._scorer.encode_history(vectors)
            encoding = Encoding(self._scorer.version, state["z_h"].numpy().tobytes(), dump_state(state))
        # If this loses to a newer change, the user stays stale, and whoever made that change encodes it.
        self._users.commit(user_id, revision, encoding, pooled)
        return state

    def _read(self, number: int, _revision: int) -> State | None:
        data = self._users.state(number)
        return None if data is None else load_state(data)


def _size(state: State | None) -> int:
    return 1024 + sum(tensor.nbytes for tensor in (state or {}).values())

"""Keep each user's z_h equal to a fresh encoding of their whole history, without decoding any video."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from reelpick.pipelines.catalogue import Catalogue, MissingFeaturesError
from reelpick.pipelines.memo import Memo, before_slow_work
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.viewer import Viewer
from reelpick.storage.encodings import Encoding, EncodingStore
from reelpick.storage.formats import dump_state, load_state
from reelpick.storage.tables import Record

_MEMORY_BYTES = 2**28
_FROM_THE_START = -1
T = TypeVar("T")


class _Gif(NamedTuple):
    created_us: int  # With the id, the order of a history.
    gif_id: str
    content: str
    vector: NDArray[np.float32]
    is_stored: bool


class _Known(NamedTuple):
    revision: int
    gifs: list[_Gif]
    viewer: Viewer | None


class HistoryEncoder:
    """Where z_h is the mean of the GIFs, a new one costs the same however long the history is.

    Such a model's state holds every GIF and is quick to make, so it is made when it is asked for, and not stored.
    """

    def __init__(self, encodings: EncodingStore, edition: int, catalogue: Catalogue, scorer: Scorer) -> None:
        self._encodings, self._edition = encodings, edition
        self._catalogue = catalogue
        self._scorer = scorer
        self._known = Memo[int, _Known](_MEMORY_BYTES, _size)

    def viewer(self, user_id: str, head: Record) -> Viewer | None:
        """Reflects every event up to `head`, which `EncodingStore.look_up` gave. None with no usable history."""
        if head.number is None:
            return None
        known = self._known.peek(head.number)
        if known is None or known.revision < head.revision:
            before_slow_work()
            base = known if known and known.revision >= head.rewritten_tick else _Known(_FROM_THE_START, [], None)
            newer = _persistently(lambda: self._gifs({user_id: base.revision}))[user_id]
            gifs = sorted({gif.gif_id: gif for gif in (*base.gifs, *newer)}.values())
            known = self._known.put(head.number, _Known(head.revision, gifs, self._viewer(head, gifs)))
        return known.viewer

    def forget_erased(self) -> None:
        known = self._known.items()

        def only_grown(numbers: list[int]) -> list[int]:
            rows = self._encodings.revisions(numbers)
            return [
                row.number for row in rows if row.number in known and known[row.number].revision >= row.rewritten_tick
            ]

        self._known.keep_only(only_grown)

    def update(self, user_ids: Collection[str]) -> None:
        """Make these users' z_h durable. One whose history changes meanwhile is left to whoever changed it."""
        if made := _persistently(lambda: self._encode_outdated(user_ids)):
            self._encodings.commit(self._edition, self._scorer.spec.extractor, made)

    def _viewer(self, head: Record, gifs: Sequence[_Gif]) -> Viewer | None:
        if not gifs:
            return None
        vectors, stored = np.stack([gif.vector for gif in gifs]), None
        if not self._scorer.model.averages_history:
            stored = self._encodings.state(self._edition, head.number, head.revision)
        state = load_state(stored, self._scorer.device) if stored else self._scorer.encode_history(vectors)
        return Viewer(state, [gif.gif_id for gif in gifs], vectors, head.number, {gif.content for gif in gifs})

    def _encode_outdated(self, user_ids: Collection[str]) -> list[Encoding]:
        users = self._encodings.outdated(self._edition, user_ids) if user_ids else []
        ticks = {user.user_id: user.encoded if self._only_grew(user) else _FROM_THE_START for user in users}
        gifs = self._gifs(ticks) if users else {}
        return [self._encode(user, gifs[user.user_id]) for user in users]

    def _only_grew(self, user: Record) -> bool:
        return self._scorer.model.averages_history and user.encoded is not None and user.encoded >= user.rewritten_tick

    def _encode(self, user: Record, gifs: Sequence[_Gif]) -> Encoding:
        vectors, z_h, length, state = [gif.vector for gif in gifs], None, None, None
        pooled = {gif.gif_id: gif.vector.tobytes() for gif in gifs if not gif.is_stored}
        if self._scorer.model.averages_history:
            terms: list[NDArray[np.floating]] = list(vectors)
            if self._only_grew(user) and user.z_h:
                terms.append(np.frombuffer(user.z_h, np.float32) * np.float64(user.length))
            if terms:
                total: NDArray[np.float64] = np.array(terms, np.float64).sum(0)
                length = float(np.sqrt(total @ total))
                z_h = (total / max(length, 1e-12)).astype(np.float32).tobytes()
        elif vectors:
            encoded = self._scorer.encode_history(vectors)
            z_h, state = self._scorer.direction(encoded).tobytes(), dump_state(encoded)
        return Encoding(user.number, user.user_id, user.revision, z_h, length, state, pooled)

    def _gifs(self, ticks: dict[str, int]) -> dict[str, list[_Gif]]:
        """Each user's, from after their tick. Those with no stored vector are pooled, a video at a time."""
        rows = self._encodings.gifs_since(self._scorer.spec.extractor, ticks)
        unpooled, pooled, by_user = defaultdict(list), dict[int, NDArray[np.float32]](), defaultdict(list)
        for place, row in enumerate(rows):
            if row.vector is None:
                unpooled[row.content].append(place)
        for content, features in self._catalogue.each_features(unpooled):
            pooled |= {place: features.pool(rows[place].start_s, rows[place].end_s) for place in unpooled[content]}
        for place, row in enumerate(rows):
            vector = pooled[place] if row.vector is None else np.frombuffer(row.vector, np.float32)
            by_user[row.user_id].append(_Gif(row.created_us, row.gif_id, row.content, vector, row.vector is not None))
        return by_user


def _persistently(work: Callable[[], T]) -> T:
    """A video that has just gone takes its GIFs out of the history, so the second reading does not need it."""
    missing = set()
    while True:
        try:
            return work()
        except MissingFeaturesError as error:
            if error.args in missing:
                raise
            missing.add(error.args)


def _size(known: _Known) -> int:
    state = known.viewer.state if known.viewer else {}
    return 1024 + sum(3 * gif.vector.nbytes for gif in known.gifs) + sum(tensor.nbytes for tensor in state.values())

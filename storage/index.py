"""Every user's z_h in FAISS. The database is the truth, and the index follows its changes."""

import threading

import faiss
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select, tuple_

from reelpick.storage.database import Database
from reelpick.storage.tables import encodings, users

_CHANGES_AT_ONCE = 10_000


class UserIndex:
    def __init__(self, database: Database, edition: int, width: int) -> None:
        self._database = database
        self._edition = edition
        self._width = width
        self._lock = threading.Lock()
        self._seen = (0, 0)
        self._ids: dict[int, str] = {}
        # An inverted file with one list searches exactly, and unlike a flat index removes in constant time.
        lists = faiss.IndexFlatIP(width)
        lists.add(np.zeros((1, width), np.float32))
        self._index = faiss.IndexIVFFlat(lists, width, 1, faiss.METRIC_INNER_PRODUCT)
        self._index.set_direct_map_type(faiss.DirectMap.Hashtable)

    def z_h(self, number: int) -> NDArray[np.float32] | None:
        self.catch_up()
        with self._lock:
            return self._index.reconstruct(number) if number in self._ids else None

    def nearest(self, z_h: NDArray[np.float32], count: int) -> list[tuple[str, float]]:
        """Users and their inner products, nearest first."""
        self.catch_up()
        with self._lock:
            products, numbers = self._index.search(z_h[None], count)
            return [(self._ids[n], float(p)) for n, p in zip(numbers[0], products[0], strict=True) if n >= 0]

    def catch_up(self) -> None:
        """The first call builds the whole index."""
        with self._lock:
            while self._apply_changes() == _CHANGES_AT_ONCE:
                pass

    def _apply_changes(self) -> int:
        order = encodings.c.written_tick, encodings.c.user_number
        changes = select(users.c.number, users.c.user_id, encodings.c.z_h, encodings.c.written_tick)
        changes = changes.join_from(encodings, users, users.c.number == encodings.c.user_number)
        changes = changes.where(encodings.c.edition == self._edition, tuple_(*order) > self._seen)
        changes = changes.order_by(*order).limit(_CHANGES_AT_ONCE)
        with self._database.read() as connection:
            rows = connection.execute(changes).all()
        # Adding an id that is there already would duplicate it.
        if replaced := [row.number for row in rows if self._ids.pop(row.number, None) is not None]:
            numbers = np.array(replaced, np.int64)
            self._index.remove_ids(faiss.IDSelectorArray(len(numbers), faiss.swig_ptr(numbers)))
        if present := [row for row in rows if row.z_h is not None]:
            vectors = np.frombuffer(b"".join(row.z_h for row in present), np.float32).reshape(-1, self._width)
            self._index.add_with_ids(vectors, np.array([row.number for row in present], np.int64))
            self._ids |= {row.number: row.user_id for row in present}
        self._seen = (rows[-1].written_tick, rows[-1].number) if rows else self._seen
        return len(rows)

"""Users' z_h and recommendable videos' scenes in FAISS. Each index follows the changes in the database."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Select, bindparam, select, tuple_

from reelpick.storage.database import Database
from reelpick.storage.tables import OFFERED, Record, encodings, scenes, users, videos
from reelpick.storage.vector_index import VectorIndex, Vectors, gpu_copier

MOST_SCENES = 4
_CHANGES_AT_ONCE = 5000


class _Follower(ABC):
    def __init__(
        self, database: Database, rows: Select[Any], tick: ColumnElement[int], number: ColumnElement[int]
    ) -> None:
        self._database, self._lock = database, threading.Lock()
        after = tuple_(tick, number) > tuple_(
            bindparam("tick", type_=tick.type), bindparam("number", type_=number.type)
        )
        rows = rows.add_columns(tick.label("tick"), number.label("number"))
        self._changes = rows.where(after).order_by(tick, number).limit(_CHANGES_AT_ONCE)
        self.seen = {"tick": 0, "number": 0}

    def catch_up(self) -> None:
        """The first call builds the whole index."""
        with self._lock:
            while True:
                with self._database.read() as connection:
                    rows = connection.execute(self._changes, self.seen).all()
                if rows:
                    self._apply(rows)
                    self.seen = {"tick": rows[-1].tick, "number": rows[-1].number}
                if len(rows) < _CHANGES_AT_ONCE:
                    return

    @abstractmethod
    def _apply(self, rows: Sequence[Record]) -> None: ...


class UserIndex(_Follower):
    def __init__(self, database: Database, edition: int, width: int, *, on_gpu: bool = False) -> None:
        rows = select(encodings.c.z_h).where(encodings.c.edition == edition)
        super().__init__(database, rows, encodings.c.written_tick, encodings.c.user_number)
        self._width = width
        self.vectors = VectorIndex(width, probes=48, copier=gpu_copier() if on_gpu else None)

    def z_h(self, number: int) -> Vectors | None:
        self.catch_up()
        (z_h,) = self.vectors.vectors([number])
        return z_h if z_h.any() else None

    def nearest(self, z_h: Vectors, count: int) -> list[tuple[str, float]]:
        """Users and their inner products, nearest first."""
        self.catch_up()
        (products,), (numbers,) = self.vectors.search(z_h[None], count)
        with self._database.read() as connection:
            found = connection.execute(
                select(users.c.number, users.c.user_id).where(users.c.number.in_(numbers.tolist()))
            )
            names = {row.number: row.user_id for row in found}
        return [
            (names[number], product)
            for number, product in zip(numbers.tolist(), products.tolist(), strict=True)
            if number >= 0
        ]

    def _apply(self, rows: Sequence[Record]) -> None:
        present = [row for row in rows if row.z_h is not None]
        vectors = np.frombuffer(b"".join(row.z_h for row in present), np.float32).reshape(-1, self._width)
        self.vectors.change([row.number for row in rows], [row.number for row in present], vectors)


class SceneIndex(_Follower):
    """A video's scenes have the ids from `MOST_SCENES` times its number."""

    def __init__(self, database: Database, extractor: str, width: int, *, on_gpu: bool = False) -> None:
        offered = (scenes.c.content == videos.c.content) & OFFERED
        rows = select(scenes.c.vectors, videos.c.content).outerjoin_from(
            videos, scenes, offered & (scenes.c.extractor == extractor)
        )
        super().__init__(database, rows, videos.c.changed_tick, videos.c.number)
        self._width = width
        self._videos: dict[int, tuple[str, int]] = {}  # Each one's content, and its number of scenes.
        self.vectors = VectorIndex(width, probes=4, copier=gpu_copier() if on_gpu else None)

    def near(self, queries: Vectors, count: int) -> list[list[int]]:
        """For each query, the videos of its `count` nearest scenes."""
        ids = self.vectors.search(queries, count)[1]
        return [list(dict.fromkeys((row[row >= 0] // MOST_SCENES).tolist())) for row in ids]

    def content(self, number: int) -> str | None:
        """None if the video is not on offer."""
        return self._videos.get(number, (None,))[0]

    def scenes(self, numbers: Sequence[int]) -> Vectors:
        """(videos, `MOST_SCENES`, width). A video with fewer repeats its own."""
        counts = [self._videos.get(number, ("", 1))[1] for number in numbers]
        ids = [
            MOST_SCENES * n + at % count for n, count in zip(numbers, counts, strict=True) for at in range(MOST_SCENES)
        ]
        return self.vectors.vectors(ids).reshape(len(numbers), MOST_SCENES, self._width)

    def _apply(self, rows: Sequence[Record]) -> None:
        present = [row for row in rows if row.vectors is not None]
        counts = {row.number: len(row.vectors) // (2 * self._width) for row in present}
        vectors = np.frombuffer(b"".join(row.vectors for row in present), np.float16).reshape(-1, self._width)
        removed = [MOST_SCENES * row.number + at for row in rows for at in range(MOST_SCENES)]
        added = [MOST_SCENES * number + at for number, count in counts.items() for at in range(count)]
        self.vectors.change(removed, added, vectors.astype(np.float32))
        for row in rows:
            if row.number in counts:
                self._videos[row.number] = row.content, counts[row.number]
            else:
                self._videos.pop(row.number, None)

"""Each user's z_h under each edition, and the pooled GIFs that it is made from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select, tuple_

from reelpick.storage.database import Database, rows_of, upsert
from reelpick.storage.histories import IN_HISTORY
from reelpick.storage.tables import Record, encodings, gifs, service, users, vectors, videos
from reelpick.storage.users import WITH_VIDEO, gif_status, in_order

_OWN = (encodings.c.user_number == users.c.number) & (encodings.c.edition == bindparam("edition"))
_BEHIND = func.coalesce(encodings.c.revision, -1) < users.c.revision
_HEADS = select(users, encodings.c.revision.label("encoded"), *encodings.c["z_h", "length"]).outerjoin(encodings, _OWN)
_OUTDATED = _HEADS.where(users.c.user_id.in_(bindparam("ids", expanding=True)), _BEHIND)
_REVISIONS = select(*users.c["number", "revision", "rewritten_tick"]).where(
    users.c.number.in_(bindparam("numbers", expanding=True))
)
_LOOK_UP = select(service.c.live, *users.c["number", "revision", "rewritten_tick"]).outerjoin_from(
    service, users, users.c.user_id == bindparam("user")
)
_POOLED = (vectors.c.user_id == gifs.c.user_id) & (vectors.c.gif_id == gifs.c.gif_id)


@dataclass(frozen=True)
class Encoding:
    user_number: int
    user_id: str
    revision: int  # As it was before the GIFs were read.
    z_h: bytes | None
    length: float | None
    state: bytes | None
    pooled: Mapping[str, bytes]  # The vectors that were not stored yet, by GIF.


class EncodingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def look_up(self, user_id: str) -> Record:
        """The live edition, and the user's number and revision, which are None for a stranger."""
        with self._database.read() as connection:
            return connection.execute(_LOOK_UP, {"user": user_id}).one()

    def outdated(self, edition: int, user_ids: Collection[str]) -> Sequence[Record]:
        """Those users whose encoding is behind their history, each with the revision that was `encoded`, if any."""
        with self._database.read() as connection:
            return connection.execute(_OUTDATED, {"edition": edition, "ids": list(user_ids)}).all()

    def changed(self, edition: int, after: tuple[int, int], until: int, limit: int) -> Sequence[Record]:
        """Users in the order of (revision, number), and whether each is `behind`."""
        order = users.c.revision, users.c.number
        query = select(users.c.user_id, *order, _BEHIND.label("behind")).outerjoin(encodings, _OWN)
        query = query.where(tuple_(*order) > after, users.c.revision <= until).order_by(*order).limit(limit)
        with self._database.read() as connection:
            return connection.execute(query, {"edition": edition}).all()

    def gifs_since(self, extractor: str, ticks: Mapping[str, int]) -> list[Record]:
        """The counted GIFs that were written after each user's tick, with their vectors where those are stored."""
        with self._database.read() as connection:
            since = rows_of(connection, "since", gifs.c["user_id", "written_tick"], list(ticks.items()))
            newer = (gifs.c.user_id == since.c.user_id) & (gifs.c.written_tick > since.c.written_tick) & IN_HISTORY
            # Outer joins fix the order. Given a condition on videos, SQLite would start from all of those.
            tables = since.outerjoin(users, users.c.user_id == since.c.user_id).outerjoin(gifs, newer)
            tables = tables.outerjoin(videos, videos.c.video_id == gifs.c.video_id)
            tables = tables.outerjoin(vectors, _POOLED & (vectors.c.extractor == extractor))
            rows = connection.execute(select(*WITH_VIDEO, vectors.c.vector).select_from(tables)).all()
        return in_order([row for row in rows if gif_status(row) == "counted"])

    def state(self, edition: int, number: int, revision: int) -> bytes | None:
        """Unless it is older than `revision`."""
        own = encodings.c.user_number == number, encodings.c.edition == edition, encodings.c.revision >= revision
        with self._database.read() as connection:
            return connection.scalar(select(encodings.c.state).where(*own))

    def revisions(self, numbers: Sequence[int]) -> Sequence[Record]:
        with self._database.read() as connection:
            return connection.execute(_REVISIONS, {"numbers": numbers}).all()

    def commit(self, edition: int, extractor: str, made: Sequence[Encoding]) -> int:
        """Store those whose history has not changed since it was read, and say how many that was."""
        with self._database.write() as (connection, tick):
            revisions = connection.execute(_REVISIONS, {"numbers": [each.user_number for each in made]}).all()
            current = {row.number: row.revision for row in revisions}
            kept = [each for each in made if current[each.user_number] == each.revision]
            stored = ("user_number", "revision", "z_h", "length", "state")
            rows = [{name: getattr(each, name) for name in stored} for each in kept]
            upsert(connection, encodings, [row | {"edition": edition, "written_tick": tick} for row in rows])
            pooled = [
                {"user_id": each.user_id, "gif_id": gif_id, "extractor": extractor, "vector": vector}
                for each in kept
                for gif_id, vector in each.pooled.items()
            ]
            upsert(connection, vectors, pooled)
        return len(kept)

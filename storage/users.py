"""Each user's GIFs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, func, select, tuple_, update

from reelpick.schemas import limits
from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, to_microseconds
from reelpick.storage.database import Database, next_number, rows_of, upsert
from reelpick.storage.tables import (
    Record,
    editions,
    encodings,
    gifs,
    precedence,
    service,
    stamp,
    users,
    vectors,
    videos,
)

UserEvent = GifCreated | GifDeleted | UserDeleted

_NO_SPAN = dict.fromkeys(("video_id", "start_s", "end_s", "created_us"))
_NOT_LIVE = encodings.c.edition != select(service.c.live).scalar_subquery()  # The live one's are soon replaced.
_GIF = tuple_(gifs.c.user_id, gifs.c.gif_id)
WITH_VIDEO = (
    *gifs.c["user_id", "gif_id", "video_id", "start_s", "end_s", "created_us"],
    *videos.c["status", "content", "duration_s"],
)
_WITH_VIDEOS = (
    select(*WITH_VIDEO).outerjoin_from(gifs, videos, videos.c.video_id == gifs.c.video_id).where(~gifs.c.deleted)
)


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def apply(self, events: Sequence[UserEvent]) -> list[GifCreated]:
        """In one transaction, with the same few statements however many events there are.

        Gives those that were refused because their user's history is full.
        """
        latest: dict[tuple[str, str], dict[str, Any]] = {}
        erasures: dict[str, list[int]] = defaultdict(list)
        for event in events:
            if isinstance(event, UserDeleted):
                erasures[event.user_id].append(event.at_us)
            else:
                key, row = (event.user_id, event.gif_id), _row(event)
                latest[key] = max(row, latest.get(key, row), key=precedence)

        with self._database.write() as (connection, tick):
            people = _find_or_make(connection, {event.user_id for event in events})
            for user_id, times in erasures.items():
                _erase(connection, tick, people[user_id], max(times))
            wanted = rows_of(connection, "wanted", gifs.c["user_id", "gif_id"], list(latest))
            stored = select(gifs).join(wanted, tuple_(*wanted.c) == _GIF)
            before = {(row.user_id, row.gif_id): row._mapping for row in connection.execute(stored)}
            written, cut_from, full = [], set(), set()
            for key, row in sorted(latest.items(), key=lambda item: (not item[1]["deleted"], item[1]["at_us"])):
                user, old = people[key[0]], before.get(key)
                erased = user["erased_us"] is not None and row["at_us"] <= user["erased_us"]
                if erased or (old and precedence(row) <= precedence(old)):
                    continue
                if user["gif_count"] is None:
                    user["gif_count"] = connection.scalar(
                        select(func.count()).where(gifs.c.user_id == key[0], ~gifs.c.deleted)
                    )
                growth = (not row["deleted"]) - bool(old and not old["deleted"])
                if growth > 0 and user["gif_count"] >= limits.MAX_HISTORY:
                    full.add((*key, row["event_id"]))
                    continue
                user["gif_count"] += growth
                written.append(row | {"written_tick": tick})
                cut_from |= {row["video_id"], old and old["video_id"]} - {None}
                user["revision"] = tick
                if old and not old["deleted"]:
                    user["rewritten_tick"] = tick
                    connection.execute(delete(vectors).where(vectors.c.user_id == key[0], vectors.c.gif_id == key[1]))
            upsert(connection, gifs, written)
            if cut_from:
                connection.execute(update(videos).where(videos.c.video_id.in_(cut_from)).values(crowd_tick=tick))
            if rewritten := [user["number"] for user in people.values() if user["rewritten_tick"] == tick]:
                _empty_encodings(connection, tick, encodings.c.user_number.in_(rewritten), _NOT_LIVE)
            upsert(connection, users, [user for user in people.values() if user["revision"] == tick])
        return [e for e in events if full and isinstance(e, GifCreated) and (e.user_id, e.gif_id, e.event_id) in full]

    def history(self, user_id: str) -> list[Record]:
        """Each GIF with its video's status, content and duration."""
        with self._database.read() as connection:
            return in_order(connection.execute(_WITH_VIDEOS.where(gifs.c.user_id == user_id)).all())

    def usable_gifs(self) -> list[Record]:
        """Everyone's GIFs on ready videos."""
        with self._database.read() as connection:
            return in_order([gif for gif in connection.execute(_WITH_VIDEOS) if gif_status(gif) == "counted"])

    def count_waiting(self) -> int:
        """GIFs whose video has not come, or has not been processed yet."""
        unready = videos.c.status.is_(None) | videos.c.status.in_(("queued", "processing"))
        with self._database.read() as connection:
            return connection.execute(_WITH_VIDEOS.where(unready).with_only_columns(func.count())).scalar_one()


def gif_status(gif: Record) -> str:
    if gif.status != "ready":
        return "waiting"
    return "counted" if gif.start_s < gif.duration_s else "outside"


def in_order(rows: Sequence[Record]) -> list[Record]:
    """By user, `created_at` and id. Sorted here, since databases do not agree on the order of text."""
    return sorted(rows, key=lambda gif: (gif.user_id, gif.created_us, gif.gif_id))


def invalidate_cuts(connection: Connection, tick: int, video_ids: list[str] | Select[Any]) -> None:
    """These videos changed, so those who cut from them must be encoded again."""
    cuts = select(gifs.c.user_id, gifs.c.gif_id).where(gifs.c.video_id.in_(video_ids))
    cutters = users.c.user_id.in_(cuts.with_only_columns(gifs.c.user_id))
    if connection.execute(update(users).where(cutters).values(revision=tick, rewritten_tick=tick)).rowcount:
        connection.execute(delete(vectors).where(tuple_(vectors.c.user_id, vectors.c.gif_id).in_(cuts)))
        _empty_encodings(
            connection, tick, encodings.c.user_number.in_(select(users.c.number).where(cutters)), _NOT_LIVE
        )


def empty_outdated(connection: Connection, tick: int, edition: int) -> None:
    """An edition that stops being live will not catch up, and must not keep what has been erased."""
    reached = select(editions.c.users_tick).where(editions.c.number == edition).scalar_subquery()
    recent = select(users.c.number).where(users.c.revision >= reached)
    rewritten = select(users.c.rewritten_tick).where(users.c.number == encodings.c.user_number).scalar_subquery()
    own = encodings.c.edition == edition, encodings.c.user_number.in_(recent)
    _empty_encodings(connection, tick, *own, encodings.c.revision < rewritten)


def _row(event: GifCreated | GifDeleted) -> dict[str, Any]:
    row = {"user_id": event.user_id, "gif_id": event.gif_id} | stamp(event, deleted=isinstance(event, GifDeleted))
    if isinstance(event, GifDeleted):
        return row | _NO_SPAN
    created_us = to_microseconds(event.created_at or event.occurred_at)
    return row | {"video_id": event.video_id, "start_s": event.start_s, "end_s": event.end_s, "created_us": created_us}


def _find_or_make(connection: Connection, user_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    found = select(users).where(users.c.user_id.in_(bindparam("ids", expanding=True)))
    people = {row.user_id: row._asdict() for row in connection.execute(found, {"ids": list(user_ids)})}
    if new := sorted(set(user_ids) - set(people)):
        for number, user_id in enumerate(new, next_number(connection, users)):
            people[user_id] = {
                "number": number,
                "user_id": user_id,
                "erased_us": None,
                "gif_count": 0,
                "revision": 0,
                "rewritten_tick": 0,
            }
    return people


def _erase(connection: Connection, tick: int, user: dict[str, Any], at_us: int) -> None:
    """Forget all that happened up to then. Only the id and the time stay, to stop a replay."""
    if user["erased_us"] is None or at_us > user["erased_us"]:
        user |= {"erased_us": at_us, "revision": tick, "rewritten_tick": tick, "gif_count": None}
        cut_from = videos.c.video_id.in_(select(gifs.c.video_id).where(gifs.c.user_id == user["user_id"]))
        connection.execute(update(videos).where(cut_from).values(crowd_tick=tick))
        connection.execute(delete(gifs).where(gifs.c.user_id == user["user_id"], gifs.c.at_us <= at_us))
        connection.execute(delete(vectors).where(vectors.c.user_id == user["user_id"]))
        _empty_encodings(connection, tick, encodings.c.user_number == user["number"])


def _empty_encodings(connection: Connection, tick: int, *which: ColumnElement[bool]) -> None:
    """The rows stay, empty and outdated, for the indexes to follow."""
    connection.execute(update(encodings).where(*which).values(z_h=None, length=None, state=None, written_tick=tick))

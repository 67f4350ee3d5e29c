"""Each user's GIFs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, delete, func, select, tuple_, update

from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, UserEvent, to_microseconds
from reelpick.storage.database import Database, next_number, rows_of, upsert
from reelpick.storage.histories import IN_HISTORY, move_start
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

_NO_SPAN = dict.fromkeys(("video_id", "start_s", "end_s", "created_us"))
_NOT_LIVE = encodings.c.edition != select(service.c.live).scalar_subquery()  # The live one's are soon replaced.
_GIF = tuple_(gifs.c.user_id, gifs.c.gif_id)
# A stored span may run past its video's end, since the video may come later or be replaced. It is read up to that end.
_RUNS_OVER = (gifs.c.start_s < videos.c.duration_s) & (videos.c.duration_s < gifs.c.end_s)
# The columns of a GIF that is joined to its user and its video.
WITH_VIDEO = (
    *gifs.c["user_id", "gif_id", "video_id", "start_s", "created_us"],
    case((_RUNS_OVER, videos.c.duration_s), else_=gifs.c.end_s).label("end_s"),
    IN_HISTORY.label("in_history"),
    *videos.c["status", "content", "duration_s"],
)
_WITH_VIDEOS = (
    select(*WITH_VIDEO)
    .join_from(gifs, users, users.c.user_id == gifs.c.user_id)
    .outerjoin(videos, videos.c.video_id == gifs.c.video_id)
    .where(~gifs.c.deleted)
)
_ONE = _WITH_VIDEOS.where(gifs.c.user_id == bindparam("user"), gifs.c.gif_id == bindparam("gif"))
_LAST_CREATED = select(func.max(gifs.c.created_us)).where(gifs.c.user_id == users.c.user_id).scalar_subquery()
_DATE_USERS = update(users).where(users.c.revision == bindparam("tick")).values(last_created_us=_LAST_CREATED)
_LATEST = select(users.c.erased_us, func.max(gifs.c.at_us)).where(users.c.user_id == bindparam("user"))
_LATEST = _LATEST.group_by(users.c.erased_us)
_LATEST_OF_ALL = _LATEST.outerjoin_from(users, gifs, gifs.c.user_id == users.c.user_id)
_LATEST_OF_ONE = _LATEST.outerjoin_from(users, gifs, tuple_(users.c.user_id, bindparam("gif")) == _GIF)


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def apply(self, events: Sequence[UserEvent]) -> None:
        """In one transaction, with the same few statements however many events there are."""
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
            written, cut_from = [], set[str]()
            for key, row in latest.items():
                user, old = people[key[0]], before.get(key)
                erased = user["erased_us"] is not None and row["at_us"] <= user["erased_us"]
                if erased or (old and precedence(row) <= precedence(old)):
                    continue
                if user["gif_count"] is not None:
                    user["gif_count"] += (not row["deleted"]) - bool(old and not old["deleted"])
                written.append(row | {"written_tick": tick})
                cut_from.update(each["video_id"] for each in (row, old) if each and each["video_id"])
                user["revision"] = tick
                if old and not old["deleted"]:
                    user["rewritten_tick"] = tick
                    connection.execute(delete(vectors).where(vectors.c.user_id == key[0], vectors.c.gif_id == key[1]))
            upsert(connection, gifs, written)
            _finish(connection, tick, [user for user in people.values() if user["revision"] == tick], cut_from)

    def latest_us(self, user_id: str, gif_id: str | None = None) -> int | None:
        """The time of the latest event that is stored for one of a user's GIFs, or with no `gif_id` for any."""
        query = _LATEST_OF_ALL if gif_id is None else _LATEST_OF_ONE
        with self._database.read() as connection:
            times = connection.execute(query, {"user": user_id, "gif": gif_id}).first()
        return max((at_us for at_us in times or () if at_us is not None), default=None)

    def gif(self, user_id: str, gif_id: str) -> Record:
        with self._database.read() as connection:
            row = connection.execute(_ONE, {"user": user_id, "gif": gif_id}).first()
        if row is None:
            raise NotFoundError(f"user {user_id!r} has no GIF {gif_id!r}")
        return row

    def history(self, user_id: str) -> list[Record]:
        """Every GIF of a user's, with whether it is `in_history`, and its video's status, content and duration."""
        with self._database.read() as connection:
            return in_order(connection.execute(_WITH_VIDEOS.where(gifs.c.user_id == user_id)).all())

    def usable_gifs(self) -> list[Record]:
        """Everyone's GIFs on ready videos."""
        with self._database.read() as connection:
            return in_order([gif for gif in connection.execute(_WITH_VIDEOS) if gif_status(gif) == "counted"])

    def count_waiting(self) -> int:
        """GIFs whose video has not come, or has not been processed yet."""
        unready = videos.c.status.is_(None) | videos.c.status.in_(("queued", "processing"))
        waiting = select(func.count()).outerjoin_from(gifs, videos, videos.c.video_id == gifs.c.video_id)
        with self._database.read() as connection:
            return connection.execute(waiting.where(~gifs.c.deleted, unready)).scalar_one()


def gif_status(gif: Record) -> str:
    if not gif.in_history:
        return "older"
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


def _finish(connection: Connection, tick: int, changed: list[dict[str, Any]], cut_from: set[str]) -> None:
    """Store the users whose GIFs have just changed, and mark as outdated whatever was made from those GIFs."""
    for user in changed:
        if user["gif_count"] is None:
            own = gifs.c.user_id == user["user_id"], ~gifs.c.deleted
            user["gif_count"] = connection.scalar(select(func.count()).where(*own))
        if passed := move_start(connection, user):
            user["rewritten_tick"] = tick
            cut_from = cut_from | passed
    if cut_from:
        connection.execute(update(videos).where(videos.c.video_id.in_(cut_from)).values(crowd_tick=tick))
    if rewritten := [user["number"] for user in changed if user["rewritten_tick"] == tick]:
        _empty_encodings(connection, tick, encodings.c.user_number.in_(rewritten), _NOT_LIVE)
    upsert(connection, users, changed)
    connection.execute(_DATE_USERS, {"tick": tick})


def _find_or_make(connection: Connection, user_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    found = select(users).where(users.c.user_id.in_(bindparam("ids", expanding=True)))
    people = {row.user_id: row._asdict() for row in connection.execute(found, {"ids": list(user_ids)})}
    if new := sorted(set(user_ids) - set(people)):
        for number, user_id in enumerate(new, next_number(connection, users)):
            new_user = {"number": number, "user_id": user_id, "gif_count": 0, "revision": 0, "rewritten_tick": 0}
            people[user_id] = dict.fromkeys(users.c.keys()) | new_user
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

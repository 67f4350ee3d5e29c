"""Each user's GIFs, and the encoding of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, select, true, update

from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, to_microseconds
from reelpick.storage.database import Database
from reelpick.storage.tables import Record, gifs, stamp, supersedes, users, videos

_NO_SPAN = dict.fromkeys(("video_id", "start_s", "end_s", "created_us"))
_CHANGED = {"revision": users.c.revision + 1, "stale": True}
_NEXT_CHANGE = select(func.max(users.alias().c.change) + 1).scalar_subquery()
_HEAD = select(users.c.number, users.c.revision, users.c.stale, users.c.erased_us).where(
    users.c.user_id == bindparam("user")
)
_HISTORY = (
    select(gifs, videos.c.status, videos.c.content, videos.c.duration_s)
    .outerjoin(videos, videos.c.video_id == gifs.c.video_id)
    .where(gifs.c.user_id == bindparam("user"), ~gifs.c.deleted)
    .order_by(gifs.c.created_us, gifs.c.gif_id)
)


@dataclass(frozen=True)
class Encoding:
    model: str
    z_h: bytes | None
    state: bytes | None


class UserStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add_gif(self, event: GifCreated) -> None:
        created_us = to_microseconds(event.created_at or event.occurred_at)
        span = {"video_id": event.video_id, "start_s": event.start_s, "end_s": event.end_s, "created_us": created_us}
        self._write_gif(event.user_id, event.gif_id, stamp(event, deleted=False) | span)

    def delete_gif(self, event: GifDeleted) -> None:
        self._write_gif(event.user_id, event.gif_id, stamp(event, deleted=True) | _NO_SPAN)

    def erase(self, event: UserDeleted) -> None:
        """Forget all that happened up to this event. Only the id and the time stay, to stop a replay."""
        with self._database.write() as connection:
            user = _ensure_user(connection, event.user_id)
            erased_us = event.at_us if user.erased_us is None else max(event.at_us, user.erased_us)
            connection.execute(delete(gifs).where(gifs.c.user_id == event.user_id, gifs.c.at_us <= erased_us))
            gone = {"erased_us": erased_us, "z_h": None, "state": None, "change": _NEXT_CHANGE}
            connection.execute(update(users).where(users.c.number == user.number).values(_CHANGED | gone))

    def head(self, user_id: str) -> Record | None:
        """A user's number, revision and staleness."""
        with self._database.read() as connection:
            return connection.execute(_HEAD, {"user": user_id}).first()

    def history(self, user_id: str) -> Sequence[Record]:
        """GIFs by (`created_at`, id), each with its video's status, content and duration."""
        with self._database.read() as connection:
            return connection.execute(_HISTORY, {"user": user_id}).all()

    def usable_gifs(self) -> Sequence[Record]:
        """Everyone's GIFs on ready videos, by user and then as `history` orders them."""
        query = select(*gifs.c["user_id", "video_id", "start_s", "end_s", "created_us"])
        query = query.add_columns(videos.c.content, videos.c.extractor, videos.c.duration_s)
        query = query.join(videos, videos.c.video_id == gifs.c.video_id)
        query = query.where(videos.c.status == "ready", gifs.c.start_s < videos.c.duration_s)
        with self._database.read() as connection:
            return connection.execute(query.order_by(gifs.c.user_id, gifs.c.created_us, gifs.c.gif_id)).all()

    def state(self, number: int) -> bytes | None:
        with self._database.read() as connection:
            return connection.scalar(select(users.c.state).where(users.c.number == number))

    def commit(self, user_id: str, revision: int, encoding: Encoding, vectors: dict[str, bytes]) -> bool:
        """Store an encoding, and newly pooled GIFs, unless the history has changed since `revision`."""
        current = update(users).where(users.c.user_id == user_id, users.c.revision == revision)
        with self._database.write() as connection:
            if not connection.execute(current.values(stale=False, change=_NEXT_CHANGE, **vars(encoding))).rowcount:
                return False
            if vectors:
                each = update(gifs).where(gifs.c.user_id == user_id, gifs.c.gif_id == bindparam("gif"))
                connection.execute(each, [{"gif": gif_id, "vector": vector} for gif_id, vector in vectors.items()])
        return True

    def stale(self, limit: int) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(select(users.c.user_id).where(users.c.stale == true()).limit(limit)))

    def adopt_model(self, model: str) -> None:
        """Mark every encoding that another model made as stale."""
        outdated = update(users).where(users.c.model != model)
        with self._database.write() as connection:
            connection.execute(outdated.values(model=None, z_h=None, state=None, **_CHANGED))

    def _write_gif(self, user_id: str, gif_id: str, values: dict[str, Any]) -> None:
        this = (gifs.c.user_id == user_id) & (gifs.c.gif_id == gif_id)
        with self._database.write() as connection:
            user = _ensure_user(connection, user_id)
            before = connection.execute(select(gifs).where(this)).first()
            if (user.erased_us is not None and values["at_us"] <= user.erased_us) or not supersedes(values, before):
                return
            if before is None:
                connection.execute(insert(gifs), {"user_id": user_id, "gif_id": gif_id, **values})
            else:
                connection.execute(update(gifs).where(this).values(vector=None, **values))
            connection.execute(update(users).where(users.c.number == user.number).values(_CHANGED))


def invalidate_cuts(connection: Connection, video_ids: list[str] | Select[Any]) -> None:
    """These videos changed, so those who cut from them must be encoded again."""
    cut = gifs.c.video_id.in_(video_ids)
    connection.execute(update(gifs).where(cut).values(vector=None))
    connection.execute(update(users).where(users.c.user_id.in_(select(gifs.c.user_id).where(cut))).values(_CHANGED))


def _ensure_user(connection: Connection, user_id: str) -> Record:
    user = connection.execute(_HEAD, {"user": user_id}).first()
    if user is None:
        connection.execute(insert(users), {"user_id": user_id, "revision": 0, "stale": False, "change": 0})
        return connection.execute(_HEAD, {"user": user_id}).one()
    return user

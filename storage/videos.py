"""Each video's latest upload or deletion."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from reelpick.schemas.errors import NotFoundError, NotReadyError
from reelpick.schemas.events import VideoDeleted, VideoRelabelled, VideoUploaded
from reelpick.storage.database import Database, next_number
from reelpick.storage.incoming import Incoming
from reelpick.storage.library import Library, let_go
from reelpick.storage.tables import Record, gifs, outbox, precedence, stamp, videos
from reelpick.storage.users import invalidate_cuts

_UNPROCESSED = dict.fromkeys(("reason", "warning", "prepared_tick", "progress", "duration_s", "width", "height")) | {
    "attempts": 0,
    "retries": 0,
    "leased_until_us": 0,
}
_LIVE = select(videos).where(~videos.c.deleted)
_BRIEF = _LIVE.with_only_columns(*videos.c["number", "video_id", "content", "status", "reason", "category"])
_BRIEF = _BRIEF.add_columns(*videos.c["recommendable", "crowd_tick", "duration_s"])
_BY_IDS = _BRIEF.where(videos.c.video_id.in_(bindparam("ids", expanding=True)))
_BY_ID = _LIVE.where(videos.c.video_id == bindparam("id"))
_BY_NUMBERS = _BRIEF.where(videos.c.number.in_(bindparam("numbers", expanding=True)))
_EVEN_DELETED = select(videos).where(videos.c.video_id == bindparam("id"))


class VideoStore:
    def __init__(self, database: Database, library: Library) -> None:
        self._database = database
        self._library = library

    def get(self, video_id: str) -> Record:
        with self._database.read() as connection:
            row = connection.execute(_BY_ID, {"id": video_id}).first()
        if row is None:
            raise NotFoundError(f"there is no video {video_id!r}")
        return row

    def get_many(self, video_ids: Collection[str]) -> dict[str, Record]:
        with self._database.read() as connection:
            return {row.video_id: row for row in connection.execute(_BY_IDS, {"ids": list(video_ids)})}

    def ready(self, video_id: str) -> Record:
        row = self.get(video_id)
        if row.status == "failed":
            raise NotReadyError(f"video {video_id!r} failed: {row.reason}")
        if row.status != "ready":
            raise NotReadyError(f"video {video_id!r} is {row.status}: ask again when it is ready")
        return row

    def by_number(self, numbers: Collection[int]) -> dict[int, Record]:
        with self._database.read() as connection:
            return {row.number: row for row in connection.execute(_BY_NUMBERS, {"numbers": list(numbers)})}

    def latest(self, count: int) -> Sequence[Record]:
        with self._database.read() as connection:
            return connection.execute(_LIVE.order_by(videos.c.number.desc()).limit(count)).all()

    def in_use(self, contents: Collection[str]) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(videos.c.content).where(videos.c.content.in_(contents))))

    def holds(self, number: int, content: str, *, ready: bool = False) -> bool:
        row = self.by_number([number]).get(number)
        return row is not None and row.content == content and (row.status == "ready" or not ready)

    def apply(self, events: Iterable[VideoUploaded | VideoDeleted], *, backfill: bool = False) -> list[str]:
        """Gives the contents that were let go, for a caller who cannot leave them to be collected later."""
        dropped = []
        with self._database.write() as (connection, tick):
            for event in events:
                dropped += apply_in(connection, tick, event, None, backfill)
        return dropped

    def upload(self, event: VideoUploaded, incoming: Incoming) -> None:
        with self._library.adopting(incoming) as content, self._database.write() as (connection, tick):
            dropped = apply_in(connection, tick, event, content, False)
        self._library.collect(content, *dropped)

    def relabel(self, event: VideoRelabelled) -> None:
        """Change only the labels that were given."""
        changes = event.model_dump(include={"category", "recommendable"}, exclude_unset=True)
        older = (videos.c.video_id == event.video_id) & ~videos.c.deleted & (videos.c.labelled_us <= event.at_us)
        with self._database.write() as (connection, tick):
            connection.execute(
                update(videos).where(older).values(labelled_us=event.at_us, changed_tick=tick, **changes)
            )


def apply_in(
    connection: Connection, tick: int, event: VideoUploaded | VideoDeleted, content: str | None, backfill: bool
) -> list[str]:
    before = connection.execute(_EVEN_DELETED, {"id": event.video_id}).first()
    values = stamp(event, deleted=isinstance(event, VideoDeleted)) | {"content": content, "backfill": backfill}
    values["changed_tick"] = tick
    # A backfilled row has no time of its own to be later by, so it may put right one that failed.
    mends = (
        before is not None and backfill and before.backfill and (before.status, before.at_us) == ("failed", event.at_us)
    )
    if before is not None and not mends and precedence(values) <= precedence(before._mapping):
        return []
    if isinstance(event, VideoDeleted):
        values |= dict.fromkeys(("uri", "earlier", "category")) | {"recommendable": False, "labelled_us": event.at_us}
        values |= _UNPROCESSED | {"status": "deleted"}
        connection.execute(delete(outbox).where(outbox.c.video_id == event.video_id))
    else:
        values |= _uploaded(event, before)
        if not (before and content and before.content == content and before.status != "failed"):
            values |= _UNPROCESSED | {"status": "queued"}
    if before is None:
        number, waiting = (
            next_number(connection, videos),
            select(gifs.c.gif_id).where(gifs.c.video_id == event.video_id),
        )
        values["crowd_tick"] = 0 if connection.scalar(waiting.limit(1)) is None else tick
        connection.execute(insert(videos), {"number": number, "video_id": event.video_id, "revision": 1, **values})
        return []
    replaced = "status" in values
    this = update(videos).where(videos.c.number == before.number)
    connection.execute(this.values(revision=before.revision + replaced, **values))
    if replaced and before.status == "ready":
        invalidate_cuts(connection, tick, [event.video_id])
    let_go(connection, before.content, before.earlier)
    return [each for each in (before.content, before.earlier) if each]


def _uploaded(event: VideoUploaded, before: Record | None) -> dict[str, Any]:
    # The same uri may hold new bytes, or may have expired, so the copy is kept until that is known.
    again = before is not None and event.uri is not None and before.uri == event.uri
    values: dict[str, Any] = {
        "uri": event.uri,
        "earlier": (before.content or before.earlier) if before and again else None,
    }
    if before is None or before.deleted or before.labelled_us <= event.at_us:
        values |= {"category": event.category, "recommendable": event.recommendable, "labelled_us": event.at_us}
    return values

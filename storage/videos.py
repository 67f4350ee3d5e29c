"""Each video's latest upload or deletion."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from reelpick.schemas.errors import NotFoundError, NotReadyError
from reelpick.schemas.events import (
    VideoDeleted,
    VideoEvent,
    VideoRelabelled,
    VideoUploaded,
    VideoWithdrawn,
    from_now_us,
)
from reelpick.storage.database import Database, next_number
from reelpick.storage.incoming import Incoming
from reelpick.storage.library import Library, let_go
from reelpick.storage.tables import BEFORE_ALL_US, Record, gifs, outbox, precedence, stamp, videos
from reelpick.storage.users import invalidate_cuts

_UNPROCESSED = dict.fromkeys(("reason", "warning", "prepared_tick", "progress", "duration_s", "width", "height")) | {
    "attempts": 0,
    "retries": 0,
    "leased_until_us": 0,
}
_ERASED = _UNPROCESSED | dict.fromkeys(("content", "uri", "earlier", "category", "category_us"))
_ERASED |= {"status": "deleted", "recommendable": False, "downloaded": True, "queued_us": 0, "upload_tick": 0}
# The tombstone of a video that was withdrawn before it came. Every upload outranks it.
_NOT_YET_UPLOADED = _ERASED | {"at_us": BEFORE_ALL_US, "deleted": True, "event_id": "", "backfill": False}
_LABEL_TIMES = {"category": "category_us", "recommendable": "recommendable_us"}
_LIVE = select(videos).where(~videos.c.deleted)
_BRIEF = _LIVE.with_only_columns(*videos.c["number", "video_id", "content", "status", "reason", "category"])
_BRIEF = _BRIEF.add_columns(*videos.c["recommendable", "upload_tick", "crowd_tick", "duration_s"])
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

    def latest_us(self, video_id: str) -> int | None:
        """The time of the latest event that is stored for a video, even a deleted one."""
        with self._database.read() as connection:
            row = connection.execute(_EVEN_DELETED, {"id": video_id}).first()
        times = (row.at_us, row.category_us, row.recommendable_us) if row else ()
        return max((at_us for at_us in times if at_us is not None), default=None)

    def apply(self, events: Iterable[VideoEvent], *, backfill: bool = False) -> list[str]:
        """Gives the contents that were let go, for a caller who cannot leave them to be collected later."""
        dropped = []
        with self._database.write() as (connection, tick):
            for event in events:
                if isinstance(event, VideoRelabelled | VideoWithdrawn):
                    _relabel(connection, tick, event)
                else:
                    dropped += apply_in(connection, tick, event, None, backfill)
        return dropped

    def upload(self, event: VideoUploaded, incoming: Incoming) -> None:
        with self._library.adopting(incoming) as content, self._database.write() as (connection, tick):
            dropped = apply_in(connection, tick, event, content, False)
        self._library.collect(content, *dropped)


def apply_in(
    connection: Connection, tick: int, event: VideoUploaded | VideoDeleted, content: str | None, backfill: bool
) -> list[str]:
    before = connection.execute(_EVEN_DELETED, {"id": event.video_id}).first()
    values = stamp(event, deleted=isinstance(event, VideoDeleted)) | {"backfill": backfill, "changed_tick": tick}
    # A backfilled row has no time of its own to be later by, so it may put right one that failed.
    mends = (
        before is not None and backfill and before.backfill and (before.status, before.at_us) == ("failed", event.at_us)
    )
    if before is not None and not mends and precedence(values) <= precedence(before._mapping):
        return []
    if isinstance(event, VideoDeleted):
        # Only a withdrawal outlasts a deletion, in case an upload from between the two has yet to arrive.
        values |= _ERASED | {
            "recommendable_us": before.recommendable_us if before and not before.recommendable else None
        }
        connection.execute(delete(outbox).where(outbox.c.video_id == event.video_id))
    else:
        values |= _uploaded(event, tick, content, before)
    if before is None:
        _insert(connection, tick, event.video_id, values)
        return []
    replaced = "status" in values
    this = update(videos).where(videos.c.number == before.number)
    connection.execute(this.values(revision=before.revision + replaced, **values))
    if replaced and before.status == "ready":
        invalidate_cuts(connection, tick, [event.video_id])
    let_go(connection, before.content, before.earlier)
    return [each for each in (before.content, before.earlier) if each]


def _uploaded(event: VideoUploaded, tick: int, content: str | None, before: Record | None) -> dict[str, Any]:
    """The columns that an upload changes. One that brings the bytes which the video has is not processed again."""
    # The same uri may hold new bytes, or may have expired, so the copy is kept until that is known.
    again = before is not None and event.uri is not None and before.uri == event.uri
    earlier = (before.content or before.earlier) if before and again else None
    values: dict[str, Any] = {"content": content, "uri": event.uri, "earlier": earlier}
    for label, time_column in _LABEL_TIMES.items():
        relabelled_us = before and before._mapping[time_column]
        if relabelled_us is None or relabelled_us < event.at_us:
            values |= {label: getattr(event, label), time_column: None}
    if not (before and content and before.content == content and before.status != "failed"):
        values |= _UNPROCESSED | {"status": "queued", "downloaded": content is not None, "queued_us": from_now_us(0)}
        values["upload_tick"] = tick
    elif before.recommendable and not event.recommendable:  # A deletion from between the two may have yet to arrive.
        values["upload_tick"] = tick
    return values


def _relabel(connection: Connection, tick: int, event: VideoRelabelled | VideoWithdrawn) -> None:
    """Each label has a time of its own, so changing one never holds back an upload's value of the other."""
    before = connection.execute(_EVEN_DELETED, {"id": event.video_id}).first()
    if isinstance(event, VideoWithdrawn):
        labels: dict[str, Any] = {"recommendable": False}
    elif before and not before.deleted:
        labels = event.model_dump(include=set(_LABEL_TIMES), exclude_unset=True)
    else:
        return
    values: dict[str, Any] = {}
    for label, value in labels.items():
        time_column = _LABEL_TIMES[label]
        if before is None or event.at_us >= max(before.at_us, before._mapping[time_column] or before.at_us):
            values |= {label: value, time_column: event.at_us, "changed_tick": tick}
    if before is None:
        _insert(connection, tick, event.video_id, _NOT_YET_UPLOADED | values)
    elif values:
        connection.execute(update(videos).where(videos.c.number == before.number).values(values))


def _insert(connection: Connection, tick: int, video_id: str, values: dict[str, Any]) -> None:
    has_gifs = connection.scalar(select(gifs.c.gif_id).where(gifs.c.video_id == video_id).limit(1)) is not None
    new = {"number": next_number(connection, videos), "video_id": video_id, "revision": 1}
    connection.execute(insert(videos), new | values | {"crowd_tick": tick if has_gifs else 0})

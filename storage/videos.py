"""Each video's latest upload or deletion, and its files."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.events import VideoDeleted, VideoRelabelled, VideoUploaded
from reelpick.storage.database import Database
from reelpick.storage.library import Incoming, Library
from reelpick.storage.tables import Record, stamp, supersedes, videos
from reelpick.storage.users import invalidate_cuts

_UNPROCESSED = dict.fromkeys(("reason", "extractor", "duration_s", "width", "height")) | {
    "attempts": 0,
    "retries": 0,
    "leased_until_us": 0,
}
_LIVE = select(videos).where(~videos.c.deleted)
_BY_IDS = _LIVE.where(videos.c.video_id.in_(bindparam("ids", expanding=True)))
_BY_ID = _LIVE.where(videos.c.video_id == bindparam("id"))
_BY_NUMBER = _LIVE.where(videos.c.number == bindparam("number"))


class VideoStore:
    """Files enter and leave the library under the write lock, so that sharing content is never a race."""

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

    def holds(self, number: int, content: str, *, ready: bool = False) -> bool:
        with self._database.read() as connection:
            row = connection.execute(_BY_NUMBER, {"number": number}).first()
        return row is not None and row.content == content and (row.status == "ready" or not ready)

    def upload(self, event: VideoUploaded, incoming: Incoming | None = None) -> None:
        content = incoming.finish() if incoming else None
        values = stamp(event, deleted=False) | {"uri": event.uri, "content": content}
        with self._database.write() as connection:
            before = _current(connection, event.video_id)
            if not supersedes(values, before):
                return
            if before is None or before.deleted or before.labelled_us <= event.at_us:
                values |= {"category": event.category, "recommendable": event.recommendable, "labelled_us": event.at_us}
            # The same uri may hold new bytes, or may have expired, so the copy is kept until that is known.
            again = before is not None and event.uri is not None and before.uri == event.uri
            values["earlier"] = (before.content or before.earlier) if before and again else None
            if incoming and content:
                self._library.adopt(incoming, content)
            if before and content and before.content == content and before.status != "failed":
                connection.execute(update(videos).where(videos.c.number == before.number).values(values))
                return
            _replace(connection, event.video_id, before, values | {"status": "queued"})
        self.collect(*((before.content, before.earlier) if before else ()))

    def delete(self, event: VideoDeleted) -> None:
        values = stamp(event, deleted=True) | dict.fromkeys(("uri", "content", "earlier", "category"))
        values |= {"status": "deleted", "recommendable": False, "labelled_us": event.at_us}
        with self._database.write() as connection:
            before = _current(connection, event.video_id)
            if not supersedes(values, before):
                return
            _replace(connection, event.video_id, before, values)
        self.collect(*((before.content, before.earlier) if before else ()))

    def relabel(self, event: VideoRelabelled) -> None:
        """Change only the labels that were given."""
        changes = event.model_dump(include={"category", "recommendable"}, exclude_unset=True)
        older = (videos.c.video_id == event.video_id) & ~videos.c.deleted & (videos.c.labelled_us <= event.at_us)
        with self._database.write() as connection:
            connection.execute(update(videos).where(older).values(labelled_us=event.at_us, **changes))

    def collect(self, *contents: str | None) -> None:
        """Remove the files of contents that no video has any more. This follows the commit that let them go."""
        for content in filter(None, contents):
            users = select(videos.c.number).where((videos.c.content == content) | (videos.c.earlier == content))
            with self._database.write() as connection:
                if connection.scalar(users.limit(1)) is None:
                    self._library.remove(content)

    def collect_all(self) -> None:
        """Finish the removals that a crash interrupted."""
        with self._database.read() as connection:
            known = set(connection.scalars(select(videos.c.content)))
        # An empty database beside a full library is a lost database, and its videos are not ours to delete.
        for content in self._library.contents() - known if known else ():
            self.collect(content)


def _current(connection: Connection, video_id: str) -> Record | None:
    return connection.execute(select(videos).where(videos.c.video_id == video_id)).first()


def _replace(connection: Connection, video_id: str, before: Record | None, values: dict[str, Any]) -> None:
    values = values | _UNPROCESSED
    if before is None:
        connection.execute(insert(videos).values(video_id=video_id, revision=1, **values))
    else:
        changed = update(videos).where(videos.c.number == before.number)
        connection.execute(changed.values(revision=before.revision + 1, **values))
        invalidate_cuts(connection, [video_id])

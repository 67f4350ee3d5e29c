"""Keep rendered previews within a bound, by removing the oldest. Reading one writes nothing."""

from sqlalchemy import delete, func, select

from reelpick.storage.bucket import Bucket
from reelpick.storage.database import Database, upsert
from reelpick.storage.files import check_room
from reelpick.storage.library import Library, path_of
from reelpick.storage.tables import previews

_PAGE = 100


class PreviewCache:
    def __init__(self, database: Database, bucket: Bucket, library: Library, most_bytes: int) -> None:
        self._database, self._bucket, self._library, self._most_bytes = database, bucket, library, most_bytes

    def keep(self, content: str, name: str, data: bytes) -> None:
        """A row comes before its file and goes after it, so that a crash leaves no file uncounted."""
        fits = len(data) <= self._most_bytes
        with self._database.write() as (connection, _):
            first = connection.scalar(select(func.max(previews.c.end_byte))) or 0
            end = first + len(data)
            if fits:
                upsert(connection, previews, [{"content": content, "name": name, "first_byte": first, "end_byte": end}])
        self._remove_before((end if fits else first) - self._most_bytes)
        if fits:
            if self._bucket.folder:
                check_room(self._bucket.folder, len(data))
            self._library.write(content, name, data)

    def _remove_before(self, byte: int) -> None:
        oldest = select(previews).order_by(previews.c.end_byte).limit(_PAGE)
        while True:
            with self._database.read() as connection:
                rows = [row for row in connection.execute(oldest) if row.first_byte < byte]
            if not rows:
                return
            for row in rows:
                self._bucket.remove(path_of(row.content, row.name))
            with self._database.write() as (connection, _):
                connection.execute(delete(previews).where(previews.c.end_byte <= rows[-1].end_byte))

"""Make a consistent copy of a running service. `restore.py` reads it into SQLite or PostgreSQL alike."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from sqlalchemy import JSON, Connection, Table, select, text

from reelpick.schemas.editions import Description
from reelpick.schemas.errors import ReelpickError
from reelpick.storage import tables
from reelpick.storage.bucket import Bucket
from reelpick.storage.library import SOURCE, features_name, path_of
from reelpick.storage.registry import MODEL_FILES
from reelpick.storage.store import Store
from reelpick.storage.tables import Record

BACKUP_FORMAT = 2
MANIFEST = "backup.json"
_ROWS = 5000
_MOST_SNAPSHOTS = 50
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), bytes: pa.large_binary()}
_TABLES = [table for table in tables.metadata.sorted_tables if table is not tables.previews]
_VIDEOS = select(*tables.videos.c["video_id", "content", "earlier"]).where(~tables.videos.c.deleted)


class LostVideo(NamedTuple):
    """A video whose file went while a backup of format 1 was being made, with its upload's time and event."""

    video_id: str
    at_us: int
    event_id: str


class Manifest(BaseModel):
    """What a backup holds. The defaults are those of format 1."""

    format: int
    database: str = "2"  # The version of the tables.
    parts: dict[str, int]  # How many Parquet files each table has.
    files: list[str]
    lost: list[LostVideo] = []


def back_up(store: Store, target: Bucket) -> int:
    """Gives the number of videos. Secrets, states and previews are left out: they are made again when needed.

    An erasure does not wait for a backup, so a file may go before it has been copied. The backup then moves on to a
    later snapshot of the database, for which only the files that have come since remain to be copied.
    """
    if target.size(MANIFEST) is not None:
        raise ReelpickError("there is a backup there already: choose another place")
    copier = _Copier(store, target)
    with store.database.read() as connection:
        videos, editions = connection.execute(_VIDEOS).all(), _editions(connection)
    copier.copy_files(videos, editions)  # Most are copied now, since an open snapshot keeps old rows from being freed.
    for _ in range(_MOST_SNAPSHOTS):
        with store.database.snapshot() as connection:
            videos = connection.execute(_VIDEOS).all()
            if (files := copier.copy_files(videos, _editions(connection))) is None:
                continue
            parts = {table.name: _dump(connection, table, target) for table in _TABLES}
            version = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
        for name in copier.copied - files:  # Their videos were erased before the snapshot that stands.
            target.remove(name)
        manifest = Manifest(format=BACKUP_FORMAT, database=version, parts=parts, files=sorted(files))
        target.write(MANIFEST, manifest.model_dump_json().encode())  # Last, so a backup that has one is whole.
        return len(videos)
    raise ReelpickError("videos kept being replaced before they could be copied: run the backup again")


class _ErasedError(Exception):
    """The video's files went before they could be copied."""


class _Copier:
    """Copies a service's files into a backup, each only once however many snapshots need it."""

    def __init__(self, store: Store, target: Bucket) -> None:
        self._store, self._target = store, target
        self.copied: set[str] = set()

    def copy_files(self, videos: Sequence[Record], editions: Sequence[Description]) -> set[str] | None:
        """The names of the files that a snapshot needs, all copied. None if one has been erased since."""
        models = {name for each in editions for name in (each.model, *each.categories.values()) if name}
        files, is_whole = {f"models/{name}/{file}" for name in models for file in MODEL_FILES}, True
        for name in files:
            self._copy(name)
        names = SOURCE, *{features_name(each.spec.extractor) for each in editions}
        for video in videos:
            for content in filter(None, (video.content, video.earlier)):
                try:
                    files |= {path_of(content, name) for name in names if self._copy_of_video(video, content, name)}
                except _ErasedError:
                    is_whole = False
        return files if is_whole else None

    def _copy_of_video(self, video: Record, content: str, name: str) -> bool:
        """False for features that have not been made yet."""
        try:
            self._copy(path_of(content, name))
        except OSError as error:
            if not self._store.library.is_used(content):
                self._target.remove(path_of(content, name))  # A part of it may have been copied.
                raise _ErasedError from error
            if not isinstance(error, FileNotFoundError):
                raise
            if name == SOURCE:
                cause = f"the service's copy of video {video.video_id!r} is missing: upload or delete it"
                raise ReelpickError(cause) from error
            return False
        return True

    def _copy(self, name: str) -> None:
        if name not in self.copied:
            copy_file(self._store.bucket, self._target, name)
            self.copied.add(name)


def _editions(connection: Connection) -> list[Description]:
    pointers = connection.execute(select(*tables.service.c["live", "candidate", "previous"])).one()
    kept = select(tables.editions.c.description).where(tables.editions.c.number.in_(list(filter(None, pointers))))
    return [Description.model_validate(each) for each in connection.scalars(kept)]


def _dump(connection: Connection, table: Table, target: Bucket) -> int:
    """Write a table as Parquet files, and give their number."""
    coded = json_columns(table)
    schema = pa.schema(
        {c.name: pa.string() if c.name in coded else _TYPES.get(c.type.python_type, pa.string()) for c in table.c}
    )
    count, query = 0, select(table).where(table.c.kind == "options") if table is tables.notes else select(table)
    for rows in connection.execute(query.execution_options(yield_per=_ROWS)).mappings().partitions():
        plain = [dict(row) | {name: json.dumps(row[name]) for name in coded} for row in rows]
        pq.write_table(pa.Table.from_pylist(plain, schema), sink := pa.BufferOutputStream())
        target.write(part_name(table, count), sink.getvalue().to_pybytes())
        count += 1
    return count


def json_columns(table: Table) -> list[str]:
    """Parquet holds these as text."""
    return [column.name for column in table.c if isinstance(column.type, JSON)]


def part_name(table: Table, number: int) -> str:
    return f"tables/{table.name}-{number}.parquet"


def copy_file(source: Bucket, target: Bucket, name: str) -> None:
    """A file that an interrupted run has copied whole is not copied again."""
    if (size := source.size(name)) is None or size != target.size(name):
        with source.open(name) as file:
            target.copy(file, name)

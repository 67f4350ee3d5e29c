"""A consistent copy of a running service, which restores into SQLite or PostgreSQL alike."""

import json
import secrets
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import JSON, Connection, Table, delete, insert, select, update

from reelpick.schemas.editions import Description
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import VideoDeleted, from_microseconds
from reelpick.storage import tables
from reelpick.storage.bucket import Bucket
from reelpick.storage.database import upsert
from reelpick.storage.library import SOURCE, features_name, path_of
from reelpick.storage.registry import MODEL_FILES
from reelpick.storage.store import Store
from reelpick.storage.videos import apply_in

BACKUP_FORMAT = 1
_MANIFEST = "backup.json"
_ROWS = 5000
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), bytes: pa.large_binary()}
_TABLES = [table for table in tables.metadata.sorted_tables if table is not tables.previews]


def back_up(store: Store, target: Bucket) -> int:
    """Gives the number of videos. Secrets, states and previews are left out: they are made again when needed."""
    if target.size(_MANIFEST) is not None:
        raise ReelpickError("there is a backup there already: choose another place")
    parts = {}
    with store.database.snapshot() as connection:
        for table in _TABLES:
            parts[table.name] = _dump(connection, table, target)
        videos = connection.execute(select(tables.videos).where(~tables.videos.c.deleted)).all()
        pointers = connection.execute(select(*tables.service.c["live", "candidate", "previous"])).one()
        kept = select(tables.editions.c.description).where(tables.editions.c.number.in_(list(filter(None, pointers))))
        editions = [Description.model_validate(each) for each in connection.scalars(kept)]

    models = {name for each in editions for name in (each.model, *each.categories.values()) if name}
    files = [f"models/{name}/{file}" for name in models for file in MODEL_FILES]
    for name in files:
        _copy(store.bucket, target, name)
    for content in {content for video in videos for content in (video.content, video.earlier) if content}:
        for name in (SOURCE, *{features_name(each.spec.extractor) for each in editions}):
            with suppress(FileNotFoundError):  # Not made yet, or deleted since the snapshot.
                _copy(store.bucket, target, path_of(content, name))
                files.append(path_of(content, name))
    copied, lost = set(files), []
    for video in videos:
        if video.content and path_of(video.content, SOURCE) not in copied:
            if store.videos.holds(video.number, video.content):
                raise ReelpickError(f"the service's copy of video {video.video_id!r} is missing: upload or delete it")
            lost.append([video.video_id, video.at_us, video.event_id])
    manifest = {"format": BACKUP_FORMAT, "parts": parts, "files": files, "lost": lost}
    target.write(_MANIFEST, json.dumps(manifest).encode())  # Last, so a backup that has one is whole.
    return len(videos) - len(lost)


def restore(source: Bucket, store: Store) -> None:
    """Into a database that no service has used. After an interruption it can be run again."""
    try:
        manifest = json.loads(source.read(_MANIFEST))
    except (FileNotFoundError, ValueError) as error:
        raise ReelpickError(f"that is not a whole backup: it has no readable {_MANIFEST}") from error
    if manifest["format"] != BACKUP_FORMAT:
        raise ReelpickError(f"backup format {manifest['format']} needs a later reelpick")
    if store.registry.pointers().live is not None:
        raise ReelpickError("a service has used this database: restore into a new one")
    for name in manifest["files"]:
        if ".." in name.split("/") or not name.startswith(("models/", "videos/")):
            raise ReelpickError(f"the backup names a file outside itself: {name!r}")
        _copy(source, store.bucket, name)
    with store.database.write() as (connection, _):
        for table in _TABLES:
            connection.execute(delete(table))
            for part in range(manifest["parts"][table.name]):
                connection.execute(insert(table), _load(source, table, part))
        # These were deleted or replaced while the backup ran. A tombstone of their own time lets the later event win.
        tick = connection.execute(select(tables.service.c.tick)).scalar_one() + 1
        for video_id, at_us, event_id in manifest["lost"]:
            deletion = VideoDeleted(video_id=video_id, occurred_at=from_microseconds(at_us), event_id=event_id)
            apply_in(connection, tick, deletion, None, False)
        connection.execute(update(tables.service).values(tick=tick))
        upsert(
            connection,
            tables.notes,
            [{"kind": "options", "name": "restored", "value": secrets.token_hex(4), "at_us": 0}],
        )


def _load(source: Bucket, table: Table, part: int) -> list[dict[str, Any]]:
    try:
        rows = pq.read_table(pa.BufferReader(source.read(_part(table, part)))).to_pylist()
    except pa.ArrowException as error:
        raise ReelpickError(f"the backup's {_part(table, part)} is damaged") from error
    return [row | {name: json.loads(row[name]) for name in _coded(table)} for row in rows]


def _coded(table: Table) -> list[str]:
    return [column.name for column in table.c if isinstance(column.type, JSON)]


def _dump(connection: Connection, table: Table, target: Bucket) -> int:
    coded = _coded(table)
    schema = pa.schema(
        {c.name: pa.string() if c.name in coded else _TYPES.get(c.type.python_type, pa.string()) for c in table.c}
    )
    count, query = 0, select(table).where(table.c.kind == "options") if table is tables.notes else select(table)
    for rows in connection.execute(query.execution_options(yield_per=_ROWS)).mappings().partitions():
        plain = [dict(row) | {name: json.dumps(row[name]) for name in coded} for row in rows]
        pq.write_table(pa.Table.from_pylist(plain, schema), sink := pa.BufferOutputStream())
        target.write(_part(table, count), sink.getvalue().to_pybytes())
        count += 1
    return count


def _part(table: Table, number: int) -> str:
    return f"tables/{table.name}-{number}.parquet"


def _copy(source: Bucket, target: Bucket, name: str) -> None:
    if (size := source.size(name)) is None or size != target.size(name):
        with source.open(name) as file:
            target.copy(file, name)

"""Fill new storage from a backup, which any release may have made."""

import json
import secrets
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection, MetaData, Table, delete, insert

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import VideoDeleted, from_microseconds
from reelpick.storage import tables
from reelpick.storage.backup import BACKUP_FORMAT, MANIFEST, Manifest, copy_file, json_columns, part_name
from reelpick.storage.bucket import Bucket
from reelpick.storage.database import advance_clock, known_versions, upgrade, upsert
from reelpick.storage.store import Store
from reelpick.storage.videos import apply_in

# The note that a restore leaves. Its value is new each time, and ends the name of the Kafka consumers' group.
RESTORED = "options", "restored"


def restore(source: Bucket, store: Store) -> list[str]:
    """Restore into a database that no service has used. After an interruption it can be run again.

    Gives the ids of the videos whose files the backup lacks, which are restored as deleted.
    """
    manifest = _read_manifest(source)
    if store.registry.pointers().live is not None:
        raise ReelpickError("a service has used this database: restore into a new one")
    for name in manifest.files:
        if ".." in name.split("/") or not name.startswith(("models/", "videos/")):
            raise ReelpickError(f"the backup names a file outside itself: {name!r}")
        copy_file(source, store.bucket, name)
    with store.database.migrating() as connection:
        _load_tables(connection, source, manifest)
        # A tombstone of the upload's own time lets the event that replaced it win, should Kafka bring that again.
        tick = advance_clock(connection)
        for video_id, at_us, event_id in manifest.lost:
            deletion = VideoDeleted(video_id=video_id, occurred_at=from_microseconds(at_us), event_id=event_id)
            apply_in(connection, tick, deletion, None, False)
        kind, name = RESTORED
        upsert(connection, tables.notes, [{"kind": kind, "name": name, "value": secrets.token_hex(4), "at_us": 0}])
    return [video.video_id for video in manifest.lost]


def _read_manifest(source: Bucket) -> Manifest:
    try:
        fields = json.loads(source.read(MANIFEST))
        if fields["format"] > BACKUP_FORMAT:
            raise ReelpickError(f"backup format {fields['format']} needs a later reelpick")
        manifest = Manifest.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise ReelpickError(f"that is not a whole backup: it has no readable {MANIFEST}") from error
    if manifest.database not in known_versions():
        raise ReelpickError(f"the backup's database version {manifest.database} needs a later reelpick")
    return manifest


def _load_tables(connection: Connection, source: Bucket, manifest: Manifest) -> None:
    """The rows go into tables of their own version, and are then migrated as any database is."""
    tables.metadata.drop_all(connection)
    connection.exec_driver_sql("DROP TABLE alembic_version")
    upgrade(connection, manifest.database)
    for name, parts in manifest.parts.items():
        table = Table(name, MetaData(), autoload_with=connection)
        connection.execute(delete(table))
        for part in range(parts):
            connection.execute(insert(table), _read_part(source, table, part))
    upgrade(connection)


def _read_part(source: Bucket, table: Table, part: int) -> list[dict[str, Any]]:
    try:
        rows = pq.read_table(pa.BufferReader(source.read(part_name(table, part)))).to_pylist()
    except pa.ArrowException as error:
        raise ReelpickError(f"the backup's {part_name(table, part)} is damaged") from error
    return [row | {name: json.loads(row[name]) for name in json_columns(table)} for row in rows]

"""The database's tables. A change here needs a migration in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    String,
    Table,
    text,
)

from reelpick.schemas.events import Event

metadata = MetaData()
Record = Row[*tuple[Any, ...]]

# `at_us`, `deleted` and `event_id` are those of the event that a row holds. Deleted rows are tombstones.
videos = Table(
    "videos",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("video_id", String, nullable=False, unique=True),
    Column("at_us", BigInteger, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("event_id", String, nullable=False),
    Column("category", String),
    Column("recommendable", Boolean, nullable=False),
    Column("labelled_us", BigInteger, nullable=False),  # When those two were last set.
    Column("uri", String),
    Column("earlier", String, index=True),  # The content that this uri gave before, until it is read again.
    Column("content", String, index=True),  # SHA-256 of the bytes, once they are in the library.
    Column("status", String, nullable=False, index=True),
    Column("reason", String),
    # Rises whenever work in flight must no longer commit: a new upload, a deletion, a new claim.
    Column("revision", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("leased_until_us", BigInteger, nullable=False),
    Column("extractor", String),
    Column("duration_s", Double),
    Column("width", Integer),
    Column("height", Integer),
)

gifs = Table(
    "gifs",
    metadata,
    Column("user_id", String, primary_key=True),
    Column("gif_id", String, primary_key=True),
    Column("at_us", BigInteger, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("event_id", String, nullable=False),
    Column("video_id", String, index=True),
    Column("start_s", Double),
    Column("end_s", Double),
    Column("created_us", BigInteger),
    Column("vector", LargeBinary),  # Pooled features, float32. Null until the video is ready.
)

users = Table(
    "users",
    metadata,
    Column("number", Integer, primary_key=True),  # The id in the FAISS index.
    Column("user_id", String, nullable=False, unique=True),
    Column("erased_us", BigInteger),
    Column("revision", Integer, nullable=False),  # Rises with every change to the history.
    Column("stale", Boolean, nullable=False),  # The columns below are behind that revision.
    Column("change", BigInteger, nullable=False, index=True),  # Rises across all users, for indexes to follow.
    Column("model", String),
    Column("z_h", LargeBinary),  # float32. Null for a user with no usable GIF.
    Column("state", LargeBinary),
    Index("ix_users_stale", "stale", sqlite_where=text("stale = 1"), postgresql_where=text("stale")),
)


def stamp(event: Event, *, deleted: bool) -> dict[str, Any]:
    return {"at_us": event.at_us, "deleted": deleted, "event_id": event.event_id}


def supersedes(values: dict[str, Any], row: Record | None) -> bool:
    """The latest event wins, a deletion wins a tie, and the event id settles the rest."""
    new = (values["at_us"], values["deleted"], values["event_id"])
    return row is None or new > (row.at_us, row.deleted, row.event_id)

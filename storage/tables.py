"""The database's tables. A change here needs a migration in `migrations/versions`.

Times that end in `_tick`, and users' revisions, are readings of the clock that every write advances.
"""

from typing import Any

from sqlalchemy import (
    JSON,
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
)

from reelpick.schemas.events import Event

metadata = MetaData()
Record = Row[*tuple[Any, ...]]
BEFORE_ALL_US = -(2**62)  # Earlier than any time that an event can have.
# Text that both databases put in the order that Python does. Comparing other text with it uses that order too.
TEXT_BY_CODE_POINT = String().with_variant(String(collation="C"), "postgresql")

# One row. The last three columns are numbers of editions.
service = Table(
    "service",
    metadata,
    Column("tick", BigInteger, nullable=False),
    Column("live", BigInteger),
    Column("candidate", BigInteger),
    Column("previous", BigInteger),
)

# A model with its extractor and category models, as the service runs it.
editions = Table(
    "editions",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("description", JSON, nullable=False),
    Column("checked", Boolean, nullable=False),  # It may go live without being compared on held-out users.
    Column("note", String),
    # Videos prepared between these two lack its files.
    Column("retired_tick", BigInteger, nullable=False),
    Column("wanted_tick", BigInteger, nullable=False),
    # Every user up to this (revision, number) has been encoded for it.
    Column("users_tick", BigInteger, nullable=False),
    Column("users_number", BigInteger, nullable=False),
)

# `at_us`, `deleted` and `event_id` are those of the event that a row holds. Deleted rows are tombstones.
videos = Table(
    "videos",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("video_id", String, nullable=False, unique=True),
    Column("at_us", BigInteger, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("event_id", String, nullable=False),
    Column("category", String),
    Column("recommendable", Boolean, nullable=False),
    # When each of those two was last changed by itself, and not by an upload.
    Column("category_us", BigInteger),
    Column("recommendable_us", BigInteger),
    Column("uri", String),
    Column("earlier", String, index=True),  # The content that this uri gave before, until it is read again.
    Column("content", String, index=True),  # SHA-256 of the bytes, once they are in the library.
    Column("upload_tick", BigInteger, nullable=False),  # Signed URLs name it, so a new one revokes them.
    Column("status", String, nullable=False),
    Column("downloaded", Boolean, nullable=False),  # False while it is queued and its uri has yet to be read.
    Column("queued_us", BigInteger, nullable=False),  # Its place in the queue. A retry goes to the back.
    Column("reason", String),
    Column("warning", String),
    Column("backfill", Boolean, nullable=False),  # It waits behind live uploads.
    # Rises whenever work in flight must no longer commit: a new upload, a deletion, a new claim.
    Column("revision", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("leased_until_us", BigInteger, nullable=False),
    Column("prepared_tick", BigInteger, index=True),  # Null unless it is ready.
    Column("changed_tick", BigInteger, nullable=False),  # When the feed's view of it last changed.
    Column("crowd_tick", BigInteger, nullable=False),  # When its GIFs did. 0 if it has never had any.
    Column("progress", Double),
    Column("duration_s", Double),
    Column("width", Integer),
    Column("height", Integer),
    Index("ix_videos_inbox", "status", "downloaded", "backfill", "queued_us"),
    Index("ix_videos_changed", "changed_tick", "number"),
    Index("ix_videos_fresh", "recommendable", "status", "at_us"),
)

OFFERED = videos.c.recommendable & (videos.c.status == "ready")  # In feeds.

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
    Column("written_tick", BigInteger, nullable=False),
    Index("ix_gifs_history", "user_id", "created_us"),
    Index("ix_gifs_written", "user_id", "written_tick"),
)

# A few vectors that stand for each content in the feed, as float16.
scenes = Table(
    "scenes",
    metadata,
    Column("content", String, primary_key=True),
    Column("extractor", String, primary_key=True),
    Column("vectors", LargeBinary, nullable=False),
)

# Each GIF's pooled features, as float32. A missing one is pooled again.
vectors = Table(
    "vectors",
    metadata,
    Column("user_id", String, primary_key=True),
    Column("gif_id", String, primary_key=True),
    Column("extractor", String, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)

users = Table(
    "users",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),  # The id in the FAISS index.
    Column("user_id", String, nullable=False, unique=True),
    Column("erased_us", BigInteger),
    Column("gif_count", Integer),  # Without tombstones. Null until they are next counted.
    # The oldest GIF of the history, if the user has more GIFs than a history holds.
    Column("first_created_us", BigInteger),
    Column("first_gif_id", TEXT_BY_CODE_POINT),
    Column("last_created_us", BigInteger, index=True),  # Of their latest GIF.
    Column("revision", BigInteger, nullable=False),  # The last change to the history.
    Column("rewritten_tick", BigInteger, nullable=False),  # The last that was more than a new GIF.
    Index("ix_users_revision", "revision", "number"),
)

encodings = Table(
    "encodings",
    metadata,
    Column("user_number", BigInteger, primary_key=True),
    Column("edition", BigInteger, primary_key=True),
    Column("revision", BigInteger, nullable=False),  # Of the history that was encoded.
    Column("written_tick", BigInteger, nullable=False),
    Column("z_h", LargeBinary),  # float32. Null for a user with no usable GIF.
    Column("length", Double),  # Of the sum of the GIFs, where z_h is that sum's direction.
    Column("state", LargeBinary),  # Where it is not.
    Index("ix_encodings_written", "edition", "written_tick", "user_number"),
)

# Contents that may have no video any more, until their files have been seen to.
garbage = Table("garbage", metadata, Column("content", String, primary_key=True))

# Rendered previews, as if laid end to end in the order that they were made.
previews = Table(
    "previews",
    metadata,
    Column("content", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("first_byte", BigInteger, nullable=False),
    Column("end_byte", BigInteger, nullable=False, index=True),
)

# Events that Kafka has not yet acknowledged.
outbox = Table(
    "outbox",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("video_id", String, index=True),  # Of a result, which is dropped if that video is deleted.
    Column("kind", String, nullable=False),  # The name of the event's class.
    Column("event", String, nullable=False),
)

# Small things that replicas share: the signing key, their metrics, and how far backfills have come.
notes = Table(
    "notes",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("value", String, nullable=False),
    Column("at_us", BigInteger, nullable=False),
)


def stamp(event: Event, *, deleted: bool) -> dict[str, Any]:
    return {"at_us": event.at_us, "deleted": deleted, "event_id": event.event_id}


def precedence(row: Any) -> tuple[int, bool, str]:
    """Of a row as a mapping. The latest event wins, a deletion wins a tie, and the event id settles the rest."""
    return row["at_us"], row["deleted"], row["event_id"]

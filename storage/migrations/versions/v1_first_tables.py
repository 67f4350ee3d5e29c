"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind) for name in names]


def _key(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def upgrade() -> None:
    service = op.create_table(
        "service", *_required(sa.BigInteger, "tick"), *_optional(sa.BigInteger, "live", "candidate", "previous")
    )
    op.bulk_insert(service, [{"tick": 0}])
    op.create_table(
        "editions",
        *_key(sa.BigInteger, "number"),
        *_required(sa.BigInteger, "retired_tick", "wanted_tick", "users_tick", "users_number"),
        *_required(sa.JSON, "description"),
        *_required(sa.Boolean, "checked"),
        *_optional(sa.String, "note"),
    )
    op.create_table(
        "videos",
        *_key(sa.BigInteger, "number"),
        *_required(sa.String, "video_id", "event_id", "status"),
        *_required(sa.BigInteger, "at_us", "labelled_us", "leased_until_us", "changed_tick", "crowd_tick"),
        *_required(sa.Boolean, "deleted", "recommendable", "backfill"),
        *_required(sa.Integer, "revision", "attempts", "retries"),
        *_optional(sa.String, "category", "uri", "earlier", "content", "reason"),
        *_optional(sa.BigInteger, "prepared_tick"),
        *_optional(sa.Double, "progress", "duration_s"),
        *_optional(sa.Integer, "width", "height"),
        sa.UniqueConstraint("video_id"),
    )
    op.create_table(
        "gifs",
        *_key(sa.String, "user_id", "gif_id"),
        *_required(sa.BigInteger, "at_us", "written_tick"),
        *_required(sa.Boolean, "deleted"),
        *_required(sa.String, "event_id"),
        *_optional(sa.String, "video_id"),
        *_optional(sa.Double, "start_s", "end_s"),
        *_optional(sa.BigInteger, "created_us"),
    )
    op.create_table("scenes", *_key(sa.String, "content", "extractor"), *_required(sa.LargeBinary, "vectors"))
    op.create_table("vectors", *_key(sa.String, "user_id", "gif_id", "extractor"), *_required(sa.LargeBinary, "vector"))
    op.create_table(
        "users",
        *_key(sa.BigInteger, "number"),
        *_required(sa.String, "user_id"),
        *_required(sa.BigInteger, "revision", "rewritten_tick"),
        *_optional(sa.BigInteger, "erased_us"),
        sa.UniqueConstraint("user_id"),
    )
    op.create_table(
        "encodings",
        *_key(sa.BigInteger, "user_number", "edition"),
        *_required(sa.BigInteger, "revision", "written_tick"),
        *_optional(sa.Double, "length"),
        *_optional(sa.LargeBinary, "z_h", "state"),
    )
    op.create_table("garbage", *_key(sa.String, "content"))
    op.create_table("outbox", *_key(sa.BigInteger, "number"), *_required(sa.String, "video_id", "event"))
    op.create_table(
        "notes", *_key(sa.String, "kind", "name"), *_required(sa.String, "value"), *_required(sa.BigInteger, "at_us")
    )
    for table, name, columns in (
        ("videos", "earlier", ["earlier"]),
        ("videos", "content", ["content"]),
        ("videos", "prepared_tick", ["prepared_tick"]),
        ("videos", "inbox", ["status", "backfill", "at_us"]),
        ("videos", "changed", ["changed_tick", "number"]),
        ("videos", "fresh", ["recommendable", "status", "at_us"]),
        ("gifs", "created_us", ["created_us"]),
        ("gifs", "video_id", ["video_id"]),
        ("gifs", "written", ["user_id", "written_tick"]),
        ("users", "revision", ["revision", "number"]),
        ("encodings", "written", ["edition", "written_tick", "user_number"]),
        ("outbox", "video_id", ["video_id"]),
    ):
        op.create_index(f"ix_{table}_{name}", table, columns)
    if op.get_bind().dialect.name == "postgresql":  # Floats do not compress, and trying is slow.
        for table, column in (
            ("scenes", "vectors"),
            ("vectors", "vector"),
            ("encodings", "z_h"),
            ("encodings", "state"),
        ):
            op.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160)")

"""Videos, GIFs and users."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _event_columns() -> list[sa.Column]:
    return [
        sa.Column("at_us", sa.BigInteger, nullable=False),
        sa.Column("deleted", sa.Boolean, nullable=False),
        sa.Column("event_id", sa.String, nullable=False),
    ]


def upgrade() -> None:
    op.create_table(
        "videos",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("video_id", sa.String, nullable=False, unique=True),
        *_event_columns(),
        sa.Column("category", sa.String),
        sa.Column("recommendable", sa.Boolean, nullable=False),
        sa.Column("labelled_us", sa.BigInteger, nullable=False),
        sa.Column("uri", sa.String),
        sa.Column("earlier", sa.String, index=True),
        sa.Column("content", sa.String, index=True),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("reason", sa.String),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("retries", sa.Integer, nullable=False),
        sa.Column("leased_until_us", sa.BigInteger, nullable=False),
        sa.Column("extractor", sa.String),
        sa.Column("duration_s", sa.Double),
        sa.Column("width", sa.Integer),
        sa.Column("height", sa.Integer),
    )
    op.create_table(
        "gifs",
        sa.Column("user_id", sa.String, primary_key=True),
        sa.Column("gif_id", sa.String, primary_key=True),
        *_event_columns(),
        sa.Column("video_id", sa.String, index=True),
        sa.Column("start_s", sa.Double),
        sa.Column("end_s", sa.Double),
        sa.Column("created_us", sa.BigInteger),
        sa.Column("vector", sa.LargeBinary),
    )
    op.create_table(
        "users",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("user_id", sa.String, nullable=False, unique=True),
        sa.Column("erased_us", sa.BigInteger),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("stale", sa.Boolean, nullable=False),
        sa.Column("change", sa.BigInteger, nullable=False, index=True),
        sa.Column("model", sa.String),
        sa.Column("z_h", sa.LargeBinary),
        sa.Column("state", sa.LargeBinary),
    )
    op.create_index(
        "ix_users_stale", "users", ["stale"], sqlite_where=sa.text("stale = 1"), postgresql_where=sa.text("stale")
    )

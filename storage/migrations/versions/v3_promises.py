"""A time for each label, URLs that name an upload, a queue for downloads, the latest GIFs, and erasures to publish."""

import time

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_CLOCK_LEAD_S = 300


def upgrade() -> None:
    _videos()
    _dates_in_the_future()
    _users()
    with op.batch_alter_table("outbox") as outbox:
        outbox.add_column(sa.Column("kind", sa.String, nullable=False, server_default="HighlightsReady"))
        outbox.alter_column("video_id", nullable=True)


def _videos() -> None:
    for name in ("category_us", "recommendable_us"):
        op.add_column("videos", sa.Column(name, sa.BigInteger))
    for name in ("upload_tick", "queued_us"):
        op.add_column("videos", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("videos", sa.Column("downloaded", sa.Boolean, nullable=False, server_default=sa.true()))
    op.execute("UPDATE videos SET category_us = labelled_us, recommendable_us = labelled_us WHERE labelled_us > at_us")
    op.execute(
        "UPDATE videos SET queued_us = at_us, downloaded = content IS NOT NULL WHERE status IN ('queued', 'processing')"
    )
    op.execute("UPDATE videos SET status = 'queued' WHERE status = 'processing' AND NOT downloaded")
    op.drop_column("videos", "labelled_us")
    op.drop_index("ix_videos_inbox", "videos")
    op.create_index("ix_videos_inbox", "videos", ["status", "downloaded", "backfill", "queued_us"])


def _dates_in_the_future() -> None:
    """Such a GIF is dated by its event instead. That reorders its user's history, which is then encoded again."""
    in_the_future = f"created_us > {int((time.time() + _CLOCK_LEAD_S) * 1e6)}"
    op.execute("UPDATE service SET tick = tick + 1")
    op.execute(
        "UPDATE users SET revision = (SELECT tick FROM service), rewritten_tick = (SELECT tick FROM service) "
        f"WHERE user_id IN (SELECT user_id FROM gifs WHERE {in_the_future})"
    )
    op.execute(f"UPDATE gifs SET created_us = at_us WHERE {in_the_future}")


def _users() -> None:
    op.drop_index("ix_gifs_created_us", "gifs")
    op.create_index("ix_gifs_history", "gifs", ["user_id", "created_us"])
    by_code_point = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("users", sa.Column("first_created_us", sa.BigInteger))
    op.add_column("users", sa.Column("first_gif_id", by_code_point))
    op.add_column("users", sa.Column("last_created_us", sa.BigInteger))
    op.execute("UPDATE users SET last_created_us = (SELECT max(created_us) FROM gifs WHERE user_id = users.user_id)")
    op.create_index("ix_users_last_created_us", "users", ["last_created_us"])

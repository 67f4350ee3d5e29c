"""Videos' warnings, and what bounds histories and the preview cache."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("videos", sa.Column("warning", sa.String))
    op.add_column("users", sa.Column("gif_count", sa.Integer))
    op.create_table(
        "previews",
        sa.Column("content", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("first_byte", sa.BigInteger, nullable=False),
        sa.Column("end_byte", sa.BigInteger, nullable=False, index=True),
    )

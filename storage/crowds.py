"""What many users did: who cut what from a video, and which videos are being cut from.

Every bound here counts users and not GIFs, so that a few busy accounts cannot push the others out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Double, Select, case, func, select

from reelpick.storage.database import Database
from reelpick.storage.histories import IN_HISTORY
from reelpick.storage.tables import BEFORE_ALL_US, OFFERED, Record, gifs, users, videos

VOTERS = 5000  # Popularity is decided by this many users: those who made a GIF last.
_GIFS_OF_EACH = 16  # Only a voter's latest GIFs are read.
_VOTES_OF_EACH = 4.0  # A voter has one vote for each video, and shares this many among any more videos than that.
_ACTIVE = select(users.c.user_id).where(users.c.last_created_us.is_not(None)).order_by(users.c.last_created_us.desc())


class Standing(NamedTuple):
    """What decides a video's place in the feed of a user with no history."""

    uploaded_us: int
    votes: float


class CrowdStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def cuts(self, video_id: str, duration_s: float, most_users: int) -> Sequence[Record]:
        """The spans of the users who cut from a video last, each with the user's number."""
        spans = select(users.c.number, gifs.c.start_s, gifs.c.end_s)
        spans = spans.join_from(gifs, users, users.c.user_id == gifs.c.user_id)
        spans = spans.where(gifs.c.video_id == video_id, gifs.c.start_s < duration_s, IN_HISTORY)
        latest = spans.with_only_columns(gifs.c.user_id).group_by(gifs.c.user_id).correlate(None)
        latest = latest.order_by(func.max(gifs.c.created_us).desc(), gifs.c.user_id).limit(most_users)
        with self._database.read() as connection:
            return connection.execute(spans.where(gifs.c.user_id.in_(latest)).order_by(users.c.number)).all()

    def newest(self, count: int) -> dict[int, Standing]:
        """The latest videos on offer, by number. Their votes are not counted."""
        latest = select(videos.c.number, videos.c.at_us).where(OFFERED).order_by(videos.c.at_us.desc()).limit(count)
        with self._database.read() as connection:
            return {row.number: Standing(row.at_us, 0) for row in connection.execute(latest)}

    def most_voted(self, count: int) -> dict[int, Standing]:
        """The videos on offer with the most votes, by number, most first."""
        with self._database.read() as connection:
            # The votes are those since the last voter's GIF, or all of them while there are fewer users than that.
            since_us = connection.scalar(_ACTIVE.with_only_columns(users.c.last_created_us).offset(VOTERS - 1).limit(1))
            popular = connection.execute(_tally(BEFORE_ALL_US if since_us is None else since_us).limit(count))
            return {row.number: Standing(row.at_us, row.votes) for row in popular}


def _tally(since_us: int) -> Select[Any]:
    """Videos on offer with their votes, most first."""
    recent = select(gifs.c.created_us).where(gifs.c.user_id == users.c.user_id, gifs.c.created_us >= since_us)
    oldest_read = recent.order_by(gifs.c.created_us.desc()).offset(_GIFS_OF_EACH - 1).limit(1).scalar_subquery()
    voters = _ACTIVE.add_columns(func.coalesce(oldest_read, since_us).label("from_us")).limit(VOTERS).subquery()
    # An outer join fixes the order. Otherwise SQLite would start from all the videos.
    read = (gifs.c.user_id == voters.c.user_id) & (gifs.c.created_us >= voters.c.from_us)
    usable = (videos.c.video_id == gifs.c.video_id) & OFFERED & (gifs.c.start_s < videos.c.duration_s)
    choices = select(voters.c.user_id, videos.c.number, videos.c.at_us).distinct()
    chosen = choices.select_from(voters.outerjoin(gifs, read).outerjoin(videos, usable)).subquery()
    spread = func.count(chosen.c.number).over(partition_by=chosen.c.user_id)
    vote = case((spread > _VOTES_OF_EACH, _VOTES_OF_EACH / spread), else_=1.0)
    cast = select(chosen.c.number, chosen.c.at_us, vote.label("vote")).subquery()
    votes = func.sum(cast.c.vote, type_=Double).label("votes")
    totals = select(cast.c.number, cast.c.at_us, votes).group_by(cast.c.number, cast.c.at_us)
    return totals.having(func.count(cast.c.number) > 0).order_by(votes.desc(), cast.c.at_us.desc())

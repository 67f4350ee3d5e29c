"""What many users did: who cut what from a video, and which videos are being cut from."""

from collections.abc import Sequence

from sqlalchemy import func, select

from reelpick.storage.database import Database
from reelpick.storage.tables import OFFERED, Record, gifs, users, videos

_RECENT_GIFS = 20_000


class CrowdStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def cuts(self, video_id: str, most_users: int) -> Sequence[Record]:
        """The spans of the users who cut from it last, each with the user's number."""
        own = gifs.c.video_id == video_id
        latest = select(gifs.c.user_id).where(own).group_by(gifs.c.user_id)
        spans = select(users.c.number, gifs.c.start_s, gifs.c.end_s).join_from(
            gifs, users, users.c.user_id == gifs.c.user_id
        )
        latest = latest.order_by(func.max(gifs.c.created_us).desc(), gifs.c.user_id).limit(most_users)
        with self._database.read() as connection:
            return connection.execute(spans.where(own, gifs.c.user_id.in_(latest)).order_by(users.c.number)).all()

    def talked_about(self, count: int) -> dict[int, tuple[int, int]]:
        """The `count` newest recommendable videos, and those with the most recent cutters: upload time and cutters."""
        recent = select(gifs.c.video_id, gifs.c.user_id).where(gifs.c.created_us.is_not(None))
        latest = recent.order_by(gifs.c.created_us.desc()).limit(_RECENT_GIFS).subquery()
        cutters = func.count(latest.c.user_id.distinct())
        tally = select(latest.c.video_id, cutters.label("cutters")).group_by(latest.c.video_id).subquery()
        popular = select(videos.c.number, videos.c.at_us, tally.c.cutters).join_from(
            tally, videos, videos.c.video_id == tally.c.video_id
        )
        popular = popular.where(OFFERED).order_by(tally.c.cutters.desc(), videos.c.at_us.desc()).limit(count)
        fresh = select(videos.c.number, videos.c.at_us).where(OFFERED).order_by(videos.c.at_us.desc()).limit(count)
        with self._database.read() as connection:
            found = {row.number: (row.at_us, 0) for row in connection.execute(fresh)}
            return found | {row.number: (row.at_us, row.cutters) for row in connection.execute(popular)}

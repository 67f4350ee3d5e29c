"""The durable inbox: videos waiting to be processed, and the leases of the workers that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Update, func, insert, select, update

from reelpick.schemas.events import HighlightsReady, from_now_us
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.database import Database, next_number, upsert
from reelpick.storage.incoming import Incoming
from reelpick.storage.library import Library, let_go
from reelpick.storage.registry import OWED, refuse_candidate
from reelpick.storage.tables import Record, editions, outbox, scenes, service, videos
from reelpick.storage.users import invalidate_cuts

LEASE_S = 10.0
MAX_ATTEMPTS = 3  # That end with the worker's death.
_MAX_RETRIES = 12  # After faults that may pass. The pauses add up to over two hours, and half of them to two minutes.
_FREE = {"attempts": 0, "leased_until_us": 0}
_FACTS = ("duration_s", "width", "height", "warning")
_UNFINISHED = videos.c.status.in_(("queued", "processing"))


@dataclass(frozen=True)
class Job:
    video: Record  # As it was when claimed.
    live: int
    candidate: int | None

    @property
    def is_upload(self) -> bool:
        """Otherwise the video is in service, and only lacks the candidate's files."""
        return bool(self.video.status != "ready")


class JobQueue:
    """Every change is conditional on the revision that was claimed, so outdated work commits nothing."""

    def __init__(self, database: Database, library: Library) -> None:
        self._database = database
        self._library = library

    def claim(self) -> Job | None:
        """A video that no living worker holds: live uploads first, then what a promotion needs, then backfills."""
        free = videos.c.leased_until_us < from_now_us(0)
        uploads = select(videos.c.number).where(free).order_by(videos.c.at_us)
        choices = [
            uploads.where(videos.c.status == "processing"),
            uploads.where(videos.c.status == "queued", ~videos.c.backfill),
            select(videos.c.number).where(free, OWED).order_by(videos.c.prepared_tick),
            uploads.where(videos.c.status == "queued", videos.c.backfill),
        ]
        first = func.coalesce(*(choice.limit(1).scalar_subquery() for choice in choices))
        with self._database.read() as connection:
            if connection.scalar(select(first)) is None:
                return None
        with self._database.write() as (connection, _):
            this = videos.c.number == connection.scalar(select(first))
            connection.execute(update(videos).where(this, videos.c.status == "queued").values(status="processing"))
            claim = update(videos).where(this).values(leased_until_us=from_now_us(LEASE_S))
            claim = claim.values(revision=videos.c.revision + 1, attempts=videos.c.attempts + 1)
            video = connection.execute(claim.returning(videos)).first()
            return video and Job(video, *connection.execute(select(service.c.live, service.c.candidate)).one())

    def backlog(self, *, live_only: bool = False, most: int = 100_000) -> int:
        """Videos that wait or are being worked on."""
        kinds = [_UNFINISHED & ~videos.c.backfill] if live_only else [_UNFINISHED, OWED]
        with self._database.read() as connection:
            return sum(_count(connection, kind, most) for kind in kinds)

    def is_full(self, most: int) -> bool:
        """Whether that many live uploads wait already."""
        return self.backlog(live_only=True, most=most) >= most

    def owed(self, most: int = 100_000) -> int:
        """Videos that lack the candidate's files."""
        with self._database.read() as connection:
            return _count(connection, OWED, most)

    def renew(self, job: Job, progress: float | None = None) -> bool:
        return self._apply(_held(job).values(leased_until_us=from_now_us(LEASE_S), progress=progress))

    def release(self, job: Job) -> None:
        """Hand it back through no fault of the video's."""
        self._apply(_done(job).values(status="queued" if job.is_upload else "ready"))

    def attach(self, job: Job, incoming: Incoming) -> str | None:
        """Keep what was fetched from the job's `uri`. Gives its content hash, unless the job is outdated."""
        with self._library.adopting(incoming) as content, self._database.write() as (connection, _):
            held = connection.execute(_held(job).values(content=content, earlier=None)).rowcount
            let_go(connection, job.video.earlier)
        self._library.collect(content, job.video.earlier)
        return content if held else None

    def keep_earlier(self, job: Job) -> bool:
        """The job's uri is gone, so the copy that it gave before stands."""
        return self._apply(_held(job).values(content=job.video.earlier, earlier=None))

    def finish(
        self,
        job: Job,
        features: VideoFeatures,
        its_scenes: Sequence[dict[str, Any]] = (),
        news: HighlightsReady | None = None,
        *,
        complete: bool = True,
    ) -> bool:
        """If the editions have changed meanwhile, the video is handed back to get their files too.

        Unless it is `complete`, it still lacks the candidate's.
        """
        with self._database.write() as (connection, tick):
            now = connection.execute(select(service.c.live, service.c.candidate)).one()
            if tuple(now) == (job.live, job.candidate):
                facts = {name: getattr(features, name) for name in _FACTS if job.is_upload}
                prepared = tick if complete else _wanted_tick(connection, job.candidate)
                ready = _done(job).values(status="ready", reason=None, retries=0, prepared_tick=prepared, **facts)
                held = bool(connection.execute(ready.values(changed_tick=tick)).rowcount)
                upsert(connection, scenes, its_scenes if held else ())
                if held and job.is_upload:
                    invalidate_cuts(connection, tick, [job.video.video_id])
                    _announce(connection, news)
                return held
        self.release(job)
        return False

    def fail(self, job: Job, reason: str, news: HighlightsReady | None = None) -> None:
        """A video that is in service stays so, and it is the promotion that fails."""
        with self._database.write() as (connection, _):
            if job.is_upload:
                if connection.execute(_done(job).values(status="failed", reason=reason)).rowcount:
                    _announce(connection, news)
            elif connection.execute(_done(job).values(retries=0)).rowcount:
                refuse_candidate(connection, job.candidate, f"video {job.video.video_id!r} failed under it: {reason}")

    def retry(self, job: Job, reason: str) -> bool:
        """Try again after a pause that doubles each time. False if no retries are left."""
        retries, most = job.video.retries, _MAX_RETRIES if job.is_upload else _MAX_RETRIES // 2
        if retries < most:
            again = _done(job).values(retries=retries + 1, leased_until_us=from_now_us(2 ** (retries + 1)))
            self._apply(again.values(status="queued", reason=reason) if job.is_upload else again)
        return bool(retries < most)

    def requeue(self, content: str, edition: int) -> None:
        """This content's features for an edition are lost, so make them again, if that edition still needs them."""
        lost = (videos.c.status == "ready") & (videos.c.content == content)
        with self._database.write() as (connection, tick):
            now = connection.execute(select(service)).one()
            if edition == now.live:
                invalidate_cuts(connection, tick, select(videos.c.video_id).where(lost))
                queued = {
                    "status": "queued",
                    "prepared_tick": None,
                    "revision": videos.c.revision + 1,
                    "changed_tick": tick,
                }
                connection.execute(update(videos).where(lost).values(_FREE | queued))
            elif edition == now.candidate:
                wanted = _wanted_tick(connection, edition)
                connection.execute(update(videos).where(lost).values(prepared_tick=wanted))

    def _apply(self, change: Update) -> bool:
        with self._database.write() as (connection, _):
            return bool(connection.execute(change).rowcount)


def _held(job: Job) -> Update:
    return update(videos).where(videos.c.number == job.video.number, videos.c.revision == job.video.revision)


def _done(job: Job) -> Update:
    """A renewal that comes late then finds another revision."""
    return _held(job).values(revision=job.video.revision + 1, progress=None, **_FREE)


def _wanted_tick(connection: Connection, edition: int | None) -> int | None:
    return connection.scalar(select(editions.c.wanted_tick).where(editions.c.number == edition))


def _announce(connection: Connection, news: HighlightsReady | None) -> None:
    if news:
        row = {"number": next_number(connection, outbox), "video_id": news.video_id, "event": news.model_dump_json()}
        connection.execute(insert(outbox), row)


def _count(connection: Connection, kind: ColumnElement[bool], most: int) -> int:
    some = select(videos.c.number).where(kind).limit(most).subquery()
    return connection.execute(select(func.count()).select_from(some)).scalar_one()

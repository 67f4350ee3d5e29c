"""The durable inbox: videos waiting to be processed, and the leases of the workers that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Update, case, func, select, update

from reelpick.schemas.events import HighlightsReady, from_now_us
from reelpick.schemas.features import VideoFeatures
from reelpick.storage import outbox
from reelpick.storage.database import Database, upsert
from reelpick.storage.incoming import Incoming
from reelpick.storage.library import Library, let_go
from reelpick.storage.registry import OWED, refuse_candidate
from reelpick.storage.tables import Record, editions, scenes, service, videos
from reelpick.storage.users import invalidate_cuts

LEASE_S = 10.0
MAX_ATTEMPTS = 3  # That end with the worker's death.
_MAX_RETRIES = 12  # After faults that may pass. The pauses add up to over two hours, and half of them to two minutes.
_FREE = {"attempts": 0, "leased_until_us": 0}
_FACTS = ("duration_s", "width", "height", "warning")
_UNFINISHED = videos.c.status.in_(("queued", "processing"))
_BACKFILL_AHEAD = 64  # Backfilled videos that are downloaded before an extractor is free for them.
_RETRIES_FOR_EACH = 10  # The backlog may hold this many times its limit while the rest wait to be tried again.


class Lane(Enum):
    """Downloads wait in separate queues, so that one kind cannot hold up another."""

    FIRST_TRY = auto()
    RETRY = auto()
    BACKFILL = auto()


_IN_LANE = {
    Lane.FIRST_TRY: ~videos.c.backfill & (videos.c.retries == 0),
    Lane.RETRY: ~videos.c.backfill & (videos.c.retries > 0),
    Lane.BACKFILL: videos.c.backfill,
}


@dataclass(frozen=True)
class Job:
    video: Record  # As it was when claimed.
    live: int
    candidate: int | None

    @property
    def is_upload(self) -> bool:
        """Otherwise the video is in service, and only lacks the candidate's files."""
        return bool(self.video.status != "ready")

    @property
    def lane(self) -> Lane:
        return Lane.BACKFILL if self.video.backfill else Lane.RETRY if self.video.retries else Lane.FIRST_TRY


class JobQueue:
    """Every change is conditional on the revision that was claimed, so outdated work commits nothing."""

    def __init__(self, database: Database, library: Library) -> None:
        self._database = database
        self._library = library

    def claim(self) -> Job | None:
        """A video to process: live uploads first, then what a promotion needs, then backfills."""
        uploads = _unheld().where(videos.c.downloaded).order_by(videos.c.queued_us)
        choices = [
            uploads.where(videos.c.status == "processing"),
            uploads.where(videos.c.status == "queued", ~videos.c.backfill),
            _unheld().where(OWED).order_by(videos.c.prepared_tick),
            uploads.where(videos.c.status == "queued", videos.c.backfill),
        ]
        status = case((videos.c.status == "queued", "processing"), else_=videos.c.status)
        return self._claim_first(choices, status=status, attempts=videos.c.attempts + 1)

    def claim_download(self, lanes: Sequence[Lane] = tuple(Lane)) -> Job | None:
        """A video whose uri has yet to be read. It stays queued, and a worker's death is not held against it."""
        queued = videos.c.status == "queued"
        with self._database.read() as connection:
            if _count(connection, queued & videos.c.downloaded & videos.c.backfill, _BACKFILL_AHEAD) == _BACKFILL_AHEAD:
                lanes = [lane for lane in lanes if lane is not Lane.BACKFILL]
        links = _unheld().where(queued, ~videos.c.downloaded).order_by(videos.c.queued_us)
        return self._claim_first([links.where(_IN_LANE[lane]) for lane in lanes]) if lanes else None

    def backlog(self, most: int = 100_000) -> int:
        """Videos that wait or are being worked on."""
        with self._database.read() as connection:
            return sum(_count(connection, kind, most) for kind in (_UNFINISHED, OWED))

    def is_full(self, most: int) -> bool:
        """Whether that many live uploads wait already. Those that have failed once count for less."""
        live = _UNFINISHED & videos.c.downloaded.in_((True, False)) & ~videos.c.backfill  # As the index has them.
        with self._database.read() as connection:
            waiting = _count(connection, live, _RETRIES_FOR_EACH * most)
            if not most <= waiting < _RETRIES_FOR_EACH * most:
                return waiting >= most
            return _count(connection, live & (videos.c.retries == 0), most) >= most

    def owed(self, most: int = 100_000) -> int:
        """Videos that lack the candidate's files."""
        with self._database.read() as connection:
            return _count(connection, OWED, most)

    def renew(self, job: Job, progress: float | None = None) -> bool:
        return self._apply(_held(job).values(leased_until_us=from_now_us(LEASE_S), progress=progress))

    def release(self, job: Job) -> None:
        """Hand it back through no fault of the video's."""
        self._apply(_done(job).values(status="queued" if job.is_upload else "ready"))

    def attach(self, job: Job, incoming: Incoming) -> None:
        """Keep what was read from the job's `uri`, and queue the video for processing."""
        with self._library.adopting(incoming) as content, self._database.write() as (connection, _):
            connection.execute(_downloaded(job, content))
            let_go(connection, job.video.earlier)
        self._library.collect(content, job.video.earlier)

    def keep_earlier(self, job: Job) -> None:
        """The job's uri is gone, so the copy that it gave before stands."""
        self._apply(_downloaded(job, job.video.earlier))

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
        """Try again from the back of the queue, after a pause that doubles each time. False if no retries are left."""
        retries, most = job.video.retries, _MAX_RETRIES if job.is_upload else _MAX_RETRIES // 2
        if retries < most:
            due_us = from_now_us(2 ** (retries + 1))
            again = _done(job).values(retries=retries + 1, leased_until_us=due_us, queued_us=due_us)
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

    def _claim_first(self, choices: Sequence[Select[Any]], **changes: Any) -> Job | None:
        """Lease the first video of the first choice that has one."""
        first = select(func.coalesce(*(choice.limit(1).scalar_subquery() for choice in choices), None))
        with self._database.read() as connection:
            if connection.scalar(first) is None:
                return None
        with self._database.write() as (connection, _):
            claim = update(videos).where(videos.c.number == connection.scalar(first))
            claim = claim.values(leased_until_us=from_now_us(LEASE_S), revision=videos.c.revision + 1, **changes)
            video = connection.execute(claim.returning(videos)).first()
            return video and Job(video, *connection.execute(select(service.c.live, service.c.candidate)).one())

    def _apply(self, change: Update) -> bool:
        with self._database.write() as (connection, _):
            return bool(connection.execute(change).rowcount)


def _unheld() -> Select[Any]:
    return select(videos.c.number).where(videos.c.leased_until_us < from_now_us(0))


def _held(job: Job) -> Update:
    return update(videos).where(videos.c.number == job.video.number, videos.c.revision == job.video.revision)


def _done(job: Job) -> Update:
    """A renewal that comes late then finds another revision."""
    return _held(job).values(revision=job.video.revision + 1, progress=None, **_FREE)


def _downloaded(job: Job, content: str) -> Update:
    return _done(job).values(content=content, earlier=None, downloaded=True, reason=None, retries=0)


def _wanted_tick(connection: Connection, edition: int | None) -> int | None:
    return connection.scalar(select(editions.c.wanted_tick).where(editions.c.number == edition))


def _announce(connection: Connection, news: HighlightsReady | None) -> None:
    if news:
        outbox.add(connection, news)


def _count(connection: Connection, kind: ColumnElement[bool], most: int) -> int:
    some = select(videos.c.number).where(kind).limit(most).subquery()
    return connection.execute(select(func.count()).select_from(some)).scalar_one()

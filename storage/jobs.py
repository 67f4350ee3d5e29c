"""The durable inbox: videos waiting to be processed, and the leases of the workers that hold them."""

import time

from sqlalchemy import Update, select, update

from reelpick.schemas.features import VideoFeatures
from reelpick.storage.database import Database
from reelpick.storage.library import Incoming, Library
from reelpick.storage.tables import Record, videos
from reelpick.storage.users import invalidate_cuts

LEASE_S = 10.0
MAX_ATTEMPTS = 3  # That end with the worker's death.
_MAX_RETRIES = 12  # After faults that may pass. The pauses add up to over two hours.

Job = Record  # A video's row, as it was when claimed.


class JobQueue:
    """Every change is conditional on the revision that was claimed, so outdated work commits nothing."""

    def __init__(self, database: Database, library: Library) -> None:
        self._database = database
        self._library = library

    def claim(self) -> Job | None:
        """The oldest video that no living worker holds."""
        waiting = videos.c.status.in_(("queued", "processing")) & (videos.c.leased_until_us < _in_us(0))
        oldest = select(videos.c.number).where(waiting).order_by(videos.c.at_us).limit(1)
        with self._database.read() as connection:
            if connection.scalar(oldest) is None:
                return None
        claim = update(videos).where(videos.c.number == oldest.scalar_subquery())
        claim = claim.values(status="processing", leased_until_us=_in_us(LEASE_S))
        claim = claim.values(revision=videos.c.revision + 1, attempts=videos.c.attempts + 1)
        with self._database.write() as connection:
            return connection.execute(claim.returning(videos)).first()

    def renew(self, job: Job) -> bool:
        return self._apply(_held(job).values(leased_until_us=_in_us(LEASE_S)))

    def attach(self, job: Job, incoming: Incoming) -> str | None:
        """Keep what was fetched from the job's `uri`. Gives its content hash, unless the job is outdated."""
        content = incoming.finish()
        with self._database.write() as connection:
            if not connection.execute(_held(job).values(content=content, earlier=None)).rowcount:
                return None
            self._library.adopt(incoming, content)
        return content

    def finish(self, job: Job, features: VideoFeatures) -> None:
        facts = {name: getattr(features, name) for name in ("extractor", "duration_s", "width", "height")}
        with self._database.write() as connection:
            if connection.execute(_held(job).values(status="ready", reason=None, **facts)).rowcount:
                invalidate_cuts(connection, [job.video_id])

    def fail(self, job: Job, reason: str) -> None:
        self._apply(_held(job).values(status="failed", reason=reason))

    def retry(self, job: Job, reason: str) -> None:
        """Try again after a pause that doubles each time, if any retries are left."""
        status, pause_s = "queued" if job.retries < _MAX_RETRIES else "failed", 2 ** (job.retries + 1)
        again = _held(job).values(status=status, reason=reason, attempts=0, retries=job.retries + 1)
        self._apply(again.values(leased_until_us=_in_us(pause_s)))

    def keep_earlier(self, job: Job) -> bool:
        """The job's uri is gone, so the copy that it gave before stands."""
        return self._apply(_held(job).values(content=job.earlier, earlier=None))

    def requeue(self, content: str) -> None:
        """This content's features are lost, so make them again."""
        lost = (videos.c.status == "ready") & (videos.c.content == content)
        with self._database.write() as connection:
            invalidate_cuts(connection, select(videos.c.video_id).where(lost))
            connection.execute(update(videos).where(lost).values(status="queued", attempts=0, leased_until_us=0))

    def recover(self, extractor: str) -> None:
        """With no worker running: queue again what was in flight, and what another extractor processed."""
        outdated = (videos.c.status == "ready") & (videos.c.extractor != extractor)
        again = update(videos).where((videos.c.status == "processing") | outdated)
        with self._database.write() as connection:
            invalidate_cuts(connection, select(videos.c.video_id).where(outdated))
            connection.execute(again.values(status="queued", attempts=0, leased_until_us=0))

    def _apply(self, change: Update) -> bool:
        with self._database.write() as connection:
            return bool(connection.execute(change).rowcount)


def _held(job: Job) -> Update:
    same = (videos.c.number == job.number) & (videos.c.revision == job.revision)
    return update(videos).where(same, videos.c.status == "processing")


def _in_us(seconds: float) -> int:
    return int((time.time() + seconds) * 1e6)

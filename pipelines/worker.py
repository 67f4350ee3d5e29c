"""What downloading and processing a video share: holding its lease, and settling it when the work goes wrong."""

import logging
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from reelpick.schemas.errors import BackboneError, DecoderStoppedError, DeviceLostError, InputError, ReelpickError
from reelpick.schemas.events import HighlightsReady
from reelpick.storage.database import OUTAGES
from reelpick.storage.jobs import LEASE_S, MAX_ATTEMPTS, Job
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

Check = Callable[..., None]  # Takes the seconds done and in all, if known, and raises once the job is outdated.


class AbandonedError(Exception):
    """The video was replaced or deleted meanwhile, or this worker must stop."""


class Worker(ABC):
    """Does one kind of work on videos from the inbox. Any number of threads may use it."""

    def __init__(self, store: Store, *, announces: bool) -> None:
        """`announces` puts each upload's result into the outbox."""
        self._store, self._announces = store, announces
        self.abandon = threading.Event()  # Set it to hand back the videos in hand.

    @abstractmethod
    def _work(self, job: Job, check: Check) -> None: ...

    def run(self, job: Job) -> None:
        """Do a job that has been claimed. If that fails, the video is handed back, tried again later or failed."""
        if job.video.attempts > MAX_ATTEMPTS:
            self._fail(job, f"processing it stopped the worker {MAX_ATTEMPTS} times")
            return
        try:
            with self._leased(job) as check:
                self._work(job, check)
        except (AbandonedError, *OUTAGES):
            self._patiently(partial(self._store.jobs.release, job))
        except Exception as error:
            is_final = isinstance(error, ReelpickError) and not isinstance(error, DecoderStoppedError | BackboneError)
            if not is_final:
                log.warning("video will be tried again", extra=about(job), exc_info=True)
            self._patiently(partial(self._fail if is_final else self._retry, job, _reason(error)))
            if isinstance(error, DeviceLostError):  # It costs a retry, or one video could take every GPU in turn.
                raise

    def _retry(self, job: Job, reason: str) -> None:
        if not self._store.jobs.retry(job, reason):
            self._fail(job, reason)

    def _fail(self, job: Job, reason: str) -> None:
        log.warning("video failed", extra=about(job) | {"reason": reason})
        self._store.jobs.fail(job, reason, self._news(job, status="failed", reason=reason))

    def _news(self, job: Job, **outcome: Any) -> HighlightsReady | None:
        """Its id follows from the upload's, so that a reader can drop a repeat."""
        video = job.video
        event_id = uuid.uuid5(uuid.NAMESPACE_OID, f"{video.video_id}/{video.at_us}/{video.event_id}").hex
        news = HighlightsReady(event_id=event_id, video_id=video.video_id, upload_event_id=video.event_id, **outcome)
        return news if self._announces else None

    def _patiently(self, write: Callable[[], object]) -> None:
        """Sit out an outage, or the lease would lapse and count against the video as a worker's death."""
        while True:
            with suppress(*OUTAGES):
                write()
                return
            if self.abandon.wait(1):
                return

    @contextmanager
    def _leased(self, job: Job) -> Iterator[Check]:
        """Renew the lease in the background, and give a check that raises once the job is outdated."""
        done, lost, progress = threading.Event(), threading.Event(), 0.0

        def renew() -> None:
            while not done.wait(LEASE_S / 5):
                with suppress(*OUTAGES):
                    if not self._store.jobs.renew(job, progress):
                        lost.set()

        def check(done_s: float = 0, total_s: float = 1) -> None:
            nonlocal progress
            progress = done_s / total_s
            if lost.is_set() or self.abandon.is_set():
                raise AbandonedError

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield check
        finally:
            done.set()


def _reason(error: Exception) -> str:
    """Without the service's own paths."""
    if isinstance(error, InputError):
        return error.cause
    if isinstance(error, OSError | ReelpickError):
        return getattr(error, "strerror", None) or str(error)
    return f"internal error ({type(error).__name__})"


def about(job: Job) -> dict[str, object]:
    """The fields that a log line about a job has."""
    return {"event_id": job.video.event_id, "video_id": job.video.video_id}

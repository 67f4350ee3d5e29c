"""Take a video from the inbox to ready: fetch, extract, encode, store."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from reelpick.pipelines.editions import Edition, Editions, file_names
from reelpick.pipelines.extract import FeatureSource
from reelpick.pipelines.feed import scenes_of
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.rank import EncodedVideo, rank
from reelpick.pipelines.telemetry import STAGES, VISIBLE
from reelpick.schemas.errors import (
    BackboneError,
    DecoderStoppedError,
    DeviceLostError,
    InputError,
    NotFoundError,
    ReelpickError,
)
from reelpick.schemas.events import HighlightsReady, ScoredSpan
from reelpick.schemas.presets import Preset
from reelpick.schemas.results import Wish
from reelpick.storage.database import OUTAGES
from reelpick.storage.formats import dump_features
from reelpick.storage.jobs import LEASE_S, MAX_ATTEMPTS, Job
from reelpick.storage.library import features_name
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

Check = Callable[..., None]


class _AbandonedError(Exception):
    """The video was replaced or deleted meanwhile, or this worker must stop."""


class Ingester:
    def __init__(
        self,
        store: Store,
        editions: Editions,
        open_extractor: Callable[[Preset], FeatureSource],
        fetcher: Fetcher,
        *,
        announces: bool = False,
    ) -> None:
        """`announces` puts each upload's result into the outbox."""
        self._store, self._editions, self._fetcher, self._announces = store, editions, fetcher, announces
        self._open_extractor = open_extractor
        self.abandon = threading.Event()  # Set it to hand back the video in hand.

    def process_next(self) -> bool:
        """False when the inbox is empty."""
        jobs = self._store.jobs
        job = jobs.claim()
        if job is None:
            return False
        if job.video.attempts > MAX_ATTEMPTS:
            self._fail(job, f"processing it stopped the worker {MAX_ATTEMPTS} times")
            return True
        try:
            with self._leased(job) as check:
                self._process(job, check)
        except (_AbandonedError, *OUTAGES):
            self._patiently(partial(jobs.release, job))
        except DeviceLostError:
            self._patiently(partial(jobs.release, job))
            raise
        except Exception as error:
            is_final = isinstance(error, ReelpickError) and not isinstance(error, DecoderStoppedError | BackboneError)
            if not is_final:
                log.warning("video will be tried again", extra=_about(job), exc_info=True)
            self._patiently(partial(self._fail if is_final else self._retry, job, _reason(error)))
        return True

    def _process(self, job: Job, check: Check) -> None:
        content, registry = job.video.content or self._fetch(job, check), self._store.registry
        edition = self._editions.get(job.live if job.is_upload or job.candidate is None else job.candidate)
        videos, complete = [self._prepare(edition, content, job.video.category, check)], True
        if job.is_upload and job.candidate:
            try:
                videos.append(self._prepare(self._editions.get(job.candidate), content, job.video.category, check))
            except (_AbandonedError, DeviceLostError):
                raise
            except Exception:  # A faulty candidate must not hold up an upload. It is tried again as a job of its own.
                complete = False
        if not job.is_upload:
            kept = (registry.describe(number) for number in registry.pointers()[1:] if number)
            self._store.library.prune(content, {name for description in kept for name in file_names(description)})
        news = self._result(job, edition, videos[0]) if job.is_upload and self._announces else None
        scenes = [
            {"content": content, "extractor": video.features.extractor, "vectors": scenes_of(video.features).tobytes()}
            for video in videos
        ]
        if self._store.jobs.finish(job, videos[0].features, scenes, news, complete=complete) and job.is_upload:
            log.info("video is ready", extra=_about(job))
            if not job.video.backfill:
                VISIBLE.labels("upload").observe(time.time() - job.video.at_us / 1e6)

    def _prepare(self, edition: Edition, content: str, category: str | None, check: Check) -> EncodedVideo:
        features = edition.catalogue.stored_features(content)  # The same bytes may have come before, under any id.
        if features is None:
            extractor = self._extractor(edition)
            with STAGES.labels("extract").time(), self._store.library.source(content) as source:
                features = extractor.extract(source, check)
            self._store.library.write(content, features_name(features.extractor), dump_features(features))
        with STAGES.labels("encode_video").time():
            return edition.catalogue.encode(content, features, category)

    def _extractor(self, edition: Edition) -> FeatureSource:
        """What is wrong here is no fault of the video's, so is raised as a fault that may pass."""
        try:
            extractor = self._open_extractor(edition.description.preset)
        except ReelpickError as error:
            raise OSError(str(error)) from error
        if extractor.spec != edition.description.spec:
            raise OSError("an extractor's backbone differs from the one that the model was promoted with")
        return extractor

    def _fetch(self, job: Job, check: Check) -> str:
        try:
            with STAGES.labels("fetch").time(), self._store.library.receive() as incoming:
                for chunk in self._fetcher.read(job.video.uri):
                    check()
                    incoming.write(chunk)
                content = self._store.jobs.attach(job, incoming)
        except NotFoundError:
            if job.video.earlier is None:
                raise
            content = job.video.earlier if self._store.jobs.keep_earlier(job) else None
        if content is None:
            raise _AbandonedError
        return content

    def _retry(self, job: Job, reason: str) -> None:
        if not self._store.jobs.retry(job, reason):
            self._fail(job, reason)

    def _fail(self, job: Job, reason: str) -> None:
        log.warning("video failed", extra=_about(job) | {"reason": reason})
        self._store.jobs.fail(job, reason, self._news(job, status="failed", reason=reason))

    def _result(self, job: Job, edition: Edition, video: EncodedVideo) -> HighlightsReady | None:
        (result,) = rank(edition.scorer, [(job.video.video_id, video)], None, Wish())
        spans = [ScoredSpan(start_s=each.start_s, end_s=each.end_s, score=each.score) for each in result.highlights]
        facts = {name: getattr(result, name) for name in ("model", "duration_s", "width", "height", "warning")}
        return self._news(job, status="ready", highlights=spans, **facts)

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
                raise _AbandonedError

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


def _about(job: Job) -> dict[str, object]:
    return {"event_id": job.video.event_id, "video_id": job.video.video_id}

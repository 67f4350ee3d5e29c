"""Take an upload from the inbox to ready: fetch, extract, encode, store."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from reelpick.pipelines.extract import FeatureSource
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.scorer import Scorer
from reelpick.schemas.errors import InputError, ReelpickError, TooLargeError
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.files import sync_folder, write_whole
from reelpick.storage.formats import dump_features, dump_state, read_features
from reelpick.storage.jobs import LEASE_S, MAX_ATTEMPTS, Job
from reelpick.storage.store import Store

log = logging.getLogger(__name__)


class _OutdatedError(Exception):
    """The video was replaced or deleted meanwhile."""


class Ingester:
    def __init__(
        self, store: Store, extractor: FeatureSource, scorer: Scorer, categories: dict[str, Scorer], fetcher: Fetcher
    ) -> None:
        self._categories = categories
        self._store = store
        self._extractor = extractor
        self._scorer = scorer
        self._fetcher = fetcher

    def process_next(self) -> bool:
        """False when the inbox is empty."""
        jobs = self._store.jobs
        job = jobs.claim()
        if job is None:
            return False
        if job.attempts > MAX_ATTEMPTS:
            jobs.fail(job, f"processing it stopped the worker {MAX_ATTEMPTS} times")
            return True
        try:
            with self._leased(job) as check:
                jobs.finish(job, self._process(job, check))
        except _OutdatedError:
            pass
        except ReelpickError as error:
            jobs.fail(job, error.cause if isinstance(error, InputError) else str(error))
        except OSError as error:
            jobs.retry(job, error.strerror or str(error))
        except Exception as error:
            log.exception("processing video %r failed", job.video_id)
            jobs.retry(job, f"internal error ({type(error).__name__})")
        return True

    def _process(self, job: Job, check: Callable[..., None]) -> VideoFeatures:
        library = self._store.library
        content = job.content or self._fetch(job, check)
        path, features = library.features(content, self._extractor.spec.extractor), None
        with suppress(FileNotFoundError, InputError):  # The same bytes may have come before, under any id.
            features = read_features(path)
        if features is None:
            features = self._extractor.extract(library.source(content), check)
            write_whole(path, dump_features(features))
        for scorer in filter(None, (self._scorer, self._categories.get(job.category))):
            write_whole(library.state(content, scorer.version), dump_state(scorer.encode_video(features)))
        sync_folder(path.parent)
        return features

    def _fetch(self, job: Job, check: Callable[..., None]) -> str:
        try:
            with self._store.library.receive() as incoming:
                for chunk in self._fetcher.read(job.uri):
                    check()
                    incoming.write(chunk)
                content = self._store.jobs.attach(job, incoming)
        except ReelpickError as error:
            if job.earlier is None or isinstance(error, TooLargeError):
                raise
            content = job.earlier if self._store.jobs.keep_earlier(job) else None
        self._store.videos.collect(job.earlier)
        if content is None:
            raise _OutdatedError
        return content

    @contextmanager
    def _leased(self, job: Job) -> Iterator[Callable[..., None]]:
        """Renew the lease in the background, and give a check that raises once the job is outdated."""
        done, lost = threading.Event(), threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_S / 4):
                if not self._store.jobs.renew(job):
                    lost.set()

        def check(*_progress: float) -> None:
            if lost.is_set():
                raise _OutdatedError

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield check
        finally:
            done.set()

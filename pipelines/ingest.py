"""Take a video whose bytes are in the library to ready: extract, encode, store."""

import logging
import time
from collections.abc import Callable

from reelpick.pipelines.editions import Edition, Editions, file_names
from reelpick.pipelines.extract import FeatureSource
from reelpick.pipelines.feed import scenes_of
from reelpick.pipelines.rank import EncodedVideo, rank
from reelpick.pipelines.telemetry import STAGES, VISIBLE
from reelpick.pipelines.worker import AbandonedError, Check, Worker, about
from reelpick.schemas.errors import DeviceLostError, ReelpickError
from reelpick.schemas.events import HighlightsReady, ScoredSpan
from reelpick.schemas.presets import Preset
from reelpick.schemas.results import Wish
from reelpick.storage.formats import dump_features
from reelpick.storage.jobs import Job
from reelpick.storage.library import features_name
from reelpick.storage.store import Store

log = logging.getLogger(__name__)


class Ingester(Worker):
    """Prepares uploads for the live model, and every video for a model that is being promoted."""

    def __init__(
        self,
        store: Store,
        editions: Editions,
        open_extractor: Callable[[Preset], FeatureSource],
        *,
        announces: bool = False,
    ) -> None:
        super().__init__(store, announces=announces)
        self._editions, self._open_extractor = editions, open_extractor

    def process_next(self) -> bool:
        """False when no video waits to be processed."""
        if job := self._store.jobs.claim():
            self.run(job)
        return job is not None

    def _work(self, job: Job, check: Check) -> None:
        content, registry = job.video.content, self._store.registry
        edition = self._editions.get(job.live if job.is_upload or job.candidate is None else job.candidate)
        videos, complete = [self._prepare(edition, content, job.video.category, check)], True
        if job.is_upload and job.candidate:
            try:
                videos.append(self._prepare(self._editions.get(job.candidate), content, job.video.category, check))
            except (AbandonedError, DeviceLostError):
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
            log.info("video is ready", extra=about(job))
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

    def _result(self, job: Job, edition: Edition, video: EncodedVideo) -> HighlightsReady | None:
        (result,) = rank(edition.scorer, [(job.video.video_id, video)], None, Wish())
        spans = [ScoredSpan(start_s=each.start_s, end_s=each.end_s, score=each.score) for each in result.highlights]
        facts = {name: getattr(result, name) for name in ("model", "duration_s", "width", "height", "warning")}
        return self._news(job, status="ready", highlights=spans, **facts)

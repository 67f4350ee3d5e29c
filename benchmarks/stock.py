"""Fill a new service with ready videos whose features are random, where only their number and length matter."""

import numpy as np

from reelpick.pipelines.promotion import adopt_options
from reelpick.schemas.events import VideoUploaded
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.settings import Settings
from reelpick.storage.formats import dump_features
from reelpick.storage.library import features_name
from reelpick.storage.store import Store


def stock_videos(settings: Settings, count: int, duration_s: float) -> Store:
    """Their ids are the numbers from 0."""
    store, random = Store.create(settings), np.random.default_rng(0)
    adopt_options(store, settings)
    spec = store.registry.describe(store.registry.pointers().live).spec
    steps = round(duration_s / spec.step_s)
    pool = (random.normal(size=(20 * steps, spec.width)) / spec.width**0.5).astype(np.float16)
    signals, times = np.full((steps, 5), 0.5, np.float32), (np.arange(steps) + 0.5) * spec.step_s
    for number in range(count):
        with store.library.receive() as incoming:
            incoming.write(str(number).encode())
            store.videos.upload(VideoUploaded(video_id=str(number), recommendable=True), incoming)
        job, rows = store.jobs.claim(), pool[random.integers(len(pool), size=steps)]
        features = VideoFeatures(
            spec.extractor, spec.step_s, duration_s, 640, 360, 0, rows, signals, times, np.zeros((0, 2))
        )
        store.library.write(job.video.content, features_name(spec.extractor), dump_features(features))
        store.jobs.finish(job, features)
    return store

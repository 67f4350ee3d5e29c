"""Fill a new service with ready videos whose features are random, where only their number and length matter."""

import numpy as np
from sqlalchemy import insert

from reelpick.pipelines.editions import Editions, file_names
from reelpick.pipelines.promotion import adopt_options
from reelpick.schemas.events import VideoUploaded
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.settings import Settings
from reelpick.storage import tables
from reelpick.storage.formats import dump_features
from reelpick.storage.index import MOST_SCENES
from reelpick.storage.library import features_name
from reelpick.storage.store import Store


def stock_videos(settings: Settings, count: int, usual_s: float) -> Store:
    """Their ids are the numbers from 0, and their lengths are within a fifth of `usual_s`."""
    store, random = Store.create(settings), np.random.default_rng(0)
    adopt_options(store, settings)
    spec = store.registry.live().spec
    pool = (random.normal(size=(10_000, spec.width)) / spec.width**0.5).astype(np.float16)
    for number in range(count):
        steps = round(usual_s * random.uniform(0.8, 1.2) / spec.step_s)
        signals, times = np.full((steps, 5), 0.5, np.float32), (np.arange(steps) + 0.5) * spec.step_s
        with store.library.receive() as incoming:
            incoming.write(str(number).encode())
            store.videos.upload(VideoUploaded(video_id=str(number), recommendable=True), incoming)
        job, rows = store.jobs.claim(), pool[random.integers(len(pool), size=steps)]
        features = VideoFeatures(
            spec.extractor, spec.step_s, steps * spec.step_s, 640, 360, 0, rows, signals, times, np.zeros((0, 2))
        )
        store.library.write(job.video.content, features_name(spec.extractor), dump_features(features))
        store.jobs.finish(job, features)
    return store


def multiply_videos(store: Store, stocked: int, count: int) -> None:
    """Add videos up to `count`, with scenes of their own in 500 topics. Their files are hard links."""
    edition, random = Editions(store).live(), np.random.default_rng(1)
    spec, originals = edition.scorer.spec, [store.videos.get(str(number)) for number in range(stocked)]
    topics, folder = random.standard_normal((500, spec.width), np.float32), store.bucket.folder / "videos"
    for row in originals:
        edition.catalogue.encode(row.content, edition.catalogue.stored_features(row.content), None)
    for first in range(stocked, count, 5000):
        rows, its_scenes = [], []
        for number in range(first, min(first + 5000, count)):
            original, content = originals[number % stocked], f"{number:064}"
            (folder / content).mkdir()
            for name in file_names(edition.description):
                (folder / content / name).hardlink_to(folder / original.content / name)
            vectors = topics[random.integers(500)] + random.standard_normal((MOST_SCENES, spec.width), np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            rows.append(original._asdict() | {"number": number + 1, "video_id": str(number), "content": content})
            its_scenes.append(
                {"content": content, "extractor": spec.extractor, "vectors": vectors.astype(np.float16).tobytes()}
            )
        with store.database.write() as (connection, tick):
            connection.execute(insert(tables.videos), [row | {"changed_tick": tick} for row in rows])
            connection.execute(insert(tables.scenes), its_scenes)

"""A service's parts in this process, stepped by hand."""

import hashlib
from functools import cache
from types import SimpleNamespace

import numpy as np
from sqlalchemy import select

from reelpick.pipelines.download import Downloader
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.pipelines.promotion import adopt_options
from reelpick.pipelines.upkeep import Upkeep
from reelpick.storage import tables
from reelpick.storage.store import Store

extractor_for = cache(open_extractor)
EXTRACTED = {}  # Real features, by extractor and bytes. Many tests upload the same few clips.


def remembering_extractor(preset):
    extractor = extractor_for(preset)

    def extract(path, progress):
        key = extractor.spec, hashlib.sha256(path.read_bytes()).digest()
        if key not in EXTRACTED:
            EXTRACTED[key] = extractor.extract(path, progress)
        return EXTRACTED[key]

    return SimpleNamespace(spec=extractor.spec, extract=extract)


class Backend:
    def __init__(self, settings):
        self.settings, self.store = settings, Store.create(settings)
        adopt_options(self.store, settings)
        self.editions, self.fetcher = Editions(self.store), Fetcher(settings.allow)
        self.downloader = Downloader(self.store, self.fetcher, announces=bool(settings.kafka))
        self.ingester = Ingester(self.store, self.editions, remembering_extractor, announces=bool(settings.kafka))
        self.upkeep = Upkeep(self.store, self.editions)

    def download(self):
        while job := self.store.jobs.claim_download():
            self.downloader.run(job)

    def settle(self):
        while (
            self.download() or self.ingester.process_next() or self.upkeep.promote() or self.upkeep.remove_leftovers()
        ):
            pass

    def options(self):
        """Those that take a command to the same storage."""
        return [
            f"--{name}={value}" for name in ("data", "database", "files") if (value := getattr(self.settings, name))
        ]

    def curve(self, user_id, video_id, *, crowd=True):
        row = self.store.videos.get(video_id)

        def work(edition, viewer):
            edition.users.catch_up()
            video = edition.catalogue.load(row.content)
            (shares,) = edition.crowds.shares([row], [video.features], viewer) if crowd else [None]
            return edition.scorer.version, edition.scorer.score(video.state, viewer and viewer.state, shares)

        return self.editions.answer(user_id, work)


def state_of(store):
    """All that events decide, and apart from it each z_h as stored, or None while any is out of date."""
    videos, gifs, users, encodings = tables.videos, tables.gifs, tables.users, tables.encodings
    facts = videos.c["video_id", "at_us", "deleted", "event_id", "category", "recommendable", "uri", "content"]
    own = (encodings.c.user_number == users.c.number) & (encodings.c.edition == store.registry.pointers().live)
    queries = {
        "videos": select(*facts, *videos.c["status", "reason", "duration_s"]),
        "gifs": select(*(column for column in gifs.c if column.name != "written_tick")),
        "erased": select(users.c.user_id, users.c.erased_us),
    }
    with store.database.read() as connection:
        state = {name: set(map(tuple, connection.execute(query))) for name, query in queries.items()}
        current = (encodings.c.revision == users.c.revision).label("current")
        rows = connection.execute(select(users.c.user_id, encodings.c.z_h, current).outerjoin(encodings, own)).all()
    z_h = {row.user_id: np.frombuffer(row.z_h, np.float32) for row in rows if row.z_h}
    return state | {"contents": store.library.contents()}, z_h if all(row.current for row in rows) else None


def assert_same_z_h(first, second):
    assert first.keys() == second.keys()
    assert max(np.abs(first[user] - second[user]).max() for user in first) < 1e-6

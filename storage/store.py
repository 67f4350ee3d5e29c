"""Everything that a service keeps: a database and files, in a data folder or on servers."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.events import PlatformEvent, UserEvent, VideoEvent, from_now_us
from reelpick.schemas.settings import Settings
from reelpick.storage.bucket import open_bucket
from reelpick.storage.crowds import CrowdStore
from reelpick.storage.database import Database
from reelpick.storage.encodings import EncodingStore
from reelpick.storage.jobs import JobQueue
from reelpick.storage.library import Library
from reelpick.storage.notes import Notes
from reelpick.storage.previews import PreviewCache
from reelpick.storage.registry import Registry
from reelpick.storage.users import UserStore
from reelpick.storage.videos import VideoStore

SQLITE = "reelpick.sqlite"
_LAYOUT = b"1\n"
_REPLICAS_REPORT_WITHIN_S = 8.0  # Every replica of every release writes its metrics each 5 s.


class Store:
    def __init__(self, settings: Settings) -> None:
        if settings.database and not settings.files:
            raise ReelpickError("--database needs --files, a place for files that every replica can reach")
        self.database = Database(settings.database or str(Path(settings.data, SQLITE)))
        self.bucket = open_bucket(settings.files or settings.data)
        self.library = Library(self.database, self.bucket)
        self.previews = PreviewCache(self.database, self.bucket, self.library, int(settings.preview_cache_gb * 1e9))
        self.videos = VideoStore(self.database, self.library)
        self.jobs = JobQueue(self.database, self.library)
        self.users = UserStore(self.database)
        self.encodings = EncodingStore(self.database)
        self.crowds = CrowdStore(self.database)
        self.registry = Registry(self.database, self.bucket)
        self.notes = Notes(self.database)

    def apply(self, events: Sequence[PlatformEvent], *, backfill: bool = False) -> list[str]:
        """Store events, without encoding anyone's history. Gives the contents that were let go."""
        of_videos = [event for event in events if isinstance(event, VideoEvent)]
        dropped = self.videos.apply(of_videos, backfill=backfill) if of_videos else []
        if of_users := [event for event in events if isinstance(event, UserEvent)]:
            self.users.apply(of_users)
        return dropped

    @classmethod
    def create(cls, settings: Settings) -> "Store":
        """Open it, making or migrating what is needed."""
        data = Path(settings.data)
        try:
            if not settings.database:
                data.mkdir(0o700, parents=True, exist_ok=True)
                (data / SQLITE).touch(0o600)
        except OSError as error:
            raise InputError(data, str(error.strerror).lower()) from error
        store = cls(settings)
        store._migrate()
        try:
            with suppress(FileNotFoundError):
                if (layout := store.bucket.read("reelpick")) != _LAYOUT:
                    raise ReelpickError(f"the files have layout {layout[:9].strip()!r}, which needs a later reelpick")
            store.bucket.write("reelpick", _LAYOUT)  # Also proof that we may write.
        except OSError as error:
            raise ReelpickError(
                f"files cannot be written to --{'files' if settings.files else 'data'}: {error}"
            ) from error
        return store

    @classmethod
    def existing(cls, settings: Settings) -> "Store":
        """That of a service which has been started before, and may be running."""
        if not settings.database and not Path(settings.data, SQLITE).is_file():
            raise InputError(settings.data, "not a service's data folder")
        store = cls(settings)
        store._migrate()
        if store.registry.pointers().live is None:
            raise InputError(store.database.name, "no service has been started on this database")
        return store

    def _migrate(self) -> None:
        """Changing the tables would break the replicas of an earlier release, so none may be running."""
        if self.database.is_outdated():
            reported_us = self.notes.latest_us("metrics")
            quiet_s = (from_now_us(0) - reported_us) / 1e6
            time.sleep(min(max(_REPLICAS_REPORT_WITHIN_S - quiet_s, 0), _REPLICAS_REPORT_WITHIN_S))
            if self.notes.latest_us("metrics") > reported_us:
                cause = "a service of an earlier release is using it: stop that first, or use its own commands"
                raise InputError(self.database.name, cause)
        self.database.migrate()

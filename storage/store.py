"""Everything in a service's data folder."""

from pathlib import Path

from reelpick.storage.database import Database
from reelpick.storage.jobs import JobQueue
from reelpick.storage.library import Library
from reelpick.storage.users import UserStore
from reelpick.storage.videos import VideoStore


class Store:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "reelpick.sqlite")
        self.library = Library(folder)
        self.videos = VideoStore(self.database, self.library)
        self.jobs = JobQueue(self.database, self.library)
        self.users = UserStore(self.database)

    def prepare(self, extractor: str, model: str) -> None:
        """Before any replica starts: migrate, and pick up from however the last run ended."""
        self.database.migrate()
        self.library.clear_incoming()
        self.videos.collect_all()
        self.jobs.recover(extractor)
        self.users.adopt_model(model)

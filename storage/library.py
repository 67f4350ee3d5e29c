"""The service's own copy of each video, in one folder with everything made from it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, delete, select

from reelpick.storage.bucket import Bucket
from reelpick.storage.database import Database, upsert
from reelpick.storage.incoming import Incoming, receive, sweep
from reelpick.storage.tables import garbage, previews, scenes, videos

SOURCE = "source"


def features_name(extractor: str) -> str:
    return f"features-{extractor}.arrow"


def state_name(model: str) -> str:
    return f"state-{model}.safetensors"


def path_of(content: str, name: str) -> str:
    """Paths are made of hashes and versions, never of users' ids."""
    return f"videos/{content}/{name}"


def let_go(connection: Connection, *contents: str | None) -> None:
    """Note, with the commit that drops them, contents whose files may have to be removed."""
    upsert(connection, garbage, [{"content": content} for content in set(contents) if content])


class Library:
    """Uploads of the same bytes share a folder. It changes only under its lock, so a late write cannot revive it."""

    def __init__(self, database: Database, bucket: Bucket) -> None:
        self._database, self._bucket = database, bucket
        temporary = Path(tempfile.gettempdir(), f"reelpick-{os.getuid()}")
        self._scratch = bucket.folder / "incoming" if bucket.folder else temporary
        sweep(self._scratch)

    def receive(self) -> AbstractContextManager[Incoming]:
        return receive(self._scratch)

    @contextmanager
    def adopting(self, incoming: Incoming) -> Iterator[str]:
        """Keep a video and give its content hash. It is dropped again unless the block commits a row that has it."""
        content = incoming.finish()
        with self._lock(content):
            with self._database.write() as (connection, _):
                let_go(connection, content)
            if self._bucket.size(path_of(content, SOURCE)) != incoming.file.tell():
                self._bucket.take(incoming.path, path_of(content, SOURCE))
            yield content

    @contextmanager
    def source(self, content: str) -> Iterator[Path]:
        """The video as a file on this machine."""
        if self._bucket.folder:
            yield self._bucket.folder / path_of(content, SOURCE)
            return
        with self.receive() as copy:
            with self._bucket.open(path_of(content, SOURCE)) as file:
                shutil.copyfileobj(file, copy.file, 2**23)
            copy.file.flush()
            yield copy.path

    def read(self, content: str, name: str) -> bytes:
        return self._bucket.read(path_of(content, name))

    def read_or_locate(self, content: str, name: str) -> bytes | Path:
        """A path where the file may be mapped. On a shared disk, another node could remove it from under us."""
        if self._database.is_local and self._bucket.folder:
            return self._bucket.folder / path_of(content, name)
        return self.read(content, name)

    def open(self, content: str, name: str) -> BinaryIO:
        return self._bucket.open(path_of(content, name))

    def write(self, content: str, name: str, data: bytes) -> None:
        """Does nothing if no video has that content any more."""
        with self._lock(content):
            if self.is_used(content):
                self._bucket.write(path_of(content, name), data)

    def prune(self, content: str, wanted: set[str]) -> None:
        """Remove the features and states that are not `wanted`."""
        for name in self._bucket.names(f"videos/{content}") - wanted:
            if name.startswith(("features-", "state-")):
                self._bucket.remove(path_of(content, name))

    def contents(self) -> set[str]:
        return self._bucket.names("videos")

    def collect(self, *contents: str | None, wait: bool = True) -> bool:
        """Remove the files of those that no video has. True if any was seen to."""
        seen = False
        for content in set(filter(None, contents)):
            with self._lock(content, wait=wait) as held:
                if held:
                    self._collect(content)
                    seen = True
        return seen

    def collect_some(self) -> bool:
        """Of all that were let go, a crash notwithstanding. False if there were none."""
        with self._database.read() as connection:
            contents = connection.scalars(select(garbage.c.content).limit(100)).all()
        return self.collect(*contents, wait=False)

    def _collect(self, content: str) -> None:
        done = delete(garbage).where(garbage.c.content == content)
        with self._database.write() as (connection, _):  # In one step, or a deletion in between would be forgotten.
            if _has_video(connection, content):
                connection.execute(done)
                return
            for table in (scenes, previews):
                connection.execute(delete(table).where(table.c.content == content))
        self._bucket.remove_folder(f"videos/{content}")
        with self._database.write() as (connection, _):
            connection.execute(done)

    def is_used(self, content: str) -> bool:
        with self._database.read() as connection:
            return _has_video(connection, content)

    def _lock(self, content: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._database.exclusive(f"content-{content[:3]}", wait=wait)


def _has_video(connection: Connection, content: str) -> bool:
    holders = select(videos.c.number).where((videos.c.content == content) | (videos.c.earlier == content))
    return connection.scalar(holders.limit(1)) is not None

"""Videos on this machine's disk for the moment: arriving, or fetched to be decoded."""

import fcntl
import hashlib
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reelpick.schemas.errors import ReelpickError, TooLargeError
from reelpick.schemas.limits import MAX_FILE_BYTES
from reelpick.storage.files import check_room, sync_file

_TIME_TO_LOCK_S = 5


class Incoming:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path.open("xb")
        fcntl.flock(self.file, fcntl.LOCK_EX)  # Tells `sweep` that its owner is alive.
        self._digest = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        check_size(self.file.tell() + len(chunk))
        check_room(self.path.parent, len(chunk))
        self.file.write(chunk)
        self._digest.update(chunk)

    def finish(self) -> str:
        """Make it durable, and give its content hash."""
        if not self.file.tell():
            raise ReelpickError("the file is empty")
        sync_file(self.file)
        return self._digest.hexdigest()


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"the video is past the limit of {MAX_FILE_BYTES // 2**30} GiB")


@contextmanager
def receive(folder: Path) -> Iterator[Incoming]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    sweep(folder)
    incoming = Incoming(folder / f"{uuid.uuid4().hex}.incoming")
    try:
        with incoming.file:
            yield incoming
    finally:
        incoming.path.unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Remove what dead processes left."""
    for path in folder.glob("*.incoming"):
        with suppress(OSError), path.open("r+b") as file:
            if time.time() - path.stat().st_mtime > _TIME_TO_LOCK_S:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()

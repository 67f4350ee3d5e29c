"""The service's own copy of each video, in one folder with everything made from it."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reelpick.schemas.errors import ReelpickError, TooLargeError
from reelpick.schemas.limits import MAX_UPLOAD_BYTES
from reelpick.storage.files import sync_file, sync_folder


class Incoming:
    """A video on its way in."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path.open("xb")
        self._digest = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        check_size(self.file.tell() + len(chunk))
        self.file.write(chunk)
        self._digest.update(chunk)

    def finish(self) -> str:
        """Make it durable, and give its content hash."""
        if not self.file.tell():
            raise ReelpickError("the file is empty")
        sync_file(self.file)
        return self._digest.hexdigest()


def check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLargeError(f"the video is past the limit of {MAX_UPLOAD_BYTES // 2**30} GiB")


class Library:
    """Paths are made of hashes and versions, never of users' ids."""

    def __init__(self, root: Path) -> None:
        self._videos, self._incoming = root / "videos", root / "incoming"
        self._videos.mkdir(exist_ok=True)
        self._incoming.mkdir(exist_ok=True)

    def source(self, content: str) -> Path:
        return self._videos / content / "source"

    def features(self, content: str, extractor: str) -> Path:
        return self._videos / content / f"features-{extractor}.arrow"

    def state(self, content: str, model: str) -> Path:
        return self._videos / content / f"state-{model}.safetensors"

    def preview(self, content: str, start_ms: int, end_ms: int, format: str, renderer: int) -> Path:
        return self._videos / content / f"preview-{renderer}-{start_ms}-{end_ms}.{format}"

    @contextmanager
    def receive(self) -> Iterator[Incoming]:
        incoming = Incoming(self._incoming / uuid.uuid4().hex)
        try:
            with incoming.file:
                yield incoming
        finally:
            incoming.path.unlink(missing_ok=True)

    def adopt(self, incoming: Incoming, content: str) -> None:
        source = self.source(content)
        if not source.exists():
            source.parent.mkdir(exist_ok=True)
            incoming.path.replace(source)
        sync_folder(source.parent)
        sync_folder(self._videos)

    def remove(self, content: str) -> None:
        """The move is atomic, so a render that ends later finds nowhere to write."""
        if (self._videos / content).exists():
            shutil.rmtree((self._videos / content).rename(self._incoming / uuid.uuid4().hex))

    def contents(self) -> set[str]:
        return {folder.name for folder in self._videos.iterdir()}

    def clear_incoming(self) -> None:
        """Drop what was arriving or being removed when the service stopped."""
        shutil.rmtree(self._incoming)
        self._incoming.mkdir()

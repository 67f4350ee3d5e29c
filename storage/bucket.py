"""Named files in a folder, or under any `pyarrow.fs` URI such as s3://bucket/prefix."""

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

from reelpick.schemas.errors import ReelpickError
from reelpick.storage.files import replacing, sync_file, sync_folder, write_whole

_CHUNK = 2**23


def connect(uri: str) -> tuple[fs.FileSystem, str]:
    """A file system and a path in it."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # Or the S3 client asks a cloud metadata address.
    try:
        system, path = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError):
        # Neither the URI nor the error is quoted, since they may hold a key.
        raise ReelpickError(f"cannot open this {uri.partition(':')[0]}:// URI: check its form and region") from None
    return system, path.rstrip("/")


def open_bucket(location: str) -> "Bucket":
    system, root = connect(location) if "://" in location else (fs.LocalFileSystem(), os.path.abspath(location))
    return (Folder if isinstance(system, fs.LocalFileSystem) else Bucket)(system, root)


class Bucket:
    """A file is durable once a write returns. One that is absent raises FileNotFoundError, and an outage OSError."""

    folder: Path | None = None  # Where the files are, if they can be opened as this machine's own.

    def __init__(self, system: fs.FileSystem, root: str) -> None:
        self._system, self._root = system, root

    def open(self, name: str) -> BinaryIO:
        file: BinaryIO = self._system.open_input_file(f"{self._root}/{name}")
        return file

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, data: bytes) -> None:
        with self._system.open_output_stream(f"{self._root}/{name}", compression=None) as file:
            file.write(data)

    def copy(self, source: BinaryIO, name: str) -> None:
        """After an error the file may be there, but short."""
        with self._system.open_output_stream(f"{self._root}/{name}", compression=None) as file:
            shutil.copyfileobj(source, file, _CHUNK)

    def take(self, path: Path, name: str) -> None:
        """As `copy`, of a file that the caller needs no more."""
        with path.open("rb") as source:
            self.copy(source, name)

    def size(self, name: str) -> int | None:
        size: int | None = self._system.get_file_info(f"{self._root}/{name}").size
        return size

    def names(self, folder: str) -> set[str]:
        found = self._system.get_file_info(fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True))
        return {PurePosixPath(info.path).name for info in found}

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._system.delete_file(f"{self._root}/{name}")

    def remove_folder(self, name: str) -> None:
        if self._system.get_file_info(f"{self._root}/{name}").type != fs.FileType.NotFound:
            self._system.delete_dir(f"{self._root}/{name}")


class Folder(Bucket):
    """An object store makes each write whole and durable by itself. A disk has to be asked."""

    folder: Path

    def __init__(self, system: fs.FileSystem, root: str) -> None:
        super().__init__(system, root)
        self.folder = Path(root)

    def write(self, name: str, data: bytes) -> None:
        write_whole(self._place(name), data)
        self._sync(name)

    def copy(self, source: BinaryIO, name: str) -> None:
        with replacing(self._place(name)) as partial, partial.open("xb") as file:
            shutil.copyfileobj(source, file, _CHUNK)
            sync_file(file)
        self._sync(name)

    def take(self, path: Path, name: str) -> None:
        path.replace(self._place(name))
        self._sync(name)

    def _place(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def _sync(self, name: str) -> None:
        for parent in PurePosixPath(name).parents:
            sync_folder(self.folder / parent)

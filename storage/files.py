"""Files that are either whole or absent, even after a power cut."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_RESERVE_BYTES, _RESERVE_SHARE = 2**28, 0.05


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    with replacing(path) as partial, open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        sync_file(file)


def check_room(folder: Path, size: int) -> None:
    """Videos and previews leave the last of a disk to the database, which needs room even to delete them."""
    total, _, free = shutil.disk_usage(folder)
    if total and free - size < min(_RESERVE_BYTES, _RESERVE_SHARE * total):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def content_hash(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

"""The temporary folder of a training run, which holds users' data and so must not outlive the run."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from reelpick.schemas.errors import InputError

_PREFIX = ".training-"


@contextmanager
def workspace(near: Path) -> Iterator[Path]:
    """Give a new folder inside `near`, and remove it afterwards."""
    try:
        near.mkdir(parents=True, exist_ok=True)
        remove_abandoned(near)
        temporary = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=near.absolute())
    except OSError as error:
        raise InputError(near, f"cannot be written: {str(error.strerror).lower()}") from error
    with temporary as folder, FileLock(Path(folder, "lock")):
        yield Path(folder)


def remove_abandoned(near: Path) -> None:
    """Remove the folders of runs that were killed."""
    for folder in near.glob(f"{_PREFIX}*"):
        with suppress(Timeout), FileLock(folder / "lock", timeout=0):
            shutil.rmtree(folder)

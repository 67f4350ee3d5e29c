"""Turn the name of a file, as a user typed it, into a path."""

import os
import re
from pathlib import Path

from reelpick.schemas.errors import InputError

# One slash is enough, since `Path` has merged the two by the time that a caller's own path arrives here.
_URL = re.compile(r"[a-z][a-z0-9+.-]+:(/|[a-z]+://)|(data|magnet):", re.IGNORECASE)


def local_path(name: str | os.PathLike[str]) -> Path:
    """Refuses a URL, and a name that no file can have. A file that does exist under such a name is accepted."""
    typed = os.fspath(name)
    if not typed:
        raise InputError("''", "the name is empty")
    if "\0" in typed:
        raise InputError(typed, "a name cannot hold a null character")
    if _URL.match(typed) and not os.path.lexists(typed):
        raise InputError(typed, "URLs are not supported here, so give a path on this machine")
    return Path(typed)

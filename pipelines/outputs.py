"""Name and write the previews and plots of a run, so that none replaces another or an input."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from reelpick.schemas.errors import InputError
from reelpick.storage.files import write_whole

_LONGEST_STEM = 200  # In bytes, leaving room for the rest within the usual 255.
_OUTPUT = re.compile(r"(.*)-(?:\d+\.(?:gif|webp|mp4)|scores\.png)", re.DOTALL)


class OutputNames:
    """Gives each video a stem of its own: `a`, and `a~2` for a second video named `a`."""

    def __init__(self) -> None:
        self._owners: dict[tuple[Path, str], Path | None] = {}

    def protect(self, inputs: Iterable[Path]) -> None:
        for path in map(Path.resolve, inputs):
            if match := _OUTPUT.fullmatch(path.name):
                self._owners[path.parent, match[1].casefold()] = None

    def stem(self, video: Path, folder: Path) -> str:
        base = video.stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
        stems = itertools.chain([base], (f"{base}~{number}" for number in itertools.count(2)))
        owner, folder = video.resolve(), folder.resolve()
        return next(stem for stem in stems if self._owners.setdefault((folder, stem.casefold()), owner) == owner)


def save(path: Path, data: bytes) -> str:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data)
    except OSError as error:
        raise InputError(path, f"cannot be written: {str(error.strerror).lower()}") from error
    return str(path)

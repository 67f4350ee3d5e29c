"""Name and write the previews and plots of a run, so that none replaces another or an input."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reelpick.media import isolation
from reelpick.media.plot import draw_plot
from reelpick.media.preview import render_preview
from reelpick.media.threads import in_order
from reelpick.schemas.errors import InputError
from reelpick.schemas.results import Highlight, PreviewFormat, Result
from reelpick.storage.files import replacing

_LONGEST_STEM = 200  # In bytes, leaving room for the rest within the usual 255.
_RENDERS_AT_ONCE = 3  # Much of a render is on one core.
_OUTPUT = re.compile(r"(.*)-(?:\d+\.(?:gif|webp|mp4)|scores\.png)", re.DOTALL)


class OutputNames:
    """Gives each video a stem of its own: `a`, and `a~2` for a second video named `a`."""

    def __init__(self) -> None:
        self._owners: dict[tuple[Path, str], Path | None] = {}
        self.protected: set[Path] = set()

    def protect(self, inputs: Iterable[Path]) -> None:
        # A name that leads to no file, such as a loop of links, is reported when it is read.
        for path in map(Path.resolve, filter(os.path.exists, inputs)):
            self.protected.add(path)
            if match := _OUTPUT.fullmatch(path.name):
                self._owners[path.parent, match[1].casefold()] = None

    def stem(self, video: Path, folder: Path) -> str:
        base = video.stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
        stems = itertools.chain([base], (f"{base}~{number}" for number in itertools.count(2)))
        owner, folder = video.resolve(), Path(os.path.realpath(folder))
        return next(stem for stem in stems if self._owners.setdefault((folder, stem.casefold()), owner) == owner)


def write_outputs(result: Result, names: OutputNames, out: Path | None, format: PreviewFormat, *, plot: bool) -> Result:
    """The result with its previews in `out`, if there is one, and its plot there or in the current folder."""
    if out is None and not plot:
        return result
    video, folder = Path(result.video), out or Path()
    stem = names.stem(video, folder)

    def render(numbered: tuple[int, Highlight]) -> Iterator[Highlight]:
        place, item = numbered
        data = isolation.call(render_preview, video, item.start_s, item.end_s, format)
        yield replace(item, preview=save(folder / f"{stem}-{place}.{format}", data))

    if out is not None:
        result = replace(result, highlights=list(in_order(render, enumerate(result.highlights, 1), _RENDERS_AT_ONCE)))
    if plot:
        picture = isolation.call(draw_plot, video, result, result.curve)
        result = replace(result, plot=save(folder / f"{stem}-scores.png", picture))
    return result


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if os.path.isdir(path):
        raise InputError(path, "is a folder, and the output is a file")
    if os.path.exists(path) and any(os.path.exists(other) and path.samefile(other) for other in inputs):
        raise InputError(path, "the output would replace an input")


@contextmanager
def saving(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a path to write to, which becomes `path` if all goes well."""
    check_output(path, inputs)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
            yield path
        else:
            with replacing(Path(os.path.realpath(path))) as partial:
                yield partial
    except FileExistsError as error:
        raise InputError(path, f"cannot be written: {error.filename} is not a folder") from error
    except OSError as error:
        raise InputError(path, f"cannot be written: {str(error.strerror).lower()}") from error


def save(path: Path, data: bytes) -> str:
    with saving(path) as partial:
        partial.write_bytes(data)
    return str(path)

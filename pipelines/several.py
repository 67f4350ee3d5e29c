"""Extract several videos at a time, so that the backbone never waits for one to be opened or decoded."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from reelpick.media.threads import in_order
from reelpick.pipelines.extract import Progress, keeping_torch_threads
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures

File = TypeVar("File")


class _UnwantedError(Exception):
    """The caller has stopped asking."""


def each_features(
    features_of: Callable[[File, Progress], VideoFeatures], files: Iterable[File], at_once: int
) -> Generator[VideoFeatures | InputError, None, None]:
    """In order, with its error in place of a file that cannot be used."""
    unwanted = threading.Event()

    def check(_done_s: float, _total_s: float) -> None:
        if unwanted.is_set():
            raise _UnwantedError

    def extract(file: File) -> Iterator[VideoFeatures | InputError]:
        try:
            yield features_of(file, check)
        except InputError as error:
            yield error

    with keeping_torch_threads(), closing(in_order(extract, files, at_once, unwanted)) as results:
        yield from results

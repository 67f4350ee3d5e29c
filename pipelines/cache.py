"""Features kept between runs, keyed by a file's content and the extractor's version."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from reelpick.media.container import open_file
from reelpick.pipelines.extract import Extractor, Progress
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.files import content_hash, write_whole
from reelpick.storage.formats import dump_features, read_features

log = logging.getLogger(__name__)


def default_cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("REELPICK_CACHE") or Path(home, "reelpick"))


def cached_features(extractor: Extractor, path: Path, cache: Path | None, progress: Progress | None) -> VideoFeatures:
    if cache is None:
        return extractor.extract(path, progress)
    with open_file(path) as file:
        before = os.fstat(file.fileno())
        entry = cache / f"{content_hash(file)}-{extractor.version}.arrow"
    with suppress(OSError, InputError):  # Absent or damaged: it is made again.
        return read_features(entry)
    features = extractor.extract(path, progress)
    after = path.stat()
    if (before.st_ino, before.st_size, before.st_mtime_ns) != (after.st_ino, after.st_size, after.st_mtime_ns):
        raise InputError(path, "the file changed while it was being read")
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        write_whole(entry, dump_features(features))
    except OSError as error:
        log.warning("features were not cached in %s: %s", cache, error.strerror)
    return features

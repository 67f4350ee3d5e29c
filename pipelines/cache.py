"""Features kept between runs, keyed by a file's content and the extractor's version."""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from reelpick.media.container import identity_of, open_file
from reelpick.pipelines.extract import FeatureSource, Progress
from reelpick.pipelines.memo import Memo
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.paths import local_path
from reelpick.storage.files import content_hash, write_whole
from reelpick.storage.formats import FEATURES_FORMAT, dump_features, read_features

log = logging.getLogger(__name__)

# Raise this when some files are read differently, so that what was cached for them is made again. Features of
# either reading can be compared, so the extractor's version, which trained models depend on, stays as it is.
_READING = 2
_SLOW_TO_HASH = 2**28
_COARSEST_CLOCK_S = 3.0
_hashes = Memo[tuple[int, ...], str](2**20, len)


def choose_cache(cache: str | os.PathLike[str] | bool) -> Path | None:
    """A folder, True for the user's own, or False for none."""
    if not isinstance(cache, bool):
        return local_path(cache or ".")
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("REELPICK_CACHE") or Path(home, "reelpick")) if cache else None


def is_cached(extractor: FeatureSource, path: Path, cache: Path) -> bool:
    with suppress(InputError):
        return _entry(extractor, path, cache)[0].exists()
    return False


def _entry(extractor: FeatureSource, path: Path, cache: Path) -> tuple[Path, os.stat_result]:
    with open_file(path) as file:
        status = os.fstat(file.fileno())
        identity = identity_of(status)
        if (content := _hashes.peek(identity)) is None:
            if status.st_size > _SLOW_TO_HASH:
                extractor.check(path)
            has_settled, content = time.time() - status.st_ctime > _COARSEST_CLOCK_S, content_hash(file)
            if has_settled:  # Any later change then gives it another ctime.
                _hashes.put(identity, content)
        return cache / f"{content}-{extractor.spec.extractor}-{FEATURES_FORMAT}-{_READING}.arrow", status


def cached_features(
    extractor: FeatureSource, path: Path, cache: Path | None, progress: Progress | None
) -> VideoFeatures:
    if cache is None:
        return extractor.extract(path, progress)
    entry, before = _entry(extractor, path, cache)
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

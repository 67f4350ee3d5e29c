"""Read an upload's `uri`, and only from where the operator allowed."""

import errno
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import httpx

from reelpick.media.container import open_file
from reelpick.schemas import limits
from reelpick.schemas.errors import InputError, NotFoundError, ReelpickError
from reelpick.storage.bucket import open_bucket
from reelpick.storage.incoming import check_size

_CHUNK = 2**20
_TIMEOUT_S = 30
_MOST_REDIRECTS = 5
_LONGEST_KEY = 1024  # Of S3.
# A server, a name, and any of the options that say how to connect to S3.
_NAMED_PLAINLY = re.compile(
    r"((?:s3|file)://[^/?#]*)(/.*?)(\?(?:region|scheme|endpoint_override|smart_defaults|(?:allow|tls)_\w+)=.*)?",
    re.IGNORECASE,
)
_WORTH_RETRYING = {408, 425, 429}
_GONE = {400, 401, 403, 404, 410}  # Stores answer a signed URL that has expired with any of these.
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG}
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN}

Place = Path | httpx.URL


class Fetcher:
    """Each root is a folder, or an http(s) or s3 URL that stands for everything under it.

    Faults that may pass are raised as OSError, a uri that is gone as NotFoundError, and the rest as ReelpickError.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [place for root in roots for place in _readings(root)]
        self._open_bucket = cache(open_bucket)

    def check(self, uri: str) -> list[Place]:
        """The places under the roots that a uri may mean, in the order that they are tried."""
        places = [place for place in _readings(uri) if any(_is_under(place, root) for root in self._roots)]
        if not places:
            raise ReelpickError("the uri is not under a root that the service allows: see --allow")
        return places

    def read(self, uri: str) -> Iterator[bytes]:
        *earlier, last = self.check(uri)
        for place in earlier:
            with suppress(NotFoundError, PermissionError):  # Both come before the first byte.
                yield from self._read_place(place)
                return
        yield from self._read_place(last)

    def _read_place(self, place: Place) -> Iterator[bytes]:
        if isinstance(place, Path):
            yield from _read_file(place)
        elif place.scheme == "s3":
            yield from self._read_object(place)
        else:
            try:
                yield from self._download(place)
            except httpx.HTTPError as error:
                raise OSError(f"the uri could not be read: {type(error).__name__}") from error

    def _read_object(self, url: httpx.URL) -> Iterator[bytes]:
        """The root says how to connect. A uri has no say in that."""
        root = next(root for root in self._roots if isinstance(root, httpx.URL) and _is_under(url, root))
        try:
            bucket, name = self._open_bucket(str(root.copy_with(path="/"))), url.path.lstrip("/")
        except ReelpickError as error:  # No fault of this uri's.
            raise OSError(str(error)) from None
        if "//" in name or len(name.encode()) > _LONGEST_KEY:
            raise NotFoundError(f"a key with `//` in it, or of over {_LONGEST_KEY:,} bytes, cannot be read")
        try:
            size = bucket.size(name)
        except OSError as error:
            if "ACCESS_DENIED" in str(error):  # So S3 says that a key is absent, to a caller who may not list keys.
                raise PermissionError("access to the object was denied, or there is no such object") from error
            raise
        if size is None:
            raise NotFoundError("there is no such object")
        check_size(size)
        with bucket.open(name) as file:
            yield from iter(lambda: file.read(8 * _CHUNK), b"")

    def _download(self, url: httpx.URL) -> Iterator[bytes]:
        for _ in range(_MOST_REDIRECTS + 1):
            with httpx.stream("GET", url, timeout=_TIMEOUT_S, headers={"Accept-Encoding": "identity"}) as response:
                if response.next_request is not None:
                    url = response.next_request.url
                    if not any(_is_under(url, root) for root in self._roots):
                        raise ReelpickError("the uri redirects outside the roots that the service allows")
                    continue
                if response.status_code != 200:
                    passing = response.is_server_error or response.status_code in _WORTH_RETRYING
                    lasting = NotFoundError if response.status_code in _GONE else ReelpickError
                    raise (OSError if passing else lasting)(f"the uri answered HTTP {response.status_code}")
                check_size(int(response.headers.get("Content-Length", 0)))
                yield from _promptly(response.iter_bytes())
                return
        raise ReelpickError("the uri redirects too many times")


def _promptly(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A server that trickles would hold an extractor for days."""
    start, size = time.monotonic(), 0
    for chunk in chunks:
        size += len(chunk)
        if time.monotonic() - start > limits.MAX_SILENCE_S + size / limits.MIN_DOWNLOAD_RATE:
            raise OSError(f"the uri is sent at under {limits.MIN_DOWNLOAD_RATE // 1000} kB a second")
        yield chunk


def _read_file(path: Path) -> Iterator[bytes]:
    try:
        file = open_file(path)
    except InputError as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno in _PASSING:
            raise error.__cause__ from None
        if isinstance(error.__cause__, OSError) and error.__cause__.errno in _ABSENT:
            raise NotFoundError(error.cause) from error
        raise
    with file:
        yield from iter(lambda: file.read(_CHUNK), b"")


def _readings(uri: str) -> list[Place]:
    """S3's own tools write a key as it is, as do many programs with a path. Others percent-encode them.

    So `s3://bucket/a%20b#1` is first the key `a%20b#1`, and failing that `a b#1`.
    """
    if not (match := _NAMED_PLAINLY.fullmatch(uri)):
        return [_locate(uri)]
    server, name, options = match.groups("")
    return list(dict.fromkeys(_locate(server + quote(name, safe=safe) + options) for safe in ("/", "/%")))


def _locate(uri: str) -> Place:
    try:
        parts = urlsplit(uri)
        if parts.scheme in ("http", "https", "s3"):
            return httpx.URL(uri)
        if parts.scheme == "file" and parts.netloc in ("", "localhost"):
            return Path(url2pathname(parts.path)).resolve()
        if os.path.isabs(uri):
            return Path(uri).resolve()
    except (ValueError, OSError, RuntimeError, httpx.InvalidURL) as error:
        raise ReelpickError(f"not a valid uri: {uri!r}") from error
    raise ReelpickError(f"a uri must be an absolute path, or start with file://, http://, https:// or s3://: {uri!r}")


def _is_under(place: Place, root: Place) -> bool:
    if isinstance(place, Path) or isinstance(root, Path):
        return isinstance(place, Path) and isinstance(root, Path) and place.is_relative_to(root)
    # `path` is decoded, so this also catches dots that only the far server would resolve.
    climbs = any(part.partition(";")[0] == ".." for part in place.path.replace("\\", "/").split("/"))
    same_server = (place.scheme, place.raw_host, place.port) == (root.scheme, root.raw_host, root.port)
    return same_server and not climbs and f"{place.path}/".startswith(root.path.rstrip("/") + "/")

"""Previews' and videos' bytes, behind signed URLs that work in an <img> or <video> with no token."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, BinaryIO, NamedTuple

from fastapi import APIRouter, Header, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from reelpick.media.preview import MEDIA_TYPES
from reelpick.pipelines.previews import PreviewKey
from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.results import PreviewFormat
from reelpick.services.context import AsAnyone, Service
from reelpick.storage.library import SOURCE
from reelpick.storage.tables import Record

router = APIRouter(tags=["previews"])

_UPLOAD = "/previews/{number}/{tick}/{content}"
_PREVIEW = _UPLOAD + "/{start_ms}-{end_ms}.{format}"
_SOURCE = _UPLOAD + "/source"
_MOST_AT_ONCE = 2**23

Range = Annotated[str, Header()]


class Upload(NamedTuple):
    """One upload of a video, as a URL names it. A later upload is another, even with the same id and bytes."""

    number: int
    tick: int
    content: str

    @classmethod
    def of(cls, video: Record) -> "Upload":
        return cls(video.number, video.upload_tick, video.content)


def preview_path(upload: Upload, start_ms: int, end_ms: int, format: PreviewFormat) -> str:
    return _PREVIEW.format(**upload._asdict(), start_ms=start_ms, end_ms=end_ms, format=format)


def source_path(upload: Upload) -> str:
    return _SOURCE.format(**upload._asdict())


@router.head(_PREVIEW, include_in_schema=False)
@router.get(_PREVIEW, response_class=Response)
async def get_preview(
    service: AsAnyone,
    number: int,
    tick: int,
    content: str,
    start_ms: int,
    end_ms: int,
    format: PreviewFormat,
    expires: int = 0,
    signature: str = "",
    range: Range = "",
) -> Response:
    """Use the URL as an answer gave it. The first request renders the preview."""
    upload, key = Upload(number, tick, content), PreviewKey(content, start_ms, end_ms, format)
    _admit(service, preview_path(upload, start_ms, end_ms, format), expires, signature)

    def respond(rendered: bytes | None) -> Response:
        headers = _headers(expires, is_public=_require_video(service, upload).recommendable)
        file = service.store.library.open(content, key.name) if rendered is None else io.BytesIO(rendered)
        return _respond(file, range, MEDIA_TYPES[format], headers)

    with suppress(FileNotFoundError):
        return await run_in_threadpool(respond, None)
    try:
        rendered = await service.render(key)
    except Exception:
        await run_in_threadpool(_require_video, service, upload)  # Its deletion may be the cause.
        raise
    return await run_in_threadpool(respond, rendered)


@router.get(_SOURCE, response_class=Response)
def get_source(
    service: AsAnyone, number: int, tick: int, content: str, expires: int = 0, signature: str = "", range: Range = ""
) -> Response:
    """Browsers find a video's container for themselves, and with this type never take it for a page."""
    upload = Upload(number, tick, content)
    _admit(service, source_path(upload), expires, signature)
    _require_video(service, upload)
    return _respond(service.store.library.open(content, SOURCE), range, "video/mp4", _headers(expires, is_public=False))


def _admit(service: Service, path: str, expires: int, signature: str) -> None:
    if not service.access.is_signed(path, expires, signature):
        raise HTTPException(403, "this URL is not valid, or has expired")


def _headers(expires: int, *, is_public: bool) -> dict[str, str]:
    """A shared cache, such as a CDN, may keep what is public. No cache may serve anything once its URL has expired."""
    caching = f"{'public' if is_public else 'private'}, max-age={max(0, expires - int(time.time()))}, must-revalidate"
    return {"Cache-Control": caching, "Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}


def _require_video(service: Service, upload: Upload) -> Record:
    video = service.store.videos.by_number([upload.number]).get(upload.number)
    if video is None or Upload.of(video) != upload:
        raise NotFoundError("the video has been deleted or replaced")
    return video


def _respond(file: BinaryIO, wanted: str, media_type: str, headers: dict[str, str]) -> Response:
    """Safari plays no video without ranges. Any but a single range is ignored, as HTTP allows."""
    size, match = file.seek(0, io.SEEK_END), re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})|bytes=-(\d{1,18})", wanted)
    first, end = 0, size
    if match:
        first = max(size - int(match[3]), 0) if match[3] else min(int(match[1]), size)
        end = max(min(int(match[2]) + 1 if match[2] else first + _MOST_AT_ONCE, size), first)
        headers = headers | {"Content-Range": f"bytes {f'{first}-{end - 1}' if end > first else '*'}/{size}"}
    status = 200 if not match else 206 if end > first else 416

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(first)
            yield from (file.read(min(_MOST_AT_ONCE, end - at)) for at in range(first, end, _MOST_AT_ONCE))

    if end - first <= _MOST_AT_ONCE:
        return Response(b"".join(chunks()), status, headers, media_type)
    return StreamingResponse(chunks(), status, headers | {"Content-Length": str(end - first)}, media_type)

"""Previews' and videos' bytes, behind signed URLs that work in an <img> or <video> with no token."""

import io
import re
import time
from collections.abc import Iterator
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Header, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from reelpick.media.preview import MEDIA_TYPES
from reelpick.pipelines.previews import PreviewKey
from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.results import PreviewFormat
from reelpick.services.context import AsAnyone, Service
from reelpick.storage.library import SOURCE

router = APIRouter(tags=["previews"])

_PREVIEW = "/previews/{number}/{content}/{start_ms}-{end_ms}.{format}"
_SOURCE = "/previews/{number}/{content}/source"
_MOST_AT_ONCE = 2**23

Range = Annotated[str, Header()]


def preview_path(number: int, content: str, start_ms: int, end_ms: int, format: PreviewFormat) -> str:
    """It names the upload as well as its content, so it stops working when that upload is deleted."""
    return _PREVIEW.format(number=number, content=content, start_ms=start_ms, end_ms=end_ms, format=format)


def source_path(number: int, content: str) -> str:
    return _SOURCE.format(number=number, content=content)


@router.head(_PREVIEW, include_in_schema=False)
@router.get(_PREVIEW, response_class=Response)
async def get_preview(
    service: AsAnyone,
    number: int,
    content: str,
    start_ms: int,
    end_ms: int,
    format: PreviewFormat,
    expires: int = 0,
    signature: str = "",
    range: Range = "",
) -> Response:
    """Use the URL as an answer gave it. The first request renders the preview."""
    headers = _admit(service, preview_path(number, content, start_ms, end_ms, format), expires, signature)
    key = PreviewKey(content, start_ms, end_ms, format)

    def read() -> Response:
        _require_video(service, number, content)
        return _respond(service.store.library.open(content, key.name), range, MEDIA_TYPES[format], headers)

    try:
        return await run_in_threadpool(read)
    except FileNotFoundError:
        try:
            data = await service.render(key)
        finally:
            await run_in_threadpool(_require_video, service, number, content)
        return _respond(io.BytesIO(data), range, MEDIA_TYPES[format], headers)


@router.get(_SOURCE, response_class=Response)
def get_source(
    service: AsAnyone, number: int, content: str, expires: int = 0, signature: str = "", range: Range = ""
) -> Response:
    """Browsers find a video's container for themselves, and with this type never take it for a page."""
    headers = _admit(service, source_path(number, content), expires, signature)
    _require_video(service, number, content)
    return _respond(service.store.library.open(content, SOURCE), range, "video/mp4", headers)


def _admit(service: Service, path: str, expires: int, signature: str) -> dict[str, str]:
    if not service.access.is_signed(path, expires, signature):
        raise HTTPException(403, "this URL is not valid, or has expired")
    caching = f"private, max-age={max(0, expires - int(time.time()))}"
    return {"Cache-Control": caching, "Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}


def _require_video(service: Service, number: int, content: str) -> None:
    if not service.store.videos.holds(number, content):
        raise NotFoundError("the video has been deleted or replaced")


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

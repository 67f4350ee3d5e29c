"""The previews' bytes, behind signed URLs that work in an <img> or <video> with no token."""

import re
import time
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response

from reelpick.media.preview import MEDIA_TYPES
from reelpick.pipelines.previews import PreviewKey
from reelpick.schemas.errors import NotFoundError
from reelpick.schemas.results import PreviewFormat
from reelpick.services.context import AsAnyone

router = APIRouter(tags=["previews"])

_PATH = "/previews/{number}/{content}/{start_ms}-{end_ms}.{format}"


def preview_path(number: int, content: str, start_ms: int, end_ms: int, format: PreviewFormat) -> str:
    """It names the upload as well as its content, so it stops working when that upload is deleted."""
    return _PATH.format(number=number, content=content, start_ms=start_ms, end_ms=end_ms, format=format)


@router.head(_PATH, include_in_schema=False)
@router.get(_PATH, response_class=Response)
async def get_preview(
    service: AsAnyone,
    number: int,
    content: str,
    start_ms: int,
    end_ms: int,
    format: PreviewFormat,
    expires: int = 0,
    signature: str = "",
    range: Annotated[str, Header()] = "",
) -> Response:
    """Use the URL as an answer gave it. The first request renders the preview."""
    if not service.access.is_signed(preview_path(number, content, start_ms, end_ms, format), expires, signature):
        raise HTTPException(403, "this preview URL is not valid, or has expired")

    async def require_video() -> None:
        if not await run_in_threadpool(service.store.videos.holds, number, content):
            raise NotFoundError("the video has been deleted or replaced")

    await require_video()
    key = PreviewKey(content, start_ms, end_ms, format)
    read = partial(run_in_threadpool, service.store.library.read, content, key.name)
    try:
        data = await read()
    except FileNotFoundError:
        try:
            await service.render(key)
            data = await read()
        finally:
            await require_video()
    headers = {"Cache-Control": f"private, max-age={max(0, expires - int(time.time()))}", "Accept-Ranges": "bytes"}
    return _in_range(data, range, MEDIA_TYPES[format], headers)


def _in_range(data: bytes, wanted: str, media_type: str, headers: dict[str, str]) -> Response:
    """Safari plays no video without ranges. Any but a single range is ignored, as HTTP allows."""
    match = re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})|bytes=-(\d{1,18})", wanted)
    if match is None:
        return Response(data, 200, headers, media_type)
    first = max(len(data) - int(match[3]), 0) if match[3] else int(match[1])
    part = data[first : int(match[2]) + 1 if match[2] else None]
    span = f"{first}-{first + len(part) - 1}" if part else "*"
    return Response(part, 206 if part else 416, headers | {"Content-Range": f"bytes {span}/{len(data)}"}, media_type)

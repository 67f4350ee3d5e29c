"""The previews' bytes, behind signed URLs that work in an <img> or <video> with no token."""

import time

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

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
@router.get(_PATH, response_class=FileResponse)
async def get_preview(
    service: AsAnyone,
    number: int,
    content: str,
    start_ms: int,
    end_ms: int,
    format: PreviewFormat,
    expires: int = 0,
    signature: str = "",
) -> FileResponse:
    """Use the URL as an answer gave it. The first request renders the preview."""
    if not service.access.is_signed(preview_path(number, content, start_ms, end_ms, format), expires, signature):
        raise HTTPException(403, "this preview URL is not valid, or has expired")

    async def require_video() -> None:
        if not await run_in_threadpool(service.store.videos.holds, number, content):
            raise NotFoundError("the video has been deleted or replaced")

    await require_video()
    key = PreviewKey(content, start_ms, end_ms, format)
    path = key.path_in(service.store.library)
    if not path.exists():
        try:
            await service.render(key)
        finally:
            await require_video()
    headers = {"Cache-Control": f"private, max-age={max(0, expires - int(time.time()))}"}
    return FileResponse(path, media_type=MEDIA_TYPES[format], headers=headers)

"""Uploading, labelling and deleting videos."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from reelpick.schemas.errors import OverloadError, ReelpickError, TooLargeError
from reelpick.schemas.events import Category, Id, Labels, Uri, VideoDeleted, VideoRelabelled, VideoUploaded
from reelpick.schemas.limits import MAX_BODY_BYTES
from reelpick.services.context import AsReader, AsWriter, Service
from reelpick.services.routes.answers import base_url
from reelpick.services.routes.previews import Upload, source_path

router = APIRouter(prefix="/v1/videos", tags=["videos"])


class Link(Labels):
    uri: Uri


class Video(BaseModel):
    video_id: str
    status: Literal["queued", "processing", "ready", "failed"]
    reason: str | None
    warning: str | None = Field(description="Says if a ready video is damaged or cut off")
    progress: float | None = Field(description="From 0 to 1, while it is being processed")
    category: str | None
    recommendable: bool
    duration_s: float | None
    width: int | None
    height: int | None


class Videos(BaseModel):
    videos: list[Video]


class Source(BaseModel):
    url: str


_BODIES = {
    "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    "application/json": {"schema": Link.model_json_schema()},
}


@router.put("/{video}", status_code=202, openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def upload_video(
    service: AsWriter, request: Request, video: Id, category: Category | None = None, recommendable: bool = False
) -> Video:
    """Send the file's bytes, or JSON with a `uri` to read them from. The answer comes once it is durable."""
    event = VideoUploaded(video_id=video, category=category, recommendable=recommendable)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind.startswith("multipart/"):
        raise HTTPException(415, "send the file's bytes as the whole body, not as a form")
    await run_in_threadpool(_check_backlog, service)
    if kind == "application/json":
        try:
            link = Link.model_validate(await request.json())
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from error
        except (ValueError, RecursionError) as error:
            raise ReelpickError("the body is not valid JSON") from error
        service.fetcher.check(link.uri)
        await run_in_threadpool(service.writes.apply, event.model_copy(update=link.model_dump(exclude_unset=True)))
    else:
        _check_body(int(request.headers.get("content-length", 0)))
        event = await run_in_threadpool(service.writes.dated, event)
        with service.store.library.receive() as incoming:
            async for chunk in request.stream():
                if not incoming.file.tell() and chunk.startswith(b"{"):
                    raise HTTPException(415, "send a uri as JSON, with `Content-Type: application/json`")
                _check_body(incoming.file.tell() + len(chunk))
                incoming.write(chunk)  # Handing each chunk to a thread is slower than the sender, and piles them up.
            await run_in_threadpool(service.writes.upload, event, incoming)
    return await run_in_threadpool(_describe, service, video)


@router.get("")
def list_videos(service: AsWriter, top: Annotated[int, Query(ge=1, le=1000)] = 100) -> Videos:
    """The latest to be added, private ones too, so the read-only token may not see them."""
    return Videos(videos=[Video.model_validate(row, from_attributes=True) for row in service.store.videos.latest(top)])


@router.get("/{video}/source")
def link_to_source(service: AsWriter, request: Request, video: Id) -> Source:
    """A signed URL of the file as it was uploaded, for a <video>."""
    row = service.store.videos.ready(video)
    return Source(
        url=base_url(service, request)
        + service.access.sign(source_path(Upload.of(row)), service.settings.preview_ttl_s)
    )


@router.get("/{video}")
def get_video(service: AsReader, video: Id) -> Video:
    return _describe(service, video)


@router.patch("/{video}")
def relabel_video(service: AsWriter, video: Id, labels: Labels) -> Video:
    """Change the labels that are given, without processing the video again."""
    service.writes.apply(VideoRelabelled(video_id=video, **labels.model_dump(exclude_unset=True)))
    return _describe(service, video)


@router.delete("/{video}", status_code=204)
def delete_video(service: AsWriter, video: Id) -> None:
    """Remove its files and previews. GIFs cut from it stop counting."""
    service.writes.apply(VideoDeleted(video_id=video))


def _check_backlog(service: Service) -> None:
    most = service.settings.max_backlog
    if service.store.jobs.is_full(most):
        raise OverloadError(f"{most:,} uploads are waiting to be processed", 30)


def _check_body(size: int) -> None:
    """Ray's proxy takes a body as fast as it is sent, so a slow disk leaves much of it in memory."""
    if size > MAX_BODY_BYTES:
        raise TooLargeError(f"a video of over {MAX_BODY_BYTES // 2**30} GiB must be given as a uri")


def _describe(service: Service, video_id: str) -> Video:
    return Video.model_validate(service.store.videos.get(video_id), from_attributes=True)

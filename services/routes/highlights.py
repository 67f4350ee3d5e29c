"""The read path: a user's highlights of one video, or their best span of many."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from reelpick.pipelines.editions import Edition
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.errors import NotReadyError
from reelpick.schemas.events import Id, Message
from reelpick.schemas.limits import MAX_BATCH_VIDEOS, MAX_HIGHLIGHTS
from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_TOP, PreviewFormat, Result, Wish
from reelpick.services.context import AsReader
from reelpick.services.routes.answers import Length, Preview, as_json, best_of, results_for

router = APIRouter(prefix="/v1/users/{user}", tags=["highlights"])


class VideoList(Message):
    video_ids: list[Id] = Field(max_length=MAX_BATCH_VIDEOS)


class Unavailable(BaseModel):
    video: str
    status: str = Field(description="`queued`, `processing`, `failed` or `unknown`")


class Previews(BaseModel):
    personalised: bool
    model: str
    previews: list[Preview]
    unavailable: list[Unavailable]


@router.get("/videos/{video}/highlights", response_model=Result)
async def get_highlights(
    service: AsReader,
    request: Request,
    user: Id,
    video: Id,
    top: Annotated[int, Query(ge=1, le=MAX_HIGHLIGHTS)] = DEFAULT_TOP,
    length: Length = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
    curve: bool = False,
) -> Response:
    """Best first. A user with no history gets the video's generic highlights, and the crowd's."""

    def answer(edition: Edition, viewer: Viewer | None) -> Response:
        row = service.store.videos.ready(video)
        for result in results_for(
            service, request, edition, viewer, [row], Wish(top, length, format), with_curve=curve
        ):
            return as_json({name: value for name, value in vars(result).items() if value is not None})
        raise NotReadyError(f"video {video!r} has just been deleted or queued again")

    return await service.answer(user, answer)


@router.post("/previews", response_model=Previews)
async def get_previews(
    service: AsReader,
    request: Request,
    user: Id,
    videos: VideoList,
    length: Length = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
) -> Response:
    """The best span of each video, in the order given. One that is not ready does not hold up the rest."""

    def answer(edition: Edition, viewer: Viewer | None) -> Response:
        rows, wish = service.store.videos.get_many(videos.video_ids), Wish(1, length, format)
        ready = [row for row in rows.values() if row.status == "ready"]
        best = {result.video: best_of(result) for result in results_for(service, request, edition, viewer, ready, wish)}
        if len(best) < len(ready):
            rows = service.store.videos.get_many(videos.video_ids)
        absent = (name for name in videos.video_ids if name not in best)
        return as_json(
            {
                "personalised": edition.scorer.personalises(viewer.state if viewer else None),
                "model": edition.scorer.version,
                "previews": [best[name] for name in videos.video_ids if name in best],
                "unavailable": [
                    {"video": name, "status": getattr(rows.get(name), "status", "unknown")} for name in absent
                ],
            }
        )

    return await service.answer(user, answer)

"""The read path: a user's highlights of one video, or their best span of many."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from reelpick.models.base import State
from reelpick.pipelines.catalogue import MissingFeaturesError
from reelpick.pipelines.editions import Edition
from reelpick.pipelines.rank import rank
from reelpick.pipelines.spans import Span
from reelpick.schemas.errors import NotReadyError
from reelpick.schemas.events import Id, Message
from reelpick.schemas.limits import MAX_BATCH_VIDEOS, MAX_HIGHLIGHTS, MAX_LENGTH_S, MIN_LENGTH_S
from reelpick.schemas.results import DEFAULT_LENGTH_S, DEFAULT_TOP, PreviewFormat, Result, Wish
from reelpick.services.context import AsReader, Service
from reelpick.services.routes.previews import preview_path
from reelpick.storage.tables import Record

router = APIRouter(prefix="/v1/users/{user}", tags=["highlights"])

Length = Annotated[float, Query(ge=MIN_LENGTH_S, le=MAX_LENGTH_S, description="Of each span, in seconds")]


class VideoList(Message):
    video_ids: list[Id] = Field(max_length=MAX_BATCH_VIDEOS)


class Preview(BaseModel):
    video: str
    duration_s: float
    width: int
    height: int
    start_s: float
    end_s: float
    score: float
    preview: str


class Unavailable(BaseModel):
    video: str
    status: str = Field(description="`queued`, `processing`, `failed` or `unknown`")


class Previews(BaseModel):
    personalised: bool
    model: str
    previews: list[Preview]
    unavailable: list[Unavailable]


@router.get("/videos/{video}/highlights", response_model_exclude_none=True)
def get_highlights(
    service: AsReader,
    request: Request,
    user: Id,
    video: Id,
    top: Annotated[int, Query(ge=1, le=MAX_HIGHLIGHTS)] = DEFAULT_TOP,
    length: Length = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
    curve: bool = False,
) -> Result:
    """Best first. A user with no history gets the video's generic highlights."""
    base_url, wish = _base_url(service, request), Wish(top, length, format)

    def answer(edition: Edition, state: State | None) -> Result:
        row = service.store.videos.get(video)
        if row.status == "failed":
            raise NotReadyError(f"video {video!r} failed: {row.reason}")
        if row.status != "ready":
            raise NotReadyError(f"video {video!r} is {row.status}: ask again when it is ready")
        return _rank(service, edition, base_url, row, state, wish, curve)

    return service.editions.answer(user, answer)


@router.post("/previews")
def get_previews(
    service: AsReader,
    request: Request,
    user: Id,
    videos: VideoList,
    length: Length = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
) -> Previews:
    """The best span of each video, in the order given. One that is not ready does not hold up the rest."""
    base_url, wish = _base_url(service, request), Wish(1, length, format)

    def answer(edition: Edition, state: State | None) -> Previews:
        rows, scorer = service.store.videos.get_many(videos.video_ids), edition.scorer
        found = Previews(personalised=scorer.personalises(state), model=scorer.version, previews=[], unavailable=[])
        for video_id in videos.video_ids:
            row = rows.get(video_id)
            status = "unknown" if row is None else row.status
            try:
                if row is not None and status == "ready":
                    result = _rank(service, edition, base_url, row, state, wish, with_curve=False)
                    found.previews.append(Preview(**vars(result), **vars(result.highlights[0])))
                    continue
            except NotReadyError:
                status = getattr(service.store.videos.get_many([video_id]).get(video_id), "status", "unknown")
            found.unavailable.append(Unavailable(video=video_id, status=status))
        return found

    return service.editions.answer(user, answer)


def _base_url(service: Service, request: Request) -> str:
    return (service.settings.public_url or str(request.base_url)).rstrip("/")


def _rank(
    service: Service, edition: Edition, base_url: str, row: Record, user: State | None, wish: Wish, with_curve: bool
) -> Result:
    def url(span: Span) -> str:
        path = preview_path(row.number, row.content, round(span.start_s * 1000), round(span.end_s * 1000), wish.format)
        return base_url + service.access.sign(path, service.settings.preview_ttl_s)

    try:
        video = edition.catalogue.load(row.content, row.category)
    except MissingFeaturesError:
        if service.store.videos.holds(row.number, row.content, ready=True):
            raise
        raise NotReadyError(f"video {row.video_id!r} has just been deleted or queued again") from None
    return rank(edition.scorer, row.video_id, video, user, wish, url, with_curve=with_curve)

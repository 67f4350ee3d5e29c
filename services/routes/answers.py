"""What the routes that give spans share."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from reelpick.pipelines.catalogue import MissingFeaturesError
from reelpick.pipelines.editions import Edition
from reelpick.pipelines.rank import rank
from reelpick.pipelines.spans import Span
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.limits import MAX_LENGTH_S, MIN_LENGTH_S
from reelpick.schemas.results import Result, Wish
from reelpick.services.context import Service
from reelpick.services.routes.previews import Upload, preview_path
from reelpick.storage.tables import Record

Length = Annotated[float, Query(ge=MIN_LENGTH_S, le=MAX_LENGTH_S, description="Of each span, in seconds")]


class Preview(BaseModel):
    video: str
    duration_s: float
    width: int
    height: int
    start_s: float
    end_s: float
    score: float
    preview: str
    because: list[str] = Field(description="The user's own GIFs that most raised this span")


def base_url(service: Service, request: Request) -> str:
    return (service.settings.public_url or str(request.base_url)).rstrip("/")


def results_for(
    service: Service,
    request: Request,
    edition: Edition,
    viewer: Viewer | None,
    rows: Sequence[Record],
    wish: Wish,
    *,
    with_curve: bool = False,
) -> list[Result]:
    """For ready videos, in order. One that has just been deleted or queued again is left out."""
    kept, videos, base = [], [], base_url(service, request)
    for row in rows:
        try:
            videos.append((row.video_id, edition.catalogue.load(row.content, row.category)))
            kept.append(row)
        except MissingFeaturesError:
            if service.store.videos.holds(row.number, row.content, ready=True):
                raise

    def url(place: int, span: Span) -> str:
        path = preview_path(Upload.of(kept[place]), round(span.start_s * 1000), round(span.end_s * 1000), wish.format)
        return base + service.access.sign(path, service.settings.preview_ttl_s)

    features = [video.features for _, video in videos]
    crowds = edition.crowds.shares(kept, features, viewer) if edition.scorer.model.heeds_crowd else None
    return rank(edition.scorer, videos, viewer, wish, url, crowds, with_curve=with_curve)


def best_of(result: Result) -> dict[str, Any]:
    """As a `Preview`."""
    facts = {"video": result.video, "duration_s": result.duration_s, "width": result.width, "height": result.height}
    return facts | vars(result.highlights[0])


def as_json(content: object) -> Response:
    """FastAPI would check our own answer against its schema, on another thread, which takes as long as making it."""
    return Response(to_json(content), media_type="application/json")

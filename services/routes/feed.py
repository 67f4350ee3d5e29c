"""Videos ranked for a user, a page at a time."""

import base64
import struct
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from reelpick.pipelines.editions import Edition
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import Id
from reelpick.schemas.limits import FEED_DEPTH
from reelpick.schemas.results import DEFAULT_LENGTH_S, PreviewFormat, Wish
from reelpick.services.context import AsReader
from reelpick.services.routes.answers import Length, Preview, as_json, best_of, results_for
from reelpick.storage.tables import Record

router = APIRouter(prefix="/v1/users/{user}", tags=["feed"])


class Feed(BaseModel):
    personalised: bool
    model: str
    videos: list[Preview]
    next: str | None = Field(description="The `cursor` of the next page, or null after the last")


@router.get("/feed", response_model=Feed)
def get_feed(
    service: AsReader,
    request: Request,
    user: Id,
    top: Annotated[int, Query(ge=1, le=FEED_DEPTH)] = 10,
    cursor: Annotated[str | None, Query(max_length=6 * FEED_DEPTH)] = None,
    length: Length = DEFAULT_LENGTH_S,
    format: PreviewFormat = "gif",
) -> Response:
    """Recommendable videos, each with the user's span. The first page fixes the order of the rest."""

    def answer(edition: Edition, viewer: Viewer | None) -> Response:
        if not cursor:
            edition.scenes.catch_up()
        numbers, cut = (
            _unpack(cursor) if cursor else edition.recommender.rank(viewer),
            viewer.contents if viewer else (),
        )
        rows: list[Record] = []
        while numbers and (wanted := top - len(rows)):
            # The database has the last word, so neither a lagging index nor a forged cursor can show a private video.
            found, page, numbers = service.store.videos.by_number(numbers[:wanted]), numbers[:wanted], numbers[wanted:]
            offered = (row for row in map(found.get, page) if row and row.recommendable and row.status == "ready")
            rows += [row for row in offered if row.content not in cut]
        videos = list(map(best_of, results_for(service, request, edition, viewer, rows, Wish(1, length, format))))
        return as_json(
            {"personalised": bool(viewer), "model": edition.scorer.version, "videos": videos, "next": _pack(numbers)}
        )

    return service.editions.answer(user, answer)


def _pack(numbers: list[int]) -> str | None:
    """The cursor is the rest of the ranking itself, so any replica can go on with it, whatever has changed."""
    return base64.urlsafe_b64encode(struct.pack(f"<{len(numbers)}I", *numbers)).decode().rstrip("=") or None


def _unpack(cursor: str) -> list[int]:
    try:
        return [
            number
            for (number,) in struct.iter_unpack(
                "<I", base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
            )
        ]
    except (ValueError, struct.error) as error:
        raise ReelpickError("cursor: give the `next` of the page before, unchanged") from error

"""Users' GIFs, and what is held about a user."""

from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from reelpick.schemas.errors import NotFoundError, ReelpickError
from reelpick.schemas.events import GifCreated, GifDeleted, GifSpan, Id, UserDeleted, from_microseconds
from reelpick.services.context import AsWriter
from reelpick.storage.tables import Record
from reelpick.storage.users import gif_status

router = APIRouter(prefix="/v1/users/{user}", tags=["users"])


class Gif(BaseModel):
    gif_id: str
    video_id: str
    start_s: float
    end_s: float
    created_at: datetime
    status: str = Field(
        description="`counted`, `waiting` for its video to be ready, `outside` that video, or `older` than the history"
    )


class User(BaseModel):
    user_id: str
    model: str
    z_h: list[float] | None
    gifs: list[Gif] = Field(description="The history, oldest first")
    older_gifs: list[Gif] = Field(description="Those that are kept but not used, since the history is at its limit")


@router.put("/gifs/{gif}")
def put_gif(service: AsWriter, user: Id, gif: Id, span: GifSpan) -> Gif:
    """Record a GIF. If its video is ready, the user's next answer reflects it."""
    video = service.store.videos.get_many([span.video_id]).get(span.video_id)
    # The event's own time may be moved ahead, to win over what is stored, so it does not date the GIF.
    fields: dict[str, Any] = dict(span) | {"created_at": span.created_at or datetime.now(UTC)}
    if video is not None and video.status == "ready":
        if span.start_s >= video.duration_s:
            raise ReelpickError(f"start_s ({span.start_s:g}) is past the end of the video ({video.duration_s:g} s)")
        fields["end_s"] = min(span.end_s, video.duration_s)
    service.writes.apply(GifCreated(user_id=user, gif_id=gif, **fields))
    return _describe(service.store.users.gif(user, gif))


@router.delete("/gifs/{gif}", status_code=204)
def delete_gif(service: AsWriter, user: Id, gif: Id) -> None:
    service.writes.apply(GifDeleted(user_id=user, gif_id=gif))


@router.get("")
def get_user(service: AsWriter, user: Id) -> User:
    """Everything held about a user. The read-only token may not see it."""
    gifs = service.store.users.history(user)
    if not gifs:
        raise NotFoundError(f"nothing is held about user {user!r}")
    edition, z_h = service.editions.z_h(user)
    return User(
        user_id=user,
        model=edition.scorer.version,
        z_h=None if z_h is None else z_h.tolist(),
        gifs=[_describe(gif) for gif in gifs if gif.in_history],
        older_gifs=[_describe(gif) for gif in gifs if not gif.in_history],
    )


@router.delete("", status_code=204)
def erase_user(service: AsWriter, user: Id) -> None:
    service.writes.apply(UserDeleted(user_id=user))


def _describe(gif: Record) -> Gif:
    return Gif(
        gif_id=gif.gif_id,
        video_id=gif.video_id,
        start_s=gif.start_s,
        end_s=gif.end_s,
        created_at=from_microseconds(gif.created_us),
        status=gif_status(gif),
    )

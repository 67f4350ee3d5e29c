"""Searches of the z_h index."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from reelpick.pipelines.editions import Edition
from reelpick.pipelines.feed import scenes_of
from reelpick.schemas.events import Id
from reelpick.services.context import AsReader

router = APIRouter(prefix="/v1", tags=["neighbours"])

Top = Annotated[int, Query(ge=1, le=1000)]


class Neighbour(BaseModel):
    user_id: str
    similarity: float


class Neighbours(BaseModel):
    users: list[Neighbour]


@router.get("/users/{user}/similar")
def similar_users(service: AsReader, user: Id, top: Top = 10) -> Neighbours:
    """The users whose z_h is nearest. A user with no history has none."""
    edition, z_h = service.editions.z_h(user)
    nearest = [] if z_h is None else edition.users.nearest(z_h, top + 1)
    return _named([(other, product) for other, product in nearest if other != user][:top])


@router.get("/videos/{video}/audience")
def audience(service: AsReader, video: Id, top: Top = 10) -> Neighbours:
    """The users whose z_h is nearest to that of someone who had cut each of the video's scenes."""

    def answer(edition: Edition) -> Neighbours:
        scenes = scenes_of(edition.catalogue.features(service.store.videos.ready(video).content))
        return _named(edition.users.nearest(edition.scorer.direction(edition.scorer.encode_history(list(scenes))), top))

    return service.editions.with_live(answer)


def _named(nearest: list[tuple[str, float]]) -> Neighbours:
    return Neighbours(users=[Neighbour(user_id=user, similarity=product) for user, product in nearest])

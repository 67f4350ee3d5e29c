"""What the routes of one detector replica work with."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from reelpick.pipelines.catalogue import Catalogue
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.history import HistoryEncoder
from reelpick.pipelines.previews import PreviewKey
from reelpick.pipelines.scorer import Scorer, load_category_models
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.storage.index import UserIndex
from reelpick.storage.store import Store


class Service:
    def __init__(
        self, settings: Settings, access: Access, scorer: Scorer, render: Callable[[PreviewKey], Awaitable[None]]
    ) -> None:
        self.settings = settings
        self.access = access
        self.scorer = scorer
        self.render = render
        self.store = Store(Path(settings.data))
        self.fetcher = Fetcher(settings.allow)
        self.catalogue = Catalogue(self.store, scorer, load_category_models(settings.category_model, scorer.spec))
        self.histories = HistoryEncoder(self.store.users, self.catalogue, scorer)
        self.index = UserIndex(self.store.database, scorer.no_history["z_h"].shape[1])

    def catch_up(self) -> bool:
        """Background work. True if there may be more."""
        busy = self.histories.refresh_stale()
        self.index.catch_up()
        return busy


Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _unchecked(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _reader(request: Request, credentials: Credentials) -> Service:
    service = await _unchecked(request)
    if credentials is None or not service.access.may_read(credentials.credentials):
        raise HTTPException(401, "send a valid token as `Authorization: Bearer ...`", {"WWW-Authenticate": "Bearer"})
    return service


async def _writer(request: Request, credentials: Credentials) -> Service:
    service = await _reader(request, credentials)
    if credentials is None or not service.access.may_write(credentials.credentials):
        raise HTTPException(403, "this token is read-only")
    return service


# A route reaches the service only through one of these, so it cannot forget to say who may call it.
AsAnyone = Annotated[Service, Depends(_unchecked)]
AsReader = Annotated[Service, Depends(_reader)]
AsWriter = Annotated[Service, Depends(_writer)]

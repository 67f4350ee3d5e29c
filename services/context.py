"""What the routes of one detector replica work with."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from reelpick.pipelines.editions import Edition, Editions
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.memo import HURRIED, NotInMemoryError
from reelpick.pipelines.previews import PreviewKey
from reelpick.pipelines.viewer import Viewer
from reelpick.pipelines.writes import HttpWrites
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.parameters import refuse_unknown_parameters
from reelpick.storage.store import Store


class Service:
    def __init__(
        self,
        settings: Settings,
        access: Access,
        store: Store,
        editions: Editions,
        render: Callable[[PreviewKey], Awaitable[bytes]],
    ) -> None:
        self.settings = settings
        self.access = access
        self.store = store
        self.editions = editions
        self.render = render
        self.fetcher = Fetcher(settings.allow)
        self.writes = HttpWrites(store, editions, publishes_erasures=bool(settings.kafka))

    async def answer(self, user_id: str, work: Callable[[Edition, Viewer | None], Response]) -> Response:
        """A thread costs more than a small answer does, so is used only where there is something to wait for."""
        if self.store.database.is_local:
            hurry = HURRIED.set(True)
            try:
                with suppress(NotInMemoryError):
                    return self.editions.answer(user_id, work)
            finally:
                HURRIED.reset(hurry)
        return await run_in_threadpool(self.editions.answer, user_id, work)

    def catch_up(self) -> None:
        """Keep the indexes current, a candidate's too, so that no request waits for one to be built."""
        for edition in self.editions.follow():
            edition.users.catch_up()
            edition.scenes.catch_up()

    def grow_indexes(self) -> None:
        for edition in self.editions.follow():
            edition.scenes.vectors.maintain()
            edition.users.vectors.maintain()


Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _unchecked(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _reader(request: Request, credentials: Credentials) -> Service:
    service = await _unchecked(request)
    if credentials is None or not service.access.may_read(credentials.credentials):
        raise HTTPException(401, "send a valid token as `Authorization: Bearer ...`", {"WWW-Authenticate": "Bearer"})
    refuse_unknown_parameters(request)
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

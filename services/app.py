"""The HTTP application: its routes, and how errors become answers."""

import errno
import logging
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reelpick.pipelines.catalogue import MissingFeaturesError
from reelpick.schemas.errors import InputError, NotFoundError, NotReadyError, ReelpickError, TooLargeError
from reelpick.schemas.events import name_faults
from reelpick.schemas.limits import MAX_JSON_BYTES
from reelpick.services.context import AsAnyone, Service
from reelpick.services.metrics import exposition
from reelpick.services.routes import feed, highlights, neighbours, page, previews, users, videos
from reelpick.storage.database import OUTAGES

log = logging.getLogger(__name__)

_STATUS = {NotFoundError: 404, NotReadyError: 409, TooLargeError: 413}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="reelpick", version=version("reelpick"), redoc_url=None)
    app.state.service = service
    app.add_middleware(_BoundedBodies)
    for module in (highlights, feed, previews, users, videos, neighbours, page):
        app.include_router(module.router)

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"])
    def ready(service: AsAnyone) -> dict[str, str]:
        """The database answers, and the live model is loaded."""
        return {"status": "ok", "model": service.editions.live().scorer.version}

    @app.get("/metrics", tags=["probes"], response_class=PlainTextResponse)
    def measure(service: AsAnyone) -> PlainTextResponse:
        """For Prometheus. Any replica answers for them all."""
        return PlainTextResponse(exposition(service.store), media_type="text/plain; version=0.0.4")

    @app.exception_handler(ReelpickError)
    async def refuse(_request: Request, error: ReelpickError) -> JSONResponse:
        detail = error.cause if isinstance(error, InputError) else str(error)  # Paths are the service's own.
        return JSONResponse({"detail": detail}, _STATUS.get(type(error), 422))

    @app.exception_handler(RequestValidationError)
    async def name_fields(_request: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": name_faults(error.errors())}, 422)

    async def unavailable(_request: Request, error: Exception) -> JSONResponse:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return JSONResponse({"detail": "the service's disk is full"}, 507)
        log.warning("storage is unavailable", exc_info=error)
        return JSONResponse({"detail": "the service cannot reach its storage"}, 503, {"Retry-After": "2"})

    for outage in (OSError, MissingFeaturesError, *OUTAGES):
        app.add_exception_handler(outage, unavailable)
    return app


class _BoundedBodies:
    """Every body but a video's bytes is read into memory, before the token is checked, so is kept small."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_JSON_BYTES:
                raise HTTPException(413, f"a JSON body may have at most {MAX_JSON_BYTES:,} bytes")
            return message

        is_upload = scope.get("method") == "PUT" and scope["path"].startswith("/v1/videos/")
        streamed = is_upload and "application/json" not in Headers(scope=scope).get("content-type", "").lower()
        await self._app(scope, receive if streamed else bounded, send)

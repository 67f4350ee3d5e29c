"""The HTTP application: its routes, and how errors become answers."""

import logging
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from reelpick.pipelines.catalogue import MissingFeaturesError
from reelpick.schemas.errors import (
    DecoderStoppedError,
    InputError,
    NotFoundError,
    NotReadyError,
    OverloadError,
    ReelpickError,
    TooLargeError,
)
from reelpick.schemas.events import name_faults
from reelpick.services.bodies import BoundedBodies
from reelpick.services.context import AsAnyone, Service
from reelpick.services.metrics import exposition
from reelpick.services.routes import feed, highlights, neighbours, page, previews, users, videos
from reelpick.storage.database import OUTAGES, is_disk_full

log = logging.getLogger(__name__)

_STATUS = {NotFoundError: 404, NotReadyError: 409, TooLargeError: 413, OverloadError: 429}


class Refusal(BaseModel):
    detail: str


_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "Refused. With 429, try again after `Retry-After`"},
    "5XX": {"description": "503 with `Retry-After` while overloaded or without its storage, and 507 with a full disk"},
}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(title="reelpick", version=version("reelpick"), redoc_url=None)
    app.state.service = service
    app.add_middleware(BoundedBodies)
    for module in (highlights, feed, previews, users, videos, neighbours, page):
        app.include_router(module.router, responses=_REFUSALS)

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"])
    def ready(service: AsAnyone) -> dict[str, str]:
        """The database answers, and the live model is loaded."""
        scorer = service.editions.live().scorer
        return {"status": "ok", "model": scorer.version, "device": scorer.device}

    @app.get("/metrics", tags=["probes"], response_class=PlainTextResponse)
    def measure(service: AsAnyone) -> PlainTextResponse:
        """For Prometheus. Any replica answers for them all."""
        return PlainTextResponse(exposition(service.store, service.settings), media_type="text/plain; version=0.0.4")

    @app.exception_handler(ReelpickError)
    async def refuse(_request: Request, error: ReelpickError) -> JSONResponse:
        detail = error.cause if isinstance(error, InputError) else str(error)  # Paths are the service's own.
        headers = {"Retry-After": str(error.retry_after_s)} if isinstance(error, OverloadError) else None
        return JSONResponse({"detail": detail}, _STATUS.get(type(error), 422), headers)

    @app.exception_handler(RequestValidationError)
    async def name_fields(_request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            return JSONResponse({"detail": "send the body as JSON, with `Content-Type: application/json`"}, 415)
        return JSONResponse({"detail": name_faults(error.errors())}, 422)

    @app.exception_handler(ClientDisconnect)
    async def drop(_request: Request, _error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "the body was cut off, and nothing was kept"}, 400)

    async def unavailable(_request: Request, error: Exception) -> JSONResponse:
        if is_disk_full(error):
            return JSONResponse({"detail": "the service's disk is full"}, 507)
        log.warning("a request could not be served", exc_info=error)
        return JSONResponse({"detail": "the service cannot reach its storage or a worker"}, 503, {"Retry-After": "2"})

    for outage in (OSError, MissingFeaturesError, DecoderStoppedError, *OUTAGES):
        app.add_exception_handler(outage, unavailable)
    return app

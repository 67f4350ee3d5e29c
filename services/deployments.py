"""The Ray Serve application: three deployments that scale apart."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fastapi import FastAPI
from ray import serve

from reelpick.models.backbone import gpu_share
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.pipelines.previews import PreviewKey, ensure_preview
from reelpick.pipelines.scorer import Scorer, load_category_models
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import Preset
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.app import create_app
from reelpick.services.context import Service
from reelpick.storage.library import Library
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

_IDLE_S = 0.1
_AFTER_ERROR_S = 2.0
_RENDERS_AT_ONCE = 2


class Extractor:
    """Takes uploads from the inbox, one at a time. A new replica joins in with no one being told."""

    def __init__(self, settings: Settings, preset: Preset) -> None:
        extractor, store = open_extractor(preset), Store(Path(settings.data))
        scorer, categories = (
            Scorer.load(settings.model, extractor.spec),
            load_category_models(settings.category_model, extractor.spec),
        )
        _keep_doing(Ingester(store, extractor, scorer, categories, Fetcher(settings.allow)).process_next)


class Renderer:
    """Requests for the same preview share one render."""

    def __init__(self, settings: Settings) -> None:
        self._library = Library(Path(settings.data))
        self._running: dict[PreviewKey, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_RENDERS_AT_ONCE)

    async def render(self, key: PreviewKey) -> str | None:
        """Why it cannot be rendered, if it cannot."""
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._render(key))
        try:
            await asyncio.shield(self._running[key])  # One viewer leaving must not cancel it for the rest.
        except InputError as error:
            return error.cause
        return None

    async def _render(self, key: PreviewKey) -> None:
        try:
            async with self._slots:
                await asyncio.to_thread(ensure_preview, self._library, key)
        finally:
            del self._running[key]


class Detector:
    """The HTTP routes, the model and the history encoder. The read path makes no hop to another deployment."""

    def __init__(self, settings: Settings, access: Access, spec: FeatureSpec, *deployments: Any) -> None:
        self._renderer, _extractor = deployments
        torch.set_num_threads(1)  # Requests run side by side, and each is too small to split.
        self._service = Service(settings, access, Scorer.load(settings.model, spec), self._render)
        _keep_doing(self._service.catch_up)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def _render(self, key: PreviewKey) -> None:
        if cause := await self._renderer.render.remote(key):
            raise InputError(key.content, cause)


def build_application(settings: Settings, access: Access, preset: Preset, spec: FeatureSpec) -> Any:
    """No deployment reserves CPUs, so that any number of them fits on a small machine."""
    gpus = settings.extractor_gpus
    if gpus < 0:
        gpus = gpu_share(settings.extractors) if torch.cuda.is_available() else 0

    def deploy(kind: type, replicas: int, gpus: float = 0) -> Any:
        return serve.deployment(
            kind,
            num_replicas=replicas,
            max_ongoing_requests=256,
            ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
            graceful_shutdown_wait_loop_s=0.2,
            logging_config={"log_level": "WARNING", "enable_access_log": False},
        )

    renderer = deploy(Renderer, settings.renderers).bind(settings)
    extractor = deploy(Extractor, settings.extractors, gpus).bind(settings, preset)
    return deploy(serve.ingress()(Detector), settings.detectors).bind(settings, access, spec, renderer, extractor)


def _keep_doing(step: Callable[[], bool]) -> None:
    """Call `step` for as long as the replica lives, pausing whenever it finds nothing to do."""

    def loop() -> None:
        while True:
            try:
                time.sleep(0 if step() else _IDLE_S)
            except Exception:
                log.exception("background work failed, and will be tried again")
                time.sleep(_AFTER_ERROR_S)

    threading.Thread(target=loop, daemon=True).start()

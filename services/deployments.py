"""The Ray Serve deployments, which scale apart and share only the database and the files."""

import asyncio
import gc
from functools import lru_cache, partial
from typing import Any

import ray
import torch
from fastapi import FastAPI
from ray import serve

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.pipelines.previews import PreviewKey, ensure_preview
from reelpick.pipelines.upkeep import Upkeep
from reelpick.schemas.errors import InputError
from reelpick.schemas.settings import Settings
from reelpick.services import metrics
from reelpick.services.access import Access
from reelpick.services.app import create_app
from reelpick.services.background import Background, log_as_json
from reelpick.services.context import Service
from reelpick.services.kafka.announcer import Announcer
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.consumer import EventConsumer
from reelpick.storage.store import Store

DRAIN_S = 10.0
_FORGET_S = 5.0
_RENDERS_AT_ONCE = 2


class _Replica:
    def __init__(self, settings: Settings) -> None:
        log_as_json(settings.log_level)
        self.background, self.store = Background(), Store(settings)
        self.device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        gc.freeze()  # A full collection over all that torch and Ray define would stall the replica.
        context = serve.get_replica_context()
        report = partial(metrics.report, self.store, f"{context.deployment}-{context.replica_id.unique_id}")
        self.background.keep_doing("metrics", report, metrics.REPORT_EVERY_S)

    def __del__(self) -> None:
        """Serve calls this once the replica's requests are answered."""
        self.background.drain(DRAIN_S)


class Extractor(_Replica):
    """Takes videos from the inbox, one at a time, and does the upkeep. A new replica needs no routing."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        editions = Editions(self.store, self.device)
        extractors = lru_cache(maxsize=2)(partial(open_extractor, device=self.device))
        extractors(editions.live().description.preset)
        fetcher, upkeep = Fetcher(settings.allow), Upkeep(self.store, editions)
        self._ingester = Ingester(self.store, editions, extractors, fetcher, announces=bool(settings.kafka))
        self.background.keep_doing("ingest", self._ingester.process_next, niceness=10)
        self.background.keep_doing("users", upkeep.encode_users, 0.25)
        self.background.keep_doing("promotion", upkeep.promote, 0.5)
        self.background.keep_doing("leftovers", upkeep.remove_leftovers, 1)
        self.background.keep_doing("forget", editions.forget_erased, _FORGET_S)

    def record_autoscaling_stats(self) -> dict[str, float]:
        return {"backlog": self.store.jobs.backlog()}

    def __del__(self) -> None:
        super().__del__()
        self._ingester.abandon.set()  # A long video goes back to the inbox.
        super().__del__()


class Consumer(_Replica):
    """Reads its share of Kafka's partitions, and publishes results."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        torch.set_num_threads(1)
        broker, editions = Broker(settings), Editions(self.store, self.device)
        consumer = EventConsumer(broker, self.store, editions, Fetcher(settings.allow))
        self.background.keep_doing("consume", consumer.step, then=consumer.close)
        self.background.keep_doing("announce", Announcer(broker, self.store).step, 0.2)
        self.background.keep_doing("forget", editions.forget_erased, _FORGET_S)


class Renderer(_Replica):
    """Requests for the same preview share one render."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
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
                await asyncio.to_thread(ensure_preview, self.store.library, key)
        finally:
            del self._running[key]


class Detector(_Replica):
    """The HTTP routes, the model and the history encoder. The read path makes no hop to another deployment."""

    def __init__(self, settings: Settings, access: Access, renderer: Any, *_others: Any) -> None:
        super().__init__(settings)
        self._renderer = renderer
        torch.set_num_threads(1)  # Requests run side by side, and each is too small to split.
        self._service = Service(settings, access, self.store, Editions(self.store, self.device), self._render)
        self._service.catch_up()
        self.background.keep_doing("index", self._service.catch_up, 0.25)
        self.background.keep_doing("growth", self._service.grow_indexes, 1)
        self.background.keep_doing("forget", self._service.editions.forget_erased, _FORGET_S)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def _render(self, key: PreviewKey) -> None:
        if cause := await self._renderer.render.remote(key):
            raise InputError(key.content, cause)

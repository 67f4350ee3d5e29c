"""Render a preview once, from the service's own copy of the video."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass

from reelpick.media import isolation
from reelpick.media.preview import RENDERER_VERSION, render_preview
from reelpick.pipelines.telemetry import STAGES
from reelpick.schemas.errors import OverloadError
from reelpick.schemas.limits import MAX_WAITING_RENDERS
from reelpick.schemas.results import PreviewFormat
from reelpick.storage.database import OUTAGES
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

_RENDERS_AT_ONCE = 2


@dataclass(frozen=True)
class PreviewKey:
    content: str
    start_ms: int
    end_ms: int
    format: PreviewFormat

    @property
    def name(self) -> str:
        return f"preview-{RENDERER_VERSION}-{self.start_ms}-{self.end_ms}.{self.format}"


class RenderQueue:
    """Requests for the same preview share one render."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[PreviewKey, asyncio.Task[bytes]] = {}
        self._slots = asyncio.Semaphore(_RENDERS_AT_ONCE)

    async def render(self, key: PreviewKey) -> bytes:
        if key not in self._running:
            if len(self._running) >= MAX_WAITING_RENDERS:
                raise OverloadError(f"{MAX_WAITING_RENDERS} previews are waiting to be rendered", 5)
            self._running[key] = asyncio.create_task(self._in_turn(key))
        return await asyncio.shield(self._running[key])  # One viewer leaving must not cancel it for the rest.

    async def _in_turn(self, key: PreviewKey) -> bytes:
        try:
            async with self._slots:
                return await asyncio.to_thread(self._render, key)
        finally:
            del self._running[key]

    def _render(self, key: PreviewKey) -> bytes:
        with suppress(FileNotFoundError):
            return self._store.library.read(key.content, key.name)
        with STAGES.labels("render").time(), self._store.library.source(key.content) as source:
            data = isolation.call(render_preview, source, key.start_ms / 1000, key.end_ms / 1000, key.format)
        try:
            self._store.previews.keep(key.content, key.name, data)
        except (OSError, *OUTAGES) as error:  # The viewer still gets it.
            log.warning("preview was not kept", extra={"reason": str(error)})
        return data

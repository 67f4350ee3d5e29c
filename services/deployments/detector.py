"""The HTTP routes, the model and the history encoder. The read path makes no hop to another deployment."""

from typing import Any

import torch
from fastapi import FastAPI
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.previews import PreviewKey
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.app import create_app
from reelpick.services.context import Service
from reelpick.services.deployments.replica import FORGET_S, Replica


class Detector(Replica):
    def __init__(self, settings: Settings, access: Access, renderer: Any, *_others: Any) -> None:
        super().__init__(settings)
        self._renderer = renderer
        torch.set_num_threads(1)  # Requests run side by side, and each is too small to split.
        self._service = Service(settings, access, self.store, Editions(self.store, self.device), self._render)
        self._service.catch_up()
        self.background.keep_doing("index", self._service.catch_up, 0.25)
        self.background.keep_doing("growth", self._service.grow_indexes, 1)
        self.background.keep_doing("forget", self._service.editions.forget_erased, FORGET_S)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def _render(self, key: PreviewKey) -> bytes:
        try:
            outcome: bytes | Exception = await self._renderer.render.remote(key)
        except (RayError, RayServeException) as error:
            raise OSError("no renderer answered") from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

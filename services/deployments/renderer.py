"""Renders previews, away from the replicas that answer requests."""

from reelpick.media.isolation import start_decoder
from reelpick.pipelines.previews import PreviewKey, RenderQueue
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.settings import Settings
from reelpick.services.deployments.replica import Replica


class Renderer(Replica):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        start_decoder()
        self._queue = RenderQueue(self.store)

    async def render(self, key: PreviewKey) -> bytes | ReelpickError | OSError:
        """A refusal is returned, since Serve would log one that was raised as a failure."""
        try:
            return await self._queue.render(key)
        except (ReelpickError, OSError) as error:
            return error

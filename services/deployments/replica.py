"""What every replica does. Without a share of a GPU it imports no torch, which a renderer has no use for."""

import asyncio
import gc
import logging
from functools import partial

import ray
from ray import serve

from reelpick.schemas.errors import DeviceLostError
from reelpick.schemas.settings import Settings
from reelpick.services import metrics
from reelpick.services.background import Background, log_as_json
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

DRAIN_S = 10.0
FORGET_S = 5.0


class Replica:
    def __init__(self, settings: Settings) -> None:
        log_as_json(settings.log_level)
        self.background, self.store = Background(), Store(settings)
        self.device = _device_of_share() if ray.get_gpu_ids() else "cpu"
        gc.freeze()  # A full collection over all that torch and Ray define would stall the replica.
        context = serve.get_replica_context()
        report = partial(metrics.report, self.store, f"{context.deployment}-{context.replica_id.unique_id}")
        self.background.keep_doing("metrics", report, metrics.REPORT_EVERY_S)

    async def check_health(self) -> None:
        """Serve calls this every few seconds, and replaces a replica for which it keeps raising."""
        if self.device != "cpu":
            await asyncio.to_thread(self.check_gpu)  # It waits for the GPU's queue, and requests must not.
        self.background.check()

    def check_gpu(self) -> None:
        """Take no more work if the GPU is lost. Any torch call may have been the one that met the error."""
        from reelpick.models.device import check_device

        try:
            check_device(self.device)
        except DeviceLostError as error:
            self.background.halt(error)

    def __del__(self) -> None:
        """Serve calls this once the replica's requests are answered."""
        self.background.drain(DRAIN_S)


def _device_of_share() -> str:
    """Return the device of a replica that holds a share of a GPU. It does not start on a GPU that it cannot use."""
    from reelpick.models.device import check_device, has_nvidia_driver

    try:
        check_device("cuda")
    except DeviceLostError as error:
        if has_nvidia_driver():
            raise DeviceLostError(f"{error} (torch needs CUDA, and NVIDIA's driver 580 or later)") from error
        log.error("replica runs on the CPU: Ray counts a GPU on this node, which has no NVIDIA driver")
        return "cpu"
    return "cuda"

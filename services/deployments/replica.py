"""What every replica does. It imports no torch, which a renderer has no use for."""

import gc
from functools import partial

import ray
from ray import serve

from reelpick.schemas.settings import Settings
from reelpick.services import metrics
from reelpick.services.background import Background, log_as_json
from reelpick.storage.store import Store

DRAIN_S = 10.0
FORGET_S = 5.0


class Replica:
    def __init__(self, settings: Settings) -> None:
        log_as_json(settings.log_level)
        self.background, self.store = Background(), Store(settings)
        gc.freeze()  # A full collection over all that torch and Ray define would stall the replica.
        context = serve.get_replica_context()
        report = partial(metrics.report, self.store, f"{context.deployment}-{context.replica_id.unique_id}")
        self.background.keep_doing("metrics", report, metrics.REPORT_EVERY_S)

    @property
    def device(self) -> str:
        import torch

        return "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"

    def __del__(self) -> None:
        """Serve calls this once the replica's requests are answered."""
        self.background.drain(DRAIN_S)

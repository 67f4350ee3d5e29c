"""The Ray Serve application. A Serve config names `reelpick.services.application:build`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import ray
import torch
from ray import serve
from ray.serve.config import BackpressureConfig

from reelpick.models.backbone import gpu_share
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.limits import MAX_ONGOING_REQUESTS, MAX_QUEUED_REQUESTS
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.deployments.consumer import Consumer
from reelpick.services.deployments.detector import Detector
from reelpick.services.deployments.extractor import Extractor
from reelpick.services.deployments.renderer import Renderer
from reelpick.services.deployments.replica import DRAIN_S
from reelpick.services.scaling import by_backlog
from reelpick.services.startup import prepare

QUIET = {"log_level": "WARNING", "enable_access_log": False}
_HEALTH_CHECK_EVERY_S = 2  # Serve replaces a replica after three failures, and sends it requests until then.
_SCALING = {"upscale_delay_s": 5, "downscale_delay_s": 300, "metrics_interval_s": 2, "look_back_period_s": 10}


def build(args: Mapping[str, Any]) -> Any:
    """`args` are the options of `reelpick serve`, with underscores. Variables supply the rest."""
    if unknown := set(args) - {option.name for option in fields(Settings)}:
        raise ReelpickError(f"unknown options in the Serve config's args: {', '.join(sorted(unknown))}")
    settings = Settings.read(args).with_absolute_paths()
    return bind(settings, prepare(settings, may_make_data=False))


def bind(settings: Settings, access: Access) -> Any:
    """No deployment reserves CPUs, so that any number of them fits on a small machine."""

    def deploy(kind: type, gpus: float, **count: Any) -> Any:
        return serve.deployment(
            kind,
            max_ongoing_requests=MAX_ONGOING_REQUESTS,
            max_queued_requests=MAX_QUEUED_REQUESTS,
            backpressure_config=BackpressureConfig(retry_after_s=1),
            ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
            graceful_shutdown_wait_loop_s=0.2,
            graceful_shutdown_timeout_s=3 * DRAIN_S,
            health_check_period_s=_HEALTH_CHECK_EVERY_S,
            logging_config=QUIET,
            **count,
        )

    least, most, gpus = settings.extractors, max(settings.extractors, settings.max_extractors), settings.extractor_gpus
    if gpus < 0:
        gpus = gpu_share(most, _gpus_beside_extractors(settings)) if torch.cuda.is_available() else 0
    scaling = _SCALING | {"min_replicas": least, "max_replicas": most, "policy": {"policy_function": by_backlog}}
    count: dict[str, Any] = {"autoscaling_config": scaling} if most > least else {"num_replicas": least}
    others = [deploy(Renderer, 0, num_replicas=settings.renderers), deploy(Extractor, gpus, **count)]
    if settings.kafka:
        others.append(deploy(Consumer, settings.consumer_gpus, num_replicas=settings.consumers))
    detector = deploy(serve.ingress()(Detector), settings.detector_gpus, num_replicas=settings.detectors)
    return detector.bind(settings, access, *(deployment.bind(settings) for deployment in others))


def require_gpus(settings: Settings) -> None:
    """Refuse shares that a Ray which cannot grow does not have. It would wait for them for ever."""
    wanted = settings.extractors * max(settings.extractor_gpus, 0) + _gpus_beside_extractors(settings)
    if round(wanted, 4) > (gpus := ray.cluster_resources().get("GPU", 0)):
        raise ReelpickError(f"the replicas' shares of a GPU add up to {wanted:g}, and this machine has {gpus:g} GPUs")


def _gpus_beside_extractors(settings: Settings) -> float:
    consumers = settings.consumers if settings.kafka else 0
    return settings.detectors * settings.detector_gpus + consumers * settings.consumer_gpus

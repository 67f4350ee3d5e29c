"""Spread extraction and training over Ray. Import this only after `isolate_ray`."""

import math
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import ray
import ray.train
import ray.train.torch
import torch
from ray.util import ActorPool
from tqdm import tqdm

from reelpick.media.threads import usable_cores
from reelpick.models.backbone import gpu_share
from reelpick.pipelines.cache import cached_features
from reelpick.pipelines.extract import Progress
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.several import each_features
from reelpick.pipelines.supervisor import RayFaultError, summary_of
from reelpick.pipelines.training.learner import Team
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.presets import Preset

_MOST_FAILURES = 3
_PAGE = 16  # Videos that a worker is given at a time.
_LOG = "progress.log"

Task = Callable[[Team, Callable[[str], object]], object]  # Given its place in the team, and a way to tell the user.


class _Warmer:
    def __init__(self, preset: Preset, on_gpu: bool, threads: int, cache: Path) -> None:
        self._extractor, self._cache = open_extractor(preset, "cuda" if on_gpu else "cpu", threads), cache

    def warm(self, paths: Sequence[Path]) -> int:
        """A file that cannot be used is reported when its features are asked for."""

        def features(path: Path, progress: Progress) -> VideoFeatures:
            return cached_features(self._extractor, path, self._cache, progress)

        return sum(1 for _ in each_features(features, paths, self._extractor.videos_at_once))


def warm_cache(paths: Sequence[Path], preset: Preset, cache: Path, workers: int, on_gpu: bool) -> None:
    """Extract the features of many videos into the cache."""
    options = {
        "num_cpus": 0,
        "num_gpus": gpu_share(workers) if on_gpu else 0,
        "max_restarts": -1,
        "max_task_retries": 1,
    }
    threads = max(1, usable_cores() // workers)
    actors = [ray.remote(**options)(_Warmer).remote(preset, on_gpu, threads, cache.absolute()) for _ in range(workers)]
    size = min(_PAGE, math.ceil(len(paths) / workers))
    pages = [[path.absolute() for path in paths[at : at + size]] for at in range(0, len(paths), size)]
    with tqdm(total=len(paths), unit="video", delay=1, leave=False, disable=None) as bar:
        for count in ActorPool(actors).map_unordered(lambda actor, page: actor.warm.remote(page), pages):
            bar.update(count)
    for actor in actors:
        ray.kill(actor)


class _TorchTrainer(ray.train.torch.TorchTrainer):
    def _create_default_callbacks(self) -> list[object]:
        """A private Ray needs no cleaning up after, and without a dashboard the cleaner takes 12 s to stop."""
        return [
            each for each in super()._create_default_callbacks() if "PlacementGroupCleaner" not in type(each).__name__
        ]


def run_on_ray(task: Task, work: Path, workers: int, on_gpu: bool) -> None:
    """Each worker does the task. If one dies, all start it again."""
    if on_gpu and workers > torch.cuda.device_count():
        raise ReelpickError(f"--workers {workers} needs as many GPUs, and there are {torch.cuda.device_count()}")
    trainer = _TorchTrainer(
        _work,
        train_loop_config={"task": task, "log": work / _LOG, "threads": max(1, usable_cores() // workers)},
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=on_gpu, resources_per_worker={"CPU": 0.01, "GPU": int(on_gpu)}
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # Ray would resume an earlier run of the same name, in silence.
            storage_path=str(work / "ray"),
            failure_config=ray.train.FailureConfig(max_failures=_MOST_FAILURES),
        ),
    )
    with _showing(work / _LOG):
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            cause = summary_of(next(iter(error.worker_failures.values()), error))
            raise ReelpickError(f"training failed {_MOST_FAILURES + 1} times: {cause}") from error
        except ray.train.ControllerError as error:
            raise RayFaultError(f"Ray Train has failed ({summary_of(error.controller_failure)})") from error


@contextmanager
def _showing(log: Path) -> Iterator[None]:
    """Print the lines that the first worker adds to a file. Ray's own relay would bury them among its own."""
    done = threading.Event()

    def follow() -> None:
        with log.open() as file:
            while not done.wait(0.2):
                print(file.read(), end="", flush=True)
            print(file.read(), end="", flush=True)

    log.touch()
    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _work(config: dict) -> None:
    torch.set_num_threads(config["threads"])
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), str(ray.train.torch.get_device()))
    with config["log"].open("a", 1) as log:
        config["task"](team, partial(print, file=log))

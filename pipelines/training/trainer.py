"""From labels and videos to a model's folder."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from reelpick.models.backbone import choose_device
from reelpick.pipelines.cache import cached_features, is_cached
from reelpick.pipelines.datasets import read_labels, split_by_user
from reelpick.pipelines.datasets.stored import read_stored, stored_materials
from reelpick.pipelines.extract import Progress
from reelpick.pipelines.extractors import equivalent_specs, locate, open_extractor, pin
from reelpick.pipelines.local_ray import isolate_ray, local_ray
from reelpick.pipelines.materials import Materials, find_videos, list_videos
from reelpick.pipelines.supervisor import Supervisor
from reelpick.pipelines.training.epochs import Run, fit
from reelpick.pipelines.training.learner import Team
from reelpick.pipelines.training.shards import write_shard
from reelpick.pipelines.training.workspace import workspace
from reelpick.schemas.architectures import Design
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.presets import Preset
from reelpick.storage.model_folder import is_model, save_model
from reelpick.storage.store import Store


@dataclass(frozen=True)
class Sources:
    labels: Path | None = None
    videos: Path | None = None
    validation: Path | None = None  # Else a tenth of the users is held out.
    service: Store | None = None  # In place of labels and videos.
    unlabelled: Path | None = None  # Videos of the dual learner's target category.


@dataclass(frozen=True)
class Plan:
    design: Design
    seed: int = 0
    max_history: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)


class Trainer:
    """Prepares the data once, for any number of models."""

    def __init__(
        self,
        sources: Sources,
        preset: Preset,
        device: str | None,
        cache: Path | None,
        workers: int,
        supervisor: Supervisor | None = None,
    ) -> None:
        """The `supervisor` is told if Ray dies."""
        self._supervisor = supervisor
        if sources.service:
            preset = replace(preset, stored_version=sources.service.registry.live().spec.extractor)
        self._preset, self._located = pin(preset), locate(preset)
        self._extractor = open_extractor(self._located, "cpu")
        self.spec, self.equivalent_specs = self._extractor.spec, equivalent_specs(self._extractor)
        self._on_gpu, self._workers = choose_device(device).type == "cuda", workers
        self._cache = cache and cache.absolute()
        self._unlabelled = list_videos(sources.unlabelled) if sources.unlabelled else []
        if sources.unlabelled and not self._unlabelled:
            raise InputError(sources.unlabelled, "the folder has no videos")
        held_out = read_labels(sources.validation) if sources.validation else None
        if sources.service:
            if sources.service.registry.live().spec != self.spec:
                raise ReelpickError(
                    "the service's features come from another extractor: leave out --preset and --backbone"
                )
            data, paths = read_stored(sources.service)
            self._videos = self._unlabelled
        elif sources.labels and sources.videos:
            data = read_labels(sources.labels, "train")
            paths = find_videos(sources.videos, data, *filter(None, [held_out]))
            self._videos = [*paths.values(), *self._unlabelled]
        else:
            raise ReelpickError("give labels with --videos, or else a service's --data")
        self.training, self.validation = (data, held_out) if held_out else split_by_user(data)
        users = [{example.user_id for example in part.examples} for part in (self.training, self.validation)]
        if sources.validation and (shared := users[0] & users[1]):
            raise InputError(sources.validation, f"user {min(shared)!r} is in the training data too")
        if not all(any(e.video_id in paths for e in part.examples) for part in (self.training, self.validation)):
            raise ReelpickError("training and validation each need a user whose target video is there")
        self.materials = (
            stored_materials(sources.service, paths, self.spec)
            if sources.service
            else Materials(paths, self.features, self._extractor.videos_at_once)
        )

    @contextmanager
    def prepared(self, near: Path) -> Iterator[None]:
        """Start Ray and write the shards, in a temporary folder on the same disk as `near`."""
        with workspace(near) as self._work:
            self._cache = self._cache or self._work / "cache"
            isolate_ray(self._work / "ray")
            with local_ray(dashboard_port=0, show_logs=False, supervisor=self._supervisor):
                self._write_shards(self._cache)
                yield

    def train(self, plans: Mapping[Path, Plan]) -> None:
        """Write a model into each folder, in turn, with one start of the workers."""
        from reelpick.pipelines.training.on_ray import run_on_ray

        with tempfile.TemporaryDirectory(dir=self._work) as folder:
            runs = {}
            for number, (out, plan) in enumerate(plans.items()):
                work, curves = Path(folder, str(number)), out.absolute() / "curves"
                work.mkdir()
                runs[out.absolute()] = Run(
                    plan.design, self.spec, self._work, work, curves, plan.seed, plan.max_history, plan.changes
                )
            run_on_ray(
                partial(_train_each, runs, self._preset, self._counts), Path(folder), self._workers, self._on_gpu
            )
        if not all(map(is_model, plans)):
            raise ReelpickError("the loss stopped being a number in the first epoch: lower --learning-rate")

    def features(self, path: Path, progress: Progress | None = None) -> VideoFeatures:
        return cached_features(self._extractor, path, self._cache, progress)

    def _write_shards(self, cache: Path) -> None:
        from reelpick.pipelines.training.on_ray import warm_cache

        # One worker on a CPU would do what this process does below.
        shared_out = self._videos if self._on_gpu or self._workers > 1 else []
        if cold := [path for path in shared_out if not is_cached(self._extractor, path, cache)]:
            warm_cache(cold, self._located, cache, self._workers, self._on_gpu)
        unlabelled = map(self.features, self._unlabelled)
        self._counts: Sequence[int] = [
            write_shard(self._work / "training", self.training, self.materials, unlabelled),
            write_shard(self._work / "validation", self.validation, self.materials),
        ]
        if not all(self._counts):
            raise ReelpickError("training and validation each need a highlight inside a video that can be read")


def _train_each(
    runs: dict[Path, Run], preset: Preset, counts: Sequence[int], team: Team, say: Callable[[str], object]
) -> None:
    for out, run in [(out, run) for out, run in runs.items() if not is_model(out)]:
        if len(runs) > 1 and team.rank == 0:
            say(f"training {out.name}")
        fit(run, team, say)
        if team.rank == 0 and (run.work / "best.safetensors").exists():
            metrics = json.loads((run.work / "progress.json").read_text())
            metrics |= {"seed": run.seed, "max_history": run.max_history, "examples": counts, "device": team.device}
            save_model(out, run.work / "best.safetensors", run.design, run.spec, preset, metrics)
            shutil.rmtree(run.work)

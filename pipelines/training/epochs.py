"""The epochs of a training run: validation, early stopping, curves and checkpoints."""

import json
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tensorboardX import SummaryWriter

from reelpick.models.factory import build_model
from reelpick.pipelines.training.batches import deal
from reelpick.pipelines.training.learner import Learner, Team
from reelpick.pipelines.training.shards import Shard
from reelpick.schemas.architectures import Design
from reelpick.schemas.features import FeatureSpec
from reelpick.storage.files import replacing

_PRIMING_EXAMPLES, _PRIMING_GIFS = 2000, 10
_REPORT_EVERY_S = 10.0


@dataclass(frozen=True)
class Run:
    design: Design
    spec: FeatureSpec
    shards: Path  # Holds `training` and `validation`.
    work: Path  # Receives checkpoints, `best.safetensors` and `progress.json`.
    curves: Path
    seed: int = 0
    max_history: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # To the architecture's recipe.


@dataclass
class Progress:
    epochs: int = 0
    best_epoch: int = 0
    validation_map: float = -math.inf
    losses: list[float] = field(default_factory=list)


def fit(run: Run, team: Team, say: Callable[[str], object] = print) -> Progress:
    """Carry on from the latest checkpoint, if any. Each epoch has its own seed, so a break changes nothing."""
    training, validation = (Shard(run.shards / name, run.spec.width) for name in ("training", "validation"))
    resume = max(run.work.glob("checkpoint-*"), default=None)
    torch.manual_seed(run.seed)
    model = build_model(run.design, run.spec)
    if not resume:
        sample = np.random.default_rng(run.seed).permutation(len(training))[:_PRIMING_EXAMPLES].tolist()
        model.prime(torch.tensor(training.rows([number])[0].gifs[-_PRIMING_GIFS:]).float() for number in sample)
    recipe = replace(model.recipe, **run.changes)
    learner, leads = Learner(model, recipe, team, run.work / "states"), team.rank == 0
    progress = _restore(learner, resume) if resume else Progress()

    with SummaryWriter(str(run.curves), write_to_disk=leads) as curves:

        def validate() -> None:
            value = learner.validate(validation)
            curves.add_scalar("validation/mAP", value, progress.epochs)
            if value > progress.validation_map:
                progress.validation_map, progress.best_epoch = value, progress.epochs
                if leads:
                    with replacing(run.work / "best.safetensors") as partial:
                        save_file(model.state_dict(), partial)
            if leads:
                say(f"epoch {progress.epochs}: validation mAP {value:.1f}")

        if model.works_untrained and not resume:  # So training can never leave it worse on validation.
            validate()
        while progress.epochs < recipe.epochs and progress.epochs - progress.best_epoch < recipe.patience:
            epoch = progress.epochs
            seed = int(np.random.default_rng([run.seed, epoch]).integers(2**31))
            torch.manual_seed(seed + team.rank)
            for group in learner.optimiser.param_groups:
                group["lr"] = recipe.learning_rate * 0.1 ** (epoch // (recipe.decay_epochs or recipe.epochs))
            batches, losses, reported = deal(training, recipe.batch_size, run.seed, epoch), [], time.monotonic()
            for loss in learner.train(training, batches, seed, run.max_history):
                losses.append(loss)
                curves.add_scalar("training/loss", loss, epoch * len(batches) + len(losses))
                if leads and time.monotonic() - reported > _REPORT_EVERY_S:
                    say(f"epoch {epoch + 1}: batch {len(losses)} of {len(batches)}, loss {np.mean(losses):.3f}")
                    reported = time.monotonic()
            if not math.isfinite(sum(losses)):
                break  # The weights are lost. The best so far stands, if there is one.
            progress.epochs += 1
            progress.losses.append(float(np.mean(losses)))
            validate()
            if leads:
                _store(learner, progress, run.work)
    if leads:
        (run.work / "progress.json").write_text(json.dumps(asdict(progress) | {"recipe": asdict(recipe)}))
    return progress


def _store(learner: Learner, progress: Progress, work: Path) -> None:
    """Ray Train's own checkpoints count only once it has heard of them, which can be epochs later."""
    folder, older = work / "unfinished", list(work.glob("checkpoint-*"))
    folder.mkdir(exist_ok=True)
    moments = learner.optimiser.state_dict()["state"]
    flat = {f"{index}.{name}": value for index, state in moments.items() for name, value in state.items()}
    save_file(learner.model.state_dict(), folder / "weights.safetensors")
    save_file(flat, folder / "optimiser.safetensors")
    (folder / "progress.json").write_text(json.dumps(asdict(progress)))
    folder.rename(work / f"checkpoint-{progress.epochs:09}")
    for checkpoint in older:
        shutil.rmtree(checkpoint)


def _restore(learner: Learner, folder: Path) -> Progress:
    learner.model.load_state_dict(load_file(folder / "weights.safetensors"))
    whole = learner.optimiser.state_dict()
    for key, value in load_file(folder / "optimiser.safetensors").items():
        index, name = key.split(".")
        whole["state"].setdefault(int(index), {})[name] = value.clone()
    learner.optimiser.load_state_dict(whole)
    return Progress(**json.loads((folder / "progress.json").read_text()))

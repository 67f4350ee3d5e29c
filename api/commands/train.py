"""Train a model on Ray Train, from labelled videos or from a service's own GIFs."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from reelpick.commands.common import add_feature_arguments, report_gaps, whole_number
from reelpick.commands.process import run_supervised
from reelpick.schemas.architectures import ARCHITECTURES, Design
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.paths import local_path
from reelpick.schemas.presets import choose_preset
from reelpick.schemas.settings import Settings

if TYPE_CHECKING:
    from reelpick.pipelines.supervisor import Supervisor
    from reelpick.pipelines.training.trainer import Sources, Trainer

_RECIPE = ("epochs", "patience", "batch_size", "learning_rate")

Command = Callable[[argparse.Namespace], int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", nargs="?", type=local_path, metavar="LABELS", help="a CSV of GIFs, or a data set's file or folder")
    add("--videos", type=local_path, metavar="DIR", help="files named by their ids")
    add("--data", metavar="DIR", help="a service's data folder, in place of labels and videos")
    add("--database", metavar="URL", help="with --files, in place of --data")
    add("--files", metavar="URI")
    add("--out", type=local_path, required=True, metavar="MODEL", help="the folder to write")
    add("--arch", choices=ARCHITECTURES, default="default", metavar="NAME", help=", ".join(ARCHITECTURES))
    add("--fixed-affine", action="store_true", help="H-FCSN with gamma = 1 and delta = 0")
    add("--without", nargs="+", default=(), metavar="PART", help="leave parts of the default model out")
    add("--max-history", type=whole_number(0), metavar="N", help="train on each user's latest N GIFs only")
    add("--unlabelled", type=local_path, metavar="DIR", help="videos of the category that `--arch dual` transfers to")
    add_training_arguments(parser)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--validation", type=local_path, metavar="LABELS", help="for early stopping (default: a tenth of the users)")
    add("--scale", type=float, default=1.0, help="of the papers' layer widths (default: 1)")
    add("--workers", type=whole_number(1), default=1, metavar="N", help="each takes a GPU where there are any")
    add("--seed", type=whole_number(0), default=0)
    add("--epochs", type=whole_number(1), metavar="N", help="at most; each architecture has its own defaults")
    add("--patience", type=whole_number(1), metavar="N", help="epochs without gain before stopping")
    add("--batch-size", type=whole_number(1), metavar="N", help="over all workers")
    add("--learning-rate", type=float, metavar="RATE")
    add_feature_arguments(parser)


def recipe_changes(options: argparse.Namespace) -> dict[str, Any]:
    if options.learning_rate is not None and not 0 < options.learning_rate < math.inf:
        raise ReelpickError(f"--learning-rate must be above 0, not {options.learning_rate}")
    return {name: value for name in _RECIPE if (value := getattr(options, name)) is not None}


def trainer_from(options: argparse.Namespace, sources: "Sources") -> "Trainer":
    from reelpick.pipelines.cache import choose_cache
    from reelpick.pipelines.training.trainer import Trainer

    usual = sources.service.registry.live().preset if sources.service else "default"
    preset = choose_preset(options.preset or usual, options.backbone)
    return Trainer(sources, preset, options.device, choose_cache(options.cache), options.workers, options.supervisor)


def run_training(command: Command, options: argparse.Namespace) -> int:
    """Supervise a command that trains into `options.out`, and remove the users' data that a killed attempt left."""
    from reelpick.pipelines.training.workspace import remove_abandoned

    try:
        return run_supervised(partial(_attempt, command, options))
    finally:
        with suppress(OSError):  # The attempt has said what is wrong with the folder.
            remove_abandoned(options.out)


def _attempt(command: Command, options: argparse.Namespace, supervisor: "Supervisor") -> int:
    options.supervisor = supervisor  # For `trainer_from`.
    return command(options)


def run(options: argparse.Namespace) -> int:
    from reelpick.models.factory import check_design
    from reelpick.pipelines.training.trainer import Plan, Sources
    from reelpick.storage.model_folder import is_model, read_card
    from reelpick.storage.store import Store

    design = Design(options.arch, options.scale, options.fixed_affine, tuple(options.without))
    check_design(design)
    if (options.arch == "dual") != (options.unlabelled is not None):
        raise ReelpickError("--arch dual and --unlabelled go together")
    from_service = options.data or options.database
    if from_service and (options.labels or options.videos or options.validation):
        raise ReelpickError("--data takes the place of labels, --videos and --validation")
    if is_model(options.out) or options.out.is_file():
        raise InputError(options.out, "exists already: choose another --out, or remove it")
    plan = Plan(design, options.seed, options.max_history, recipe_changes(options))
    place = Settings(data=options.data or "", database=options.database or "", files=options.files or "")
    service = Store.existing(place) if from_service else None
    sources = Sources(options.labels, options.videos, options.validation, service, options.unlabelled)
    trainer = trainer_from(options, sources)
    with trainer.prepared(options.out):
        status = report_gaps(trainer.materials.unreadable, trainer.training, trainer.validation)
        trainer.train({options.out: plan})
    metrics = read_card(options.out).metrics
    print(f"{options.out}: validation mAP {metrics['validation_map']:.1f}, from epoch {metrics['best_epoch']}")
    return status

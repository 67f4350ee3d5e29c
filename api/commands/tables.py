"""Train and evaluate every model in tables 1 to 4 of Rochan et al. (2020), and print those tables."""

import argparse

from reelpick.commands.common import report_gaps
from reelpick.commands.train import add_training_arguments, recipe_changes, trainer_from
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.paths import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("training", type=local_path, metavar="TRAINING.csv")
    add("testing", type=local_path, metavar="TESTING.csv")
    add("--videos", type=local_path, required=True, metavar="DIR", help="files named by their ids")
    add("--out", type=local_path, required=True, metavar="DIR", help="for the models; those there already are reused")
    add("--summe", type=local_path, metavar="DIR", help="SumMe's labels, for table 4")
    add("--summe-videos", type=local_path, metavar="DIR")
    add_training_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from reelpick.pipelines.datasets import read_labels
    from reelpick.pipelines.training.paper_tables import PaperTables
    from reelpick.pipelines.training.trainer import Plan, Sources
    from reelpick.schemas.architectures import Design

    if bool(options.summe) != bool(options.summe_videos):
        raise ReelpickError("--summe and --summe-videos go together")
    trainer = trainer_from(options, Sources(options.training, options.videos, options.validation))
    plan = Plan(Design("fcsn", options.scale), options.seed, None, recipe_changes(options))
    summe = (options.summe, options.summe_videos) if options.summe else None
    tables = PaperTables(trainer, plan, options.out, (options.testing, options.videos), summe)
    with trainer.prepared(options.out):
        print(tables.make())
    unreadable = [*trainer.materials.unreadable, *tables.unreadable.values()]
    return report_gaps(unreadable, trainer.training, trainer.validation, read_labels(options.testing))

"""Train and score models on a taste benchmark: real footage and simulated users, in PHD-GIFs' layout. It starts Ray.

Each model is `untrained`, `default`, `default:PART` to leave a part out, or `ARCH:SCALE`.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from reelpick.pipelines.cache import choose_cache
from reelpick.pipelines.datasets import read_labels
from reelpick.pipelines.evaluate import evaluate
from reelpick.pipelines.materials import Materials, find_videos
from reelpick.pipelines.predict import predict
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.training.trainer import Plan, Sources, Trainer
from reelpick.schemas.architectures import Design
from reelpick.schemas.presets import PRESETS
from reelpick.storage.model_folder import read_card


def design_of(name: str) -> Design:
    arch, _, detail = name.partition(":")
    return Design(without=tuple(filter(None, [detail]))) if arch == "default" else Design(arch, float(detail or 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with `videos` and the CSV files")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--split", choices=("testing", "validation"), default="testing")
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--learning-rate", type=float)
    options = parser.parse_args()
    folder, videos = options.folder, options.folder / "videos"
    changes = {name: value for name in ("epochs", "learning_rate") if (value := getattr(options, name))}
    with ExitStack() as stack:
        out, unlabelled = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        # There are no categories here, so the dual learner's unlabelled videos are some of those it trains on.
        for path in list(find_videos(videos, read_labels(folder / "training.csv")).values())[:20]:
            (unlabelled / path.name).symlink_to(path.absolute())
        dual = any(name.startswith("dual") for name in options.models)
        sources = Sources(
            folder / "training.csv", videos, folder / "validation.csv", None, unlabelled if dual else None
        )
        trainer = Trainer(sources, PRESETS[options.preset], None, choose_cache(True), workers=1)
        stack.enter_context(trainer.prepared(out))
        for number, name in enumerate(options.models):
            model, start = None if name == "untrained" else Path(out, str(number)), time.perf_counter()
            if model:
                trainer.train({model: Plan(design_of(name), changes=changes)})
            epoch = read_card(model).metrics["best_epoch"] if model else 0
            row, scorer = [name, str(epoch), f"{time.perf_counter() - start:.0f} s"], Scorer.load(model, trainer.spec)
            for file in (f"{options.split}.csv", f"{options.split}_new_tastes.csv"):
                data = read_labels(folder / file)
                materials = Materials(find_videos(videos, data), trainer.features)
                figure = evaluate(data, predict(data, materials, scorer)).metrics["map"]
                row.append(f"{figure.value:.1f} ({figure.low:.1f} to {figure.high:.1f})")
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

"""Training throughput against a plain loop, and scoring from stored states against a full forward pass.

The features are random, since neither time depends on their values.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from timing import times_s
from torch.nn import functional

from reelpick.models.base import Histories, Videos
from reelpick.models.factory import build_model
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.materials import Materials
from reelpick.pipelines.training.batches import deal, load_batch
from reelpick.pipelines.training.learner import Learner, Team
from reelpick.pipelines.training.shards import Shard, write_shard
from reelpick.schemas.architectures import Design
from reelpick.schemas.examples import Cut, DataSet, Example
from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import choose_preset
from reelpick.storage.formats import dump_state, load_state

WIDTH, VIDEOS = 768, 256
CPU = torch.device("cpu")


def make_shard(folder: Path) -> tuple[Shard, FeatureSpec]:
    """Each example has a video of its own, of 1 to 5 minutes, and 4 to 26 GIFs."""
    random, extractor = np.random.default_rng(0), open_extractor(choose_preset("default", f"imported:{WIDTH}:0.5"))
    paths, examples = {str(number): folder / f"{number}.npy" for number in range(VIDEOS)}, []
    for name, path in paths.items():
        np.save(path, random.normal(size=(random.integers(120, 600), WIDTH)).astype(np.float16))
        history = [Cut(str(other), 10, 13) for other in random.integers(VIDEOS, size=random.integers(4, 27))]
        examples.append(Example(name, name, [(20, 23)], history=history))
    write_shard(folder / "shard", DataSet("gifs", examples), Materials(paths, extractor.extract))
    return Shard(folder / "shard", WIDTH), extractor.spec


def throughput(arch: str, shard: Shard, spec: FeatureSpec, plain_steps: int, epochs: int) -> None:
    model = build_model(Design(arch), spec)
    optimiser = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 1e-4)
    singles = [load_batch(shard, [number], CPU) for number in range(plain_steps + 2)]  # Already in memory.
    for index, batch in enumerate(singles):
        if index == 2:
            start = time.perf_counter()
        optimiser.zero_grad()
        model.loss(batch).sum().backward()
        optimiser.step()
    plain = plain_steps / (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as states:
        learner, times = Learner(model, model.recipe, Team(), Path(states)), []
        for epoch in range(epochs):
            start = time.perf_counter()
            list(learner.train(shard, deal(shard, model.recipe.batch_size, 0, epoch), epoch, None))
            times.append(time.perf_counter() - start)
    for name, spent in {f"all {epochs} epochs": times, "the first": times[:1], "the rest": times[1:]}.items():
        ours = len(shard) / statistics.mean(spent)
        print(f"{arch}, {name}: {ours:.1f} videos a second against {plain:.1f}, {ours / plain:.1f}x", flush=True)


def median_s(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(times_s(work, repeats=repeats))


@torch.inference_mode()
def stored_scoring() -> None:
    model = build_model(Design("adaptive-h-fcsn"), FeatureSpec("c3d", 8192, 0.5)).eval()
    steps, gifs = (functional.normalize(torch.rand(1, count, 8192), dim=2) for count in (372, 10))
    videos = Videos(steps, torch.zeros(1, 372, 5), torch.ones(1, 372, dtype=torch.bool))
    histories = Histories(gifs, torch.ones(1, 10, dtype=torch.bool))
    video, user = (
        load_state(dump_state(state)) for state in (model.encode_video(videos), model.encode_history(histories))
    )
    gap = (model(videos, histories) - model.score(video, user)).abs().max()
    full, stored = median_s(lambda: model(videos, histories), 15), median_s(lambda: model.score(video, user), 2000)
    print(f"scoring: {stored * 1e6:.0f} us against {full * 1e3:.0f} ms, {full / stored:.0f}x, differing by {gap:.0e}")


def main() -> None:
    stored_scoring()
    with tempfile.TemporaryDirectory() as folder:
        shard, spec = make_shard(Path(folder))
        throughput("adaptive-h-fcsn", shard, spec, 16, 2)
        throughput("default", shard, spec, 200, 10)


if __name__ == "__main__":
    main()

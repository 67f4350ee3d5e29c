"""The dual learner against source-only training, on a category that has no labels.

The footage is real and the labels are simulated. A video of a category is two clips of that activity, which are its
highlights, among four of background activities. Each seed draws its own source, target and background, and is tested
on clips that training never saw.
"""

import argparse
import random
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

import reelpick
from reelpick.models.factory import build_model
from reelpick.pipelines.materials import Materials
from reelpick.pipelines.training.epochs import Run, fit
from reelpick.pipelines.training.learner import Learner, Team
from reelpick.pipelines.training.shards import Shard, write_shard
from reelpick.schemas.architectures import Design
from reelpick.schemas.examples import DataSet, Example

BACKGROUND = 4
# The share of each activity's clips that a part draws on, and its number of videos.
PARTS = {"training": (0, 0.5, 160), "validation": (0.5, 0.7, 12), "testing": (0.7, 1, 40)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a folder of clips for each activity")
    parser.add_argument("--scale", type=float, default=0.25)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    detector, rows = reelpick.Detector("fast"), []
    print("| Seed | Source | Target | Chance | Source only | Dual learner |\n|--:|---|---|--:|--:|--:|")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            source, target = prepare(Path(folder), options.clips, detector, random.Random(seed))
            testing = Shard(Path(folder, "testing"), detector.extractor.spec.width)
            figures = [100 * np.mean([row.labels.mean() for row in testing.rows(range(len(testing)))])]
            for arch in ("set", "dual"):
                design, spec, work = Design(arch, options.scale), detector.extractor.spec, Path(folder, arch)
                work.mkdir()
                changes = {"epochs": options.epochs, "learning_rate": 0.01}
                fit(Run(design, spec, Path(folder), work, work / "curves", seed, None, changes), Team(), say=len)
                model = build_model(design, spec)
                model.load_state_dict(load_file(work / "best.safetensors"))
                figures.append(Learner(model, model.recipe, Team()).validate(testing))
        rows.append(figures)
        print(f"| {seed} | {source} | {target} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)
    print(f"| Mean | | | {' | '.join(f'{statistics.mean(column):.1f}' for column in zip(*rows, strict=True))} |")


def prepare(folder: Path, clips: Path, detector: reelpick.Detector, draw: random.Random) -> tuple[str, str]:
    source, target, *background = draw.sample(sorted(path.name for path in clips.iterdir()), 2 + BACKGROUND)
    pool = {
        name: [detector.features(clip) for clip in sorted((clips / name).iterdir())]
        for name in (source, target, *background)
    }

    def video(category: str, low: float, high: float) -> tuple:
        names = draw.sample([category, category, *background], 2 + BACKGROUND)
        scenes = [draw.choice(pool[n][round(low * len(pool[n])) : round(high * len(pool[n]))]) for n in names]
        edges = np.cumsum([0, *(len(scene.frame_s) for scene in scenes)]) * scenes[0].step_s
        joined = {
            key: np.concatenate([getattr(s, key) for s in scenes]) for key in ("embeddings", "signals", "frame_s")
        }
        answer = [(edges[at], edges[at + 1]) for at, name in enumerate(names) if name == category]
        return replace(scenes[0], duration_s=edges[-1], **joined), answer

    for part, (low, high, count) in PARTS.items():
        videos = {str(n): video(target if part == "testing" else source, low, high) for n in range(count)}
        data = DataSet("gifs", [Example(name, name, answer) for name, (_, answer) in videos.items()])
        materials = Materials({name: name for name in videos}, lambda name, _, videos=videos: videos[name][0])
        unlabelled = [video(target, low, high)[0] for _ in range(count * (part == "training"))]
        write_shard(folder / part, data, materials, unlabelled)
    return source, target


if __name__ == "__main__":
    main()

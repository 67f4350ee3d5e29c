"""Check each CUDA path against the CPU, and time it. It needs no Ray and no download, and runs from a bare checkout.

The backbone has DINOv2-base's shape and random weights. Such features are much alike, so cosines are taken after
their mean is removed. The exit status is 1 if any check fails.
"""

import argparse
import copy
import importlib.util
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from made_up import make_backbone, make_video
from timing import best_s

if importlib.util.find_spec("reelpick") is None:  # Lay the folders out as an install would.
    ROOT, links = Path(__file__).resolve().parents[1], tempfile.TemporaryDirectory()
    Path(links.name, "reelpick").mkdir()
    for source in [
        *ROOT.glob("api/*"),
        *(ROOT / name for name in ("media", "models", "pipelines", "schemas", "storage")),
    ]:
        Path(links.name, "reelpick", source.name).symlink_to(source)
    sys.path.append(links.name)

from gpu_decoder import has_nvdec, samples

from reelpick.media import isolation
from reelpick.media.sampler import sample_frames
from reelpick.media.timeline import read_timeline
from reelpick.models.backbone import load_image_model
from reelpick.models.base import Batch, Histories, Videos
from reelpick.models.factory import build_model
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.several import each_features
from reelpick.schemas.architectures import Design
from reelpick.schemas.presets import PRESETS

verdicts = []


def report(what: str, error: float, most: float, *timing: object) -> None:
    """`timing` is the peer's name, its seconds, and ours."""
    verdicts.append(error <= most)
    speed = (
        f"{timing[0]} | {timing[1] * 1e3:,.1f} | {timing[2] * 1e3:,.1f} | {timing[1] / timing[2]:.1f}x"
        if timing
        else "| | |"
    )
    print(f"| {what} | {error:.1e} | {most:.0e} | {'agrees' if verdicts[-1] else 'DIFFERS'} | {speed} |", flush=True)


def apart(first: np.ndarray, second: np.ndarray) -> float:
    """One less the least cosine."""
    first, second = (torch.as_tensor(rows).float() for rows in (first, second))
    return 1 - float(torch.cosine_similarity(first - first.mean(0), second - first.mean(0)).min())


def check_backbone(extractor, folder: Path, video: Path, count: int) -> None:
    size, device = extractor.preset.size, extractor.backbone.device
    pictures = torch.from_numpy(np.stack([each.picture for each in sample_frames(read_timeline(video), 0.5, size, 2)]))
    plain, many = load_image_model(folder, size).requires_grad_(False), pictures[torch.arange(count) % len(pictures)]
    exact = torch.nn.functional.normalize(plain(pictures), dim=1)
    plain.to(device)
    theirs = best_s(lambda: [plain(batch.to(device)).cpu() for batch in many.split(16)], repeats=3)
    ours, error = best_s(extractor.backbone, many, repeats=3), apart(exact, extractor.backbone(pictures))
    report(f"Backbone in {extractor.backbone.dtype}, {count} frames", error, 2e-2, "fp32, 16 at a time", theirs, ours)


def check_nvdec(extractor, video: Path) -> None:
    """Decode in a process without torch, as extraction does. A rehearsal compares the CPU with itself."""
    if extractor.nvdec is not None and not isolation.call(has_nvdec, video, extractor.nvdec):
        verdicts.append(False)
        print("| NVDEC | | | MISSING or wrong on its first frame: is the `video` capability set? | | | | |")
        return
    on_cpu, on_gpu = (
        lambda gpu=gpu: list(isolation.stream(samples, video, extractor.sampler(gpu)))
        for gpu in (None, extractor.nvdec)
    )
    pairs = zip(on_cpu(), on_gpu(), strict=True)
    error = max(np.abs(a.picture.astype(int) - b.picture).mean() + 255 * (a.time_s != b.time_s) for a, b in pairs)
    if extractor.nvdec is None:
        print("| NVDEC | | | not tried | | | | |")
        return
    report("NVDEC, in levels of 255", error, 3, f"{extractor.threads} cores", best_s(on_cpu), best_s(on_gpu))


def check_extraction(extractor, videos: list[Path]) -> list:
    def together() -> list:
        return list(each_features(extractor.extract, videos, extractor.videos_at_once))

    expected, found = list(map(open_extractor(extractor.preset, "cpu").extract, videos)), together()
    error = apart(*(np.concatenate([each.embeddings for each in side]) for side in (expected, found)))
    theirs = best_s(lambda: list(map(extractor.extract, videos)))
    report(f"File to features, {len(videos)} videos at once", error, 5e-2, "One at a time", theirs, best_s(together))
    return expected


def check_model(arch: str, extractor, features: list, count: int) -> None:
    torch.manual_seed(0)
    model = build_model(Design(arch, 1 if arch == "default" else 0.125), extractor.spec)
    ours, theirs = (
        Scorer(copy.deepcopy(model), arch, extractor.spec, d) for d in (str(extractor.backbone.device), "cpu")
    )
    gifs, videos = [each.pool(0, 2) for each in features], [features[n % len(features)] for n in range(count)]
    crowds = [np.linspace(0, 1, len(each.frame_s), dtype=np.float32) for each in videos]
    states, user = list(map(ours.encode_video, videos)), ours.encode_history(gifs)
    expected = [
        theirs.score(theirs.encode_video(v), theirs.encode_history(gifs), c)
        for v, c in zip(videos, crowds, strict=True)
    ]
    found = [logits for logits, _ in ours.score_many(states, user, crowds)]
    error = max(np.abs(a - b).max() / (1 + np.abs(a).max()) for a, b in zip(expected, found, strict=True))
    singly = best_s(lambda: [ours.score(s, user, c) for s, c in zip(states, crowds, strict=True)], repeats=3)
    report(
        f"Scoring {count} videos, `{arch}`",
        error,
        2e-2,
        "One at a time",
        singly,
        best_s(ours.score_many, states, user, crowds, repeats=3),
    )

    def gradient(device: torch.device | str) -> torch.Tensor:
        learner, video = copy.deepcopy(model).to(device).eval(), features[0]
        steps, signals, cut = (
            torch.tensor(rows, device=device).float()[None]
            for rows in (video.embeddings, video.signals, np.stack(gifs))
        )
        real, labels = torch.ones_like(steps[..., 0], dtype=torch.bool), torch.zeros_like(steps[..., 0])
        labels[0, :2] = 1
        history = Histories(cut, torch.ones_like(cut[..., 0], dtype=torch.bool))
        learner.loss(Batch(Videos(steps, signals, real), history, labels, labels / 2, [0])).sum().backward()
        return torch.cat([weight.grad.flatten().cpu() for weight in learner.parameters() if weight.grad is not None])

    wanted = gradient("cpu")
    report(f"Gradient, `{arch}`", float((gradient(ours.device) - wanted).norm() / wanted.norm()), 5e-2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="`cpu` rehearses the same steps")
    parser.add_argument("--small", action="store_true", help="a small backbone and short videos")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        sys.exit("CUDA sees no GPU here. `--device cpu --small` rehearses the checks.")
    print(torch.cuda.get_device_name(options.device) if options.device != "cpu" else "On the CPU", end="\n\n")
    print(
        "| Path | Difference from the CPU | At most | | Beside | Its time (ms) | reelpick (ms) | Gain |\n|" + "---|" * 8
    )
    with tempfile.TemporaryDirectory() as work:
        folder = make_backbone(Path(work, "backbone"), *((128, 2) if options.small else (768, 12)))
        extractor = open_extractor(replace(PRESETS["default"], backbone=str(folder)), options.device)
        if options.device == "cpu":
            extractor.batch_across_videos()
        seconds, size, count = (4, (320, 180), 3) if options.small else (10, (1920, 1080), 8)
        size = size if options.device == "cpu" else max(size, (1280, 720))  # NVDEC is not used below that.
        videos = [make_video(Path(work, f"{seed}.mp4"), seed, seconds, size) for seed in range(count)]
        check_backbone(extractor, folder, videos[0], 32 * count)
        check_nvdec(extractor, videos[0])
        features = check_extraction(extractor, videos)
    for arch in ("default", "adaptive-h-fcsn", "set"):
        check_model(arch, extractor, features, 5 if options.small else 50)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()

"""File to features: reelpick's default preset beside the fastest peer, with a check of what its shortcuts cost."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import Interpolation
from inputs import CASES, add_input_arguments, make_input
from peers import BATCH, DECODERS, EagerBackbone

from reelpick.media import timeline
from reelpick.media.sampler import sample_frames
from reelpick.models.backbone import has_bf16
from reelpick.pipelines.extractors import open_extractor
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.presets import PRESETS

PRESET = PRESETS["default"]
SCALING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_arguments(parser)
    parser.add_argument("--only", default="", help="run the cases whose name has this in it")
    parser.add_argument("--repeats", type=int, default=1, help="each side keeps its best time")
    options = parser.parse_args()
    inputs = {case: make_input(case, options.footage, options.inputs) for case in CASES if options.only in str(case)}

    def timed(work: Callable[..., object], *arguments: object) -> float:
        times = []
        for _ in range(options.repeats):
            timeline._read.cache_clear()
            start = time.perf_counter()
            work(*arguments)
            times.append(time.perf_counter() - start)
        return min(times)

    extractor, eager = open_extractor(PRESET, "cpu"), EagerBackbone(PRESET)

    def decode(path: Path) -> list:
        return list(sample_frames(timeline.read_timeline(path), PRESET.step_s, PRESET.size, extractor.threads))

    def peer(name: str, path: Path, backbone: Callable = len) -> None:
        for batch in DECODERS[name](path, PRESET):
            backbone(batch)

    warm_up = make_input(CASES[0], options.footage, options.inputs)
    for name in DECODERS:
        peer(name, warm_up)
    samples = decode(warm_up)
    batches = torch.from_numpy(np.stack([sample.picture for sample in samples])).split(BATCH)
    eager(batches[0])
    extractor.extract(warm_up)
    theirs = timed(lambda: [eager(batch) for batch in batches]) / len(samples)
    ours = timed(lambda: list(extractor.embed(iter(samples)))) / len(samples)
    print(f"{extractor.threads} cores, bf16: {'yes' if has_bf16(extractor.backbone.device) else 'no'}")
    print(f"Backbone alone: {ours * 1e3:.1f} ms a frame against {theirs * 1e3:.1f} ms, {theirs / ours:.1f}x\n")
    print("| Input | Fastest peer | Its time (s) | reelpick (s) | Gain | Decoding alone | Mean cosine | Least |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")

    gains, decoding_gains, extracted = [], [], []
    for case, path in inputs.items():
        decoding = {name: timed(peer, name, path) for name in DECODERS}
        # The two libraries take turns with the backbone, so the slower of them cannot win. The pipe overlaps it.
        rivals = ("ffmpeg pipe", min(("torchcodec", "decord"), key=decoding.get))
        theirs, name = min((timed(peer, name, path, eager), name) for name in rivals)
        ours = timed(lambda video: extracted.append(extractor.extract(video)), path)
        gains.append(theirs / ours)
        decoding_gains.append(min(decoding.values()) / timed(decode, path))
        cosines = agreement(path, extracted.pop(), eager)
        ratios = f"{gains[-1]:.2f}x | {decoding_gains[-1]:.2f}x | {cosines.mean():.3f} | {cosines.min():.3f}"
        print(f"| {case} | {name} | {theirs:.2f} | {ours:.2f} | {ratios} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x.", end=" ")
    print(f"Decoding alone {statistics.geometric_mean(decoding_gains):.2f}x.")


def agreement(path: Path, features: VideoFeatures, eager: EagerBackbone) -> torch.Tensor:
    """Cosines to the same frames, taken from a plain decode of every frame and embedded in fp32."""
    steps = np.floor(features.frame_s / features.step_s + 1e-6)
    if not np.array_equal(steps, np.arange(len(steps))):
        raise SystemExit(f"{path}: a sampled frame lies outside its own step")
    pictures, origin = [], None
    with av.open(path) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        for frame in container.decode(video=0):
            origin = frame.time if origin is None else origin
            if np.isclose(features.frame_s, frame.time - origin, rtol=0, atol=1e-4).any():
                # The inputs carry no colour tags, and players take those of HD size to be BT.709.
                colours = {"src_colorspace": "ITU709"} if frame.width >= 1280 else {}
                size = {"width": PRESET.size, "height": PRESET.size}
                pictures.append(frame.to_ndarray(format="rgb24", interpolation=SCALING, **size, **colours))
    exact = torch.cat([eager(batch) for batch in torch.from_numpy(np.stack(pictures)).split(BATCH)])
    return torch.cosine_similarity(exact, torch.from_numpy(features.embeddings).float())


if __name__ == "__main__":
    main()

"""File to features: decoding and the backbone, overlapped."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.media.plan import count_steps, step_of
from reelpick.media.sampler import Sample, sample_frames
from reelpick.media.signals import SignalMeter
from reelpick.media.threads import in_order, usable_cores
from reelpick.media.timeline import Timeline, read_timeline
from reelpick.models.backbone import Backbone
from reelpick.pipelines.shots import find_cuts
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec, Signal, VideoFeatures
from reelpick.schemas.presets import Preset

# Raise this when a change to sampling, scaling or signals makes stored features differ from fresh ones.
_METHOD = 1
_GPU_BATCHES = 16  # A GPU takes this many batches as one.

Progress = Callable[[float, float], object]  # Seconds of the video done, and in all.


class FeatureSource(Protocol):
    spec: FeatureSpec

    def extract(self, path: Path, progress: Progress | None = None) -> VideoFeatures: ...


class Extractor:
    batch_size = 4  # On a CPU, larger ones fall out of the cache and keep cores idle at either end of a video.

    def __init__(self, preset: Preset, backbone: Backbone, weights: str, threads: int | None = None) -> None:
        """`weights` is a fingerprint of the backbone's."""
        self.preset = preset
        self.threads = threads or usable_cores()
        self.backbone = backbone
        version = hashlib.sha256(f"{_METHOD} {weights} {preset.size} {preset.step_s}".encode()).hexdigest()[:16]
        self.spec = FeatureSpec(version, backbone.width, preset.step_s)

    def sample(self, timeline: Timeline) -> Generator[Sample, None, None]:
        return sample_frames(timeline, self.preset.step_s, self.preset.size, self.threads)

    def extract(self, path: Path, progress: Progress | None = None) -> VideoFeatures:
        timeline = read_timeline(path)
        meter = SignalMeter()
        times: list[float] = []
        signals, embeddings, displayed = [], [], None
        with closing(self.sample(timeline)) as samples:
            for batch, vectors in self.embed(samples):
                displayed = displayed or batch[0].displayed
                times += [sample.time_s for sample in batch]
                signals.append(np.stack([meter.measure(sample.picture) for sample in batch]))
                embeddings.append(vectors)
                if progress:
                    progress(times[-1], timeline.duration_s)
        if displayed is None:
            raise InputError(path, "no frame of the video can be decoded")
        return self._by_step(timeline, displayed, np.array(times), np.concatenate(embeddings), np.concatenate(signals))

    def embed(self, samples: Iterator[Sample]) -> Iterator[tuple[list[Sample], NDArray[np.float16]]]:
        """Batches in order, each with its embeddings. On a CPU each core takes whole batches."""
        on_cpu = self.backbone.device.type == "cpu"
        callers_threads = torch.get_num_threads()

        def run(batch: list[Sample]) -> Iterator[tuple[list[Sample], NDArray[np.float16]]]:
            if torch.get_num_threads() != 1:
                torch.set_num_threads(1)
            pictures = torch.from_numpy(np.stack([each.picture if each.clip is None else each.clip for each in batch]))
            yield batch, self.backbone(pictures).numpy().astype(np.float16)

        batches = iter(lambda: list(islice(samples, self.batch_size * (1 if on_cpu else _GPU_BATCHES))), [])
        try:
            yield from in_order(run, batches, self.threads if on_cpu else 1)
        finally:
            torch.set_num_threads(callers_threads)  # It is also what threads started later will get.

    def _by_step(
        self,
        timeline: Timeline,
        displayed: tuple[int, int],
        times: NDArray[np.float64],
        embeddings: NDArray[np.float16],
        signals: NDArray[np.float32],
    ) -> VideoFeatures:
        """A step with no sample of its own repeats the one still on screen, with no motion."""
        step_s = self.preset.step_s
        sampled = step_of(times, step_s)
        rows = np.maximum(np.searchsorted(sampled, np.arange(count_steps(timeline, step_s)), "right") - 1, 0)
        cuts = find_cuts(timeline, times, embeddings, signals)
        signals = signals[rows]
        signals[np.flatnonzero(np.diff(rows) == 0)[:, None] + 1, [Signal.MOTION, Signal.COLOUR_CHANGE]] = 0
        damaged = np.setdiff1d(step_of(timeline.shown_s, step_s), sampled)
        signals[damaged] = 0  # Nothing can be shown of them, which is as bad as black.
        return VideoFeatures(
            self.spec.extractor,
            step_s,
            timeline.duration_s,
            *displayed,
            len(damaged),
            embeddings[rows],
            signals,
            times[rows],
            cuts,
        )

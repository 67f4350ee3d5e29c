"""File to features: decoding in a process of its own, overlapped with the backbone in this one."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from reelpick.media import isolation
from reelpick.media.container import check_header, open_file
from reelpick.media.plan import count_steps, step_of
from reelpick.media.sampler import Sample, sample_frames
from reelpick.media.scan import Sampler, scan
from reelpick.media.threads import in_order, usable_cores
from reelpick.media.timeline import Timeline
from reelpick.models.backbone import Backbone
from reelpick.models.batcher import Batcher
from reelpick.pipelines.shots import find_cuts
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec, Signal, VideoFeatures
from reelpick.schemas.presets import Preset

# Raise this when a change to sampling or signals means that stored features cannot be compared with fresh ones.
_METHOD = 1
# A GPU is sent this many of a CPU's batches at a time by each video, and takes those of all its videos as one.
_GPU_BATCHES, GPU_VIDEOS = 8, 8

Progress = Callable[[float, float], object]  # Seconds of the video done, and in all.


class FeatureSource(Protocol):
    spec: FeatureSpec
    videos_at_once: int  # That keep it busy, each on a thread of its own.

    def load(self) -> None:
        """Do now what the first video would otherwise wait for."""

    def check(self, path: Path) -> None:
        """Refuse what can be refused without reading the whole file."""

    def extract(self, path: Path, progress: Progress | None = None) -> VideoFeatures: ...


class Extractor:
    batch_size = 4  # On a CPU, larger ones fall out of the cache and keep cores idle at either end of a video.

    def __init__(self, preset: Preset, backbone: Backbone, weights: str, threads: int | None = None) -> None:
        """`weights` is a fingerprint of the backbone's."""
        self.preset, self.backbone, self.threads = preset, backbone, threads or usable_cores()
        version = hashlib.sha256(f"{_METHOD} {weights} {preset.size} {preset.step_s}".encode()).hexdigest()[:16]
        self.spec = FeatureSpec(version, backbone.width, preset.step_s)
        self.nvdec = (backbone.device.index or 0) if backbone.device.type == "cuda" else None
        # On a CPU each core takes whole batches, and a second video fills the gaps at the ends of the first.
        self._run: Callable[[torch.Tensor], torch.Tensor] = backbone
        self._lanes, self.videos_at_once = self.threads, 2
        if backbone.device.type != "cpu":
            self.batch_across_videos()

    def batch_across_videos(self) -> None:
        self.batch_size *= _GPU_BATCHES
        self._run, self._lanes, self.videos_at_once = (
            Batcher(self.backbone, GPU_VIDEOS * self.batch_size),
            1,
            GPU_VIDEOS,
        )

    def sampler(self, gpu: int | None) -> Sampler:
        return partial(sample_frames, step_s=self.preset.step_s, size=self.preset.size, threads=self.threads, gpu=gpu)

    def load(self) -> None:
        self.backbone.load()

    def check(self, path: Path) -> None:
        isolation.call(check_header, path)

    def extract(self, path: Path, progress: Progress | None = None) -> VideoFeatures:
        open_file(path).close()  # Here a link is still a link. The decoder is given only what it leads to.
        if self.nvdec is not None:
            with suppress(InputError):  # Only the CPU may say that a file is at fault.
                if not (features := self._extract(path, self.sampler(self.nvdec), progress)).damaged_steps:
                    return features
        return self._extract(path, self.sampler(None), progress)

    def embed(self, samples: Iterator[Sample]) -> Iterator[tuple[list[Sample], NDArray[np.float16]]]:
        """Batches in order, each with its embeddings."""

        def run(batch: list[Sample]) -> Iterator[tuple[list[Sample], NDArray[np.float16]]]:
            if torch.get_num_threads() != 1:
                torch.set_num_threads(1)
            pictures = torch.from_numpy(np.stack([each.picture if each.clip is None else each.clip for each in batch]))
            yield batch, self._run(pictures).numpy().astype(np.float16)

        with keeping_torch_threads():
            yield from in_order(run, iter(lambda: list(islice(samples, self.batch_size)), []), self._lanes)

    def _extract(self, path: Path, sampler: Sampler, progress: Progress | None) -> VideoFeatures:
        times: list[float] = []
        signals, embeddings, sizes, faulty = [], [], list[tuple[int, int]](), set[int]()

        def samples(scanned: Iterator[Any]) -> Iterator[Sample]:
            for item in scanned:
                if isinstance(item, set):
                    faulty.update(item)
                else:
                    signals.append(item[1])
                    yield item[0]

        with closing(isolation.stream(scan, path, sampler)) as scanned:
            timeline = next(scanned)
            assert isinstance(timeline, Timeline)
            self.load()  # With all of torch's threads, while the decoder runs ahead.
            for batch, vectors in self.embed(samples(scanned)):
                sizes += [sample.displayed for sample in batch]
                times += [sample.time_s for sample in batch]
                embeddings.append(vectors)
                if progress:
                    progress(times[-1], timeline.duration_s)
        if not sizes:
            raise InputError(path, "no frame of the video can be decoded")
        rows = np.array(times), np.concatenate(embeddings), np.stack(signals)
        return self._by_step(timeline, sizes, faulty, *rows)

    def _by_step(
        self,
        timeline: Timeline,
        sizes: list[tuple[int, int]],
        faulty: set[int],
        times: NDArray[np.float64],
        embeddings: NDArray[np.float16],
        signals: NDArray[np.float32],
    ) -> VideoFeatures:
        """A step with no sample of its own repeats the one still on screen, with no motion."""
        step_s = self.preset.step_s
        sampled = step_of(times, step_s)
        rows = np.maximum(np.searchsorted(sampled, np.arange(count_steps(timeline, step_s)), "right") - 1, 0)
        cuts = find_cuts(timeline, times, embeddings, signals, np.array([width / height for width, height in sizes]))
        signals = signals[rows]
        signals[np.flatnonzero(np.diff(rows) == 0)[:, None] + 1, [Signal.MOTION, Signal.COLOUR_CHANGE]] = 0
        damaged = np.zeros(len(rows), bool)
        damaged[np.setdiff1d(step_of(timeline.shown_s, step_s), sampled)] = True
        damaged[step_of(timeline.time_s[np.intersect1d(np.fromiter(faulty, np.intp), timeline.shown)], step_s)] = True
        for first, last in step_of(timeline.lost_s, step_s).clip(0):
            damaged[first : last + 1] = True
        signals[damaged] = 0  # A preview of them would be as bad as black.
        return VideoFeatures(
            self.spec.extractor,
            step_s,
            timeline.duration_s,
            *sizes[0],
            int(damaged.sum()),
            embeddings[rows],
            signals,
            times[rows],
            cuts,
            timeline.cut_off,
        )


@contextmanager
def keeping_torch_threads() -> Iterator[None]:
    """What one thread sets is also what threads started later will get."""
    callers = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(callers)

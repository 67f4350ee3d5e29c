"""Choose an extractor by its backbone's name: an image model, C3D, or features computed elsewhere."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from reelpick.media.container import open_file
from reelpick.media.sampler import sample_clips
from reelpick.media.scan import Sampler
from reelpick.models import c3d
from reelpick.models.backbone import Backbone, choose_device, known_width, load_image_model
from reelpick.models.hub import cached_copies, find_backbone, name_with_commit, version_fingerprints
from reelpick.pipelines.extract import Extractor, FeatureSource, Progress
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec, VideoFeatures
from reelpick.schemas.presets import C3D_LAYERS, IMPORTED, Preset
from reelpick.storage.files import content_hash

_C3D_SCALED = (171, 128)  # Then cropped to its centre.
# Of an ordinary moving picture, since nothing is known of an imported video's.
_PLAIN_SIGNALS = (0.8, 0.2, 0.8, 0.05, 0.05)


def locate(preset: Preset) -> Preset:
    """The same preset with its backbone as an absolute path, downloaded if need be, for other processes to load."""
    kind, _, rest = preset.backbone.partition(":")
    if kind == IMPORTED:
        return preset
    path = f"{kind}:{Path(rest).absolute()}" if kind in C3D_LAYERS else _find_folder(preset).absolute()
    return replace(preset, backbone=str(path))


def pin(preset: Preset) -> Preset:
    """The same preset, with a hub name fixed to the commit that it leads to now, so that it can be stored."""
    if not is_on_hub(preset):
        return preset
    return replace(preset, backbone=name_with_commit(preset.backbone, _find_folder(preset)))


def is_on_hub(preset: Preset) -> bool:
    """Say whether the preset's backbone is a Hugging Face name."""
    return preset.backbone.partition(":")[0] not in (IMPORTED, *C3D_LAYERS) and not Path(preset.backbone).is_dir()


def open_extractor(preset: Preset, device: str | None = None, threads: int | None = None) -> FeatureSource:
    kind, _, rest = preset.backbone.partition(":")
    if kind == IMPORTED:
        return ImportedFeatures(preset)
    if kind in C3D_LAYERS:
        with open_file(Path(rest)) as file:
            weights = f"{kind} {content_hash(file)}"
        shape = (c3d.FRAMES, c3d.SIZE, c3d.SIZE)
        backbone = Backbone(rest, lambda: c3d.C3d(Path(rest), C3D_LAYERS[kind]), shape, choose_device(device), None)
        return ClipExtractor(preset, backbone, weights, threads)
    folder = _find_folder(preset)
    return ImageExtractor(preset, folder, known_width(folder), device, threads)


def equivalent_specs(extractor: FeatureSource) -> tuple[FeatureSpec, ...]:
    """Return every spec under which this extractor's features may be stored, starting with the one for new work."""
    return extractor.specs if isinstance(extractor, ImageExtractor) else (extractor.spec,)


def cached_as_stored(preset: Preset) -> Path | None:
    """Return a revision in the hub's cache that gives the features that the preset was stored with, if there is one."""
    for folder in cached_copies(preset.backbone) if preset.stored_version else ():
        # The width is no part of the version, and giving one saves loading the weights.
        if ImageExtractor(preset, folder, width=1, device="cpu").spec.extractor == preset.stored_version:
            return folder
    return None


def _find_folder(preset: Preset) -> Path:
    return cached_as_stored(preset) or find_backbone(preset.backbone)


class ImageExtractor(Extractor):
    """Gives an image model one frame of each step.

    Earlier releases hashed every byte of the backbone's config into the version. The features are the same, so where
    a model or an edition was stored with that version, the extractor takes it as its own.
    """

    def __init__(
        self, preset: Preset, folder: Path, width: int | None, device: str | None, threads: int | None = None
    ) -> None:
        """Where the `width` is given, the weights are not loaded yet."""
        load = partial(load_image_model, folder, preset.size)
        backbone = Backbone(str(folder), load, (preset.size, preset.size), choose_device(device), width)
        current, earlier = version_fingerprints(folder)
        super().__init__(preset, backbone, current, threads)
        self.specs = (self.spec, Extractor(preset, backbone, earlier, threads).spec)
        self.spec = next((spec for spec in self.specs if spec.extractor == preset.stored_version), self.spec)


class ClipExtractor(Extractor):
    """Gives the backbone 16 frames spread evenly over each step, whatever the video's frame rate."""

    batch_size = 1

    def sampler(self, gpu: int | None) -> Sampler:
        return partial(sample_clips, step_s=self.preset.step_s, frames=c3d.FRAMES, scaled=_C3D_SCALED, size=c3d.SIZE)


class ImportedFeatures:
    """Each "video" is a .npy file of (steps, width)."""

    videos_at_once = 1

    def __init__(self, preset: Preset) -> None:
        name = hashlib.sha256(repr(preset).encode()).hexdigest()[:16]
        self.spec = FeatureSpec(name, preset.size, preset.step_s)

    def load(self) -> None:
        pass

    def check(self, path: Path) -> None:
        pass

    def extract(self, path: Path, progress: Progress | None = None) -> VideoFeatures:
        try:
            with open_file(path) as file:
                rows = np.lib.format.read_array(file, allow_pickle=False).astype(np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(path, "imported features must be a .npy file of numbers") from error
        if rows.ndim != 2 or not len(rows) or rows.shape[1] != self.spec.width or not np.isfinite(rows).all():
            raise InputError(path, f"needs one or more rows of {self.spec.width} finite numbers, and is {rows.shape}")
        steps, step_s = len(rows), self.spec.step_s
        embeddings = torch.nn.functional.normalize(torch.from_numpy(rows), dim=1).half().numpy()
        signals = np.tile(np.array(_PLAIN_SIGNALS, np.float32), (steps, 1))
        frame_s, cuts = (np.arange(steps) + 0.5) * step_s, np.zeros((0, 2))
        return VideoFeatures(self.spec.extractor, step_s, steps * step_s, 0, 0, 0, embeddings, signals, frame_s, cuts)

"""How closely a video is looked at."""

import re
from dataclasses import dataclass, field, replace

from reelpick.schemas.errors import ReelpickError


@dataclass(frozen=True)
class Preset:
    """A backbone, and how frames are sampled for it."""

    backbone: str  # A Hugging Face name, with or without `@REVISION`, or a folder.
    size: int  # Frames are scaled to a square of this side.
    step_s: float
    # The extractor's version in the model or edition that this preset was read from. An extractor that gives the same
    # features takes it as its own. It is stored beside the preset, and is no part of what makes two presets equal.
    stored_version: str | None = field(default=None, compare=False, repr=False)

    def to_json(self) -> dict[str, object]:
        """Return the fields that are stored."""
        return {"backbone": self.backbone, "size": self.size, "step_s": self.step_s}


IMPORTED = "imported"  # As a backbone: features computed elsewhere, whose width is the preset's size.
C3D_LAYERS = {"c3d-conv5": "conv5", "c3d-fc7": "fc7"}  # As a backbone: one of these, a colon, and a file.
_C3D_SIZE, _C3D_STEP_S = 112, 0.5

PRESETS = {  # `models/hub.py` pins the revisions of these backbones.
    "fast": Preset("facebook/dinov2-small", 168, 0.5),
    "default": Preset("facebook/dinov2-base", 168, 0.5),
    "best": Preset("facebook/dinov2-base", 224, 0.5),
}


def choose_preset(preset: str | Preset, backbone: str | None = None) -> Preset:
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise ReelpickError(f"unknown preset {preset!r}: choose from {', '.join(PRESETS)}")
        preset = PRESETS[preset]
    kind, _, rest = (backbone or "").partition(":")
    if kind in C3D_LAYERS:
        return Preset(f"{kind}:{rest}", _C3D_SIZE, _C3D_STEP_S)
    if kind == IMPORTED:
        match = re.fullmatch(r"([1-9]\d*):(\d*\.?\d+)", rest)
        if match is None or not float(match[2]):
            raise ReelpickError(f"give imported features as imported:WIDTH:SECONDS_A_STEP, not {backbone!r}")
        return Preset(IMPORTED, int(match[1]), float(match[2]))
    return replace(preset, backbone=backbone) if backbone else preset

"""How closely a video is looked at."""

from dataclasses import dataclass, replace

from reelpick.schemas.errors import ReelpickError


@dataclass(frozen=True)
class Preset:
    backbone: str  # A Hugging Face name, or a folder.
    size: int  # Frames are scaled to a square of this side.
    step_s: float


PRESETS = {
    "fast": Preset("facebook/dinov2-small", 168, 1.0),
    "default": Preset("facebook/dinov2-small", 168, 0.5),
    "best": Preset("facebook/dinov2-base", 224, 0.5),
}


def choose_preset(name: str, backbone: str | None = None) -> Preset:
    if name not in PRESETS:
        raise ReelpickError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return replace(PRESETS[name], backbone=backbone) if backbone else PRESETS[name]

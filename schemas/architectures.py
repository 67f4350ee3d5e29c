"""Which model to build. This is all that a model's folder needs beside its weights."""

from dataclasses import dataclass

ARCHITECTURES = (
    "default",
    "adaptive-h-fcsn",
    "adaptive-h-fcsn-attn",
    "fcsn",
    "h-fcsn",
    "fcsn-aggregate",
    "h-fcsn-aggregate",
    "set",
    "dual",
)


@dataclass(frozen=True)
class Design:
    arch: str = "default"
    scale: float = 1.0  # Of the papers' widths.
    fixed_affine: bool = False  # H-FCSN with gamma = 1 and delta = 0, where it would learn them.
    without: tuple[str, ...] = ()  # Parts of the default model to leave out.

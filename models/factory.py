"""Build any model by its name."""

from reelpick.models.base import HighlightModel
from reelpick.models.default import PARTS, DefaultModel
from reelpick.models.fcsn import Affine, Fcsn, History
from reelpick.models.set_based import DualLearner, SetModel
from reelpick.schemas.architectures import ARCHITECTURES, Design
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.features import FeatureSpec

_FCSN: dict[str, tuple[Affine, History]] = {
    "adaptive-h-fcsn": ("adaptive", "convolution"),
    "adaptive-h-fcsn-attn": ("adaptive", "attention"),
    "fcsn": ("none", "none"),
    "h-fcsn": ("learned", "none"),
    "fcsn-aggregate": ("none", "aggregate"),
    "h-fcsn-aggregate": ("learned", "aggregate"),
}
_SET_BASED = {"set": SetModel, "dual": DualLearner}


def check_design(design: Design) -> None:
    if design.arch not in ARCHITECTURES:
        raise ReelpickError(f"unknown architecture {design.arch!r}: choose from {', '.join(ARCHITECTURES)}")
    if not 0 < design.scale <= 4 or (design.arch == "default" and design.scale != 1):
        raise ReelpickError("--scale is above 0 and up to 4, and only for the papers' architectures")
    if design.fixed_affine and not design.arch.startswith("h-fcsn"):
        raise ReelpickError("--fixed-affine is only for h-fcsn and h-fcsn-aggregate")
    if design.without and (design.arch != "default" or not set(PARTS) >= set(design.without)):
        raise ReelpickError(f"--without is only for the default model, whose parts are {', '.join(PARTS)}")


def build_model(design: Design, spec: FeatureSpec) -> HighlightModel:
    check_design(design)
    if design.arch in _FCSN:
        affine, history = _FCSN[design.arch]
        return Fcsn(spec, "fixed" if design.fixed_affine else affine, history, design.scale)
    if design.arch in _SET_BASED:
        return _SET_BASED[design.arch](spec, design.scale)
    return DefaultModel(spec, design.without)

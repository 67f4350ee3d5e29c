"""A trained model on disk: `weights.safetensors`, and `config.json` with its design, extractor and metrics."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from reelpick.models.base import HighlightModel
from reelpick.models.factory import build_model
from reelpick.schemas.architectures import Design
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import Preset
from reelpick.storage.files import content_hash, write_whole

MODEL_FORMAT = 1


@dataclass(frozen=True)
class ModelCard:
    design: Design
    spec: FeatureSpec
    preset: Preset
    weights_sha256: str
    metrics: dict[str, Any]


def is_model(folder: Path) -> bool:
    return (folder / "config.json").exists()


def save_model(
    folder: Path, weights: Path, design: Design, spec: FeatureSpec, preset: Preset, metrics: dict[str, Any]
) -> None:
    """The config is written last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with Path(shutil.copyfile(weights, folder / "weights.safetensors")).open("rb") as file:
        card = ModelCard(design, spec, preset, content_hash(file), metrics)
    config = {"format": MODEL_FORMAT, **asdict(card), "preset": preset.to_json()}
    write_whole(folder / "config.json", json.dumps(config, indent=2).encode())


def copy_model(source: Path, target: Path, spec: FeatureSpec) -> None:
    """Write the same model again, for the same features under another version of their extractor."""
    card = read_card(source)
    load_model(source, card)  # The copy gets a new hash, which must not vouch for damaged weights.
    save_model(target, source / "weights.safetensors", card.design, spec, card.preset, card.metrics)


def read_card(folder: Path) -> ModelCard:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config["format"] != MODEL_FORMAT:
            raise InputError(folder, f"model format {config['format']} needs a later reelpick")
        design = Design(**config["design"] | {"without": tuple(config["design"]["without"])})
        spec = FeatureSpec(**config["spec"])
        preset = Preset(**config["preset"], stored_version=spec.extractor)
        return ModelCard(design, spec, preset, config["weights_sha256"], config["metrics"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(folder, "not a model: give a folder that `reelpick train` wrote") from error


def load_model(folder: Path, card: ModelCard) -> HighlightModel:
    path = folder / "weights.safetensors"
    try:
        with path.open("rb") as file:
            if content_hash(file) != card.weights_sha256:
                raise InputError(path, "these are not the weights that config.json describes")
        with torch.device("meta"):
            model = build_model(card.design, card.spec)
        model.load_state_dict(load_file(path), assign=True)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(path, "the weights are missing or do not fit the model") from error
    return model

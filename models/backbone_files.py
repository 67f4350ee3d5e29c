"""What a backbone's folder must hold, and the fingerprints of it that go into an extractor's version."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from reelpick.schemas.errors import ReelpickError

_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"

# The keys that define each kind of network, beside its weights.
_DINOV2_KEYS = ("patch_size", "layer_norm_eps", "num_attention_heads", "num_hidden_layers", "hidden_act")
_TIMM_KEYS = ("architecture", "model_args", "global_pool")
_TIMM_PIXEL_KEYS = ("mean", "std", "fixed_input_size")
_TRANSFORMERS_PIXEL_KEYS = ("image_mean", "image_std")
# Each family in transformers has keys of its own, so there every key counts unless it is known not to. These say how
# the file was saved, or concern only training, a classifier, a text tower or outputs that are not read.
_INERT_KEY = re.compile(
    r"_.*|transformers_version|(torch_)?dtype|architectures|auto_map"
    r"|.*dropout.*|drop_path_rate|layerdrop|initializer_.*|gradient_checkpointing"
    r"|id2label|label2id|num_labels|problem_type|finetuning_task|text_config(_dict)?"
    r"|output_(attentions|hidden_states)|use_cache|out_features|out_indices|stage_names"
)


class Fingerprints(NamedTuple):
    """Two hashes of a backbone. Each is the same wherever the files are kept."""

    of_network: str  # Covers the weights and the settings that affect the output. New versions come from this one.
    of_files: str  # Covers every byte of the config too. Models and features stored by earlier releases carry this one.


def missing_files(folder: Path) -> list[str]:
    """Return the names of the files that the backbone needs and lacks. A link to nothing counts as missing."""
    if not (folder / _CONFIG).is_file():
        return [_CONFIG]
    config = _read_json(folder / _CONFIG)
    needed = _weight_files(folder, config)
    if not (is_plain_dinov2(folder, config) or is_timm(config)):
        needed.append(folder / _PREPROCESSOR)
    return [path.name for path in needed if not path.is_file()]


def fingerprints(folder: Path) -> Fingerprints:
    """Hash a folder that has no missing files."""
    config = _read_json(folder / _CONFIG)
    used, present = _weight_files(folder, config), sorted(filter(Path.is_file, folder.glob("*.safetensors")))
    digests = {path: _sha256(path) for path in {*used, *present}}
    settings = json.dumps(_settings(folder, config), sort_keys=True).encode()
    return Fingerprints(
        of_network=_joined([hashlib.sha256(settings).digest(), *(digests[path] for path in used)]),
        of_files=_joined([_sha256(folder / _CONFIG), *(digests[path] for path in present)]),
    )


def is_plain_dinov2(folder: Path, config: dict[str, Any]) -> bool:
    """Say whether `models/dinov2.py` can run the backbone."""
    is_dinov2 = config.get("architectures") == ["Dinov2Model"]
    return is_dinov2 and not config.get("use_swiglu_ffn") and (folder / _WEIGHTS).is_file()


def is_timm(config: dict[str, Any]) -> bool:
    """Say whether timm wrote the config."""
    return "pretrained_cfg" in config


def _weight_files(folder: Path, config: dict[str, Any]) -> list[Path]:
    """Return the files that the weights are read from, as far as the files that are present can tell."""
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    if (folder / _SHARD_INDEX).is_file():
        shards = set(_read_json(folder / _SHARD_INDEX).get("weight_map", {}).values())
        return [folder / name for name in sorted(shards) or [_WEIGHTS]]
    if any(folder.glob("*-of-*.safetensors")):
        return [folder / _SHARD_INDEX]
    if is_timm(config):  # It takes weights of any name.
        return sorted(folder.glob("*.safetensors")) or [folder / _WEIGHTS]
    return [folder / config.get("transformers_weights", _WEIGHTS)]


def _settings(folder: Path, config: dict[str, Any]) -> list[object]:
    """Return the settings that affect the output. Any change to what this returns changes extractors' versions."""
    parts: list[tuple[dict[str, Any], tuple[str, ...]]]
    if is_plain_dinov2(folder, config):
        parts = [(config, _DINOV2_KEYS)]
    elif is_timm(config):
        parts = [(config, _TIMM_KEYS), (config["pretrained_cfg"], _TIMM_PIXEL_KEYS)]
    else:
        parts = [(config, tuple(config)), (_read_json(folder / _PREPROCESSOR), _TRANSFORMERS_PIXEL_KEYS)]
    return [_normalised({key: settings[key] for key in keys if key in settings}) for settings, keys in parts]


def _normalised(value: object) -> object:
    """Drop inert keys at every depth, and write 4.0 as 4."""
    if isinstance(value, dict):
        return {key: _normalised(inner) for key, inner in value.items() if not _INERT_KEY.fullmatch(key)}
    if isinstance(value, list):
        return [_normalised(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ReelpickError(f"{path}: cannot be read as a backbone's JSON: {error}") from error


def _sha256(path: Path) -> bytes:
    if (
        path.is_symlink()
        and (blob := path.readlink()).parent.name == "blobs"
        and re.fullmatch("[0-9a-f]{64}", blob.name)
    ):
        return bytes.fromhex(blob.name)  # The hub's cache names a large file by its SHA-256.
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()

"""Find a pretrained backbone's files: in a folder, in the Hugging Face cache, or on the hub."""

import hashlib
import re
from pathlib import Path

from reelpick.schemas.errors import ReelpickError

_FILES = ["*.json", "*.safetensors"]  # Never pickles.


def find_backbone(name: str) -> Path:
    """The hub is asked only for what is not on this machine already."""
    if Path(name).is_dir():
        if not _is_complete(Path(name)):
            raise ReelpickError(f"{name}: a backbone's folder needs config.json and .safetensors weights")
        return Path(name)

    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and _is_complete(Path(cached).parent):
            return Path(cached).parent
        folder = Path(hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises those of each library under it.
        raise ReelpickError(
            f"backbone {name!r} is not a folder and could not be downloaded ({type(error).__name__}): "
            "check the name and connect to Hugging Face once, or pass a folder that holds it as --backbone, "
            f"made elsewhere by `hf download {name} --local-dir FOLDER`"
        ) from error
    if not _is_complete(folder):
        raise ReelpickError(f"backbone {name!r} has no config.json and .safetensors weights")
    return folder


def fingerprint(folder: Path) -> str:
    """The same for the same weights, wherever they are kept."""
    digest = hashlib.sha256()
    for path in [folder / "config.json", *sorted(folder.glob("*.safetensors"))]:
        if (blob := path.resolve()).parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
            digest.update(bytes.fromhex(blob.name))  # The hub's cache names a large file by its SHA-256.
            continue
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _is_complete(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))

"""Find a pretrained backbone's files: in a folder, in the Hugging Face cache, or on the hub.

A backbone on the hub is named `OWNER/MODEL`, or `OWNER/MODEL@REVISION` with a commit, a tag or a branch.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reelpick.models.backbone_files import Fingerprints, fingerprints, missing_files
from reelpick.schemas.errors import ReelpickError

_FILES = ["*.json", "*.safetensors"]  # Never pickles.


class _Pin(NamedTuple):
    """The commit that a name with no revision stands for, and the fingerprints of its files."""

    commit: str
    fingerprints: Fingerprints


# The presets' backbones. Stored models and features depend on these, so an entry never changes.
_PINS = {
    "facebook/dinov2-small": _Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        Fingerprints(
            of_network="5f83a0261868d4a5e2b768bc725baba00d660b55fe24afef828c3afff83dff1e",
            of_files="841979360ebc5a2880fca1c78ec69e7b8449f55957dc10102004b6985682bbd2",
        ),
    ),
    "facebook/dinov2-base": _Pin(
        "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        Fingerprints(
            of_network="836a51ad379ff1b03553812068c818f69a7d73899f97a4522102cc48f00980de",
            of_files="8f390ac7c3efe1743ba5571db2bfd459df049f24dcbd50360939d6c148e763d6",
        ),
    ),
}


def find_backbone(name: str) -> Path:
    """Return the folder that holds the backbone. The hub is asked only for what is not on this machine already."""
    folder = Path(name) if Path(name).is_dir() else _cached(name) or _download(name)
    if missing := missing_files(folder):
        remedy = "" if Path(name).is_dir() else " that the hub has, and a connection to fetch them"
        raise ReelpickError(
            f"backbone {name!r} lacks {', '.join(missing)}: it needs config.json and .safetensors weights{remedy}"
        )
    return folder


def cached_copies(name: str) -> Iterator[Path]:
    """Yield each whole copy in the cache that a hub name could mean: with no revision, any that was downloaded."""
    if Path(name).is_dir():
        return
    named, others = _snapshot(name), [] if "@" in name else sorted(_snapshots_folder(name).glob("*"))
    yield from (folder for folder in dict.fromkeys([named, *others]) if folder and not missing_files(folder))


def name_with_commit(name: str, folder: Path) -> str:
    """Return a hub name that will always mean the files that `name` led to, which are in the cache's `folder`."""
    repository, _ = _split(name)
    is_pinned = repository in _PINS and _PINS[repository].commit == folder.name
    return repository if is_pinned else f"{repository}@{folder.name}"


def version_fingerprints(folder: Path) -> tuple[str, str]:
    """Return the fingerprint for an extractor's version, then the one that earlier releases used for these files.

    A preset's network keeps the fingerprint of its pinned files, whichever files it now comes in.
    """
    found = fingerprints(folder)
    kept = {pin.fingerprints.of_network: pin.fingerprints.of_files for pin in _PINS.values()}
    return kept.get(found.of_network, found.of_network), found.of_files


def _split(name: str) -> tuple[str, str]:
    """Return the repository and the revision that a hub name stands for."""
    repository, _, revision = name.partition("@")
    return repository, revision or (_PINS[repository].commit if repository in _PINS else "main")


def _snapshots_folder(name: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, f"models--{_split(name)[0].replace('/', '--')}", "snapshots")


def _snapshot(name: str) -> Path | None:
    """Return the cache's folder for the name's revision, whole or not, if it has one."""
    snapshots, (_, revision) = _snapshots_folder(name), _split(name)
    reference = snapshots.parent / "refs" / revision
    folder = snapshots / (reference.read_text() if reference.is_file() else revision)
    return folder if folder.is_dir() else None


def _cached(name: str) -> Path | None:
    """Return a whole copy of the name's revision. For a pinned name, another commit of the same network will do."""
    named, pin = _snapshot(name), _PINS.get(name)
    for folder in cached_copies(name):
        if folder == named or (pin and fingerprints(folder).of_network == pin.fingerprints.of_network):
            return folder
    return None


def _download(name: str) -> Path:
    """Fetch the files that the cache lacks."""
    from huggingface_hub import HfApi, snapshot_download

    repository, revision = _split(name)
    try:
        # With no network this fails at once, where the download of a commit would go on trying for half a minute.
        HfApi().model_info(repository, revision=revision)
        return Path(snapshot_download(repository, revision=revision, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises those of each library under it.
        partial = _snapshot(name)
        state = f"lacks {', '.join(missing_files(partial))} in the cache," if partial else "is not a folder"
        raise ReelpickError(
            f"backbone {name!r} {state} and could not be downloaded ({type(error).__name__}): "
            "check the name and connect to Hugging Face once, or pass a folder that holds it as --backbone, "
            f"made elsewhere by `hf download {repository} --revision {revision} --local-dir FOLDER`"
        ) from error

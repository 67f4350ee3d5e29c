"""Put a model forward for a service, and judge it against the one that is live."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reelpick.pipelines.datasets.stored import read_stored, stored_materials
from reelpick.pipelines.editions import load_scorer
from reelpick.pipelines.evaluate import evaluate
from reelpick.pipelines.extractors import cached_as_stored, equivalent_specs, is_on_hub, locate, open_extractor, pin
from reelpick.pipelines.predict import predict
from reelpick.pipelines.scorer import Scorer, preset_for
from reelpick.schemas.editions import Description
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.features import FeatureSpec
from reelpick.schemas.presets import IMPORTED, Preset
from reelpick.schemas.settings import Settings
from reelpick.storage.model_folder import copy_model, read_card
from reelpick.storage.store import Store

UNTRAINED, NO_CATEGORIES = "untrained", "none"
_MOST_USERS = 1000


@dataclass(frozen=True)
class Verdict:
    passed: bool
    note: str


def promote(store: Store, settings: Settings, *, force: bool) -> int:
    """Make the model in `settings` the candidate, and give its number. A running service does the rest."""
    live, wanted = store.registry.live(), describe(store, settings)
    if force or wanted.version == live.version:
        return store.registry.propose(wanted, checked=True, note="forced" if force else None)
    if wanted.spec != live.spec:  # It can be judged only once the videos have its features.
        return store.registry.propose(wanted, checked=False)
    verdict = compare(store, *(load_scorer(store, each.model, each.spec) for each in (live, wanted)))
    if not verdict.passed:
        raise ReelpickError(verdict.note)
    return store.registry.propose(wanted, checked=True, note=verdict.note)


def adopt_options(store: Store, settings: Settings) -> None:
    """At start, promote what the options name, if they have changed. A restart then never undoes a promotion."""
    folders = [
        folder
        for folder in (settings.model, *_pairs(settings.category_model).values())
        if folder not in ("", UNTRAINED)
    ]
    named = (settings.model, settings.preset, settings.backbone, settings.category_model)
    given = json.dumps([*named, *map(_name, folders)])
    with store.database.exclusive("options"):
        _record_commits(store)
        if store.registry.pointers().live is None or (any(named) and store.notes.get("options", "model") != given):
            store.registry.propose(describe(store, settings), checked=True, note="from the options of serve")
            store.notes.put("options", "model", given)


def describe(store: Store, settings: Settings) -> Description:
    """Keep the models that `settings` name. What they leave out stays as it is in the live edition."""
    number = store.registry.pointers().live
    live = store.registry.describe(number) if number else None
    folder = None if settings.model in ("", UNTRAINED) else settings.model
    if live and not (folder or settings.preset or settings.backbone):
        preset, spec = live.preset, live.spec
    else:
        preset = _portable(preset_for(folder, settings.preset, settings.backbone))
        spec = _spec_in_service(store, preset, live)

    keep = partial(_keep_model, store, preset, spec)
    model = keep(folder) if folder else live.model if live and not settings.model else None
    categories = {category: keep(folder) for category, folder in _pairs(settings.category_model).items()}
    if live and not settings.category_model:
        categories = live.categories
    try:
        versions = [load_scorer(store, name, spec).version for name in (model, *categories.values())]
    except InputError as error:
        raise ReelpickError(
            "the live model or a category's was trained on another extractor: "
            f"give new ones, or `{UNTRAINED}` as the model and `--category-model {NO_CATEGORIES}`"
        ) from error
    return Description(versions=versions, model=model, categories=categories, preset=preset, spec=spec)


def compare(store: Store, live: Scorer, candidate: Scorer) -> Verdict:
    """By mAP, on the stored GIFs of the users whom `train --data` holds out."""
    held_out, contents = read_stored(store, _MOST_USERS)
    if not held_out.examples:
        return Verdict(True, "not compared, since there were no GIFs")
    old, new = (
        evaluate(held_out, predict(held_out, stored_materials(store, contents, scorer.spec), scorer))
        .metrics["map"]
        .value
        for scorer in (live, candidate)
    )
    users = len({example.user_id for example in held_out.examples})
    note = f"mAP {new:.2f} against {old:.2f} for {live.version}, on {users} held-out users"
    return Verdict(True, note) if new >= old else Verdict(False, f"refused without --force: {note}")


def _record_commits(store: Store) -> None:
    """Earlier releases stored a hub name alone. Add its commit, where this machine has the files that it meant."""
    pointers = store.registry.pointers()
    for number in filter(None, (pointers.live, pointers.candidate, pointers.previous)):
        edition = store.registry.describe(number)
        if cached_as_stored(edition.preset) and (preset := pin(edition.preset)) != edition.preset:
            store.registry.redescribe(number, edition.model_copy(update={"preset": preset}))


def _portable(preset: Preset) -> Preset:
    """A hub name stays one, with its commit, for each machine to find. A path is made absolute."""
    if preset.backbone == IMPORTED:
        raise ReelpickError("the service extracts features from videos, so cannot use imported ones")
    return pin(preset) if is_on_hub(preset) else locate(preset)


def _spec_in_service(store: Store, preset: Preset, live: Description | None) -> FeatureSpec:
    """Return the spec of the preset's features. One that the service has used is kept, so none is extracted again."""
    specs = equivalent_specs(open_extractor(preset, "cpu"))
    used = [FeatureSpec(**row.description["spec"]) for row in store.registry.all()]
    return next(spec for spec in (*([live.spec] if live else []), *used, *specs) if spec in specs)


def _keep_model(store: Store, preset: Preset, spec: FeatureSpec, folder: str) -> str:
    """Check that a model suits the edition's features, copy it into the registry, and return its name there."""
    trained_with = read_card(Path(folder)).spec
    with TemporaryDirectory() as copy:
        if trained_with != spec and trained_with in equivalent_specs(open_extractor(preset, "cpu")):
            copy_model(Path(folder), Path(copy), spec)  # Replicas load it without opening the backbone.
            folder = copy
        Scorer.load(folder, spec)
        store.registry.keep_model(Path(folder), name := _name(folder))
    return name


def _pairs(entries: Sequence[str]) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries if entry != NO_CATEGORIES]
    if not all(category and folder for category, _, folder in pairs):
        raise ReelpickError("give each --category-model as CATEGORY=FOLDER")
    return {category: folder for category, _, folder in pairs}


def _name(folder: str) -> str:
    card = read_card(Path(folder))
    return f"{card.design.arch}-{hashlib.sha256(repr(card).encode()).hexdigest()[:16]}"

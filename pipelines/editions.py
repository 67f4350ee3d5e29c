"""Editions at work in one process. An answer comes from one of them throughout, so versions never mix."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from reelpick.pipelines.catalogue import Catalogue, MissingFeaturesError
from reelpick.pipelines.crowd import Crowds
from reelpick.pipelines.feed import Recommender
from reelpick.pipelines.history import HistoryEncoder
from reelpick.pipelines.memo import before_slow_work
from reelpick.pipelines.scorer import Scorer
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.editions import Description
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.features import FeatureSpec
from reelpick.storage.index import SceneIndex, UserIndex
from reelpick.storage.library import features_name, state_name
from reelpick.storage.store import Store
from reelpick.storage.vector_index import Vectors

T = TypeVar("T")


def load_scorer(store: Store, name: str | None, spec: FeatureSpec, device: str = "cpu") -> Scorer:
    """A model that the registry keeps, or the untrained one."""
    if name is None:
        return Scorer.load(None, spec, device)
    with store.registry.model(name) as folder:
        return Scorer.load(folder, spec, device)


def file_names(description: Description) -> set[str]:
    """Of the files that an edition may keep beside a video."""
    return {features_name(description.spec.extractor), *map(state_name, description.versions)}


class Edition:
    def __init__(self, store: Store, number: int, device: str) -> None:
        self.number, self.description = number, store.registry.describe(number)
        spec = self.description.spec
        self.scorer = load_scorer(store, self.description.model, spec, device)
        categories = {key: load_scorer(store, name, spec, device) for key, name in self.description.categories.items()}
        self.catalogue = Catalogue(store, number, self.scorer, categories)
        self.histories = HistoryEncoder(store.encodings, number, self.catalogue, self.scorer)
        # The indexes are filled on first use.
        self.users = UserIndex(store.database, number, self.scorer.no_history["z_h"].shape[1], on_gpu=device != "cpu")
        self.scenes = SceneIndex(store.database, spec.extractor, spec.width, on_gpu=device != "cpu")
        self.crowds, self.recommender = Crowds(store, self.users), Recommender(self.scenes, store.crowds)


class Editions:
    def __init__(self, store: Store, device: str = "cpu") -> None:
        self._store, self._device = store, device
        self._loaded: dict[int, Edition] = {}
        self._lock = threading.Lock()

    def get(self, number: int) -> Edition:
        if (edition := self._loaded.get(number)) is None:
            before_slow_work()
            with self._lock:
                edition = self._loaded.get(number) or Edition(self._store, number, self._device)
                self._loaded[number] = edition
        return edition

    def live(self) -> Edition:
        return self.get(self._store.registry.pointers().live)

    def follow(self) -> list[Edition]:
        """The live edition, then any candidate, loaded ahead of its first request. Others leave memory."""
        pointers = self._store.registry.pointers()
        wanted = [self.get(pointers.live)]
        with suppress(ReelpickError, OSError):  # The promotion reports that.
            wanted += [self.get(pointers.candidate)] if pointers.candidate else []
        with self._lock:
            self._loaded = {edition.number: edition for edition in wanted}
        return wanted

    def answer(self, user_id: str, work: Callable[[Edition, Viewer | None], T]) -> T:
        """Work with the live edition and the user as it sees them."""
        head = self._store.encodings.look_up(user_id)

        def attempt(edition: Edition) -> T:
            current = head if edition.number == head.live else self._store.encodings.look_up(user_id)
            return work(edition, edition.histories.viewer(user_id, current))

        return self.with_live(attempt, head.live)

    def with_live(self, work: Callable[[Edition], T], number: int | None = None) -> T:
        """If the edition is retired midway, start again. `number` saves a look-up for a caller who has it."""
        edition = self.get(number) if number else self.live()
        while True:
            try:
                return work(edition)
            except MissingFeaturesError:
                if (live := self.live()).number == edition.number:
                    raise
                edition = live

    def z_h(self, user_id: str) -> tuple[Edition, Vectors | None]:
        edition, number = self.update([user_id]), self._store.encodings.look_up(user_id).number
        return edition, None if number is None else edition.users.z_h(number)

    def forget_erased(self) -> None:
        """What was deleted is never served from memory. This takes it out of there too."""
        for edition in self.follow():
            for keeper in (edition.catalogue, edition.histories, edition.crowds):
                keeper.forget_erased()

    def update(self, user_ids: Collection[str]) -> Edition:
        """Make these users' z_h durable in the live edition, and give that."""

        def attempt(edition: Edition) -> Edition:
            edition.histories.update(user_ids)
            return edition

        return self.with_live(attempt)

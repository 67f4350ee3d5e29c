"""Ready videos as one edition sees them, loaded from the library and kept in memory."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import torch
from safetensors import SafetensorError

from reelpick.media.threads import in_order
from reelpick.models.base import State
from reelpick.pipelines.memo import Memo, before_slow_work
from reelpick.pipelines.rank import EncodedVideo
from reelpick.pipelines.scorer import Scorer
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.formats import dump_state, load_features, load_state
from reelpick.storage.library import features_name, state_name
from reelpick.storage.store import Store

_FEATURE_BYTES, _VIDEO_BYTES = 2**29, 2**31  # The second holds the largest batch, of videos of a few minutes.
_OVERHEAD = 2**17  # Also keeps the number of mapped files within what the system allows.
_READS_AT_ONCE = 32
_REVISION = "video_revision"  # A stored state's tensor that says which made it. One without it is of the first.
_LONG_STEPS = 3600  # Half an hour. Whatever is done with a longer video, such as weighing its crowd, is slow.


class MissingFeaturesError(Exception):
    """The video has been removed, or is queued again, or came after this edition was retired."""


class Catalogue:
    """Entries are keyed by content, so none can go out of date."""

    def __init__(self, store: Store, edition: int, scorer: Scorer, categories: dict[str, Scorer]) -> None:
        self._store, self._edition = store, edition
        self._scorer = scorer
        self._categories = categories
        self._features = Memo[str, VideoFeatures](_FEATURE_BYTES, _size)
        self._videos = Memo[tuple[str, str | None], EncodedVideo](_VIDEO_BYTES, _size)

    def features(self, content: str) -> VideoFeatures:
        return self._features.get(content, lambda: self._read(content))

    def each_features(self, contents: Collection[str]) -> Iterator[tuple[str, VideoFeatures]]:
        """In any order. An object store is slow to answer, so is asked for several at once."""
        far = [] if self._store.bucket.folder else [content for content in contents if content not in self._features]

        def read(content: str) -> Iterator[tuple[str, VideoFeatures]]:
            yield content, self.features(content)

        yield from ((content, self.features(content)) for content in set(contents).difference(far))
        yield from in_order(read, far, _READS_AT_ONCE) if far else ()

    def load(self, content: str, category: str | None = None) -> EncodedVideo:
        key = content, category if category in self._categories else None
        video = self._videos.get(key, lambda: self.encode(content, self.features(content), category))
        if video.steps > _LONG_STEPS:
            before_slow_work()
        return video

    def forget_erased(self) -> None:
        def in_use(keys: list[tuple[str, str | None]]) -> list[tuple[str, str | None]]:
            contents = self._store.videos.in_use([content for content, _ in keys])
            return [key for key in keys if key[0] in contents]

        self._features.keep_only(self._store.videos.in_use)
        self._videos.keep_only(in_use)

    def stored_features(self, content: str) -> VideoFeatures | None:
        name = features_name(self._scorer.spec.extractor)
        with suppress(FileNotFoundError, InputError):
            return load_features(self._store.library.read_or_locate(content, name), name)
        return None

    def encode(self, content: str, features: VideoFeatures, category: str | None) -> EncodedVideo:
        """From the stored states, which are made and stored if need be."""
        video = EncodedVideo(features, self._state(content, features, self._scorer), self._scorer.version)
        if specialist := self._categories.get(category or ""):
            return video.advised_by(self._scorer, specialist, self._state(content, features, specialist))
        return video

    def _read(self, content: str) -> VideoFeatures:
        if (features := self.stored_features(content)) is None:
            self._store.jobs.requeue(content, self._edition)
            raise MissingFeaturesError(content)
        return features

    def _state(self, content: str, features: VideoFeatures, scorer: Scorer) -> State:
        name, revision = state_name(scorer.version), scorer.model.video_revision
        with suppress(FileNotFoundError, SafetensorError):
            state = load_state(self._store.library.read_or_locate(content, name), scorer.device)
            if state.pop(_REVISION, 1) == revision:
                return state
        state = scorer.encode_video(features)
        self._store.library.write(content, name, dump_state(state | {_REVISION: torch.tensor(revision)}))
        return state


def _size(entry: VideoFeatures | EncodedVideo) -> int:
    return _OVERHEAD + entry.nbytes

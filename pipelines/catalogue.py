"""Ready videos, loaded from the library and kept in memory."""

import threading
from contextlib import suppress

from cachetools import LRUCache, cached
from safetensors import SafetensorError

from reelpick.models.base import State
from reelpick.pipelines.rank import EncodedVideo
from reelpick.pipelines.scorer import Scorer
from reelpick.schemas.errors import InputError
from reelpick.schemas.features import VideoFeatures
from reelpick.storage.files import write_whole
from reelpick.storage.formats import dump_state, load_state, read_features
from reelpick.storage.store import Store

_MEMORY_BYTES = 2**30


class Catalogue:
    """Entries are keyed by content, so none can go out of date."""

    def __init__(self, store: Store, scorer: Scorer, categories: dict[str, Scorer]) -> None:
        self._store = store
        self._scorer = scorer
        self._categories = categories
        self._cached = cached(LRUCache(_MEMORY_BYTES, _size), lock=threading.Lock())(self._load)

    def load(self, content: str, category: str | None = None) -> EncodedVideo:
        """Raises FileNotFoundError if it has been removed, or is queued again because its features are lost."""
        video: EncodedVideo = self._cached(content, self._categories.get(category or ""))
        return video

    def _load(self, content: str, specialist: Scorer | None) -> EncodedVideo:
        try:
            features = read_features(self._store.library.features(content, self._scorer.spec.extractor))
        except (FileNotFoundError, InputError) as error:
            self._store.jobs.requeue(content)
            raise FileNotFoundError(content) from error
        video = EncodedVideo(features, self._state(content, features, self._scorer), self._scorer.version)
        if specialist:
            return video.advised_by(self._scorer, specialist, self._state(content, features, specialist))
        return video

    def _state(self, content: str, features: VideoFeatures, scorer: Scorer) -> State:
        path = self._store.library.state(content, scorer.version)
        with suppress(FileNotFoundError, SafetensorError):
            return load_state(path.read_bytes())
        state = scorer.encode_video(features)  # The model, or the video's category, is newer than the upload.
        write_whole(path, dump_state(state))
        return state


def _size(video: EncodedVideo) -> int:
    return 2 * video.features.embeddings.nbytes + sum(tensor.nbytes for tensor in video.state.values())

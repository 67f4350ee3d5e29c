"""Ready videos, loaded from the library and kept in memory."""

import threading
from contextlib import suppress

from cachetools import LRUCache, cached

from reelpick.pipelines.rank import EncodedVideo
from reelpick.pipelines.scorer import Scorer
from reelpick.storage.files import write_whole
from reelpick.storage.formats import dump_state, load_state, read_features
from reelpick.storage.library import Library

_MEMORY_BYTES = 2**30


class Catalogue:
    """Entries are keyed by content, so none can go out of date."""

    def __init__(self, library: Library, scorer: Scorer) -> None:
        self._library = library
        self._scorer = scorer
        self.load = cached(LRUCache(_MEMORY_BYTES, _size), lock=threading.Lock())(self._load)

    def _load(self, content: str) -> EncodedVideo:
        features = read_features(self._library.features(content, self._scorer.spec.extractor))
        path = self._library.state(content, self._scorer.version)
        with suppress(FileNotFoundError):
            return EncodedVideo(features, load_state(path.read_bytes()))
        state = self._scorer.encode_video(features)  # The model is newer than the upload.
        write_whole(path, dump_state(state))
        return EncodedVideo(features, state)


def _size(video: EncodedVideo) -> int:
    return 2 * video.features.embeddings.nbytes + sum(tensor.nbytes for tensor in video.state.values())

"""A service's own GIFs as training data, with nothing in an example that came after its target."""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

from reelpick.pipelines.materials import Materials
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import Crowd, Cut, DataSet, Example
from reelpick.schemas.features import FeatureSpec, VideoFeatures
from reelpick.storage.formats import load_features
from reelpick.storage.library import features_name
from reelpick.storage.store import Store
from reelpick.storage.tables import Record

_TARGETS = 5  # A user's latest videos, so that the keenest users do not drown the rest.
_CROWD = 200  # The latest other users of a video.


def read_stored(store: Store) -> tuple[DataSet, dict[str, Path]]:
    """The examples, and each video's content hash. The service may be running."""
    gifs = store.users.usable_gifs()
    by_video: dict[str, list[Record]] = defaultdict(list)
    for gif in sorted(gifs, key=lambda gif: gif.created_us):
        by_video[gif.video_id].append(gif)
    examples = []
    for user_id, rows in groupby(gifs, lambda gif: gif.user_id):
        own = list(rows)
        for video_id in list(dict.fromkeys(gif.video_id for gif in own))[-_TARGETS:]:
            answer = [gif for gif in own if gif.video_id == video_id]
            before_us = answer[0].created_us
            history = [Cut(gif.video_id, gif.start_s, gif.end_s) for gif in own if gif.created_us < before_us]
            others = defaultdict(list)
            for gif in by_video[video_id]:
                if gif.created_us >= before_us:  # Which also leaves out the user's own.
                    break
                others[gif.user_id].append((gif.start_s, gif.end_s))
            spans = [(gif.start_s, gif.end_s) for gif in answer]
            crowd = Crowd(list(others.values())[-_CROWD:])
            examples.append(Example(user_id, video_id, spans, answer[0].duration_s, history, crowd))
    return DataSet("gifs", examples), {gif.video_id: Path(gif.content) for gif in gifs}


def stored_materials(store: Store, contents: dict[str, Path], spec: FeatureSpec) -> Materials:
    def features(content: Path) -> VideoFeatures:
        try:
            return load_features(store.library.read(content.name, features_name(spec.extractor)), content)
        except FileNotFoundError as error:
            raise InputError(content, "its video was deleted meanwhile") from error

    return Materials(contents, features)

"""A service's own GIFs as training data, with nothing in an example that came after its target."""

from bisect import bisect_left
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from reelpick.pipelines.datasets import held_out
from reelpick.pipelines.materials import Materials
from reelpick.schemas.errors import InputError
from reelpick.schemas.examples import CROWD_SIZE, Crowd, Cut, DataSet, Example
from reelpick.schemas.features import FeatureSpec, VideoFeatures
from reelpick.storage.formats import load_features
from reelpick.storage.library import features_name
from reelpick.storage.store import Store
from reelpick.storage.tables import Record

_TARGETS = 5  # A user's latest videos, so that the keenest users do not drown the rest.


def read_stored(store: Store, most_held_out: int | None = None) -> tuple[DataSet, dict[str, Path]]:
    """The examples, and each video's content hash. The service may be running.

    With `most_held_out`, only that many of the users whom training holds out are given examples.
    """
    gifs = store.users.usable_gifs()
    by_video: dict[str, list[Record]] = defaultdict(list)
    for gif in sorted(gifs, key=lambda gif: gif.created_us):
        by_video[gif.video_id].append(gif)
    examples, wanted = [], most_held_out and set(held_out({gif.user_id for gif in gifs})[:most_held_out])
    for user_id, rows in groupby((gif for gif in gifs if not wanted or gif.user_id in wanted), lambda gif: gif.user_id):
        own = list(rows)
        for video_id in list(dict.fromkeys(gif.video_id for gif in own))[-_TARGETS:]:
            answer = [gif for gif in own if gif.video_id == video_id]
            before_us = answer[0].created_us
            history = [Cut(gif.video_id, gif.start_s, gif.end_s) for gif in own if gif.created_us < before_us]
            others: dict[str, list[tuple[float, float]]] = defaultdict(list)
            # Those before the target, which leaves out the user's own.
            end = bisect_left(by_video[video_id], before_us, key=lambda gif: gif.created_us)
            for gif in by_video[video_id][max(end - 8 * CROWD_SIZE, 0) : end]:
                others[gif.user_id].append((gif.start_s, gif.end_s))
            spans = [(gif.start_s, gif.end_s) for gif in answer]
            crowd = Crowd(list(others.values())[-CROWD_SIZE:])
            examples.append(Example(user_id, video_id, spans, answer[0].duration_s, history, crowd))
    return DataSet("gifs", examples), {gif.video_id: Path(gif.content) for gif in gifs}


def stored_materials(store: Store, contents: dict[str, Path], spec: FeatureSpec) -> Materials:
    def features(content: Path, _progress: object) -> VideoFeatures:
        try:
            return load_features(store.library.read(content.name, features_name(spec.extractor)), content)
        except FileNotFoundError as error:
            raise InputError(content, "its video was deleted meanwhile") from error

    return Materials(contents, features)

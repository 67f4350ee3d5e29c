"""A service's own GIFs as training data, with nothing in an example that came after its target."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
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
_SPANS_OF_EACH = 32  # The latest of each user in a crowd, since every example holds its own copy.


def read_stored(store: Store, most_held_out: int | None = None) -> tuple[DataSet, dict[str, Path]]:
    """The examples, and each video's content hash. The service may be running.

    With `most_held_out`, only that many of the users whom training holds out are given examples.
    """
    gifs = store.users.usable_gifs()
    wanted = most_held_out and set(held_out({gif.user_id for gif in gifs})[:most_held_out])
    examples = {}
    for user_id, rows in groupby((gif for gif in gifs if not wanted or gif.user_id in wanted), lambda gif: gif.user_id):
        own = list(rows)
        for video_id in list(dict.fromkeys(gif.video_id for gif in own))[-_TARGETS:]:
            answer = [gif for gif in own if gif.video_id == video_id]
            before_us = answer[0].created_us
            history = [Cut(gif.video_id, gif.start_s, gif.end_s) for gif in own if gif.created_us < before_us]
            spans = [(gif.start_s, gif.end_s) for gif in answer]
            examples[user_id, video_id] = Example(user_id, video_id, spans, answer[0].duration_s, history)
    for key, crowd in _crowds(gifs, examples):
        examples[key] = replace(examples[key], crowd=crowd)
    return DataSet("gifs", list(examples.values())), {gif.video_id: Path(gif.content) for gif in gifs}


def _crowds(gifs: Sequence[Record], wanted: Container[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], Crowd]]:
    """For each wanted user and video, the latest users to cut from it before that user first did."""
    in_time = sorted(gifs, key=lambda gif: (gif.video_id, gif.created_us))
    for video_id, of_video in groupby(in_time, lambda gif: gif.video_id):
        cutters: dict[str, tuple[tuple[float, float], ...]] = {}  # The latest is last.
        for _, moment in groupby(of_video, lambda gif: gif.created_us):
            at_once = list(moment)
            for user_id in {gif.user_id for gif in at_once}:
                if user_id not in cutters and (user_id, video_id) in wanted:
                    latest = list(islice(reversed(cutters.values()), CROWD_SIZE))
                    yield (user_id, video_id), Crowd([list(spans) for spans in reversed(latest)])
            for gif in at_once:
                cutters[gif.user_id] = (*cutters.pop(gif.user_id, ()), (gif.start_s, gif.end_s))[-_SPANS_OF_EACH:]


def stored_materials(store: Store, contents: dict[str, Path], spec: FeatureSpec) -> Materials:
    def features(content: Path, _progress: object) -> VideoFeatures:
        try:
            return load_features(store.library.read(content.name, features_name(spec.extractor)), content)
        except FileNotFoundError as error:
            raise InputError(content, "its video was deleted meanwhile") from error

    return Materials(contents, features)

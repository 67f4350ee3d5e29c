"""Choosing spans in videos of many hours: bounded memory, and no long work on the event loop."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelpick.pipelines import rank as ranking
from reelpick.pipelines import spans
from reelpick.pipelines.memo import HURRIED, NotInMemoryError
from reelpick.pipelines.rank import EncodedVideo, rank
from reelpick.pipelines.scorer import Scorer
from reelpick.schemas.features import FeatureSpec, VideoFeatures, unit
from reelpick.schemas.results import Wish

WIDTH = 64
SCORER = Scorer.load(None, FeatureSpec("simulated", WIDTH, 0.5))


def simulated(duration_s, seed=0, width=WIDTH, noise=0.3):
    """Twelve scenes of equal length, with noise on every step."""
    random, steps = np.random.default_rng(seed), round(2 * duration_s)
    scenes = random.normal(size=(12, width))[np.arange(steps) * 12 // steps]
    embeddings = unit(scenes + noise * random.normal(size=scenes.shape)).astype(np.float16)
    signals = random.uniform(0.5, 0.8, (steps, 5)).astype(np.float32)
    frame_s, cuts = np.arange(steps) / 2 + 0.2, np.zeros((0, 2))
    return VideoFeatures("simulated", 0.5, steps / 2, 16, 9, 0, embeddings, signals, frame_s, cuts)


def encoded(duration_s, seed=0):
    features = simulated(duration_s, seed)
    return EncodedVideo(features, SCORER.encode_video(features), SCORER.version)


@contextmanager
def on_the_event_loop():
    token = HURRIED.set(True)
    try:
        yield
    finally:
        HURRIED.reset(token)


@contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@given(st.integers(0, 999), st.floats(1, 60), st.floats(0.5, 9), st.integers(1, 30), st.sampled_from([0.1, 0.5, 3]))
def test_comparing_only_the_leaders_gives_the_spans_that_comparing_all_does(seed, duration_s, length_s, top, noise):
    features = simulated(duration_s, seed, noise=noise)
    logits = np.random.default_rng(seed).normal(size=len(features.frame_s)).astype(np.float32)
    expected = spans.Candidates(features, length_s).choose(logits, top)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "_FEW", 0)
        found = spans.Candidates(features, length_s).choose(logits, top)
    assert [span.start_s for span in found] == [span.start_s for span in expected]
    assert [span.score for span in found] == pytest.approx([span.score for span in expected], abs=1e-4)


def test_choosing_in_six_hours_takes_less_memory_than_the_features_do():
    features = simulated(6 * 3600, width=256, noise=0)
    with tracing():
        chosen = spans.Candidates(features, 0.5).choose(np.zeros(len(features.frame_s), np.float32), 3)
        _, peak = tracemalloc.get_traced_memory()
    assert len(chosen) == 3
    assert peak < features.embeddings.nbytes


@pytest.mark.parametrize("duration_s", [60, 3600])
def test_a_video_keeps_no_more_than_it_is_counted_for(duration_s):
    video = encoded(duration_s)
    spare = video.nbytes - video.features.nbytes - sum(tensor.nbytes for tensor in video.state.values())
    logits = SCORER.score(video.state, None)
    spans.Candidates(video.features, 1).choose(logits, 3)  # What the libraries set up on first use is not its own.
    with tracing():
        for length_s in np.arange(0.5, 3, 0.1).tolist():
            video.candidates(length_s).choose(logits, 3)
        kept, _ = tracemalloc.get_traced_memory()
    assert 0 < kept < spare + 2**15  # The catalogue adds more than this for Python's own objects.


@pytest.mark.parametrize(
    ("duration_s", "count", "wish", "with_curve"),
    [(3 * 3600, 1, Wish(1), False), (60, 100, Wish(1), False), (600, 1, Wish(100), False), (4000, 1, Wish(1), True)],
    ids=["a long video", "a big batch", "many spans", "a long curve"],
)
def test_large_work_leaves_the_event_loop_even_when_all_is_in_memory(duration_s, count, wish, with_curve):
    videos = [("a", encoded(duration_s))] * count
    rank(SCORER, videos, None, wish)
    with on_the_event_loop(), pytest.raises(NotInMemoryError):
        rank(SCORER, videos, None, wish, with_curve=with_curve)


def test_a_small_answer_stays_on_the_event_loop():
    videos = [("a", encoded(120))]
    expected = rank(SCORER, videos, None, Wish(), with_curve=True)
    with on_the_event_loop():
        assert rank(SCORER, videos, None, Wish(), with_curve=True) == expected


def test_scoring_a_batch_in_parts_changes_no_result(monkeypatch):
    videos = [(str(seed), encoded(duration_s, seed)) for seed, duration_s in enumerate([20, 90, 10, 10, 40])]
    expected = rank(SCORER, videos, None, Wish())
    monkeypatch.setattr(ranking, "_STEPS_AT_ONCE", 100)
    assert rank(SCORER, videos, None, Wish()) == expected

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from footage import difference, encode, montage, play, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import reelpick
from reelpick.pipelines.spans import Candidates
from reelpick.schemas.features import VideoFeatures


def gif(path, *part):
    first, *rest = (Image.fromarray(picture) for picture in scene(*part)[::2])
    first.save(path, save_all=True, append_images=rest, duration=80)
    return path


@pytest.mark.parametrize(
    ("taste", "low", "high"), [(("street", 6, 2), 0, 3.2), (("cartoon", 0, 1), 3.2, 6.4), (("car", 0, 0.6), 6.4, 9.6)]
)
def test_each_history_gets_its_own_moment(mixed, tmp_path, taste, low, high):
    result = reelpick.detect(mixed, [gif(tmp_path / "made.gif", *taste)], length_s=1.5, out=tmp_path)
    assert result.personalised
    assert low <= result.highlights[0].start_s < result.highlights[0].end_s <= high
    assert Path(result.highlights[0].preview).name == "mixed-1.gif"


def test_two_interests_both_come_before_the_rest(detector, mixed, tmp_path):
    history = [gif(tmp_path / "a.gif", "cartoon", 0, 1), gif(tmp_path / "b.gif", "car", 0, 0.6)]
    starts = sorted(item.start_s for item in detector.detect(mixed, history, top=2).highlights)
    assert starts == pytest.approx([3.3, 6.5], abs=0.11)


@pytest.mark.parametrize("flaw", ["black", "white", "frozen", "blurred"])
def test_with_no_history_a_flawed_stretch_is_never_first(detector, tmp_path, flaw):
    lively = scene("street", 3, 5)
    flawed = {
        "black": [picture // 24 for picture in lively],
        "white": [np.full_like(picture, 250) for picture in lively],
        "frozen": lively[:1] * len(lively),
        "blurred": [np.asarray(Image.fromarray(picture).filter(ImageFilter.GaussianBlur(5))) for picture in lively],
    }[flaw]
    path = encode(tmp_path / "a.mp4", [*flawed, *scene("car", 0, 4), *flawed], options={"g": "30"})
    result = detector.detect(path)
    assert not result.personalised
    assert 5 <= result.highlights[0].start_s < result.highlights[0].end_s <= 9


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("keys-at-cuts.mp4", "libx264", {}),
        ("fixed-gop.mp4", "libx264", {"g": "50", "sc_threshold": "0"}),
        ("hevc.mp4", "libx265", {"preset": "ultrafast", "x265-params": "log-level=none"}),
        ("vp9.webm", "libvpx-vp9", {"cpu-used": "8"}),
    ],
)
def test_previews_do_not_straddle_cuts(detector, tmp_path, name, codec, options):
    scenes = [("car", 0, 3.68), ("cartoon", 0, 2.36), ("street", 7.6, 2), ("cartoon", 3, 2.2)]
    path = montage(tmp_path / name, scenes, codec, options)
    found = detector.features(path).cuts
    assert len(found) == 3
    for (earliest, latest), cut_s in zip(found, [3.68, 6.04, 8.04], strict=True):
        assert earliest - 1e-6 <= cut_s <= latest + 1e-6
    highlights = detector.detect(path, top=3, length_s=2, out=tmp_path).highlights
    assert len(highlights) == 3
    for item in highlights:
        frames, _ = play(Path(item.preview).read_bytes())
        assert max(map(difference, frames, frames[1:])) < 30


def test_a_still_picture_beats_black(detector, tmp_path):
    still = scene("car", 0, 0.04) * 100
    path = encode(tmp_path / "a.mp4", [*still, *[still[0] * 0] * 100])
    assert [item.end_s <= 4 for item in detector.detect(path).highlights] == [True]


def test_a_replay_is_offered_once(detector, tmp_path):
    replay = ("cartoon", 0, 3)
    path = montage(tmp_path / "a.mp4", [replay, ("car", 0, 3), replay])
    starts = [item.start_s for item in detector.detect(path, gif(tmp_path / "a.gif", *replay), top=5).highlights]
    assert starts in ([0, 3], [6, 3])


@pytest.mark.parametrize("pictures", [[np.zeros((64, 64, 3), np.uint8)] * 100, scene("car", 0, 0.04)])
def test_a_video_with_nothing_good_still_gets_one_answer(detector, tmp_path, pictures):
    path = encode(tmp_path / "a.mp4", pictures)
    for history in (None, path):
        (only,) = detector.detect(path, history, out=tmp_path, plot=True).highlights
        assert 0 <= only.score <= 1
        assert play(Path(only.preview).read_bytes())[0]


@given(st.integers(0, 2**32), st.floats(0.04, 90), st.floats(0.5, 60), st.integers(1, 20), st.floats(0, 0.5))
def test_spans_are_inside_the_video_apart_and_in_order(seed, duration_s, length_s, top, cut_share):
    random = np.random.default_rng(seed)
    steps = int(np.ceil(duration_s / 0.5))
    frame_s = np.minimum((np.arange(steps) + random.random(steps)) * 0.5, duration_s - 0.001)
    vectors = random.normal(size=(steps, 16)).astype(np.float16)
    at = np.flatnonzero(random.random(steps - 1) < cut_share)
    cuts = np.sort(random.uniform(frame_s[at], frame_s[at + 1], (2, len(at))).T, 1)
    features = VideoFeatures("x", 0.5, duration_s, 1, 1, 0, vectors, np.zeros((steps, 5), np.float32), frame_s, cuts)
    candidates = Candidates(features, length_s)
    spans = candidates.choose(random.normal(size=steps).astype(np.float32), top)
    assert len(candidates.start_s) <= 2 * duration_s / length_s + 2 * len(cuts) + 3
    assert 1 <= len(spans) <= top
    assert [span.score for span in spans] == sorted((span.score for span in spans), reverse=True)
    for span in spans:
        assert 0 <= span.start_s < span.end_s <= duration_s + 1e-9
        assert min(length_s, duration_s) / 3 - 0.002 <= span.end_s - span.start_s <= length_s + 1e-6
    assert all(a.end_s <= b.start_s or b.end_s <= a.start_s for a, b in combinations(spans, 2))

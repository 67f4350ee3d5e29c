"""Footage that is dark, faint or slow throughout is judged against itself, and flaws within it still lose."""

import numpy as np
import pytest
import torch
from backends import Backend
from footage import CLIPS, FPS, encode, ffmpeg, scene
from hypothesis import given
from hypothesis import strategies as st
from sites import Site

from reelpick.models import generic
from reelpick.models.base import Videos
from reelpick.models.pace import find_holds
from reelpick.schemas.settings import Settings
from reelpick.storage.formats import dump_state
from reelpick.storage.library import state_name


def dimmed(times):
    return f"lutyuv=y=16+(val-16)/{times}:u=128+(val-128)/{times}:v=128+(val-128)/{times}"


# Filters, and then options for the encoder.
STORED = {
    "dark": dimmed(8),
    "very dark": f"{dimmed(16)} -crf 14",
    "dark, in 10 bits and full range": f"{dimmed(12)},scale=out_range=pc,format=yuv420p10le -color_range pc",
    "faint": "lutyuv=y=140+(val-128)/12:u=128+(val-128)/12:v=128+(val-128)/12",
    "one a second": "fps=1",
    "one a second, repeated": "fps=1,fps=30 -g 45 -crf 28",
    "three in two seconds": "fps=1.5",
    "uneven": "select=not(mod(n\\,31))+not(mod(n\\,47)) -vsync vfr",
    "dark and slow": f"{dimmed(6)},fps=1",
}


@pytest.fixture(scope="module")
def parked(tmp_path_factory):
    """A car whose picture is frozen for 8 s, then moves for 4 s, and then black for 3 s."""
    moving = scene("car", 0, 4)
    pictures = [*moving[:1] * (8 * FPS), *moving, *[moving[0] * 0] * (3 * FPS)]
    return encode(tmp_path_factory.mktemp("parked") / "a.mp4", pictures, options={"crf": "12", "preset": "ultrafast"})


@pytest.mark.parametrize("kind", STORED)
def test_what_moves_wins_and_frozen_and_black_lose(quick, parked, tmp_path, kind):
    ffmpeg("-i", parked, "-preset", "veryfast", "-vf", *STORED[kind].split(), path := tmp_path / "a.mkv")
    result = quick.detect(path, top=1, length_s=2)
    best, scores = result.highlights[0], np.array(result.curve.scores)
    assert 7.4 <= best.start_s < best.end_s <= 12.5
    assert best.score > 0.5
    assert max(*scores[:12], *scores[-2:]) < 0.01


@pytest.mark.parametrize("kind", ["very dark", "one a second, repeated"])
def test_a_history_finds_its_scene_in_such_footage(quick, mixed, tmp_path, kind):
    ffmpeg("-i", mixed, "-preset", "veryfast", "-vf", *STORED[kind].split(), path := tmp_path / "a.mkv")
    (best,) = quick.detect(path, CLIPS["car"], top=1, length_s=2).highlights
    assert best.start_s >= 5.9
    assert best.score > 0.5


def test_repeating_a_slow_videos_frames_adds_no_cuts(quick, tmp_path):
    for name, rate in {"once.mp4": "fps=1", "often.mp4": "fps=1,fps=30"}.items():
        ffmpeg("-i", CLIPS["street"], "-vf", f"scale=320:-2,{rate}", "-preset", "veryfast", tmp_path / name)
    once, often = (quick.features(tmp_path / name).cuts for name in ("once.mp4", "often.mp4"))
    assert often[:, 1] == pytest.approx(once[:, 1], abs=0.5)


def lit(motion, light=1.0):
    """A simulated video with this motion, and this share of good light."""
    signals = torch.tensor([[0.9 * light, 0.2 * light, 0.8, value, 0] for value in motion])[None]
    return Videos(torch.ones(1, len(motion), 4) / 2, signals, torch.ones(1, len(motion), dtype=torch.bool))


@given(st.lists(st.floats(0.005, 0.04), min_size=4, max_size=12), st.integers(1, 60))
def test_holding_each_picture_for_any_time_freezes_nothing(changes, steps):
    motion = [value for change in [0, *changes] for value in [change, *[0] * (steps - 1)]]
    assert not generic.dullness(lit(motion)).any()


@given(st.lists(st.floats(0.005, 0.04), min_size=6, max_size=40), st.integers(1, 200))
def test_a_freeze_of_any_length_in_ordinary_footage_is_dull(moving, steps):
    dull = generic.dullness(lit([0, *moving, *[0] * steps, *moving]))[0]
    assert dull.nonzero()[:, 0].tolist() == list(range(len(moving), len(moving) + steps + 1))


def test_keyframes_that_flicker_in_a_frozen_stretch_are_not_a_slow_pace():
    dull = generic.dullness(lit([*[0.02] * 10, *[0, 5e-4] * 10, 0, *[0.02] * 10]))[0]
    assert dull[10:30].all()


def test_a_lull_in_dark_footage_is_not_frozen_but_a_long_stop_is():
    moving = [0.002] * 20
    dull = generic.dullness(lit([*moving, 0, 0, *moving, *[0] * 10, *moving], light=0.15))[0]
    assert dull.nonzero()[:, 0].tolist() == list(range(43, 50))


def test_slides_around_a_moving_clip_are_frozen():
    slides = [0.3, *[0] * 7] * 8
    dull = generic.dullness(lit([*slides, 0.3, *[0.02] * 7, *slides]))[0]
    assert (dull == 0).nonzero()[:, 0].tolist() == list(range(64, 72))


def test_calm_footage_with_frequent_cuts_is_not_slow():
    videos = lit([0.3, *[0.002] * 7] * 8)
    assert find_holds(videos.signals[..., 3], videos.mask).start[0].tolist() == list(range(64))


def test_the_service_makes_again_a_state_that_judged_footage_the_old_way(tmp_path):
    site = Site(settings := Settings(data=str(tmp_path), preset="fast"))
    site.upload("car", CLIPS["car"])
    content, (version, expected) = site.store.videos.get("car").content, site.curve("nobody", "car")
    state = site.editions.live().catalogue.load(content).state
    site.store.library.write(content, state_name(version), dump_state(state | {"generic": state["generic"] - 20}))
    assert Backend(settings).curve("nobody", "car")[1] == pytest.approx(expected)

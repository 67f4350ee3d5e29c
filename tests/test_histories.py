"""A history is a user's latest GIFs, and a few accounts steer neither the crowd nor popularity."""

from datetime import UTC, datetime

import numpy as np
import pytest
from backends import assert_same_z_h, state_of
from footage import montage
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import Site
from sqlalchemy import func, select

from reelpick.pipelines.datasets.stored import read_stored
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.popularity import Popularity
from reelpick.schemas import limits
from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted
from reelpick.schemas.examples import CROWD_SIZE
from reelpick.storage import crowds, tables

VIDEOS = [f"v{number}" for number in range(12)]


@pytest.fixture
def site(new_settings, tmp_path_factory):
    """Its videos have the same bytes, so that they are processed once."""
    site, clip = Site(new_settings()), montage(tmp_path_factory.mktemp("clip") / "a.mp4", [("street", 0, 4)])
    for video in VIDEOS:
        site.upload(video, clip, recommendable=True)
    yield site
    site.store.database.close()


def gif(user, name, video="v0", start_s=0.0, created_s=None, **more):
    span = {"video_id": video, "start_s": start_s, "end_s": start_s + 0.5}
    return GifCreated(user_id=user, gif_id=str(name), created_at=created_s, **span, **more)


def test_the_history_is_the_latest_gifs_in_any_order_and_z_h_is_theirs(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HISTORY", 3)
    names, second = st.sampled_from(["a", "B", "c", "É", "e", "_f", "G"]), st.integers(0, 2)
    when = {"occurred_at": st.integers(1, 5).map(lambda at: datetime.fromtimestamp(at, UTC))}
    made = st.builds(gif, st.just("?"), names, st.just("v0"), st.sampled_from([0, 1, 2, 3]), second, **when)
    deleted = st.builds(GifDeleted, user_id=st.just("?"), gif_id=names, **when)
    erased = st.builds(UserDeleted, user_id=st.just("?"), occurred_at=st.just(datetime.fromtimestamp(1, UTC)))
    features = site.editions.live().catalogue.features(site.store.videos.get("v0").content)
    users = map(str, range(10**6))

    @settings(max_examples=20)
    @given(st.lists(made, min_size=8, max_size=12), st.lists(deleted | erased, max_size=3), st.randoms())
    def check(gifs, deletions, random):
        records = []
        for size in (1, 4):
            user, events = (
                next(users),
                [e.model_copy(update={"event_id": str(n)}) for n, e in enumerate(gifs + deletions)],
            )
            events = [event.model_copy(update={"user_id": user}) for event in random.sample(events, len(events))]
            for start in range(0, len(events), size):
                apply_events(site.store, site.editions, events[start : start + size])
                viewer = site.editions.answer(user, lambda _, viewer: viewer)
            held = site.store.users.history(user)
            assert [row.gif_id for row in held if row.in_history] == [row.gif_id for row in held[-3:]]
            assert (viewer.names if viewer else []) == [row.gif_id for row in held[-3:]]
            if held:
                total = sum(features.pool(row.start_s, row.end_s) for row in held[-3:])
                assert_same_z_h({user: state_of(site.store)[1][user]}, {user: total / np.linalg.norm(total)})
            records.append([row[1:] for row in held])
        assert records[0] == records[1]

    check()


def test_older_gifs_are_listed_and_leave_the_crowd_until_there_is_room(site, monkeypatch):
    def put(name, created_s, video):
        span = {"video_id": video, "start_s": 0, "end_s": 1, "created_at": created_s}
        return site.api.put(f"/v1/users/u/gifs/{name}", json=span).raise_for_status().json()["status"]

    monkeypatch.setattr(limits, "MAX_HISTORY", 2)
    alone = site.curve("newcomer", "v0")[1]
    assert [put("b", 2, "v0"), put("c", 3, "v1")] == ["counted"] * 2
    with_crowd = site.curve("newcomer", "v0")[1]
    assert [put("d", 4, "v1"), put("a", 1, "v1")] == ["counted", "older"]
    user = site.get("users/u")
    assert [[each["gif_id"] for each in user[key]] for key in ("older_gifs", "gifs")] == [["a", "b"], ["c", "d"]]
    assert np.array_equal(site.curve("newcomer", "v0")[1], alone)
    with site.store.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.vectors)) == 2
    site.api.delete("/v1/users/u/gifs/d")
    assert np.array_equal(site.curve("newcomer", "v0")[1], with_crowd)
    assert not np.array_equal(alone, with_crowd)


def by_votes(site):
    standings = site.store.crowds.most_voted(len(VIDEOS))
    return {VIDEOS[number - 1]: round(each.votes, 2) for number, each in standings.items()}


def test_two_accounts_with_20000_gifs_do_not_wipe_the_tally(site):
    site.store.apply([gif(f"fan{n}", 1, "v3", created_s=100) for n in range(3)])
    site.store.apply([gif(user, n, "absent" if n < 9999 else "v7") for user in "ab" for n in range(10_000)])
    assert by_votes(site) == {"v3": 3, "v7": 2}


def test_accounts_that_cut_from_everything_count_for_less_on_each(site):
    site.store.apply([gif(f"fan{n}", 1, "v0") for n in range(2)])
    site.store.apply([gif(f"busy{n}", video, video) for n in range(5) for video in VIDEOS[1:]])
    assert by_votes(site) == {"v0": 2} | dict.fromkeys(VIDEOS[1:], 1.82)
    assert Popularity(site.store.crowds).ranking(0)[0] == site.store.videos.get("v0").number


def test_only_gifs_since_the_last_voters_count(site, monkeypatch):
    monkeypatch.setattr(crowds, "VOTERS", 2)
    site.store.apply([gif(user, "old", "v1", created_s=1) for user in "abc"])
    site.store.apply([gif("a", "new", "v2", created_s=5), gif("b", "new", "v2", created_s=6)])
    assert by_votes(site) == {"v2": 2}
    site.store.apply([GifDeleted(user_id="a", gif_id="new"), UserDeleted(user_id="c")])
    assert by_votes(site) == {"v1": 2, "v2": 1}


def test_gifs_past_a_videos_end_take_no_place_in_its_crowd_and_give_no_vote(site):
    site.store.apply([gif("fan", 1, start_s=2, created_s=1)])
    before = site.curve("newcomer", "v0")[1]
    site.store.apply([gif(f"lost{n}", 1, start_s=100) for n in range(CROWD_SIZE)])
    assert np.array_equal(site.curve("newcomer", "v0")[1], before)
    assert by_votes(site) == {"v0": 1}


def test_one_busy_account_does_not_push_the_others_out_of_trainings_crowd(site):
    site.store.apply([gif("fan", 1, start_s=2, created_s=1), gif("late", 1, created_s=3)])
    site.store.apply([gif("busy", n, created_s=2) for n in range(1000)])
    (example,) = (each for each in read_stored(site.store)[0].examples if each.user_id == "late")
    assert sorted(spans[0] for spans in example.crowd.users) == [(0, 0.5), (2, 2.5)]

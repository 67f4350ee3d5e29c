"""The feed, the crowd, reasons and erasure, through the HTTP application without Ray."""

import gc
import weakref
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from footage import montage
from sites import Site
from sqlalchemy import select

from reelpick.pipelines.events import apply_events
from reelpick.pipelines.feed import Recommender
from reelpick.pipelines.viewer import Viewer
from reelpick.schemas.events import GifCreated, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.storage import tables
from reelpick.storage.index import SceneIndex
from reelpick.storage.store import Store

KINDS = ("street", "cartoon", "car")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    scenes = {"street-past": ("street", 7.6, 1), "cartoon-past": ("cartoon", 1, 1), "car-past": ("car", 0, 1)}
    scenes |= {
        "street1": ("street", 3.1, 2),
        "street2": ("street", 5.6, 1.6),
        "cartoon1": ("cartoon", 3, 2),
        "car1": ("car", 2.5, 2),
    }
    paths = {name: montage(folder / f"{name}.mp4", [scene]) for name, scene in scenes.items()}
    paths["cartoon1-again"] = montage(folder / "again.mp4", [scenes["cartoon1"]], options={"crf": "20"})
    paths["mixed"] = montage(folder / "mixed.mp4", [("street", 3.1, 3), ("cartoon", 2, 3), ("car", 1, 3)])
    return paths


class Stocked(Site):
    def __init__(self, settings, clips):
        super().__init__(settings)
        self.clips, old = clips, datetime.now(UTC) - timedelta(days=30)
        self.uploads = [
            VideoUploaded(video_id=name, uri=str(path), recommendable=name[-1] in "12n", occurred_at=old)
            for name, path in clips.items()
        ]
        self.store.videos.apply(self.uploads)
        self.settle()

    def feed(self, user, **query):
        return [item["video"].removesuffix("-again") for item in self.get(f"users/{user}/feed", **query)["videos"]]

    def logits(self, user):
        return self.curve(user, "mixed")[1]


@pytest.fixture
def site(new_settings, clips):
    return Stocked(new_settings(allow=(str(clips["mixed"].parent),)), clips)


def test_a_feed_covers_each_interest_and_leaves_out_the_private_the_cut_and_repeats(site):
    for number in range(12):
        site.cut("both", "car-past", number / 20)
    site.cut("both", "cartoon-past")
    feed = site.feed("both")
    assert (feed[:2], sorted(feed[2:])) == (["car1", "cartoon1"], ["street1", "street2"])
    site.cut("both", "car1")
    site.api.put("/v1/videos/car-copy?recommendable=true", content=site.clips["car1"].read_bytes())
    site.api.patch("/v1/videos/street2", json={"recommendable": False})
    site.api.patch("/v1/videos/mixed", json={"recommendable": True})
    site.settle()
    answer = site.get("users/both/feed")
    assert sorted(site.feed("both")) == ["cartoon1", "mixed", "street1"]
    assert (answer["videos"][0]["video"], answer["personalised"], answer["next"]) == ("mixed", True, None)
    assert answer["videos"][0]["start_s"] == site.get("users/both/videos/mixed/highlights")["highlights"][0]["start_s"]


def test_pages_hold_still_and_a_cursor_shows_nothing_private(site):
    site.cut("u", "car-past")
    whole, page = site.feed("u"), site.get("users/u/feed", top=1)
    for number in range(5):
        site.cut("u", "cartoon-past", number / 10)
    assert site.feed("u") != whole
    assert site.feed("u", cursor=page["next"]) == whole[1:]
    site.api.patch("/v1/videos/street1", json={"recommendable": False})
    assert site.feed("u", cursor=page["next"], top=2) == [name for name in whole[1:] if name != "street1"]
    assert site.feed("u", cursor="AQAAAAIAAAD_____") == []  # The first two videos, and one that does not exist.
    assert [site.api.get(f"/v1/users/u/feed?cursor={cursor}").status_code for cursor in ("é", "AAA", "!!!!")] == [
        422
    ] * 3


def test_a_newcomer_gets_the_fresh_and_the_popular(site):
    for user in "abc":
        site.cut(user, "street2")
    for number in range(9):
        site.cut("keen", "car1", number / 10)
    site.api.put("/v1/videos/new?recommendable=true", content=site.clips["street-past"].read_bytes())
    site.settle()
    assert site.feed("newcomer")[:3] == ["new", "street2", "car1"]
    assert not site.get("users/newcomer/feed")["personalised"]


def test_the_crowd_raises_its_moments_most_for_newcomers_and_the_like_minded(site):
    site.cut("near", "car-past")
    site.cut("far", "street-past")
    site.cut("maker", "car-past", 0.1)
    before, moment = {user: site.logits(user) for user in ("near", "far", "newcomer")}, slice(14, 16)
    site.cut("maker", "mixed", 7, 8)
    rise = {user: site.logits(user) - logits for user, logits in before.items()}
    assert rise["newcomer"][moment].min() > rise["near"][moment].max() > rise["far"][moment].max() > 0
    assert np.abs(rise["newcomer"][:6]).max() < 0.01
    assert 6 <= site.get("users/newcomer/videos/mixed/highlights")["highlights"][0]["start_s"] <= 7

    once = site.logits("newcomer")
    for number in range(5):
        site.cut("maker", "mixed", 7, 8, f"again{number}")
    assert np.array_equal(site.logits("newcomer"), once)
    edition, row = site.editions.live(), site.store.videos.get("mixed")
    maker = edition.histories.viewer("maker", site.store.encodings.look_up("maker"))
    assert not edition.crowds.shares([row], [edition.catalogue.features(row.content)], maker)[0].any()
    site.api.delete("/v1/users/maker")
    np.testing.assert_allclose(site.logits("newcomer"), before["newcomer"], atol=1e-6)


@pytest.mark.parametrize("each", [1, 40], ids=["short", "long"])
def test_a_highlight_names_the_users_own_gifs_of_its_kind(site, each):
    site.cut("other", "mixed", 0, 9, "theirs")
    site.store.users.apply(
        [
            GifCreated(user_id="u", gif_id=f"{kind}-{n}", video_id=f"{kind}-past", start_s=n / 50, end_s=1)
            for kind in KINDS
            for n in range(each)
        ]
    )
    highlights = site.get("users/u/videos/mixed/highlights", length=2)["highlights"]
    assert {KINDS[int((item["start_s"] + 0.1) // 3)] for item in highlights} == set(KINDS)
    for item in highlights:
        assert {name.partition("-")[0] for name in item["because"]} == {KINDS[int((item["start_s"] + 0.1) // 3)]}
    assert site.get("users/newcomer/videos/mixed/highlights")["highlights"][0]["because"] == []


def test_an_audience_is_the_users_of_like_taste(site):
    for kind in KINDS:
        site.cut(kind, f"{kind}-past")
    assert [site.get(f"videos/{kind}1/audience", top=1)["users"][0]["user_id"] for kind in KINDS] == list(KINDS)


def test_erasure_reaches_everywhere_and_no_replay_undoes_it(site):
    gifs = [
        GifCreated(user_id=user, gif_id=f"{user}s-gif", video_id="car1", start_s=0, end_s=1)
        for user in ("gone", "stays")
    ]
    for gif in gifs:
        apply_events(site.store, site.editions, [gif])
    site.cut("stays", "street-past")
    url, source = (
        site.get("users/gone/videos/car1/highlights")["highlights"][0]["preview"],
        site.get("videos/car1/source")["url"],
    )
    assert [site.api.get(each).status_code for each in (url, source)] == [200, 200]
    assert site.api.get(source).content == site.clips["car1"].read_bytes()
    edition, content = site.editions.live(), site.store.videos.get("car1").content
    held = [
        edition.histories.viewer("gone", site.store.encodings.look_up("gone")),
        edition.catalogue.load(content),
        edition.catalogue.features(content),
    ]
    held = list(map(weakref.ref, held))

    site.api.delete("/v1/users/gone")
    site.api.delete("/v1/videos/car1")
    apply_events(site.store, site.editions, [*gifs, *site.uploads])
    site.settle()
    site.service.catch_up()
    site.editions.forget_erased()
    gc.collect()
    assert [reference() for reference in held] == [None] * 3
    assert [site.api.get(each).status_code for each in (url, source, "/v1/users/gone")] == [404] * 3
    assert content not in site.store.library.contents()
    assert "car1" not in site.feed("newcomer")
    assert (
        len(edition.users.vectors),
        len({n for row in edition.scenes.near(np.ones((1, 384), np.float32), 99) for n in row}),
    ) == (1, 4)
    street = edition.catalogue.features(site.store.videos.get("street-past").content).pool(0, 1)
    np.testing.assert_allclose(site.get("users/stays")["z_h"], street, atol=1e-6)
    with site.store.database.read() as connection:
        everything = str([connection.execute(select(table)).all() for table in tables.metadata.sorted_tables])
    assert "stayss-gif" in everything
    assert not any(trace in everything for trace in ("gones-gif", content, str(site.clips["car1"])))


def test_a_smaller_interest_reaches_the_first_page_of_a_large_catalogue_full_of_copies(tmp_path):
    store, random = Store.create(Settings(data=str(tmp_path))), np.random.default_rng(0)

    def near(topic):
        vector = np.eye(32)[topic] + 0.08 * random.normal(size=32)
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    gifs, index = np.stack([near(0), near(0), near(0), near(1)]), SceneIndex(store.database, "x", 32)
    rows = [("copy", gifs[0])] * 250 + [(f"{n % 2} {n}", near(n % 2)) for n in range(600)]
    index._apply(
        [SimpleNamespace(number=n, content=c, vectors=v.astype(np.float16).tobytes()) for n, (c, v) in enumerate(rows)]
    )
    feed = [rows[number][0] for number in Recommender(index, store.crowds).rank(Viewer({}, [], gifs))]
    assert (feed.count("copy"), len(feed) > 100) == (1, True)
    assert any(name.startswith("1") for name in feed[:10])
    assert 8 <= sum(name.startswith("1") for name in feed[:60]) <= 25

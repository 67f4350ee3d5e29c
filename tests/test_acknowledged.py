"""What the HTTP application acknowledges must happen, whatever is stored and whatever arrives meanwhile."""

import asyncio
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from footage import montage
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import Site

from reelpick.pipelines.events import apply_events
from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, VideoDeleted, VideoUploaded, VideoWithdrawn

SPAN = {"video_id": "v", "start_s": 0, "end_s": 1}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [montage(folder / f"{name}.mp4", [(name, 0, 2)]) for name in ("car", "cartoon")]


@pytest.fixture
def site(new_settings, clips):
    site = Site(new_settings(allow=(str(clips[0].parent),)))
    yield site
    site.store.database.close()


def ahead(seconds=280):
    return datetime.now(UTC) + timedelta(seconds=seconds)


@pytest.fixture
def early(site, clips):
    """A public video and a GIF, from a producer whose clock runs ahead. It gives a way to replay them."""
    events = [
        VideoUploaded(video_id="v", uri=str(clips[0]), recommendable=True, category="cars", occurred_at=ahead()),
        GifCreated(user_id="u", gif_id="g", occurred_at=ahead(), **SPAN),
    ]

    def replay():
        apply_events(site.store, site.editions, events)
        site.settle()

    replay()
    return replay


def feed(site):
    return [item["video"] for item in site.get("users/stranger/feed")["videos"]]


@pytest.mark.parametrize(
    ("deleted", "gone"), [("users/u/gifs/g", "users/u"), ("users/u", "users/u"), ("videos/v", "videos/v")]
)
def test_a_deletion_erases_what_is_dated_ahead_for_good(site, early, deleted, gone):
    assert site.api.delete(f"/v1/{deleted}").status_code == 204
    assert site.api.get(f"/v1/{gone}").status_code == 404
    early()
    assert site.api.get(f"/v1/{gone}").status_code == 404
    assert len(site.store.library.contents()) == (gone != "videos/v")


def test_a_video_dated_ahead_can_be_made_private(site, early):
    assert feed(site) == ["v"]
    assert site.api.patch("/v1/videos/v", json={"recommendable": False}).json()["recommendable"] is False
    early()
    assert (feed(site), site.get("videos/v")["category"]) == ([], "cars")


@pytest.mark.parametrize("as_uri", [False, True])
def test_a_video_dated_ahead_can_be_replaced(site, early, clips, as_uri):
    site.api.patch("/v1/videos/v", json={"category": "later still"})
    body = {"json": {"uri": str(clips[1])}} if as_uri else {"content": clips[1].read_bytes()}
    assert site.api.put("/v1/videos/v", **body).status_code == 202
    early()
    assert site.api.get(site.get("videos/v/source")["url"]).content == clips[1].read_bytes()
    assert (feed(site), site.get("videos/v")["category"]) == ([], None)


def test_a_gif_that_replaces_one_dated_ahead_is_dated_now(site, early):
    site.api.put("/v1/users/u/gifs/g", json=SPAN | {"end_s": 2}).raise_for_status()
    (gif,) = site.get("users/u")["gifs"]
    assert (gif["end_s"], datetime.fromisoformat(gif["created_at"]) <= datetime.now(UTC)) == (2, True)


def test_the_last_request_decides_whatever_came_before(site, clips):
    when = {"occurred_at": st.sampled_from([-5, 100, 200, 280]).map(ahead)}
    gif = {"user_id": st.just("?"), "gif_id": st.sampled_from("gh")}
    stored = st.one_of(
        st.builds(VideoUploaded, video_id=st.just("?"), uri=st.just("/a"), recommendable=st.booleans(), **when),
        *(st.builds(kind, video_id=st.just("?"), **when) for kind in (VideoDeleted, VideoWithdrawn)),
    )
    stored |= st.builds(GifCreated, **gif, **{name: st.just(value) for name, value in SPAN.items()}, **when)
    stored |= st.builds(GifDeleted, **gif, **when) | st.builds(UserDeleted, user_id=st.just("?"), **when)
    names = map(str, range(10**6))

    @settings(max_examples=20)
    @given(st.lists(stored, max_size=6), st.lists(st.sampled_from(["put", "private", "delete", "erase"]), max_size=4))
    def check(events, requests):
        name = next(names)
        video, user = f"/v1/videos/{name}", f"/v1/users/{name}"
        site.store.apply(
            [e.model_copy(update={"user_id" if hasattr(e, "user_id") else "video_id": name}) for e in events]
        )
        for request in requests:
            if request == "put":
                assert site.api.put(video, json={"uri": str(clips[0]), "recommendable": True}).json()["recommendable"]
                assert site.api.put(f"{user}/gifs/g", json=SPAN | {"end_s": 2}).json()["end_s"] == 2
            elif request == "private":
                assert not site.api.patch(video, json={"recommendable": False}).json().get("recommendable")
            else:
                for path in (video, f"{user}/gifs/g", f"{user}/gifs/h") if request == "delete" else (video, user):
                    site.api.delete(path).raise_for_status()
                assert [site.api.get(path).status_code for path in (video, user)] == [404, 404]

    check()


def upload_during(site, path, labels, *request, **body):
    """Replace video `v`, with another request in the middle of the body. Gives the upload's status."""

    async def send():
        transport = httpx.ASGITransport(site.api.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://site", headers=site.api.headers) as api:

            async def chunks():
                yield path.read_bytes()[:100]
                (await api.request(*request, **body)).raise_for_status()
                yield path.read_bytes()[100:]

            return (await api.put("/v1/videos/v", content=chunks(), params=labels)).status_code

    status = asyncio.run(send())
    site.settle()
    return status


@pytest.fixture(params=["dated now", "dated ahead"])
def public(request, site, clips):
    if request.param == "dated ahead":
        request.getfixturevalue("early")
    else:
        site.upload("v", clips[0], recommendable=True)


def test_a_category_changed_during_a_private_upload_does_not_publish_it(site, clips, public):
    upload_during(site, clips[1], {"recommendable": False}, "PATCH", "/v1/videos/v", json={"category": "new"})
    video = site.get("videos/v")
    assert (feed(site), video["recommendable"], video["category"]) == ([], False, "new")


def test_a_video_made_private_during_an_upload_stays_so_and_gets_its_category(site, clips, public):
    labels = {"recommendable": True, "category": "new"}
    upload_during(site, clips[1], labels, "PATCH", "/v1/videos/v", json={"recommendable": False})
    assert (feed(site), site.get("videos/v")["category"]) == ([], "new")


def test_of_two_uploads_the_one_that_began_later_stands(site, clips, public):
    for _ in range(4):  # Were it left to chance, one of these would show it.
        upload_during(site, clips[0], {"recommendable": True}, "PUT", "/v1/videos/v", content=clips[1].read_bytes())
        assert site.get("videos/v")["recommendable"] is False


def test_an_upload_wins_over_one_dated_ahead_that_is_stored_while_its_body_arrives(site, clips):
    event = site.service.writes.dated(VideoUploaded(video_id="v"))
    site.store.apply([VideoUploaded(video_id="v", uri=str(clips[0]), recommendable=True, occurred_at=ahead())])
    with site.store.library.receive() as incoming:
        incoming.write(clips[1].read_bytes())
        site.service.writes.upload(event, incoming)
    assert (site.get("videos/v")["recommendable"], site.store.videos.get("v").uri) == (False, None)


def test_a_video_deleted_during_an_upload_stays_deleted(site, clips, public):
    assert upload_during(site, clips[1], {}, "DELETE", "/v1/videos/v") == 404
    assert site.store.library.contents() == set()


def urls(site):
    return [site.get("users/u/videos/v/highlights")["highlights"][0]["preview"], site.get("videos/v/source")["url"]]


def statuses(site, links):
    return [site.api.get(link).status_code for link in links]


@pytest.mark.parametrize("between", ["deleted", "replaced", "nothing"])
def test_urls_of_a_public_upload_do_not_show_the_same_bytes_uploaded_as_private(site, clips, between):
    site.upload("v", clips[0], recommendable=True)
    old = urls(site)
    assert statuses(site, old) == [200, 200]
    if between == "deleted":
        site.api.delete("/v1/videos/v")
    elif between == "replaced":
        site.upload("v", clips[1])
    site.upload("v", clips[0], recommendable=False)
    assert statuses(site, [*old, *urls(site)]) == [404, 404, 200, 200]


def test_repeating_an_upload_keeps_its_urls(site, clips):
    site.upload("v", clips[0], recommendable=True)
    old = urls(site)
    site.upload("v", clips[0], recommendable=True)
    assert statuses(site, old) == [200, 200]


def test_a_shared_cache_may_keep_only_the_previews_of_recommendable_videos(site, clips):
    def scopes(links):
        return [site.api.get(link).headers["Cache-Control"].partition(",")[0] for link in links]

    site.upload("v", clips[0], recommendable=True)
    preview, source = urls(site)
    assert scopes([preview, preview, source]) == ["public", "public", "private"]  # Rendered, and then from the store.
    site.upload("twin", clips[0])
    assert scopes([site.get("users/u/videos/twin/highlights")["highlights"][0]["preview"]]) == ["private"]
    site.api.patch("/v1/videos/v", json={"recommendable": False})
    assert scopes([preview]) == ["private"]


def test_every_route_refuses_a_parameter_that_it_does_not_know(site):
    paths = site.api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, item in paths.items() for method in item if path.startswith("/v1")]
    assert len(routes) > 10
    for method, path in routes:
        answer = site.api.request(method, path.format(user="u", video="v", gif="g") + "?categry=kids", json=SPAN)
        assert (answer.status_code, "'categry'" in answer.json()["detail"]) == (422, True)
    assert "only top, cursor, length, format" in site.api.get("/v1/users/u/feed?category=kids").json()["detail"]


def test_a_parameter_given_twice_is_refused(site, clips):
    answer = site.api.put("/v1/videos/v?recommendable=false&recommendable=true", content=clips[0].read_bytes())
    assert (answer.status_code, site.api.get("/v1/videos/v").status_code) == (422, 404)


def test_a_gif_ends_with_its_video_whichever_came_first(site, clips):
    site.cut("u", "v", 1, 500, "before")
    site.upload("v", clips[0])
    assert site.api.put("/v1/users/u/gifs/after", json=SPAN | {"end_s": 500}).json()["end_s"] == 2
    assert [gif["end_s"] for gif in site.get("users/u")["gifs"]] == [2, 2]
    assert [gif.end_s for gif in site.store.users.usable_gifs()] == [2, 2]

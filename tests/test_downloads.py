"""Reading uploads' uris: a server that never answers holds up no other upload, and a key is found however spelt."""

import socket
from urllib.parse import quote

import pytest
from footage import CLIPS
from hypothesis import example, given, settings
from hypothesis import strategies as st
from running import eventually
from sites import Site
from sqlalchemy import update

from reelpick.pipelines.download import PLACES
from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas.errors import NotFoundError, ReelpickError
from reelpick.schemas.events import VideoUploaded
from reelpick.storage import jobs, tables
from reelpick.storage.bucket import open_bucket


@pytest.fixture
def silent():
    """The URL of a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=100) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def site(new_settings, silent):
    return Site(new_settings(allow=(silent, str(CLIPS["car"].parent)), max_backlog=40))


def have_failed_before(site):
    with site.store.database.write() as (connection, _):
        connection.execute(update(tables.videos).values(retries=1))


@pytest.mark.parametrize(("count", "kind"), [(2, "first tries"), (50, "retries"), (50, "backfilled")])
def test_uris_that_never_answer_hold_up_no_other_upload(site, silent, count, kind):
    uploads = [VideoUploaded(video_id=str(number), uri=f"{silent}/{number}") for number in range(count)]
    site.store.apply(uploads, backfill=kind == "backfilled")
    if kind == "retries":
        have_failed_before(site)
    while site.downloader.start_next():
        pass
    site.api.put("/v1/videos/link", json={"uri": str(CLIPS["car"])}).raise_for_status()
    site.api.put("/v1/videos/bytes", content=CLIPS["car"].read_bytes()).raise_for_status()
    assert site.downloader.start_next()
    eventually(lambda: not site.ingester.process_next() and site.get("videos/link")["status"] == "ready")
    assert [site.get(f"videos/{name}")["status"] for name in ("bytes", "0")] == ["ready", "queued"]
    assert site.store.videos.get("0").reason is None  # Its try has not ended yet.


def test_downloads_at_once_are_bounded(site, silent):
    site.store.apply([VideoUploaded(video_id=str(number), uri=f"{silent}/{number}") for number in range(30)])
    assert sum(site.downloader.start_next() for _ in range(30)) == PLACES[jobs.Lane.FIRST_TRY]


def test_a_retry_goes_behind_the_uploads_that_wait(site):
    for name in ("first", "second"):
        site.api.put(f"/v1/videos/{name}", content=name.encode()).raise_for_status()
    site.store.jobs.retry(site.store.jobs.claim(), "a fault that may pass")
    with site.store.database.write() as (connection, _):
        connection.execute(update(tables.videos).values(leased_until_us=0))
    assert [site.store.jobs.claim().video.video_id for _ in range(2)] == ["second", "first"]


def test_retries_fill_the_backlog_only_at_ten_times_its_limit(site, silent):
    site.store.apply([VideoUploaded(video_id=str(number), uri=silent) for number in range(20)])
    assert [site.store.jobs.is_full(most) for most in (2, 3, 20, 21)] == [True, True, True, False]
    have_failed_before(site)
    assert [site.store.jobs.is_full(most) for most in (2, 3, 20)] == [True, False, False]


def test_a_backfill_is_downloaded_only_a_little_ahead_of_the_extractors(site, monkeypatch):
    monkeypatch.setattr(jobs, "_BACKFILL_AHEAD", 2)
    site.store.apply([VideoUploaded(video_id=name, uri=str(CLIPS["car"])) for name in "abc"], backfill=True)
    site.download()
    assert [site.store.videos.get(name).downloaded for name in "abc"] == [True, True, False]
    site.settle()
    assert site.get("videos/c")["status"] == "ready"


@pytest.fixture(params=["s3", "file"])
def origin(request, tmp_path):
    """A place to write files, a fetcher that may read there, and what their uris start with."""
    if request.param == "file":
        return open_bucket(str(tmp_path)), Fetcher([str(tmp_path)]), tmp_path.as_uri()
    root = request.getfixturevalue("s3").new_bucket()
    return open_bucket(root), Fetcher([root]), f"s3://{root.partition('@')[2].partition('?')[0]}"


def test_a_name_is_found_as_it_is_and_percent_encoded(origin):
    bucket, fetcher, start = origin

    @settings(max_examples=25)
    @given(st.text("a #?%20+&=;[é:@\\", min_size=1, max_size=8))
    @example("ep #1.mp4")
    @example("why?.mp4")
    @example("My%20Clip.mp4")
    @example("100%.mp4")
    @example("夜" * 80)
    def check(name):
        bucket.write(name, name.encode())
        assert [b"".join(fetcher.read(f"{start}/{each}")) for each in (name, quote(name))] == [name.encode()] * 2
        bucket.remove(name)

    check()


def test_the_name_as_written_comes_first_and_a_part_of_it_is_never_taken(origin):
    bucket, fetcher, start = origin
    for name in ("a%20b", "a b", "why", "ep "):
        bucket.write(name, name.encode())
    assert b"".join(fetcher.read(f"{start}/a%20b")) == b"a%20b"
    for name in ("why?.mp4", "why?v=2.mp4", "ep #1.mp4", "x//y"):
        with pytest.raises(NotFoundError):
            list(fetcher.read(f"{start}/{name}"))


@pytest.mark.parametrize("root", ["s3://b/#public", "s3://b/show #1", "s3://b/My%20Clips", "file:///srv/why?"])
def test_a_root_with_such_a_name_allows_itself_and_no_more(root):
    fetcher = Fetcher([f"{root}?region=us-east-1" if root.startswith("s3") else root])
    assert fetcher.check(f"{root}/a.mp4")
    with pytest.raises(ReelpickError, match="not under"):
        fetcher.check(f"{root.rpartition('/')[0]}/secret/a.mp4")


@pytest.mark.parametrize("climb", ["/../a", "/%2e%2e/a", "/x/..%2f..%2fa", "?x=/../a", "#/../a"])
def test_no_reading_of_a_name_leaves_its_root(origin, climb):
    bucket, fetcher, start = origin
    bucket._system.open_output_stream(f"{bucket._root.rpartition('/')[0]}/a").close()
    with pytest.raises(ReelpickError):
        list(fetcher.read(start + climb))

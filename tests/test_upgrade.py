"""What each release stored must open whole. `released/make.py` made the archives, each with its own release."""

import json
import shutil
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psycopg
import pyarrow.parquet as pq
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from footage import encode, numbered, play
from sites import Site

import reelpick
from reelpick.cli import main
from reelpick.pipelines.events import apply_events
from reelpick.schemas.events import GifCreated, HighlightsReady, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.storage import outbox, tables
from reelpick.storage.store import Store

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))
USER = "user 0 é"


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


def load_dump(postgres, path):
    """Lines that start with a backslash are for psql."""
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute("".join(line for line in path.read_text().splitlines(True) if not line.startswith("\\")))
    return url


@pytest.fixture(scope="module", params=["data", "postgresql", "backup into a folder", "backup into postgresql"])
def opened(request, released, tmp_path_factory):
    """A service on the stored state, and what the release had said that it held. The tests change it in turn."""
    work, kind = tmp_path_factory.mktemp("opened"), request.param
    place = {"data": str(work / "data")}
    if kind == "data":
        shutil.copytree(released / "data", work / "data")
    elif kind == "postgresql":
        database = load_dump(request.getfixturevalue("postgres"), released / "postgresql.sql")
        place |= {"database": database, "files": str(shutil.copytree(released / "files", work / "files"))}
    else:
        if kind.endswith("postgresql"):
            place |= {"database": request.getfixturevalue("postgres").new_database(), "files": str(work / "files")}
        assert main(["restore", str(released / "backup"), *(f"--{name}={value}" for name, value in place.items())]) == 0
    site = Site(Settings(**place, preset="fast", allow=("/srv/uploads",)))
    held = json.loads((released / "held.json").read_text())["postgresql" if kind == "postgresql" else "data"]
    yield SimpleNamespace(site=site, kind=kind, **held)
    site.store.database.close()


def test_the_tables_are_todays(opened):
    with opened.site.store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_every_video_is_as_it_was(opened):
    now = {video["video_id"]: video for video in opened.site.get("videos")["videos"]}
    assert [{key: now[video["video_id"]][key] for key in video} for video in opened.videos] == opened.videos
    assert len(now) == len(opened.videos) == 7


def test_every_history_and_z_h_is_as_it_was(opened):
    for name, before in opened.users.items():
        user = opened.site.get(f"users/{name}")
        assert name == "dreamer" or user["gifs"] == before["gifs"]
        np.testing.assert_allclose(user["z_h"], before["z_h"], atol=1e-6)


def test_a_gif_from_the_future_is_dated_by_its_event_and_one_too_long_ends_with_its_video(opened):
    too_long, future = opened.site.get("users/dreamer")["gifs"]
    assert (too_long["end_s"], future["gif_id"]) == (4, "future")
    assert datetime.fromisoformat(future["created_at"]) < datetime.now(UTC)


def test_the_trained_model_answers_from_the_stored_features(opened):
    answer = opened.site.get(f"users/{USER}/videos/public/highlights", length=1)
    assert (answer["model"], answer["personalised"], opened.site.store.jobs.backlog()) == (opened.model, True, 2)
    assert play(opened.site.api.get(answer["highlights"][0]["preview"]).content)[1] == pytest.approx(1, abs=0.1)


def test_a_newcomers_feed_has_only_the_recommendable_with_their_votes(opened):
    feed = {video["video"] for video in opened.site.get("users/newcomer/feed")["videos"]}
    assert feed
    assert feed <= {"public", "relabelled"}
    assert [standing.votes >= 3 for standing in opened.site.store.crowds.most_voted(9).values()] == [True, True]


def test_what_was_erased_stays_so_through_a_replay(opened):
    old = {"occurred_at": datetime(2020, 1, 1, tzinfo=UTC)}
    gif = {"gif_id": "private", "video_id": "private", "start_s": 0, "end_s": 1} | old
    events = [VideoUploaded(video_id="deleted", uri="/srv/uploads/b.mp4", **old)]
    apply_events(
        opened.site.store, opened.site.editions, events + [GifCreated(user_id=u, **gif) for u in ("erased", USER)]
    )
    assert [opened.site.api.get(f"/v1/{path}").status_code for path in ("videos/deleted", "users/erased")] == [404, 404]
    assert opened.site.get(f"users/{USER}")["gifs"] == opened.users[USER]["gifs"]


def test_results_that_waited_for_kafka_are_published(opened):
    published = []
    outbox.drain(opened.site.store.database, published.extend)
    expected = {"public", "private", "relabelled", "twin", "failed"} if opened.kind == "postgresql" else set()
    assert {event.video_id for event in published if isinstance(event, HighlightsReady)} == expected


def test_unfinished_uploads_are_finished(opened):
    opened.site.settle()
    assert opened.site.get("videos/unfinished")["status"] == "ready"
    assert "no such file" in opened.site.get("videos/linked")["reason"]


def test_the_model_before_can_be_rolled_back_to(opened):
    assert main(["models", "rollback", "--no-wait", *opened.site.options()]) == 0
    opened.site.settle()
    assert "untrained" in opened.site.get(f"users/{USER}/videos/public/highlights")["model"]


def test_a_trained_models_folder_loads(released, tmp_path):
    result = reelpick.Detector(model=released / "model").detect(encode(tmp_path / "a.mp4", numbered(50)))
    assert result.model == json.loads((released / "held.json").read_text())["data"]["model"]


def test_a_video_that_a_backup_of_format_1_lost_is_named(released, tmp_path, capsys):
    backup = shutil.copytree(released / "backup", tmp_path / "backup")
    (row,) = (row for row in pq.read_table(backup / "tables/videos-0.parquet").to_pylist() if row["video_id"] == "twin")
    manifest = json.loads((backup / "backup.json").read_text()) | {"lost": [["twin", row["at_us"], row["event_id"]]]}
    (backup / "backup.json").write_text(json.dumps(manifest))
    assert main(["restore", str(backup), f"--data={tmp_path / 'data'}"]) == 0
    assert "video 'twin' was replaced or deleted" in capsys.readouterr().err
    assert Site(Settings(data=str(tmp_path / "data"))).api.get("/v1/videos/twin").status_code == 404


def test_a_database_is_not_migrated_under_a_running_service(released, tmp_path, monkeypatch, capsys):
    data = shutil.copytree(released / "data", tmp_path / "data")
    old = Store(Settings(data=str(data)))
    with monkeypatch.context() as patch:
        patch.setattr("reelpick.storage.store.time", SimpleNamespace(sleep=lambda _: old.notes.put("metrics", "a", "")))
        assert main(["backup", str(tmp_path / "backup"), f"--data={data}"]) == 2
    assert ("earlier release is using it" in capsys.readouterr().err, old.database.is_outdated()) == (True, True)
    monkeypatch.setattr("reelpick.storage.store._REPLICAS_REPORT_WITHIN_S", 0.1)
    assert main(["backup", str(tmp_path / "backup"), f"--data={data}"]) == 0

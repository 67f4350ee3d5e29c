"""What a backfill makes of a platform's own exports."""

import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backends import Backend
from footage import CLIPS

from reelpick.cli import main
from reelpick.schemas.events import to_microseconds
from reelpick.schemas.settings import Settings

CAR, GIFS = str(CLIPS["car"]), "user_id,gif_id,video_id,start_s,end_s,created_at\n"
NOON_US = to_microseconds(datetime(2024, 1, 2, 12, tzinfo=UTC))


@pytest.fixture
def backend(tmp_path):
    return Backend(Settings(data=str(tmp_path / "data"), preset="fast", allow=(str(CLIPS["car"].parent),)))


@pytest.fixture
def backfill(backend, tmp_path, capsys):
    def call(kind, table):
        """Backfill CSV text, or columns as Parquet. Return the exit status and the messages."""
        path = tmp_path / "table"
        if isinstance(table, str):
            path.write_text(table)
        else:
            pq.write_table(pa.table(table), path)
        status = main(["backfill", kind, str(path), f"--allow={CLIPS['car'].parent}", *backend.options()])
        return status, [line.removeprefix(f"reelpick: {path}: ") for line in capsys.readouterr().err.splitlines()]

    return call


def gifs_of(backend, user="u"):
    return [(gif.gif_id, gif.start_s, gif.created_us) for gif in backend.store.users.history(user)]


def one_gif(**changes):
    return {"user_id": ["u"], "gif_id": ["g"], "video_id": ["v"], "start_s": [1], "end_s": [2.0]} | changes


@pytest.mark.parametrize(
    "table",
    [
        f"video_id,uri,recomendable,title\nv,{CAR},true,x",
        {"video_id": ["v"], "uri": [CAR], "recomendable": [True], "title": ["x"]},
    ],
    ids=["csv", "parquet"],
)
def test_ignored_columns_are_named(backfill, table):
    misspelt = "ignored the column 'recomendable': if it is meant to be recommendable, rename it and run this again"
    assert backfill("videos", table) == (0, [misspelt, "ignored the column 'title'"])


def test_a_column_with_no_name_is_reported_only_if_it_holds_something(backfill):
    assert backfill("videos", f"video_id,uri,,\nv,{CAR},true,") == (0, ["ignored the column 'column 3'"])


def test_parquet_names_may_differ_in_case_and_spaces(backfill, backend):
    assert backfill("videos", {"Video ID": [7], "URI": [CAR], "Recommendable": [True], "category": [3]}) == (0, [])
    video = backend.store.videos.get("7")
    assert (video.recommendable, video.category) == (True, "3")


def test_a_later_file_corrects_an_earlier_one(backfill, backend):
    for column in ("recomendable", "recommendable"):
        backfill("videos", f"video_id,uri,{column}\n" + "".join(f"{name},{CAR},true\n" for name in "abcdefgh"))
    assert all(backend.store.videos.get(name).recommendable for name in "abcdefgh")


def test_of_rows_for_one_gif_the_last_is_kept_by_every_run(backfill, backend):
    for _ in range(2):
        backfill("gifs", GIFS + "".join(f"u,g,v,{start},20,\n" for start in range(10)))
        assert gifs_of(backend) == [("g", 9, 0)]


def test_an_unchanged_video_in_a_later_file_is_not_processed_again(backfill, backend):
    backfill("videos", f"video_id,uri\nv,{CAR}")
    backend.settle()
    backfill("videos", f"video_id,uri\nnew,{CAR}\nv,{CAR}")
    assert backend.store.videos.get("v").status == "ready"


def test_stray_rows_are_named_and_the_rest_applied(backfill, backend):
    rows = [
        "n/a,a,v,0,1,",
        "u,b,v,#DIV/0!,1,",
        "u,c",
        "u,1.2E+18,v,0,1,",
        "u,d,v,0,5,1,5,",
        "u,e,v,0,1,",
        "Total,7,7,1,9",
    ]
    assert backfill("gifs", GIFS + "\n".join(rows)) == (
        2,
        [
            "line 2: it has no value for user_id",
            "line 3: it has no value for start_s",
            "line 4: it has no value for video_id, start_s, end_s",
            "line 5: gif_id '1.2E+18' was changed on saving: save that column as text",
            "line 6: there are more fields than the header has",
            "line 8: it is a row of totals",
        ],
    )
    assert gifs_of(backend) == [("e", 0, 0)]


def test_a_placeholder_in_an_optional_column_is_read_as_empty_and_counted(backfill, backend):
    report = backfill("videos", f"video_id,uri,category\nv,{CAR},#N/A\nw,{CAR},NULL\nx,{CAR},")
    assert report == (0, ["read cells of category as empty, such as '#N/A' on line 2: 2"])
    assert [backend.store.videos.get(name).category for name in "vw"] == [None, None]


def test_an_ambiguous_file_is_refused_before_any_row_is_applied(backfill, backend):
    rows = "".join(f"u,{number},v,0.5,1,\n" for number in range(300)) + 'u,last,v,0,"1,500",'
    status, (message,) = backfill("gifs", GIFS + rows)
    assert (status, gifs_of(backend)) == (2, [])
    assert message.startswith("line 302: end_s '1,500' could be read two ways")


def test_times_are_read_as_databases_export_them(backfill, backend):
    times = ["2024-01-02 13:00:00+01", "2024-01-02 12:00:00 UTC", NOON_US // 10**6, NOON_US // 10**3, NOON_US]
    assert backfill("gifs", GIFS + "".join(f"u,{at},v,0,1,{time}\n" for at, time in enumerate(times))) == (0, [])
    assert [created_us for *_, created_us in gifs_of(backend)] == [NOON_US] * 5


@pytest.mark.parametrize("time", [20240102, 202401021200, "01/02/2024"])
def test_a_time_with_no_sure_reading_is_refused(backfill, time):
    cause = f"row 1: created_at '{time}' cannot be read as a time: write it as 2027-01-31T12:00Z"
    assert backfill("gifs", one_gif(created_at=[time])) == (2, [cause])


def test_parquets_uuids_and_nanoseconds_are_read(backfill, backend):
    gif_id, time = uuid.UUID(int=5), pa.array([NOON_US * 1000 + 1], pa.timestamp("ns", "Asia/Tokyo"))
    assert backfill("gifs", one_gif(gif_id=pa.array([gif_id.bytes], pa.uuid()), created_at=time)) == (0, [])
    assert gifs_of(backend) == [(str(gif_id), 1, NOON_US)]

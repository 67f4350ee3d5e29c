from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backends import Backend, state_of
from footage import CLIPS

from reelpick.cli import main
from reelpick.pipelines import backfill
from reelpick.schemas.events import GifDeleted, VideoUploaded

ALLOW = f"--allow={CLIPS['car'].parent}"


@pytest.fixture
def backend(new_settings):
    return Backend(new_settings(allow=(str(CLIPS["car"].parent),)))


def test_backfilled_videos_wait_behind_live_ones_and_bad_rows_are_named(backend, tmp_path, capsys):
    rows = [
        "Video_ID;uri;recommendable;notes",
        f"007;{CLIPS['car']};TRUE;x",
        "outside;/elsewhere.mp4;;",
        f"b;{CLIPS['car']};perhaps;",
    ]
    (tmp_path / "videos.csv").write_text("\r\n".join(rows), "utf-8-sig")
    assert main(["backfill", "videos", str(tmp_path / "videos.csv"), ALLOW, *backend.options()]) == 2
    ignored, first, second = capsys.readouterr().err.splitlines()
    assert ignored.endswith("ignored the column 'notes'")
    assert "line 3: the uri is not under" in first
    assert "line 4: recommendable" in second
    backend.store.videos.apply([VideoUploaded(video_id="live", uri=str(CLIPS["car"]))])
    assert (backend.store.jobs.is_full(1), backend.store.jobs.is_full(2)) == (True, False)
    backend.download()
    assert [backend.store.jobs.claim().video.video_id for _ in range(2)] == ["live", "007"]
    assert backend.store.videos.get("007").recommendable


def test_a_corrected_row_replaces_one_that_failed(backend, tmp_path):
    for name in ("a.mp4", "b.mp4", "c.mp4", CLIPS["car"].name):
        (tmp_path / "videos.csv").write_text(f"video_id,uri\nv,{CLIPS['car'].with_name(name)}")
        assert main(["backfill", "videos", str(tmp_path / "videos.csv"), ALLOW, *backend.options()]) == 0
        backend.settle()
        assert backend.store.videos.get("v").uri.endswith(name)
    assert backend.store.videos.get("v").status == "ready"


def test_a_backfill_resumes_and_never_undoes_a_live_event(backend, tmp_path, monkeypatch):
    backend.store.videos.apply([VideoUploaded(video_id="9", uri=str(CLIPS["car"]))])
    backend.settle()
    backend.store.users.apply([GifDeleted(user_id="0", gif_id="0")])
    made = datetime(2020, 1, 1, tzinfo=UTC)
    rows = [
        {"user_id": n % 7, "gif_id": n, "video_id": 9, "start_s": n % 3, "end_s": 3.5, "created_at": made}
        for n in range(450)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "gifs")
    command, real, pages = ["backfill", "gifs", str(tmp_path / "gifs"), *backend.options()], backfill.apply_events, []

    def interrupted(store, editions, events, **options):
        pages.append(events[0].gif_id)
        if len(pages) == 2:
            raise KeyboardInterrupt
        return real(store, editions, events, **options)

    monkeypatch.setattr(backfill, "apply_events", interrupted)
    assert [main(command), main(command)] == [130, 0]
    assert pages == ["0", "200", "200", "400"]
    state, z_h = state_of(backend.store)
    assert (len(backend.store.users.usable_gifs()), len(z_h)) == (449, 7)
    assert main(command) == 0
    assert state_of(backend.store)[0] == state

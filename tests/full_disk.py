"""Run by `test_limits.py`, with a small file system of its own at the folder given."""

import errno
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from footage import CLIPS, play
from sites import Site

import reelpick
from reelpick.schemas.settings import Settings

disk = Path(sys.argv[1])
site = Site(Settings(data=str(disk / "data"), preset="fast"))
site.upload("car", CLIPS["car"])
site.cut("u", "car")

# An upload that does not fit leaves room for everything else.
assert site.api.put("/v1/videos/large", content=bytes(16 * 2**20)).status_code == 507
assert site.api.get("/v1/videos/large").status_code == 404
site.cut("v", "car")
before = site.get("users/u/videos/car/highlights")

with suppress(OSError), (disk / "filler").open("wb", 0) as filler:
    while filler.write(bytes(4096)):
        pass
with pytest.raises(OSError, match="space") as caught:
    (disk / "one more").write_text("byte")
assert caught.value.errno == errno.ENOSPC
span = {"video_id": "car", "start_s": 1, "end_s": 2}
for answer in (
    site.api.put("/v1/videos/cartoon", content=CLIPS["cartoon"].read_bytes()),
    site.api.put("/v1/users/u/gifs/2", json=span),
):
    assert (answer.status_code, answer.json()["detail"]) == (507, "the service's disk is full")
assert site.get("users/u/videos/car/highlights")["highlights"][0]["score"] == before["highlights"][0]["score"]
assert play(site.api.get(before["highlights"][0]["preview"]).content)[0]
(disk / "out").mkdir()
with pytest.raises(reelpick.InputError, match="no space left"):
    reelpick.Detector("fast", cache=disk / "cache").detect(CLIPS["car"], out=disk / "out")
assert [path for folder in ("out", "cache", "data/incoming") for path in (disk / folder).iterdir()] == []

(disk / "filler").unlink()
assert [gif["gif_id"] for gif in site.get("users/u")["gifs"]] == ["car@0"]
assert site.upload("cartoon", CLIPS["cartoon"])["status"] == "ready"
assert site.api.put("/v1/users/u/gifs/2", json=span).status_code == 200
assert sqlite3.connect(disk / "data" / "reelpick.sqlite").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
print("whole")

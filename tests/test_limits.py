"""What happens past each limit. `test_service.py` has those that need Ray."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
from footage import CLIPS, encode, missing, montage, numbered, play, require
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import Site

import reelpick
from reelpick.cli import main
from reelpick.media import isolation
from reelpick.media.preview import render_preview
from reelpick.pipelines.extract import Extractor
from reelpick.pipelines.previews import PreviewKey
from reelpick.schemas import limits
from reelpick.schemas.errors import OverloadError
from reelpick.schemas.settings import Settings


@pytest.fixture
def site(tmp_path):
    return Site(Settings(data=str(tmp_path / "data"), preset="fast", allow=(str(CLIPS["car"].parent),), max_backlog=2))


def test_files_past_a_limit_are_refused_from_their_headers(tmp_path, capsys, monkeypatch):
    long = encode(tmp_path / "long.mp4", numbered(3), ticks=[0, 25 * 13 * 3600, 25 * 25 * 3600])
    os.truncate(long, 20 * 2**30)  # Sparse. Hashing it would take a while.
    (huge := tmp_path / "huge.mp4").touch()
    os.truncate(huge, limits.MAX_FILE_BYTES + 1)
    (wide := tmp_path / "wide.y4m").write_bytes(b"YUV4MPEG2 W16000 H9000 F25:1 C420\nFRAME\n" + bytes(999))
    endless = encode(tmp_path / "endless.mkv", numbered(2), ticks=[0, 25 * 25 * 3600])
    hashed, real = [], reelpick.storage.files.content_hash
    monkeypatch.setattr("reelpick.pipelines.cache.content_hash", lambda file: hashed.append(1) or real(file))
    assert main(["detect", "--preset=fast", *map(str, (long, huge, wide, endless))]) == 2
    causes = ("24 hours", "32 GiB", "pixels a frame", "24 hours")
    assert [cause in line for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True)] == [
        True
    ] * 4
    assert len(hashed) == 2  # The small ones.
    assert main(["detect", str(long), "--history", *["a.gif"] * (limits.MAX_HISTORY + 1)]) == 2
    assert "limit of 10,000" in capsys.readouterr().err


def decoders():
    return [child for child in psutil.Process().children() if "isolation" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        (signal.SIGSEGV, "failed", "the decoder crashed on this file (SIGSEGV)"),
        (signal.SIGSTOP, "failed", "the decoder hung on this file for 2 s"),
        (signal.SIGKILL, "queued", "the decoder was stopped"),  # No fault of the file's, so it is tried again.
    ],
)
def test_a_decoder_that_crashes_or_hangs_costs_one_video(site, monkeypatch, fault, status, cause):
    real, faults = Extractor.embed, [fault]

    def embed(extractor, samples):
        """The decoder has begun, and cannot end before its pictures are taken."""
        for number in faults:
            (busy,) = [each for each in decoders() if each.pid not in {idle.process.pid for idle in isolation._idle}]
            busy.send_signal(number)
        faults.clear()
        return real(extractor, samples)

    monkeypatch.setattr(Extractor, "embed", embed)
    monkeypatch.setattr("backends.EXTRACTED", {})
    for name in ("street", "car"):
        site.api.put(f"/v1/videos/{name}", json={"uri": str(CLIPS[name])}).raise_for_status()
    site.download()
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_STALL_S", 2)
        site.ingester.process_next()
    first = site.get("videos/street")
    assert (first["status"], cause in first["reason"]) == (status, True)
    site.settle()
    assert site.get("videos/car")["status"] == "ready"
    assert psutil.STATUS_STOPPED not in [each.status() for each in decoders()]


def test_slow_work_is_no_hang_and_a_decoder_that_died_idle_costs_nothing(monkeypatch):
    isolation.start_decoder()
    for each in isolation._idle:
        each.process.kill()
        each.process.wait()
    assert play(isolation.call(render_preview, CLIPS["car"], 0, 1, "gif"))[0]
    monkeypatch.setattr(limits, "MAX_STALL_S", 1.5)
    assert len(play(isolation.call(render_preview, CLIPS["cartoon"], 0, 30, "webp"))[0]) > 60


def test_no_bytes_make_a_decoder_do_worse_than_refuse(tmp_path):
    sound = [montage(tmp_path / name, [("car", 0, 1)]).read_bytes() for name in ("a.mp4", "a.mkv", "a.ts", "a.avi")]
    detector = reelpick.Detector("fast", cache=False)

    @settings(max_examples=40)
    @given(st.sampled_from(sound), st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=40)), max_size=6))
    def check(data, edits):
        data = bytearray(data)
        for place, noise in edits:
            at = int(place * len(data))
            data[at : at + len(noise)] = noise
        (path := tmp_path / "noisy").write_bytes(data)
        try:
            assert detector.detect(path, top=1, out=tmp_path).highlights
        except reelpick.InputError as error:
            causes.append(error.cause)

    causes = []
    check()
    assert [cause for cause in causes if "the decoder" in cause] == []


def test_a_full_disk_gives_an_error_and_corrupts_nothing(tmp_path):
    mounted = [require("unshare"), "--map-root-user" if os.getuid() else "--fork", "--mount", "sh", "-c"]
    mounted += ['mount -t tmpfs -o size=16m small "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        missing("a way to mount a small file system")
    script = Path(__file__).with_name("full_disk.py")
    done = subprocess.run([*mounted, sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "whole\n", done.stderr[-3000:]


def test_uploads_and_renders_past_the_backlog_get_429(site, monkeypatch):
    answers = [site.api.put(f"/v1/videos/{number}", json={"uri": str(CLIPS["car"])}) for number in range(3)]
    assert [(each.status_code, each.headers.get("Retry-After")) for each in answers] == [(202, None)] * 2 + [
        (429, "30")
    ]
    site.settle()
    assert site.api.put("/v1/videos/2", json={"uri": str(CLIPS["car"])}).status_code == 202

    async def crowd(content):
        keys = [PreviewKey(content, start, start + 200, "gif") for start in (0, 0, 100, 200)]
        return await asyncio.gather(*map(site.renders.render, keys), return_exceptions=True)

    monkeypatch.setattr("reelpick.pipelines.previews.MAX_WAITING_RENDERS", 2)
    assert [type(each) for each in asyncio.run(crowd(site.store.videos.get("0").content))] == [bytes] * 3 + [
        OverloadError
    ]


def test_a_body_that_stalls_gets_408(bare_site, monkeypatch):
    async def stalling():
        yield b"some"
        await asyncio.Event().wait()

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(bare_site.api.app)) as api:
            return await api.put("http://site/v1/videos/slow", content=stalling(), headers=bare_site.api.headers)

    monkeypatch.setattr(limits, "MAX_SILENCE_S", 0.1)
    assert (asyncio.run(send()).status_code, bare_site.api.get("/v1/videos/slow").status_code) == (408, 404)


def test_the_preview_cache_keeps_to_its_bound(new_settings):
    site = Site(new_settings(preview_cache_gb=300e-6))
    site.upload("car", CLIPS["car"])
    folder = f"videos/{site.store.videos.get('car').content}"

    def fetch(length_s):
        answer = site.get("users/u/videos/car/highlights", length=length_s)
        data = site.api.get(answer["highlights"][0]["preview"]).raise_for_status().content
        kept = [name for name in site.store.bucket.names(folder) if name.startswith("preview")]
        assert sum(site.store.bucket.size(f"{folder}/{name}") for name in kept) <= 300_000
        return data, len(kept)

    fetched = [fetch(length_s) for length_s in (0.5, 0.6, 0.7, 0.8, 4, 0.5)]
    assert sum(len(data) for data, _ in fetched[:4]) > 300_000 < len(fetched[4][0])
    assert (fetched[0][0], fetched[1][1]) == (fetched[-1][0], 2)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"start_s": float("nan")}, "start_s"),
        ({"end_s": float("inf")}, "end_s"),
        ({"start_s": -1}, "start_s"),
        ({"start_s": 3}, "end_s (2) must be after start_s (3)"),
        ({"end_s": 1e9}, "end_s"),
        ({"start_s": True}, "start_s"),
        ({"created_at": "0000-00-00"}, "created_at"),
        ({"created_at": "9999-12-31T23:59-23:00"}, "created_at"),
        ({"created_at": 1e30}, "created_at"),
        ({"created_at": "2099-01-01T00:00Z"}, "created_at: Value error, 2099-01-01 00:00:00 UTC is in the future"),
        ({"video_id": "../a"}, "video_id"),
    ],
)
def test_bad_times_and_ids_are_refused_by_name(bare_site, change, named):
    body = json.dumps({"video_id": "v", "start_s": 1, "end_s": 2} | change)
    answer = bare_site.api.put("/v1/users/u/gifs/g", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, named in answer.json()["detail"]) == (422, True)


@pytest.fixture(scope="module")
def bare_site(tmp_path_factory):
    return Site(Settings(data=str(tmp_path_factory.mktemp("data")), preset="fast", allow=(str(CLIPS["car"].parent),)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it_is_read_and_a_missing_type_is_named(bare_site, encoding):
    requests = [
        ("PUT", "/v1/videos/é", {"uri": str(CLIPS["car"]), "category": "é"}),
        ("PATCH", "/v1/videos/é", {"recommendable": True}),
        ("PUT", "/v1/users/u/gifs/g", {"video_id": "é", "start_s": 0, "end_s": 1}),
        ("POST", "/v1/users/u/previews", {"video_ids": ["é"]}),
    ]
    for method, path, body in requests:
        text = json.dumps(body, indent=2, ensure_ascii=False).replace("\n", "\r\n")
        headers = {"Content-Type": f"Application/JSON; charset={encoding}"}
        assert (
            "é"
            in bare_site.api.request(method, path, content=text.encode(encoding), headers=headers)
            .raise_for_status()
            .text
        )
        untyped = bare_site.api.request(method, path, content=text)
        assert (untyped.status_code, "Content-Type" in untyped.text) == (415, True)
    many = bare_site.api.post("/v1/users/u/previews", json={"video_ids": ["a"] * (limits.MAX_BATCH_VIDEOS + 1)})
    assert (many.status_code, "at most 500" in many.text) == (422, True)

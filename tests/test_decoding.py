import os
import socket
import threading
from contextlib import closing
from functools import partial

import av
import numpy as np
import pytest
from footage import FPS, difference, encode, ffmpeg, number_of, numbered, scene
from hypothesis import given, settings
from hypothesis import strategies as st

from reelpick.media import reader
from reelpick.media.clip import pictures_at
from reelpick.media.sampler import sample_frames
from reelpick.media.scan import scan
from reelpick.media.threads import in_order
from reelpick.media.timeline import read_timeline, timeline_around
from reelpick.media.vp9 import without_deblocking
from reelpick.schemas.errors import InputError

QUIET_X265 = "log-level=none"
KINDS = {
    "pyramid.mp4": ("libx264", {"g": "43"}),
    "one-gop.mkv": ("libx264", {"g": "9999", "sc_threshold": "0"}),
    "intra.mov": ("libx264", {"g": "1"}),
    "open-gop.mp4": ("libx264", {"x264-params": "open-gop=1:keyint=26:b-adapt=0:bframes=3"}),
    "refresh.ts": ("libx264", {"x264-params": "intra-refresh=1:keyint=30:bframes=0"}),
    "broadcast.ts": ("libx264", {"g": "30"}),
    "flash.flv": ("libx264", {"g": "30"}),
    "raw.h264": ("libx264", {"g": "30"}),
    "reordered.avi": ("libx264", {"g": "30"}),
    "divx.avi": ("mpeg4", {"g": "30", "bf": "2", "b": "2M"}),
    "dvd.mpg": ("mpeg2video", {"g": "15", "bf": "2", "b": "2M"}),
    "windows.wmv": ("wmv2", {"g": "40", "b": "2M"}),
    "hevc.mp4": ("libx265", {"preset": "ultrafast", "x265-params": f"keyint=38:{QUIET_X265}"}),
    "layers.mkv": ("libx265", {"preset": "ultrafast", "x265-params": f"temporal-layers=3:keyint=50:{QUIET_X265}"}),
    "vp8.webm": ("libvpx", {"g": "40", "b": "1M", "cpu-used": "8"}),
    "vp9.webm": ("libvpx-vp9", {"g": "40", "cpu-used": "8"}),
    "av1.mp4": None,
}


def sampled(path, step_s=0.5, threads=2):
    return list(sample_frames(read_timeline(path), step_s, 80, threads))


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_is_the_one_its_time_says(tmp_path, name):
    path = tmp_path / name
    if KINDS[name]:
        encode(path, numbered(400), *KINDS[name])
    else:  # As root, PyAV's AV1 encoder would leave this process and its children with real-time priority.
        ffmpeg("-i", encode(tmp_path / "a.mp4", numbered(400)), "-c:v", "libaom-av1", "-cpu-used", 8, "-g", 40, path)
    timeline = read_timeline(path)
    assert timeline.duration_s == pytest.approx(16, abs=0.01)
    *_, damaged = scan(path, partial(sample_frames, step_s=0.5, size=32, threads=2))
    assert (damaged & set(timeline.shown), len(timeline.lost_s), timeline.cut_off) == (set(), 0, False)
    for threads in (1, 3):
        samples = sampled(path, threads=threads)
        assert [int(sample.time_s / 0.5) for sample in samples] == list(range(32))
        assert [number_of(sample.picture) for sample in samples] == [round(s.time_s * FPS) for s in samples]
    for first in (0, 51, 300, 390):  # The later ones are reached by seeking.
        times = [(first + offset + 0.5) / FPS for offset in range(10)]
        assert [number_of(picture) for picture in pictures_at(timeline, times, 160)] == list(range(first, first + 10))


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
@pytest.mark.parametrize(
    "params", ["keyint=43", "open-gop=1:keyint=26:b-adapt=0", "intra-refresh=1:keyint=120:bframes=0"]
)
def test_a_part_of_an_indexed_file_gives_the_frames_that_the_whole_does(tmp_path, extension, params):
    pictures, ticks = numbered(1000, 1600, 32), range(77, 1077)
    path = encode(
        tmp_path / f"a.{extension}", pictures, options={"x264-params": params, "preset": "superfast"}, ticks=ticks
    )
    for first in (0, 130, 401, 545, 623, 780, 990):
        times = [(first + offset + 0.5) / FPS for offset in range(10)]
        part = timeline_around(path, times[0], times[-1])
        assert len(part.time_s) < 400
        assert [number_of(picture) for picture in pictures_at(part, times, 160)] == list(range(first, first + 10))


@settings(max_examples=30)
@given(
    gaps=st.lists(st.sampled_from([1, 1, 1, 2, 7, 60]), max_size=80),
    gop=st.integers(1, 40),
    b_frames=st.integers(0, 4),
    open_gop=st.booleans(),
    step_s=st.sampled_from([0.5, 1.0]),
)
def test_any_frame_rate_gives_each_step_a_frame_that_was_on_screen(
    tmp_path_factory, gaps, gop, b_frames, open_gop, step_s
):
    ticks = np.cumsum([0, *gaps]).tolist()
    options = {"x264-params": f"keyint={gop}:bframes={b_frames}:open-gop={int(open_gop)}"}
    path = encode(tmp_path_factory.mktemp("vfr") / "a.mkv", numbered(len(ticks)), "libx264", options, ticks=ticks)
    samples = sampled(path, step_s)
    steps = [int(tick / FPS / step_s) for tick in ticks]
    numbers = [number_of(sample.picture) for sample in samples]
    assert [steps[number] for number in numbers] == sorted(set(steps))
    assert [ticks[number] / FPS for number in numbers] == pytest.approx([sample.time_s for sample in samples])
    before_a_pause = [index for index in range(len(gaps)) if steps[index + 1] > steps[index] + 1]
    assert set(before_a_pause) <= set(numbers)


def test_only_keyframes_are_decoded_when_each_step_has_one(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", numbered(250), "libx264", {"g": "25", "sc_threshold": "0"})
    sent, real = [], reader.decode_packet
    monkeypatch.setattr(reader, "decode_packet", lambda codec, packet: sent.append(packet) or real(codec, packet))
    assert len(sampled(path, 1.0)) == 10
    assert [packet.is_keyframe for packet in sent if packet is not None] == [True] * 11  # One is to look for bars.


def test_joined_recordings_play_one_after_the_other(tmp_path):
    pictures = list(numbered(200))
    parts = [encode(tmp_path / f"{at}.ts", pictures[at : at + 100], options={"g": "25"}) for at in (0, 100)]
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    samples = sampled(tmp_path / "both.ts")
    assert len(samples) == 16
    assert [number_of(sample.picture) for sample in samples] == [round(sample.time_s * FPS) for sample in samples]


def test_time_starts_at_the_first_frame_that_an_edit_list_shows(tmp_path):
    whole = encode(tmp_path / "whole.mp4", numbered(200), options={"g": "100", "sc_threshold": "0"})
    ffmpeg("-ss", 2, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    samples = sampled(tmp_path / "trimmed.mp4")
    assert read_timeline(tmp_path / "trimmed.mp4").duration_s == pytest.approx(6)
    assert [number_of(sample.picture) - 50 for sample in samples] == [round(s.time_s * FPS) for s in samples]


def test_damage_in_the_middle_is_passed_over_and_reported(tmp_path, detector):
    path = encode(tmp_path / "a.mp4", numbered(150), options={"g": "25", "sc_threshold": "0"})
    timeline, data = read_timeline(path), bytearray(path.read_bytes())
    data[timeline.offset[50] : timeline.offset[75]] = b"\xff" * (timeline.offset[75] - timeline.offset[50])
    path.write_bytes(data)
    assert [int(sample.time_s * 2) for sample in sampled(path)] == [0, 1, 2, 3, 6, 7, 8, 9, 10, 11]
    result = detector.detect(path, path, top=9, length_s=0.5, out=tmp_path)
    assert "1.0 s of the video is damaged" in result.warning
    assert not any(2 <= item.start_s <= 2.5 for item in result.highlights)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_cut_off_file_is_read_as_far_as_it_goes(tmp_path, name):
    path = encode(tmp_path / name, numbered(250), options={"g": "25"})
    os.truncate(path, path.stat().st_size // 2)
    samples = sampled(path)[:-1]
    assert 7 <= len(samples) <= 11
    assert [number_of(sample.picture) for sample in samples] == [round(sample.time_s * FPS) for sample in samples]


def test_vp9_without_deblocking_differs_only_slightly(tmp_path):
    options = {"b": "80k", "auto-alt-ref": "1", "lag-in-frames": "16", "cpu-used": "4"}
    path = encode(tmp_path / "a.webm", scene("cartoon", 0, 2), "libvpx-vp9", options)
    with av.open(path) as video:
        packets = [bytes(packet) for packet in video.demux(video=0) if packet.size]

    def last_picture(edit):
        decoder = av.CodecContext.create("vp9", "r")
        frames = [frame for packet in packets for frame in decoder.decode(av.Packet(edit(packet)))]
        frames += decoder.decode(None)
        assert len(frames) == 50
        return frames[-1].to_ndarray(format="rgb24")

    assert 0 < difference(last_picture(bytes), last_picture(without_deblocking)) < 2


@given(st.binary(min_size=1, max_size=80))
def test_vp9_editing_only_ever_clears_bits(packet):
    edited = without_deblocking(packet)
    assert len(edited) == len(packet)
    assert all(after & ~before == 0 for before, after in zip(packet, edited, strict=True))


def test_a_playlist_cannot_make_the_decoder_open_anything(tmp_path):
    clip = encode(tmp_path / "secret.ts", numbered(25))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        targets = [clip, f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"]
        lists = [f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n" for target in targets]
        for name, text in zip(
            ["a.m3u8", "b.m3u8", "c.mp4"], [*lists, "ffconcat version 1.0\nfile secret.ts\n"], strict=True
        ):
            (tmp_path / name).write_text(text)
            with pytest.raises(InputError, match="not a video"):
                read_timeline(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_threads_keep_order_pass_errors_on_and_stop_when_abandoned():
    assert list(in_order(range, [3, 0, 300, 2], 3)) == [*range(3), *range(300), *range(2)]
    with pytest.raises(ZeroDivisionError):
        list(in_order(lambda job: [1 / job], [1, 0, 2], 2))
    before = threading.active_count()
    with closing(in_order(range, [10**9] * 9, 2)) as endless:
        assert next(endless) == 0
    assert threading.active_count() == before

"""Recordings that are joined end to end, or that change midway in clock, streams or shape.

Each frame shows its number in the whole, and each second of sound has a pitch of its own.
"""

from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from footage import FPS, encode, ffmpeg, number_of, numbered, play
from hypothesis import given
from hypothesis import strategies as st

from reelpick.media import parts
from reelpick.media.clock import WRAP_S, close_breaks, unwrap
from reelpick.media.preview import render_preview
from reelpick.media.sampler import sample_frames
from reelpick.media.scan import scan
from reelpick.media.summary import render_summary
from reelpick.media.timeline import read_timeline

PART_S = 3
X264 = "-c:v libx264 -preset superfast -g 25 -threads 1"
USUAL, MPEG2 = f"{X264} -c:a aac", "-c:v mpeg2video -q:v 3 -bf 2 -c:a mp2"
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=none -c:a ac3"
OTHER_PIDS = "-mpegts_start_pid 0x200 -mpegts_pmt_start_pid 0x1100"
THEORA, VP8 = "-c:v libtheora -q:v 8 -c:a libvorbis", "-c:v libvpx -b:v 1M -deadline realtime -c:a libopus"
FRAGMENTS = f"{USUAL} -movflags frag_keyframe+empty_moov"
# The options that each part is encoded with.
JOINED = {
    "restart.ts": [USUAL] * 3,
    "jump.ts": [USUAL, f"{USUAL} -output_ts_offset 5000", f"{USUAL} -output_ts_offset 60000"],
    "back.ts": [f"{USUAL} -output_ts_offset 5000", f"{USUAL} -output_ts_offset 100"],
    "wrap.ts": [f"{USUAL} -output_ts_offset 95441", f"{USUAL} -output_ts_offset 95444"],
    "restart then wrap.ts": [USUAL, f"{USUAL} -output_ts_offset 95441"],
    "pids.ts": [USUAL, f"{USUAL} {OTHER_PIDS}", USUAL],
    "pids on one clock.ts": [USUAL, f"{USUAL} -mpegts_start_pid 0x200 -output_ts_offset 3"],
    "codecs.ts": [USUAL, MPEG2, HEVC],
    "codecs and pids.m2ts": [f"{X264} -c:a ac3", "-c:v mpeg2video -q:v 3 -c:a ac3"],
    "sample rates.ts": [USUAL, f"{USUAL} -ar 22050 -ac 2", f"{USUAL} -ar 44100 -ac 6"],
    "pixel formats.ts": [USUAL, f"{USUAL} -pix_fmt yuv444p10le -s 320x192", f"{USUAL} -pix_fmt yuvj422p"],
    "silent middle.ts": [USUAL, f"{X264} -an", USUAL],
    "silent start.ts": [f"{X264} -an", USUAL],
    "restart.mpg": [MPEG2] * 2,
    "jump.vob": [MPEG2, f"{MPEG2} -output_ts_offset 500"],
    "codecs.vob": [MPEG2, "-c:v mpeg4 -q:v 3 -c:a ac3 -output_ts_offset 4", "-c:v mpeg2video -q:v 3 -an"],
    "chained.ogv": [THEORA, f"{THEORA} -s 320x192 -ar 22050", "-c:v libtheora -q:v 8 -an"],
    "whole.webm": [VP8, "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -c:a libvorbis"],
    "live.webm": [f"{VP8} -live 1"] * 2,
    "whole.flv": [USUAL, f"{USUAL} -s 320x192"],
    "whole.nut": [USUAL] * 2,
    "fragments.mp4": [FRAGMENTS, f"{FRAGMENTS} -s 320x192"],
}


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    folder = tmp_path_factory.mktemp("master")
    silent = encode(folder / "silent.mp4", numbered(3 * PART_S * FPS), options={"crf": "10"})
    tones = f"aevalsrc=sin(2*PI*t*(300+100*floor(t)))/2:d={3 * PART_S}:s=48000"
    ffmpeg("-i", silent, "-f", "lavfi", "-i", tones, "-c:v", "copy", "-c:a", "pcm_s16le", folder / "master.mov")
    return folder / "master.mov"


def join(path, pieces):
    path.write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    return path


def record(master, path, each_options):
    """One run of ffmpeg makes every part."""
    pieces, outputs = [path.with_stem(str(at)) for at in range(len(each_options))], []
    for at, (piece, options) in enumerate(zip(pieces, each_options, strict=True)):
        span = f"{at * PART_S}:{(at + 1) * PART_S}"
        cut = ("-vf", f"trim={span},setpts=PTS-STARTPTS", "-af", f"atrim={span},asetpts=PTS-STARTPTS")
        outputs += [*cut, "-r", FPS, *options.split(), piece]
    ffmpeg("-i", master, *outputs)
    return join(path, pieces)


@pytest.fixture(scope="module", params=JOINED)
def joined(request, master, tmp_path_factory):
    return record(master, tmp_path_factory.mktemp("joined") / request.param, JOINED[request.param])


def summary_of(path, spans):
    """Its frames' numbers, and the pitch of each tenth of a second, which is 0 for silence."""
    render_summary(path, spans, out := path.with_name("summary.mp4"))
    with av.open(out) as video:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
    tenths = samples[: len(samples) // 4800 * 4800].reshape(-1, 4800)
    pitches = np.abs(np.fft.rfft(tenths)).argmax(1) * 10 * (tenths.std(1) > 0.05)
    return [number_of(frame) for frame in play(out.read_bytes())[0]], pitches.tolist()


def test_every_part_is_scored_in_its_turn(joined):
    timeline, *samples, damaged = scan(joined, partial(sample_frames, step_s=0.5, size=80, threads=2))
    length_s = PART_S * len(JOINED[joined.name])
    assert (timeline.duration_s, len(samples)) == (pytest.approx(length_s, abs=0.01), 2 * length_s)
    assert [number_of(each.picture) for each, _ in samples] == [round(each.time_s * FPS) for each, _ in samples]
    assert (damaged, len(timeline.lost_s), timeline.cut_off) == (set(), 0, False)


def test_a_preview_runs_across_a_join(joined):
    frames, _ = play(render_preview(joined, PART_S - 0.4, PART_S + 0.4, "mp4"))
    assert [number_of(frame) for frame in frames] == list(range(PART_S * FPS - 10, PART_S * FPS + 10))


def test_each_part_keeps_its_own_sound_in_step(joined):
    each_options = JOINED[joined.name]
    seconds = range(PART_S * len(each_options))
    numbers, pitches = summary_of(joined, [(0, len(seconds))])
    assert numbers == list(range(len(seconds) * FPS))
    expected = [0 if "-an" in each_options[second // PART_S] else 300 + 100 * second for second in seconds]
    # The tenth on each side of a change of pitch is left out, since encoders delay sound by some hundredths.
    assert [set(pitches[10 * second + 1 : 10 * second + 9]) for second in seconds] == [{pitch} for pitch in expected]


def test_sound_that_outlasts_its_pictures_stays_out_of_the_next_part(master, tmp_path):
    ffmpeg("-i", master, "-vf", "trim=0:2", *USUAL.split(), tmp_path / "a.ts")
    ffmpeg("-ss", 6, "-i", master, *USUAL.split(), tmp_path / "b.ts")
    _, pitches = summary_of(join(tmp_path / "both.ts", [tmp_path / "a.ts", tmp_path / "b.ts"]), [(1, 2), (2, 4)])
    assert pitches[5:30:10] == [400, 900, 1000]


def test_a_clock_that_jumps_inside_a_gop_is_closed(master, tmp_path):
    jump = "setpts=PTS+gte(T\\,4.3)*100/TB"
    ffmpeg("-i", master, "-vf", jump, "-af", f"a{jump}", "-vsync", 0, *USUAL.split(), path := tmp_path / "a.ts")
    assert read_timeline(path).duration_s == pytest.approx(9, abs=0.01)
    numbers, pitches = summary_of(path, [(3, 4), (7, 8)])
    assert (numbers, pitches[5::10]) == ([*range(75, 100), *range(175, 200)], [600, 1000])


def test_a_picture_that_pauses_while_the_sound_goes_on_is_no_jump(master, tmp_path):
    pause = ("-vf", "setpts=PTS+gte(T\\,2)*20/TB", "-vsync", 0, "-map", "0:v", "-map", "1:a")
    ffmpeg("-i", master, "-f", "lavfi", "-i", "sine=d=29", *pause, *USUAL.split(), tmp_path / "a.ts")
    assert read_timeline(tmp_path / "a.ts").duration_s == pytest.approx(29, abs=0.05)


def test_a_camera_that_is_slow_throughout_has_no_jumps(tmp_path):
    path = encode(tmp_path / "a.ts", numbered(8), options={"bf": "0"}, ticks=range(0, 8 * 30 * FPS, 30 * FPS))
    assert read_timeline(path).shown_s.tolist() == list(range(0, 240, 30))


def test_a_part_that_was_cut_in_the_middle_of_a_packet_does_not_hide_the_next(master, tmp_path):
    record(master, tmp_path / "both.ts", [USUAL, f"{MPEG2} {OTHER_PIDS}"])
    (tmp_path / "0.ts").write_bytes((tmp_path / "0.ts").read_bytes()[:-1001])
    timeline = read_timeline(join(tmp_path / "both.ts", [tmp_path / "0.ts", tmp_path / "1.ts"]))
    assert number_of(play(render_preview(timeline.path, 5.6, 5.7, "gif"))[0][0]) in range(140, 146)


def test_a_part_with_only_sound_is_passed_over(master, tmp_path):
    path = record(master, tmp_path / "both.ts", ["-vn -c:a aac", USUAL])
    assert summary_of(path, [(0, 0.4)]) == (list(range(75, 85)), [600] * 4)


@pytest.mark.parametrize("chunk", [100, 188, 4097])
def test_parts_are_found_wherever_the_reads_end(master, tmp_path, monkeypatch, chunk):
    path = record(master, tmp_path / "both.ts", JOINED["pids.ts"])
    monkeypatch.setattr(parts, "_CHUNK", chunk)
    with path.open("rb") as file:
        sizes = [part.end - part.start for part in parts.find_parts(file, "mpegts")]
    assert sizes == pytest.approx([(tmp_path / f"{at}.ts").stat().st_size for at in range(3)], abs=188)


def test_a_damaged_table_of_streams_starts_no_part(master, tmp_path):
    data = bytearray(record(master, path := tmp_path / "a.ts", [USUAL]).read_bytes())
    data[data.index(b"\x47\x50\x00", len(data) // 2) + 19] ^= 0x40  # The video's PID.
    path.write_bytes(data)
    assert len(read_timeline(path).parts) == 1


@given(st.lists(st.tuples(st.floats(0, WRAP_S), st.integers(5, 40)), min_size=1, max_size=5))
def test_any_clocks_one_after_the_other_keep_their_order_and_pace(recordings):
    own_s = np.concatenate([(start_s + np.arange(count) / FPS) % WRAP_S for start_s, count in recordings])
    time_s, stretches = close_breaks(*unwrap(own_s, own_s), 1 / FPS, lambda _packets, _time_s: False)
    seams = np.cumsum([count for _, count in recordings])[:-1] - 1
    assert np.delete(np.diff(time_s), seams) == pytest.approx(1 / FPS, abs=1e-6)
    assert ((np.diff(time_s) > -3 / FPS) & (np.diff(time_s) < 10.1)).all()
    assert stretches[-1].end_s == pytest.approx(time_s.max() + 1 / FPS)


def square(path, size, *options, stored=None):
    """A white square on grey, as displayed at `size`. It is stored at another size, if one is given."""
    source = f"color=gray:s={size}:r=25:d=2,drawbox=(iw-60)/2:(ih-60)/2:60:60:white:fill,scale={stored or size}"
    ffmpeg("-f", "lavfi", "-i", source, *X264.split(), *options, path)
    return path


TURN = ("-g", 50, "-bsf:v", "h264_metadata=display_orientation=insert:rotate=90")
SHAPES = {
    "portrait": ({"size": "320x180"}, {"size": "180x320"}),
    "narrower": ({"size": "320x180"}, {"size": "240x180"}),
    "to wide pixels": ({"size": "240x180"}, {"size": "320x180", "stored": "240x180"}),
    "from wide pixels": ({"size": "320x180", "stored": "160x180"}, {"size": "160x180"}),
}


def sides_of_square(frame):
    rows, columns = np.nonzero(frame.min(2) > 200)
    return np.ptp(columns) + 1, np.ptp(rows) + 1


@pytest.mark.parametrize("format", ["gif", "webp", "mp4", "summary"])
@pytest.mark.parametrize("change", SHAPES)
def test_a_square_stays_square_when_the_shape_changes(tmp_path, change, format):
    path = join(tmp_path / "a.ts", [square(tmp_path / f"{at}.ts", **each) for at, each in enumerate(SHAPES[change])])
    if format == "summary":
        render_summary(path, [(0, 1), (1.6, 2.4), (3, 4)], tmp_path / "out.mp4")
    data = (tmp_path / "out.mp4").read_bytes() if format == "summary" else render_preview(path, 1.6, 2.4, format)
    sides = [sides_of_square(frame) for frame in play(data)[0]]
    assert [width for width, _ in sides] == pytest.approx([height for _, height in sides], abs=2)


def test_a_turn_stated_midway_holds_from_there(tmp_path):
    path = join(tmp_path / "a.ts", [square(tmp_path / "0.ts", "320x180"), square(tmp_path / "1.ts", "320x180", *TURN)])
    sizes = [sample.displayed for sample in sample_frames(read_timeline(path), 0.5, 32, 1)]
    assert sizes == [(320, 180)] * 4 + [(180, 320)] * 4


def test_a_summary_takes_the_size_that_most_of_it_has(tmp_path):
    path = join(tmp_path / "a.ts", [square(tmp_path / "0.ts", "160x90"), square(tmp_path / "1.ts", "360x640")])
    render_summary(path, [(0, 0.4), (2, 3.2)], tmp_path / "out.mp4")
    assert play((tmp_path / "out.mp4").read_bytes())[0][0].shape == (640, 360, 3)


def test_no_highlight_runs_across_a_change_of_shape(quick, tmp_path):
    path = join(tmp_path / "a.ts", [square(tmp_path / "0.ts", "320x180"), square(tmp_path / "1.ts", "280x180")])
    ((earliest_s, latest_s),) = quick.features(path).cuts
    assert earliest_s <= 2 <= latest_s


def test_a_live_stream_that_restarts_with_a_new_header_is_followed(master, tmp_path):
    """As a server records it: the clock goes back and the codec's header changes, with no new file header."""
    record(master, path := tmp_path / "a.flv", [USUAL, f"{USUAL} -s 320x192 -profile:v baseline"])
    path.write_bytes((tmp_path / "0.flv").read_bytes() + (tmp_path / "1.flv").read_bytes()[13:])
    numbers, pitches = summary_of(path, [(1, 2), (5, 6)])
    assert (numbers, pitches[5::10]) == ([*range(25, 50), *range(125, 150)], [400, 800])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_pixel_shape_that_only_the_container_states_holds(tmp_path, name):
    ffmpeg("-i", square(tmp_path / "0.mp4", "160x180"), "-c", "copy", "-aspect", Fraction(16, 9), tmp_path / name)
    assert {sample.displayed for sample in sample_frames(read_timeline(tmp_path / name), 0.5, 32, 1)} == {(320, 180)}

import json

import av
import numpy as np
import pytest
from footage import CLIPS, encode, ffmpeg, number_of, numbered, play

from reelpick.cli import main
from reelpick.media.summary import render_summary


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "libopus"), ("a.ts", "mp2")])
def test_sound_stays_with_its_pictures(tmp_path, name, codec):
    tones = "aevalsrc=sin(2*PI*t*(300+100*floor(t)))/2:d=12:s=44100"  # A new pitch each second.
    silent = encode(tmp_path / "silent.mp4", numbered(300))
    ffmpeg("-i", silent, "-f", "lavfi", "-i", tones, "-c:v", "copy", "-c:a", codec, tmp_path / name)
    render_summary(tmp_path / name, [(1, 3), (9, 10)], tmp_path / "out.mp4")
    frames, length_s = play((tmp_path / "out.mp4").read_bytes())
    assert [number_of(frame) for frame in frames] == [*range(25, 75), *range(225, 250)]
    assert length_s == pytest.approx(3, abs=0.05)
    with av.open(tmp_path / "out.mp4") as video:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
    tenths = samples[: 3 * 48000].reshape(30, 4800)
    assert (np.abs(np.fft.rfft(tenths)).argmax(1) * 10).tolist() == [400] * 10 + [500] * 10 + [1200] * 10


def test_a_summary_follows_the_history_and_keeps_to_its_budget(capsys, mixed, tmp_path):
    arguments = ["summarize", mixed, "--out", tmp_path / "s.mp4", "--ratio", 0.3, "--history", CLIPS["car"], "--json"]
    assert main(list(map(str, arguments))) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["personalised"]
    assert all(start_s >= 6.4 for start_s, _ in summary["spans"])
    assert 1.4 < play((tmp_path / "s.mp4").read_bytes())[1] <= 0.3 * 9.6


def test_a_summary_never_replaces_its_video(capsys, mixed):
    before = mixed.read_bytes()
    assert main(["summarize", str(mixed), "--out", str(mixed)]) == 2
    assert main(["summarize", str(mixed), "--out", str(mixed.with_stem("b")), "--ratio", "nan"]) == 2
    assert [
        word in line for word, line in zip(("replace", "ratio"), capsys.readouterr().err.splitlines(), strict=True)
    ] == [True] * 2
    assert mixed.read_bytes() == before

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from footage import CLIPS, montage
from PIL import Image

import reelpick
from reelpick.cli import main
from reelpick.pipelines.extract import Extractor
from reelpick.schemas.settings import Settings

HEADER = "youtubeId,start,duration,user_id,video_duration,is_last\n"
ROWS = (
    "cartoon,0,1.5,007,5.3,False\nmixed,0,1,007,9.6,True\n"
    "car,0,0.7,b,4,False\ngone,0,1,b,4,False\ncar,1,,b,4,False\nmixed,0,1,b,9.6,True\n"
    "mixed,0,1,newcomer,9.6,True\ngone,0,1,unlucky,9.6,True\n"
)


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    return status, captured.out.splitlines(), captured.err.splitlines()


def test_json_has_the_documented_fields_and_no_files_are_written(capsys, mixed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, (line,), errors = run(capsys, "detect", mixed, "--history", CLIPS["car"], "--top", 2, "--json")
    result = json.loads(line)
    assert (status, errors, list(tmp_path.iterdir())) == (0, [], [])
    assert list(result) == ["video", "duration_s", "width", "height", "personalised", "model", "highlights"]
    assert list(result.values())[:5] == [str(mixed), 9.6, 320, 180, True]
    assert [list(item) for item in result["highlights"]] == [["start_s", "end_s", "score", "preview", "because"]] * 2
    assert result["highlights"][0]["because"] == [str(CLIPS["car"])]


def test_bad_files_get_a_line_each_and_the_rest_go_on(capsys, mixed, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.mp4").write_text("not a video\n" * 500)
    Image.new("RGB", (64, 64)).save(tmp_path / "photo.jpg")
    causes = {
        "photo.jpg": "not a video",
        "empty.mp4": "empty",
        "notes.mp4": "not a video",
        "missing.mp4": "no such file",
        "": "folder",
    }
    status, lines, errors = run(capsys, "detect", *(tmp_path / name for name in causes), mixed, "--json")
    assert (status, len(lines)) == (2, 1)
    for error, (name, cause) in zip(errors, causes.items(), strict=True):
        assert error.startswith(f"reelpick: {tmp_path / name}: ")
        assert cause in error.rpartition(": ")[2]


@pytest.mark.parametrize("option", [("--top", "0"), ("--length", "nan"), ("--length", "-1"), ("--device", "abacus")])
def test_bad_options_are_refused_by_name(capsys, mixed, option):
    status, lines, (error,) = run(capsys, "detect", mixed, *option)
    assert (status, lines) == (2, [])
    assert option[0][2:] in error


def test_outputs_replace_neither_each_other_nor_an_input(capsys, mixed, tmp_path):
    (tmp_path / "other").mkdir()
    name = "видео: $x$ 動画"
    videos = [tmp_path / f"{name}.mp4", tmp_path / "other" / f"{name}.mp4", tmp_path / f"{name}-1.mp4"]
    for video in videos:
        shutil.copy(mixed, video)
    _, lines, errors = run(
        capsys, "detect", *videos, "--top", 1, "--format", "mp4", "--out", tmp_path, "--plot", "--json"
    )
    results = [json.loads(line) for line in lines]
    previews = {Path(result["highlights"][0]["preview"]) for result in results}
    assert (len(previews - set(videos)), errors) == (3, [])
    assert all(video.read_bytes() == mixed.read_bytes() for video in videos)
    assert [Image.open(path).format for path in {result["plot"] for result in results}] == ["PNG"] * 3


def test_help_imports_no_torch_and_detect_no_ray(mixed):
    script = (
        "import sys, reelpick.cli; assert 'torch' not in sys.modules;"
        "assert reelpick.cli.main(sys.argv[1:]) == 0; assert 'torch' in sys.modules and 'ray' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, "detect", mixed], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "320x180, no history" in done.stdout


def test_long_work_shows_progress(capsys, mixed, monkeypatch):
    monkeypatch.setattr(reelpick.detector, "_PROGRESS_AFTER_S", 1e-3)
    reelpick.Detector(cache=False, progress=True).detect(mixed)
    assert "mixed.mp4:" in capsys.readouterr().err


def test_the_cache_follows_content_and_survives_damage(mixed, tmp_path, monkeypatch):
    detector, extracted, real = reelpick.Detector(cache=tmp_path / "cache"), [], Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda *arguments: extracted.append(1) or real(*arguments))
    first, copy = detector.detect(mixed), shutil.copy(mixed, tmp_path / "copy.mp4")
    assert (detector.detect(copy).curve, len(extracted)) == (first.curve, 1)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:500])
    assert (detector.detect(copy).curve, len(extracted)) == (first.curve, 2)
    montage(copy, [("car", 0, 2)])
    assert detector.detect(copy).duration_s == 2


@pytest.fixture
def predict(capsys, mixed, tmp_path):
    (tmp_path / "videos").mkdir()
    for name, path in {"mixed": mixed, **CLIPS}.items():
        (tmp_path / "videos" / f"{name}.mp4").symlink_to(path)

    def call(data):
        table, out = tmp_path / "table.csv", tmp_path / "out.jsonl"
        table.write_bytes(data if isinstance(data, bytes) else data.encode())
        status, _, errors = run(capsys, "predict", table, "--videos", tmp_path / "videos", "--out", out)
        return [json.loads(line) for line in out.read_text().splitlines()] if status == 0 else None, errors

    return call


def test_predict_follows_each_history_and_counts_what_it_skips(predict):
    lines, errors = predict(HEADER + ROWS)
    assert [(line["user_id"], line["step_s"], len(line["scores"])) for line in lines] == [
        (user, 0.5, 20) for user in ("007", "b", "newcomer")
    ]
    assert [int(np.argmax(line["scores"]) * 0.5 // 3.2) for line in lines[:2]] == [1, 2]
    assert len(errors) == 3
    assert all(error.startswith("reelpick: skipped") and error.endswith(": 1") for error in errors)


def test_predict_never_reads_the_answers(predict):
    assert predict(HEADER + ROWS.replace("mixed,0,1,", "mixed,7,hidden,")) == predict(HEADER + ROWS)


def test_predict_scores_the_same_despite_placeholders_and_a_total(predict):
    dirty = HEADER + ROWS.replace("car,1,,", "car,1,#DIV/0!,") + "n/a,0,1,b,4,False\nTotal,1,9.2\n"
    (lines, errors), (expected, usual) = predict(dirty), predict(HEADER + ROWS)
    assert lines == expected
    assert set(errors) - set(usual) == {
        "reelpick: skipped rows with no usable user_id or youtubeId: 1",
        "reelpick: skipped rows of totals: 1",
    }


def test_a_spreadsheets_csv_gives_the_same_result(predict):
    saved = "\ufeff" + (HEADER + ROWS + ",,,,,\n\n").replace("\n", "\r\n").replace("True", "TRUE")
    for variant in (
        saved,
        saved.replace(",", ";"),
        saved.replace(",", "\t").replace("youtubeId", "YouTube ID"),
        "sep=;\r\n" + saved[1:].replace(",", ";").replace(".", ",").replace("1,5", "1,500"),
        "GIFs of May,,,,,\n\n" + HEADER + ROWS.replace("5.3", '"1,005.3"'),
    ):
        assert predict(variant) == predict(HEADER + ROWS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((HEADER + ROWS).encode("utf-16"), "UTF-8"),
        (HEADER.replace("start", "begin") + ROWS, "column start"),
        (HEADER.replace("\n", ",Start\n") + ROWS, "two columns"),
        (HEADER + 'car,"1,500",1,b,4,False\n', "line 2: start '1,500' could be read two ways"),
        ("May\n" + HEADER.replace(",", ";") + "car;1.500;1;b;4;False\ncar;1,5;1;b;4;False\n", "line 3: start '1.500'"),
        (HEADER.replace(",", ";") + "car;1.200;5;b;3.600;False\n", "line 2: start '1.200'"),
        (HEADER + "#NAME?,1,1,b,4,False\n", "line 2: youtubeId"),
        (HEADER + "car,soon,1,b,4,False\n", "line 2: start"),
        (HEADER + "car,1,1,1.23457E+18,4,False\n", "line 2: user_id"),
        (HEADER + "car,1,1,b,4,maybe\n", "line 2: is_last"),
        (HEADER, "no user"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_cause(predict, data, cause):
    lines, (error,) = predict(data)
    assert lines is None
    assert cause in error


def test_serve_options_come_from_the_environment_unless_given():
    environment = {"REELPICK_PORT": "81", "REELPICK_ALLOW": "/a, /b", "REELPICK_DATA": "x"}
    assert Settings.read({"data": "y"}, environment) == Settings(data="y", port=81, allow=("/a", "/b"))
    with pytest.raises(reelpick.ReelpickError, match="REELPICK_PORT must be a whole number"):
        Settings.read({}, {"REELPICK_PORT": "http"})

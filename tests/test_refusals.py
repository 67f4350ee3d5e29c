"""A file that cannot be used gets a message that names the real cause."""

import os
import wave
from pathlib import Path

import pytest
from footage import CLIPS, ffmpeg
from PIL import Image

import reelpick
from reelpick.cli import main
from reelpick.storage.files import content_hash
from reelpick.storage.formats import dump_features

# None of these is ever contacted.
URLS = [
    "http://127.0.0.1:9/a//b.mp4?x=1&y=/./2#t=3",
    "HTTPS://example.invalid/",
    "s3://bucket/ep #1.mp4",
    "rtsp://example.invalid/live",
    "file:///videos/a.mp4",
    "blob:https://example.invalid/1",
    "data:video/mp4;base64,AAAA",
]


@pytest.fixture(scope="module", params=["cached", "uncached"])
def either(request, quick):
    return quick if request.param == "cached" else reelpick.Detector("fast", cache=False)


@pytest.mark.parametrize("url", URLS)
def test_a_url_is_quoted_as_typed_wherever_python_takes_a_path(quick, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    car = CLIPS["car"]
    calls = [
        lambda: quick.detect(url),
        lambda: quick.detect(car, url),
        lambda: quick.detect(car, out=url),
        lambda: list(quick.detect_many([url])),
        lambda: quick.summarize(url, "out.mp4"),
        lambda: quick.summarize(car, url),
        lambda: reelpick.Detector(model=url),
        lambda: reelpick.Detector("fast", cache=url),
    ]
    for call in calls:
        with pytest.raises(reelpick.InputError, match="URLs are not supported") as caught:
            call()
        assert caught.value.path == url
    assert list(tmp_path.iterdir()) == []


def test_the_command_line_names_each_url_and_goes_on(capsys):
    assert main(["detect", "--preset=fast", "--json", URLS[0], str(CLIPS["car"]), "--history", URLS[2]]) == 2
    printed = capsys.readouterr()
    assert [line.partition(": URLs")[0] for line in printed.err.splitlines()] == [
        f"reelpick: {URLS[at]}" for at in (2, 0)
    ]
    assert len(printed.out.splitlines()) == 1


@pytest.mark.parametrize(
    "command", [["predict", "--videos=v", "--out=o"], ["evaluate"], ["backfill", "gifs"], ["train", "--out=o"]]
)
def test_a_url_in_place_of_a_table_is_quoted_as_typed(command, capsys):
    assert main([*command, URLS[0]]) == 2
    assert capsys.readouterr().err.startswith(f"reelpick: {URLS[0]}: URLs are not supported")


def test_a_file_whose_name_looks_like_a_url_is_read(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("day:").mkdir()
    Path("day:/a.mp4").symlink_to(CLIPS["car"])
    assert quick.detect("day:/a.mp4").highlights


def sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8000))


def encrypted(path):
    key = ("-encryption_scheme", "cenc-aes-ctr", "-encryption_key", "1" * 32, "-encryption_kid", "2" * 32)
    ffmpeg("-i", CLIPS["car"], "-c", "copy", *key, path)


CAUSES = {
    "is a broken link to 'gone.mp4'": lambda path: path.symlink_to("gone.mp4"),
    "too many levels of symbolic links": lambda path: path.symlink_to(path),
    "is a folder": Path.mkdir,
    "is a pipe": os.mkfifo,
    "a still image": lambda path: Image.new("RGB", (64, 64)).save(path, "PNG"),
    "only sound": sound,
    "a playlist": lambda path: path.write_text("#EXTM3U\n#EXTINF:1,\na.ts\n"),
    "a web page": lambda path: path.write_text("\n<!DOCTYPE html><title>Sign in</title>"),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "codec is not supported": lambda path: path.write_bytes(CLIPS["car"].read_bytes().replace(b"avc1", b"zzzz")),
    "is encrypted": encrypted,
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_named_for_a_video_and_for_a_history(either, tmp_path, cause):
    CAUSES[cause](path := tmp_path / "a.mp4")
    errors = []
    assert list(either.detect_many([path], on_error=errors.append)) == []
    either.encode_history([path], errors.append)
    assert [(error.path, cause in error.cause) for error in errors] == [(str(path), True)] * 2


@pytest.mark.parametrize(("name", "cause"), [("", "the name is empty"), ("a\0b", "null"), ("a" * 300, "too long")])
def test_a_name_that_no_file_can_have_is_refused(quick, name, cause):
    with pytest.raises(reelpick.InputError, match=cause):
        quick.detect(CLIPS["car"], [name])


def test_an_output_folder_that_is_a_file_is_named(quick, tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(reelpick.InputError, match="out is not a folder"):
        quick.detect(CLIPS["car"], out=tmp_path / "out")


def test_what_an_earlier_reading_left_in_the_cache_is_not_used(quick, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x64:r=100:d=0.2", path := tmp_path / "quick.gif")
    with path.open("rb") as file:
        name = f"{content_hash(file)}-{quick.extractor.spec.extractor}-2.arrow"
    (tmp_path / name).write_bytes(dump_features(quick.features(CLIPS["car"])))
    assert reelpick.Detector("fast", cache=tmp_path).detect(path).duration_s == 2

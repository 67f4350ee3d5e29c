import io
from fractions import Fraction

import av
import numpy as np
import pytest
from footage import CLIPS, difference, encode, ffmpeg, number_of, numbered, play, require, scene
from PIL import Image
from playwright.sync_api import sync_playwright

from reelpick.media.clip import pictures_at
from reelpick.media.preview import render_preview
from reelpick.media.timeline import read_timeline

FORMATS = ["gif", "webp", "mp4"]


def first_picture(path):
    return next(pictures_at(read_timeline(path), [0], 480))


def as_ffmpeg_shows(path):
    return np.asarray(Image.open(io.BytesIO(ffmpeg("-i", path, "-frames:v", 1, "-f", "apng", "-"))).convert("RGB"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_preview_holds_its_span_and_nothing_else(tmp_path, format):
    frames, length_s = play(render_preview(encode(tmp_path / "a.mp4", numbered(200)), 2.4, 5.4, format))
    numbers = [number_of(frame) for frame in frames]
    assert numbers == sorted(set(numbers))
    assert numbers[0] in (60, 61)
    assert numbers[-1] in (133, 134)
    assert length_s == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("format", FORMATS)
def test_colours_survive(format):
    frames, _ = play(render_preview(CLIPS["cartoon"], 1, 1.08, format))
    source = next(pictures_at(read_timeline(CLIPS["cartoon"]), [1.04], 480))
    assert difference(frames[0], source) < 3  # A fixed palette gives over 5.


@pytest.mark.parametrize("format", ["webp", "mp4"])
@pytest.mark.parametrize(
    ("matrix", "levels", "degrees"), [("bt709", "tv", 0), ("smpte170m", "pc", 0), ("bt470bg", "tv", 90)]
)
def test_any_matrix_range_and_turn_give_the_same_colours(tmp_path, format, matrix, levels, degrees):
    colours = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [20, 20, 20]]], np.uint8)
    Image.fromarray(colours.repeat(48, 0).repeat(80, 1)).save(tmp_path / "a.png")
    convert = ("-vf", f"scale=out_color_matrix={matrix}:out_range={levels}", "-pix_fmt", "yuv420p", "-crf", 1)
    ffmpeg("-i", tmp_path / "a.png", *convert, "-colorspace", matrix, "-color_range", levels, tmp_path / "a.mp4")
    ffmpeg("-i", tmp_path / "a.mp4", "-c", "copy", "-metadata:s:v", f"rotate={degrees}", tmp_path / "b.mp4")
    (shown,), expected = play(render_preview(tmp_path / "b.mp4", 0, 0.04, format))[0], first_picture(tmp_path / "b.mp4")
    middles = tuple(slice(side // 4, None, side // 2) for side in expected.shape[:2])
    assert shown.shape == expected.shape
    assert np.abs(shown[middles].astype(int) - expected[middles]).max() <= 6
    assert degrees or np.abs(expected[middles].astype(int) - colours).max() <= 4


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_pictures_stand_as_a_player_shows_them(tmp_path, degrees, mirrored):
    path = encode(
        tmp_path / "a.mp4", scene("cartoon", 0, 0.2), prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    ours, theirs = first_picture(path), as_ffmpeg_shows(path)
    assert ours.shape == theirs.shape
    assert difference(ours, theirs) < 3


def test_wide_pixels_and_odd_sizes(tmp_path):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(3, 2)

    assert first_picture(encode(tmp_path / "a.mp4", scene("car", 0, 0.2), prepare=widen)).shape == (180, 480, 3)
    odd = encode(tmp_path / "b.webm", [picture[:101, :75] for picture in scene("car", 0, 0.4)], "libvpx-vp9")
    assert play(render_preview(odd, 0, 0.4, "mp4"))[0][0].shape == (100, 76, 3)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_comes_back_near_the_picture_it_was_made_from(tmp_path, transfer):
    plain = encode(tmp_path / "plain.mp4", scene("cartoon", 0, 0.2), options={"crf": "10"})
    source = "min=470bg:tin=709:pin=709:rin=limited"
    convert = f"zscale={source}:t={transfer}:p=2020:m=2020_ncl:npl=203,format=yuv420p10le"
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-i", plain, "-vf", convert, *tags, "-c:v", "libx264", "-crf", 10, tmp_path / "hdr.mp4")
    with av.open(tmp_path / "hdr.mp4") as video:
        unmapped = next(video.decode(video=0)).to_ndarray(format="rgb24")
    error = difference(first_picture(tmp_path / "hdr.mp4"), first_picture(plain))
    assert error < 6
    assert error < difference(unmapped, first_picture(plain)) / 2


def test_a_browser_plays_every_format(tmp_path):
    for format in FORMATS:
        (tmp_path / f"a.{format}").write_bytes(render_preview(CLIPS["street"], 1.5, 3, format))
    page_path = tmp_path / "index.html"
    page_path.write_text(
        '<img id=gif src="a.gif"><img id=webp src="a.webp"><video id=mp4 src="a.mp4" autoplay muted loop>'
    )
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=require("chromium")) as browser:
        page = browser.new_page()
        page.goto(page_path.as_uri())
        page.wait_for_function("mp4.currentTime > 0.2")
        assert page.evaluate("[gif.naturalWidth, webp.naturalWidth, mp4.videoWidth]") == [480, 480, 640]
        page.wait_for_timeout(1600)  # Past the first loop.
        for format in FORMATS:
            assert len({page.locator(f"#{format}").screenshot() for _ in range(6)}) > 1, format

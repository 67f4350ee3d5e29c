"""Transparency, frame delays and colour tags, shown as a browser or the standard has them."""

import av
import numpy as np
import pytest
from footage import ffmpeg, number_of, numbered, play
from PIL import Image

from reelpick.media.clip import pictures_at
from reelpick.media.picture import Frame, Orientation, Painter
from reelpick.media.preview import render_preview
from reelpick.media.sampler import sample_frames
from reelpick.media.summary import render_summary
from reelpick.media.timeline import read_timeline

FORMATS = ["gif", "webp", "mp4"]
PATCHES = np.array([[200, 60, 50], [60, 170, 70], [70, 80, 190], [128, 128, 128], [210, 160, 130], [50, 50, 50]])
PATCH = 32  # Pixels a side.


def save_patches(path, alpha=None):
    pixels = PATCHES if alpha is None else np.column_stack([PATCHES, alpha])
    Image.fromarray(pixels[None].repeat(PATCH, 0).repeat(PATCH, 1).astype(np.uint8)).save(path)
    return path


def error_in(picture, expected=PATCHES):
    width = picture.shape[1] // len(PATCHES)
    return np.abs(picture[len(picture) // 2, width // 2 :: width].astype(int) - expected).max()


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_mid_grey_goes_behind_a_transparent_webm(tmp_path, codec):
    alpha = np.array([0, 128, 255, 0, 255, 0])
    options = ("-c:v", codec, "-pix_fmt", "yuva420p", "-auto-alt-ref", 0, "-g", 10, "-b:v", "1M")
    ffmpeg("-loop", 1, "-i", save_patches(tmp_path / "a.png", alpha), "-t", 2, *options, path := tmp_path / "a.webm")
    expected = 128 + (PATCHES - 128) * alpha[:, None] / 255
    pictures = [play(render_preview(path, 1.3, 1.6, format))[0][-1] for format in FORMATS]
    pictures += [sample.picture for sample in sample_frames(read_timeline(path), 0.5, 96, 2)]
    assert max(error_in(picture, expected) for picture in pictures) <= 6


def test_a_transparent_webm_keeps_its_turn(tmp_path):
    pixels = np.asarray(Image.open(save_patches(tmp_path / "a.png", [0] * 6)))
    with av.open(tmp_path / "a.webm", "w") as output:
        stream = output.add_stream("libvpx-vp9", 25, width=pixels.shape[1], height=len(pixels), pix_fmt="yuva420p")
        stream.set_display_rotation(90)
        output.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode(None)])
    (picture,) = pictures_at(read_timeline(tmp_path / "a.webm"), [0], 480)
    assert (picture.shape, np.unique(picture).tolist()) == ((6 * PATCH, PATCH, 3), [128])


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_a_delay_of_a_hundredth_or_less_is_a_tenth(tmp_path, name):
    first, *rest = (Image.fromarray(picture) for picture in numbered(6))
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=[10, 0, 20, 10, 500, 10], lossless=True)
    timeline = read_timeline(tmp_path / name)
    assert [*timeline.shown_s, timeline.duration_s] == pytest.approx([0, 0.1, 0.2, 0.22, 0.32, 0.82, 0.92])
    times_s = [0.05, 0.15, 0.21, 0.3, 0.8, 0.9]
    assert [number_of(picture) for picture in pictures_at(timeline, times_s, 160)] == list(range(6))


# A matrix, primaries and a transfer, as H.273's codes.
CONVERTED = {
    "YCgCo": (8, 1, 1),
    "FCC": (4, 1, 1),
    "SMPTE 240M": (7, 1, 1),
    "BT.2020": (9, 9, 14),
    "derived from P3": (12, 12, 1),
    "Display P3": (1, 12, 1),
    "cinema P3": (1, 11, 1),
    "film": (1, 8, 1),
    "linear": (1, 1, 8),
    "logarithmic": (1, 1, 9),
    "logarithmic, wider": (1, 1, 10),
}


def convert(folder, matrix, primaries, transfer, levels="limited", source="zscale=pin=1:tin=1"):
    """The patches, converted by zimg, which shares no code with what reads them. `source` says how to take them."""
    path = folder / f"{matrix}-{primaries}-{transfer}.mp4"
    scale = f"{source}:min=0:rin=full:m={matrix}:p={primaries}:t={transfer}:r={levels}:npl=203"
    tags = ("-colorspace", matrix, "-color_primaries", primaries, "-color_trc", transfer, "-qp", 1)
    ffmpeg("-i", save_patches(folder / "a.png"), "-vf", f"format=gbrp,{scale},format=yuv420p10le", *tags, path)
    return path


def assert_alike(path, other):
    first, second = (next(pictures_at(read_timeline(each), [0], 480)) for each in (path, other))
    assert error_in(first, second[PATCH // 2, PATCH // 2 :: PATCH]) <= 4


@pytest.mark.parametrize("name", CONVERTED)
def test_any_colour_space_gives_the_colours_that_it_was_made_from(tmp_path, name):
    path = convert(tmp_path, *CONVERTED[name], levels="full" if name == "FCC" else "limited")
    assert max(error_in(play(render_preview(path, 0, 0.04, format))[0][0]) for format in FORMATS) <= 6


@pytest.mark.parametrize(("matrix", "primaries"), [(14, 9), (1, 12)], ids=["ICtCp", "P3"])
def test_rare_hdr_looks_as_the_usual_kind_does(tmp_path, matrix, primaries):
    assert_alike(convert(tmp_path, matrix, primaries, 16), convert(tmp_path, 9, 9, 16))


@pytest.mark.parametrize(("matrix", "primaries"), [(10, 9), (13, 12)], ids=["BT.2020", "derived from P3"])
def test_constant_luminance_looks_as_the_usual_kind_does(tmp_path, matrix, primaries):
    """It is made from the light that reached the camera, so zimg is given that."""
    light = "maxval*pow((val/maxval+0.099)/1.099\\,1/0.45)"
    source = f"format=gbrp16le,lutrgb=r={light}:g={light}:b={light},zscale=pin={primaries}:tin=8"
    usual = convert(tmp_path, 9, primaries, 14, source=f"zscale=pin={primaries}:tin=14")
    assert_alike(convert(tmp_path, matrix, primaries, 14, source=source), usual)


@pytest.mark.parametrize("code", [0, 3, 200])
def test_a_reserved_tag_counts_as_none(tmp_path, code):
    tags = f"h264_metadata=matrix_coefficients={code}:colour_primaries={code}:transfer_characteristics={code}"
    options = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-qp", 1, "-bsf:v", tags)
    ffmpeg("-i", save_patches(tmp_path / "a.png"), *options, path := tmp_path / "a.mp4")
    assert max(error_in(play(render_preview(path, 0, 0.04, format))[0][0]) for format in FORMATS) <= 6


@pytest.mark.parametrize("format", ["yuv420p", "yuva444p10le", "gray", "gbrp", "rgba"])
def test_no_tags_keep_a_frame_from_being_painted(format):
    painter, codes = Painter(8, 8), [*range(20), 22, 255]
    for matrix in codes:
        for primaries, transfer in [*((code, 1) for code in codes), *((9, code) for code in codes), (10, 16)]:
            pixels = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 90, np.uint8), "rgb24").reformat(format=format)
            pixels.colorspace, pixels.color_primaries, pixels.color_trc = matrix, primaries, transfer
            with np.errstate(invalid="raise", divide="raise"):
                assert painter.paint_yuv(Frame(pixels, Orientation(), 1), None).format.name == "yuv420p"


def test_a_summary_keeps_its_colours_when_the_matrix_changes_midway(tmp_path):
    for matrix in ("bt709", "smpte170m"):
        options = (
            "-c:v",
            "libx264",
            "-vf",
            f"scale=out_color_matrix={matrix}",
            "-pix_fmt",
            "yuv420p",
            "-colorspace",
            matrix,
            "-qp",
            1,
        )
        ffmpeg("-loop", 1, "-i", save_patches(tmp_path / "a.png"), "-t", 1, *options, tmp_path / f"{matrix}.ts")
    (path := tmp_path / "a.ts").write_bytes(
        (tmp_path / "bt709.ts").read_bytes() + (tmp_path / "smpte170m.ts").read_bytes()
    )
    render_summary(path, [(0, 0.2), (0.8, 1.2), (1.6, 1.8)], tmp_path / "out.mp4")
    assert max(map(error_in, play((tmp_path / "out.mp4").read_bytes())[0])) <= 6

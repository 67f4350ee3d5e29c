"""Files as people really have them, through the command line, HTTP and Kafka.

Most are a street, a cartoon and a car, 3.2 s each, and the viewer has cut from other seconds of the cartoon.
"""

import json
import os
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from footage import FPS, difference, encode, ffmpeg, montage, number_of, numbered, play, scene
from PIL import Image
from sites import Stream
from topics import read_all

from reelpick.cli import main
from reelpick.media.timeline import read_timeline
from reelpick.schemas.events import GifCreated, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.announcer import Announcer
from reelpick.services.kafka.framing import READY

X264 = ("-c:v", "libx264", "-preset", "veryfast")


@dataclass
class Expected:
    duration_s: float = 9.6
    size: tuple[int, int] = (320, 180)
    best: tuple[float, float] = (3.2, 6.4)  # The best span lies within this.
    warning: str = ""


def damaged(path, mixed):
    """Noise in the middle of one B-frame, which sampling has no need of."""
    timeline, data = read_timeline(mixed), bytearray(mixed.read_bytes())
    packet = max((n for n in range(30, 70) if not timeline.is_anchor[n]), key=timeline.size.__getitem__)
    start, size = timeline.offset[packet] + timeline.size[packet] // 4, timeline.size[packet] // 2
    data[start : start + size] = np.random.default_rng(0).bytes(size)
    path.write_bytes(data)
    return Expected(warning="0.5 s of the video is damaged")


def wiped(path, mixed):
    ffmpeg("-i", mixed, *X264, "-g", 10, "-cluster_time_limit", 400, path)
    timeline, data = read_timeline(path), bytearray(path.read_bytes())
    data[timeline.offset[25] : timeline.offset[45]] = bytes(timeline.offset[45] - timeline.offset[25])
    path.write_bytes(data)
    return Expected(warning="is damaged")


def cut_off(path, mixed):
    ffmpeg("-i", mixed, "-c", "copy", *(("-movflags", "+faststart") if path.suffix == ".mp4" else ()), path)
    timeline = read_timeline(path)
    os.truncate(path, timeline.offset[200] + timeline.size[200] // 2 * (path.stem == "cut off"))
    return Expected(pytest.approx(8, abs=0.25), warning="cut off")


def one_frame(path, _):
    montage(path, [("car", 0, 0.04)])
    return Expected(0.04, best=(0, 0.04))


def black(path, _):
    encode(path, [np.zeros((180, 320, 3), np.uint8)] * 50)
    return Expected(2, best=(0, 2))


def interlaced(path, mixed):
    ffmpeg("-i", mixed, "-vf", "fps=50,tinterlace=interleave_top,setfield=tff", "-flags", "+ildct+ilme", *X264, path)
    return Expected()


def letterboxed(path, mixed):
    ffmpeg("-i", mixed, "-vf", "pad=320:568:0:194", *X264, path)
    return Expected(size=(320, 568))


def mirrored(path, _):
    scenes = [("street", 0.0, 3.2), ("cartoon", 2.0, 3.2), ("car", 0.8, 3.2)]
    montage(path, scenes, prepare=lambda stream: stream.set_display_rotation(0, hflip=True))
    return Expected()


def two_streams(path, mixed):
    """The first is a small inset, and the second is the one marked to be shown."""
    flags = ("-disposition:v:0", 0, "-disposition:v:1", "default")
    ffmpeg(
        "-f", "lavfi", "-i", "testsrc=s=64x64:d=2", "-i", mixed, "-map", 0, "-map", 1, "-c:v:1", "copy", *flags, path
    )
    return Expected()


def screen_recording(path, _):
    pictures = [*scene("street", 0, 0.04), *scene("cartoon", 2, 0.04), *scene("car", 1, 0.08)]
    encode(path, pictures, ticks=[0, 120 * FPS, 300 * FPS, 420 * FPS])
    return Expected(pytest.approx(420, abs=0.05), best=(120, 300))


def renamed(path, mixed):
    shutil.copy(mixed, path)
    return Expected()


FILES = {
    "damaged.mp4": damaged,
    "wiped.mkv": wiped,
    "cut off.mp4": cut_off,
    "cut between frames.mp4": cut_off,
    "cut off.mkv": cut_off,
    "one frame.mp4": one_frame,
    "black.mp4": black,
    "interlaced.ts": interlaced,
    "letterboxed.mp4": letterboxed,
    "mirrored.mov": mirrored,
    "two streams.mkv": two_streams,
    "screen.mkv": screen_recording,
    "really an mp4.gif": renamed,
    "-concat:a b|10:30 видео 動画 فيديو %d.txt": renamed,
}


def animation(path, transparent):
    """Hidden under the transparent half of it is the car."""
    frames = [Image.fromarray(picture) for picture in scene("cartoon", 0, 1)[::2]]
    if transparent:
        hidden = Image.fromarray(scene("car", 0, 0.04)[0]).resize((480, 360)).convert("RGBA")
        hidden.putalpha(0)
        frames = [Image.composite(frame.resize((480, 360)), hidden, mask()) for frame in frames]
    options = {"lossless": transparent, "exact": True, "method": 0, "disposal": 2 if path.suffix == ".gif" else 0}
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=80, **options)
    return path


def mask():
    return Image.fromarray(np.pad(np.full((260, 300), 255, np.uint8), ((100, 0), (0, 180))))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def taste(folder):
    return animation(folder / "taste.webp", transparent=False)


@pytest.fixture(scope="module")
def stream(kafka, folder, taste, tmp_path_factory):
    topics = {"kafka": kafka.address, "kafka_prefix": kafka.new_prefix(), "kafka_partitions": 1}
    settings = Settings(data=str(tmp_path_factory.mktemp("data")), preset="fast", allow=(str(folder),), **topics)
    with closing(Stream(settings)) as stream:
        stream.upload("taste", taste)
        stream.cut("fan", "taste")
        yield stream


def over_kafka(stream, video, path):
    """Gives what `highlights.ready` says of it."""
    stream.producer.publish([event := VideoUploaded(video_id=video, uri=path.as_uri())])
    stream.until(stream.store.jobs.backlog)
    stream.settle()
    announcer = Announcer(stream.broker, stream.store)
    while announcer.step():
        pass
    return next(news for _, news in read_all(stream.broker, READY) if news["upload_event_id"] == event.event_id)


@pytest.mark.parametrize("name", FILES)
def test_every_interface_gets_it_right(name, folder, mixed, taste, stream, tmp_path, capsys, monkeypatch):
    expected = FILES[name](folder / name, mixed)
    monkeypatch.chdir(folder)
    options = ["--preset=fast", "--json", "--top=1", "--length=2", f"--out={tmp_path}", "--history", taste.name]
    assert main(["detect", *options, "--", name]) == 0
    printed = capsys.readouterr()
    local = json.loads(printed.out)
    assert (local["video"], bool(printed.err)) == (name, bool(expected.warning))

    news, status = over_kafka(stream, f"k {name}", folder / name), stream.upload(quote(name), folder / name)
    served = [stream.get(f"users/fan/videos/{quote(each)}/highlights", length=2) for each in (name, f"k {name}")]
    for answer in (local, news, status, *served):
        assert (answer["duration_s"], (answer["width"], answer["height"])) == (expected.duration_s, expected.size)
        assert expected.warning in answer["warning"] if expected.warning else not answer.get("warning")
    best = local["highlights"][0]
    assert expected.best[0] <= best["start_s"] < best["end_s"] <= expected.best[1] + 1e-3
    preview = Path(best["preview"]).read_bytes()
    assert all(stream.api.get(answer["highlights"][0]["preview"]).content == preview for answer in served)
    frames, length_s = play(preview)
    assert length_s == pytest.approx(best["end_s"] - best["start_s"], abs=0.05)
    assert frames[0].shape[1] / frames[0].shape[0] == pytest.approx(expected.size[0] / expected.size[1], rel=0.02)


@pytest.mark.parametrize("name", ["clear.gif", "clear.webp", "clear.png"])
def test_a_transparent_animation_as_history_counts_only_what_shows(name, folder, mixed, stream, quick):
    path = animation(folder / name, transparent=True)
    assert over_kafka(stream, name, path)["status"] == "ready"
    stream.producer.publish([GifCreated(user_id=name, gif_id="1", video_id=name, start_s=0, end_s=1)])
    stream.until(lambda: stream.gifs(name))
    stream.upload("mixed", mixed)
    served = stream.get(f"users/{name}/videos/mixed/highlights")["highlights"][0]
    assert 3.2 <= served["start_s"] == quick.detect(mixed, path).highlights[0].start_s < 3.5
    corner = play(stream.api.get(stream.get(f"users/u/videos/{name}/highlights")["highlights"][0]["preview"]).content)
    assert np.abs(corner[0][0][:80].astype(int) - 128).max() <= 2


def test_an_mp4_cut_off_before_its_index_says_so(folder, mixed, stream, capsys):
    (path := folder / "no index.mp4").write_bytes(mixed.read_bytes()[:50_000])
    assert main(["detect", "--preset=fast", str(path)]) == 2
    for said in (capsys.readouterr().err, stream.upload("a", path)["reason"], over_kafka(stream, "b", path)["reason"]):
        assert "cut off" in said


def test_a_file_replaced_under_its_name_or_id_never_gives_the_old_result(folder, stream, quick, tmp_path):
    path, kinds = folder / "same.mp4", ("car", "cartoon")
    contents = [montage(tmp_path / f"{kind}.mp4", [(kind, 0, 1)]).read_bytes() for kind in kinds]
    for kind, content in zip(kinds, contents, strict=True):
        path.write_bytes(content.ljust(max(map(len, contents)), b"\0"))  # The same size, time and inode.
        os.utime(path, (0, 0))
        over_kafka(stream, "same uri", path)
        stream.upload("same", path)
        urls = [
            stream.get(f"users/u/videos/{each}/highlights")["highlights"][0]["preview"] for each in ("same", "same uri")
        ]
        local = Path(quick.detect(path, out=tmp_path).highlights[0].preview).read_bytes()
        for preview in (local, *(stream.api.get(url).content for url in urls)):
            assert difference(play(preview)[0][0], scene(kind, 0, 0.04)[0]) < 5
    path.write_bytes(b"")
    assert over_kafka(stream, "same uri", path)["reason"] == "the file is empty"


def test_a_summary_and_a_history_say_when_a_file_is_damaged(mixed, tmp_path, capsys):
    damaged(path := tmp_path / "a.mp4", mixed)
    assert main(["summarize", str(path), "--preset=fast", f"--out={tmp_path}/b.mp4", f"--history={path}"]) == 0
    assert capsys.readouterr().err.count("a.mp4: about 0.5 s of the video is damaged") == 2


@pytest.mark.parametrize(("name", "format"), [("a.mp4", "gif"), ("a.mkv", "webp"), ("a.ts", "mp4")])
def test_the_preview_shows_the_frames_that_were_scored(name, format, stream, quick, tmp_path):
    """Each frame has its number burnt in, above footage. The cartoon is frames 500 to 574, and time 0 is at 100 s."""
    stamps = (picture[:48].repeat(2, 1) for picture in numbered(675))
    footage = [*scene("street", 0, 10) * 2, *scene("cartoon", 2, 3), *scene("car", 0, 4)]
    pictures = (np.vstack(parts) for parts in zip(stamps, footage, strict=True))
    path = encode(tmp_path / name, pictures, options={"preset": "veryfast"}, ticks=range(100 * FPS, 100 * FPS + 675))
    taste = animation(tmp_path / "taste.gif", transparent=False)
    result = quick.detect(path, taste, top=2, length_s=2, format=format, out=tmp_path)
    stream.upload("stamped", path)
    served = stream.get("users/fan/videos/stamped/highlights", top=2, length=2, format=format)["highlights"]
    spans = [(item.start_s, item.end_s, Path(item.preview).read_bytes()) for item in result.highlights]
    spans += [(item["start_s"], item["end_s"], stream.api.get(item["preview"]).content) for item in served]
    assert 20 <= spans[0][0] < spans[0][1] <= 23
    assert 20 <= np.argmax(result.curve.scores) * result.curve.step_s < 23
    for start_s, end_s, preview in spans:
        numbers = [number_of(frame[:96]) for frame in play(preview)[0]]
        assert numbers == sorted(set(numbers))
        assert (numbers[0], numbers[-1] + 1) == pytest.approx((start_s * FPS, end_s * FPS), abs=2)
        assert int(start_s * FPS) <= numbers[0] <= numbers[-1] < end_s * FPS


def test_bars_do_not_change_what_a_video_looks_like(quick, mixed, tmp_path):
    plain = quick.features(mixed)
    for name, pad in {
        "letter.mp4": "320:400:0:110",
        "pillar.mp4": "560:180:120:0",
        "both.mp4": "400:240:40:30",
    }.items():
        ffmpeg("-i", mixed, "-vf", f"pad={pad}", *X264, "-crf", 16, tmp_path / name)
        boxed = quick.features(tmp_path / name)
        assert min(boxed.pool(*span) @ plain.pool(*span) for span in [(0, 3), (3.5, 6), (6.5, 9)]) > 0.95


def test_an_interlaced_preview_has_no_combs(quick, tmp_path):
    pictures = scene("street", 3, 2)
    woven = [
        np.where(np.arange(180)[:, None, None] % 2, odd, even)
        for even, odd in zip(pictures, pictures[9:], strict=False)
    ]
    ffmpeg("-i", encode(tmp_path / "a.mp4", woven), "-vf", "setfield=tff", "-flags", "+ildct", *X264, tmp_path / "b.ts")

    def combing(path):
        preview = quick.detect(path, format="mp4", out=tmp_path).highlights[0].preview
        return np.abs(np.diff(play(Path(preview).read_bytes())[0][0].astype(int), axis=0)).mean()

    assert combing(tmp_path / "b.ts") < combing(tmp_path / "a.mp4") / 4

"""Backups of a service that is being written to. `test_upgrade.py` restores those of earlier releases."""

import json

import pytest
from footage import montage
from sites import Site

from reelpick.cli import main
from reelpick.schemas.settings import Settings
from reelpick.storage import backup


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [montage(folder / f"{start_s}.mp4", [("street", start_s, 1)]) for start_s in range(4)]


@pytest.fixture
def site(new_settings, clips):
    site = Site(new_settings())
    site.upload("a", clips[0])
    site.upload("b", clips[1])
    return site


def back_up(site, tmp_path):
    return main(["backup", str(tmp_path / "backup"), *site.options()])


def restore(tmp_path):
    return main(["restore", str(tmp_path / "backup"), f"--data={tmp_path / 'restored'}"])


def restored_files(tmp_path):
    assert restore(tmp_path) == 0
    site = Site(Settings(data=str(tmp_path / "restored")))
    site.settle()
    names = [video["video_id"] for video in site.get("videos")["videos"]]
    return {name: site.api.get(site.get(f"videos/{name}/source")["url"]).content for name in names}


@pytest.mark.parametrize("files_copied", range(4))
def test_videos_replaced_again_and_again_during_a_backup_are_restored(site, clips, tmp_path, monkeypatch, files_copied):
    real, steps = backup.copy_file, [None] * files_copied + [clips[2], None, None, clips[3]]
    sent = [clips[1]]

    def copy_file(*arguments):
        if steps and (clip := steps.pop(0)):
            site.upload("b", clip)
            sent.append(clip)
        real(*arguments)

    monkeypatch.setattr(backup, "copy_file", copy_file)
    assert back_up(site, tmp_path) == 0
    files = restored_files(tmp_path)
    assert files["a"] == clips[0].read_bytes()
    assert files["b"] in [clip.read_bytes() for clip in sent[1:]]
    assert len(list(tmp_path.glob("backup/videos/*/source"))) == 2


def test_a_video_deleted_during_a_backup_leaves_no_file_in_it(site, clips, tmp_path, monkeypatch):
    real = backup.copy_file
    monkeypatch.setattr(backup, "copy_file", lambda *given: (real(*given), site.api.delete("/v1/videos/a")))
    assert back_up(site, tmp_path) == 0
    assert [path.read_bytes() for path in tmp_path.glob("backup/videos/*/source")] == [clips[1].read_bytes()]
    assert list(restored_files(tmp_path)) == ["b"]


def test_a_source_that_is_missing_stops_the_backup_by_name(site, tmp_path, capsys):
    site.store.bucket.remove(f"videos/{site.store.videos.get('b').content}/source")
    assert back_up(site, tmp_path) == 2
    assert "video 'b' is missing" in capsys.readouterr().err


@pytest.mark.parametrize("later", [{"format": 99}, {"database": "99"}])
def test_a_later_releases_backup_is_refused(site, tmp_path, capsys, later):
    back_up(site, tmp_path)
    manifest = tmp_path / "backup" / "backup.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | later))
    assert restore(tmp_path) == 2
    assert "99 needs a later reelpick" in capsys.readouterr().err


def test_a_restore_that_was_cut_short_can_be_run_again(site, tmp_path, capsys):
    back_up(site, tmp_path)
    part = tmp_path / "backup" / "tables" / "videos-0.parquet"
    whole = part.read_bytes()
    part.write_bytes(whole[:-9])
    assert restore(tmp_path) == 2
    assert "videos-0.parquet is damaged" in capsys.readouterr().err
    part.write_bytes(whole)
    assert sorted(restored_files(tmp_path)) == ["a", "b"]

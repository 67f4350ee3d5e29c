"""Promotion, a step at a time. `test_trained_service.py` does it under load."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import Backend, extractor_for, state_of
from footage import CLIPS
from safetensors.torch import save_file
from sqlalchemy import select

from reelpick.cli import main
from reelpick.models.factory import build_model
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.ingest import Ingester
from reelpick.schemas.architectures import Design
from reelpick.schemas.events import GifCreated, UserDeleted, VideoDeleted, VideoUploaded
from reelpick.schemas.presets import PRESETS
from reelpick.storage import tables
from reelpick.storage.model_folder import save_model

OTHER = replace(PRESETS["fast"], size=112)


def model_that_likes(folder, end, preset=PRESETS["fast"]):
    """The users below all cut the end of a video."""
    spec = extractor_for(preset).spec
    model = build_model(Design(), spec)
    model.position.data = torch.linspace(-9, 9, 20) * (1 if end else -1)
    save_file(model.state_dict(), weights := folder.with_suffix(".weights"))
    save_model(folder, weights, Design(), spec, preset, {})
    return str(folder)


def gif(user, video="car"):
    return GifCreated(user_id=user, gif_id=video, video_id=video, start_s={"car": 3, "cartoon": 4.3}[video], end_s=9)


@pytest.fixture
def backend(new_settings):
    backend = Backend(new_settings(allow=(str(CLIPS["car"].parent),)))
    backend.store.videos.apply(VideoUploaded(video_id=name, uri=str(CLIPS[name])) for name in ("car", "cartoon"))
    backend.settle()
    apply_events(backend.store, backend.editions, [gif(user, video) for user in "abc" for video in ("car", "cartoon")])
    return backend


def models(backend, *arguments):
    return main(["models", *arguments, *["--no-wait"] * (arguments != ("list",)), *backend.options()])


def test_a_worse_model_needs_force_and_a_rollback_keeps_what_came_since(backend, tmp_path, capsys):
    worse, store = model_that_likes(tmp_path / "worse", end=False), backend.store
    version, curve = backend.curve("a", "car", crowd=False)
    assert [models(backend, "rollback"), models(backend, "promote", worse)] == [2, 2]
    assert "refused without --force: mAP" in capsys.readouterr().err
    assert models(backend, "promote", worse, "--force") == 0
    assert backend.curve("a", "car")[0] == version
    backend.settle()
    assert backend.curve("a", "car")[0] != version
    assert set(state_of(store)[1]) == set("abc")

    late = VideoUploaded(video_id="street", uri=str(CLIPS["street"]))
    apply_events(store, backend.editions, [late, gif("new"), UserDeleted(user_id="b")])
    with store.database.read() as connection:
        erased = tables.encodings.c.user_number == store.encodings.look_up("b").number
        assert connection.scalars(select(tables.encodings.c.z_h).where(erased)).all() == [None, None]
    backend.settle()
    assert models(backend, "rollback") == 0
    assert store.jobs.owed() == 1
    backend.settle()
    assert set(state_of(store)[1]) == {"a", "c", "new"}
    assert backend.curve("new", "street")[0] == version
    assert np.array_equal(backend.curve("a", "car", crowd=False)[1], curve)
    models(backend, "list")
    assert [line.split("\t")[1] for line in capsys.readouterr().out.splitlines()] == ["live", "previous"]


def test_a_new_extractor_is_built_resumably_and_judged_before_it_is_live(backend, tmp_path):
    store, old = backend.store, backend.editions.live()
    assert models(backend, "promote", model_that_likes(tmp_path / "worse", False, OTHER)) == 0
    backend.settle()
    assert (backend.editions.live(), store.registry.pointers().candidate) == (old, None)
    assert "refused" in store.registry.all()[-1].note

    store.videos.apply([VideoUploaded(video_id="street", uri=str(CLIPS["street"]))])
    backend.download()
    early = store.jobs.claim()
    better = model_that_likes(tmp_path / "better", True, OTHER)
    models(backend, "promote", better)
    assert not store.jobs.finish(early, old.catalogue.features(store.videos.get("car").content))
    assert [backend.ingester.process_next() for _ in range(2)] == [True, True]  # The upload, then one of the two.
    assert not backend.upkeep.promote()
    models(backend, "promote", better)
    assert (store.jobs.owed(), backend.editions.live()) == (1, old)
    apply_events(store, backend.editions, [gif("late")])

    backend = Backend(backend.settings)  # As after a restart, with the options that it had before.
    backend.settle()
    new = backend.editions.live()
    assert new.description.preset == OTHER
    vector = extractor_for(OTHER).extract(CLIPS["car"]).pool(3, 9)
    np.testing.assert_allclose(state_of(store)[1]["late"], vector, atol=1e-6)
    assert {backend.curve("a", video)[0] for video in ("car", "cartoon", "street")} == {new.scorer.version}
    assert Backend(backend.settings).store.registry.pointers()[1:] == (new.number, None, old.number)

    # Two promotions on, nothing is left of the first extractor's.
    for model in ("untrained", better, model_that_likes(tmp_path / "third", False, OTHER)):
        models(backend, "promote", model, "--force")
        backend.settle()
    kept = store.bucket.names(f"videos/{store.videos.get('car').content}")
    assert not any(old.scorer.spec.extractor[:8] in name for name in kept)
    with store.database.read() as connection:
        assert set(connection.scalars(select(tables.vectors.c.extractor))) == {new.scorer.spec.extractor}
        assert set(connection.scalars(select(tables.encodings.c.edition))) == set(store.registry.pointers()[1::2])


def test_an_answer_that_a_flip_overtakes_starts_again_and_queues_nothing(backend, tmp_path):
    store, versions = backend.store, []
    models(backend, "promote", model_that_likes(tmp_path / "model", True, OTHER), "--force")

    def work(edition, _state):
        versions.append(edition.scorer.version)
        if len(versions) == 1:
            backend.settle()
            store.videos.apply([VideoUploaded(video_id="street", uri=str(CLIPS["street"]))])
            backend.settle()
        return edition.catalogue.load(store.videos.get("street").content).model

    assert Editions(store).answer("a", work) == versions[1] != versions[0]
    assert store.jobs.backlog() == 0


def test_the_model_kept_for_rollback_forgets_a_video_deleted_just_before_the_flip(backend, tmp_path):
    models(backend, "promote", model_that_likes(tmp_path / "model", True), "--force")
    backend.store.videos.apply([VideoDeleted(video_id="car")])
    backend.settle()
    kept = select(tables.encodings.c.z_h).where(
        tables.encodings.c.edition == backend.store.registry.pointers().previous
    )
    with backend.store.database.read() as connection:
        assert connection.scalars(kept).all() == [None] * 3


def test_a_stopping_worker_hands_its_video_back(backend):
    backend.store.videos.apply([VideoUploaded(video_id="street", uri=str(CLIPS["street"]))])
    backend.download()
    stopping = Ingester(backend.store, backend.editions, extractor_for)
    stopping.abandon.set()
    stopping.process_next()
    video = backend.store.videos.get("street")
    assert (video.status, video.attempts, video.leased_until_us) == ("queued", 0, 0)


def test_a_candidate_that_cannot_run_does_not_hold_up_uploads(backend, tmp_path):
    models(backend, "promote", model_that_likes(tmp_path / "model", True, OTHER), "--force")
    backend.store.videos.apply([VideoUploaded(video_id="street", uri=str(CLIPS["street"]))])
    backend.download()
    Ingester(backend.store, backend.editions, lambda _: extractor_for(PRESETS["fast"])).process_next()
    assert (backend.store.videos.get("street").status, backend.store.jobs.owed()) == ("ready", 3)

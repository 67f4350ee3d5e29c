import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from backends import Backend, assert_same_z_h, state_of
from footage import CLIPS, montage
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, text, update
from sqlalchemy.event import listen

from reelpick.cli import main
from reelpick.pipelines.catalogue import MissingFeaturesError
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.schemas import limits
from reelpick.schemas.errors import InputError
from reelpick.schemas.events import (
    GifCreated,
    GifDeleted,
    UserDeleted,
    VideoDeleted,
    VideoRelabelled,
    VideoUploaded,
    VideoWithdrawn,
)
from reelpick.schemas.features import VideoFeatures
from reelpick.schemas.settings import Settings
from reelpick.storage import tables
from reelpick.storage.encodings import Encoding
from reelpick.storage.index import UserIndex
from reelpick.storage.library import features_name
from reelpick.storage.store import Store

FEATURES = VideoFeatures("x", 0.5, 1.0, 2, 2, 0, None, None, None, None)


@pytest.fixture
def store(new_settings):
    store = Store.create(new_settings())
    yield store
    store.database.close()


def apply(store, event):
    if isinstance(event, VideoUploaded):
        with store.library.receive() as incoming:
            incoming.write((event.category or "bytes").encode())
            store.videos.upload(event, incoming)
    else:
        store.apply([event])


names = st.sampled_from(["a", "B'é"])
when = {"occurred_at": st.integers(0, 3).map(lambda second: datetime.fromtimestamp(second, UTC))}
span = {"start_s": st.sampled_from([0, 1, 50]), "end_s": st.integers(51, 53)}
of_users = st.one_of(
    st.builds(GifCreated, user_id=names, gif_id=st.sampled_from("1234"), video_id=names, **span, **when),
    st.builds(GifDeleted, user_id=names, gif_id=st.sampled_from("1234"), **when),
    st.builds(UserDeleted, user_id=names, **when),
)
of_videos = st.one_of(
    st.builds(VideoUploaded, video_id=names, category=names, recommendable=st.booleans(), **when),
    st.builds(VideoDeleted, video_id=names, **when),
    st.builds(VideoWithdrawn, video_id=names, **when),
)


def empty(store, *names):
    with store.database.write() as (connection, _):
        for name in names:
            connection.execute(delete(tables.metadata.tables[name]))


def numbered(sent):
    return [event.model_copy(update={"event_id": str(index)}) for index, event in enumerate(sent)]


def test_any_order_and_repetition_gives_the_same_state(store):
    @settings(max_examples=15)
    @given(st.lists(of_users | of_videos, min_size=4, max_size=14).map(numbered), st.randoms(use_true_random=False))
    def check(sent, random):
        states = []
        for order in (sent, random.sample(sent * 2, 2 * len(sent))):
            empty(store, "videos", "gifs", "users")
            store.library.collect(*store.library.contents())
            for event in order:
                apply(store, event)
            store.library.collect_some()
            assert store.library.contents() == {row.content for row in store.videos.get_many(["a", "B'é"]).values()}
            states.append(state_of(store)[0])
        assert states[0] == states[1]

    check()


def test_z_h_after_any_batches_equals_a_fresh_encoding(new_settings):
    backend = Backend(new_settings(allow=(str(CLIPS["car"].parent),)))
    store, edition = backend.store, backend.editions.live()
    store.videos.apply(VideoUploaded(video_id=v, uri=str(CLIPS[c])) for v, c in (("a", "car"), ("B'é", "cartoon")))
    backend.settle()

    @settings(max_examples=25)
    @given(st.lists(of_users, min_size=3, max_size=16).map(numbered), st.integers(1, 5))
    def check(sent, size):
        empty(store, "gifs", "users", "vectors", "encodings")
        for start in range(0, len(sent), size):
            apply_events(store, backend.editions, sent[start : start + size])
        batched, z_h = state_of(store)
        fresh = {}
        for user in ("a", "B'é"):
            gifs = [gif for gif in store.users.history(user) if gif.start_s < gif.duration_s]
            if vectors := [edition.catalogue.features(gif.content).pool(gif.start_s, gif.end_s) for gif in gifs]:
                fresh[user] = edition.scorer.encode_history(vectors)["z_h"][0].numpy()
        assert_same_z_h(z_h | {"": np.zeros(1)}, fresh | {"": np.zeros(1)})
        empty(store, "gifs", "users", "vectors", "encodings")
        store.users.apply(sent[::-1])
        assert state_of(store)[0] == batched

    check()


def test_a_new_gif_reads_no_more_rows_as_the_service_grows(tmp_path):
    backend, steps = Backend(Settings(data=str(tmp_path), preset="fast", allow=(str(CLIPS["car"].parent),))), []
    backend.store.videos.apply([VideoUploaded(video_id="v", uri=str(CLIPS["car"]))])
    backend.settle()
    with backend.store.database.read() as connection:
        engine = connection.engine
    listen(engine, "checkout", lambda raw, *_: raw.set_progress_handler(lambda: steps.append(1), 10))
    costs = []
    for count in (10, 3000):
        gifs = [
            GifCreated(user_id=str(n % 5), gif_id=f"{count} {n}", video_id="v", start_s=0, end_s=1)
            for n in range(count)
        ]
        apply_events(backend.store, backend.editions, gifs[1:])
        steps.clear()
        apply_events(backend.store, backend.editions, gifs[:1])
        costs.append(len(steps))
    assert 0 < costs[1] < 1.5 * costs[0]


def test_a_deletion_wins_a_tie(store):
    now = datetime.now(UTC)
    apply(store, VideoDeleted(video_id="a", occurred_at=now, event_id="1"))
    apply(store, VideoUploaded(video_id="a", occurred_at=now, event_id="2"))
    assert (store.videos.get_many("a"), store.library.contents()) == ({}, set())


def test_a_slow_upload_does_not_undo_a_later_relabelling(store):
    apply(store, VideoUploaded(video_id="a", recommendable=True))
    slow = VideoUploaded(video_id="a", recommendable=True, category="other bytes")
    store.videos.apply([VideoRelabelled(video_id="a", recommendable=False)])
    apply(store, slow)
    assert store.videos.get("a").recommendable is False


def test_a_late_write_does_not_bring_back_a_deleted_videos_folder(store):
    apply(store, VideoUploaded(video_id="a"))
    content = store.videos.get("a").content
    apply(store, VideoDeleted(video_id="a"))
    assert store.library.collect_some()
    store.library.write(content, "preview", b"late")
    assert (store.library.contents(), store.library.collect_some()) == (set(), False)


def test_only_what_a_dead_process_was_receiving_is_swept(store):
    with store.library.receive() as alive:
        (left := alive.path.with_name("left.incoming")).touch()
        for path in (alive.path, left):
            os.utime(path, (0, 0))
        with store.library.receive():
            assert (alive.path.exists(), left.exists()) == (True, False)


def test_a_uri_is_read_again_but_its_copy_outlasts_it(new_settings, tmp_path):
    backend, source = Backend(new_settings(allow=(str(tmp_path),))), tmp_path / "source.mp4"
    store = backend.store
    for length_s in (1, 2, None):
        montage(source, [("car", 0, length_s)]) if length_s else source.unlink()
        store.videos.apply([VideoUploaded(video_id="a", uri=str(source))])
        backend.settle()
        video = store.videos.get("a")
        assert (video.status, video.duration_s, store.library.contents()) == ("ready", length_s or 2, {video.content})

    store.library.write(video.content, features_name(backend.editions.live().scorer.spec.extractor), b"lost")
    with pytest.raises(MissingFeaturesError):
        Editions(store).live().catalogue.load(video.content)
    backend.settle()
    assert Editions(store).live().catalogue.load(video.content).features.duration_s == 2


def test_outdated_work_commits_nothing(store):
    apply(store, VideoUploaded(video_id="a"))
    job = store.jobs.claim()
    assert store.jobs.claim() is None
    apply(store, VideoUploaded(video_id="a", category="other bytes"))
    assert not store.jobs.finish(job, FEATURES)
    assert store.videos.get("a").status == "queued"

    apply(store, GifDeleted(user_id="u", gif_id="1"))
    head = store.encodings.look_up("u")
    apply(store, GifDeleted(user_id="u", gif_id="2"))
    assert not store.encodings.commit(1, "x", [Encoding(head.number, "u", head.revision, None, None, None, {})])
    assert len(store.encodings.outdated(1, ["u"])) == 1


def test_workers_never_share_a_job_and_a_dead_ones_goes_to_another(store):
    for number in range(12):
        apply(store, VideoUploaded(video_id=str(number)))
    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(lambda _: store.jobs.claim(), range(16)))
    first, *rest = filter(None, jobs)
    assert len({job.video.video_id for job in (first, *rest)}) == 1 + len(rest) == 12
    with store.database.write() as (connection, _):
        connection.execute(
            update(tables.videos).where(tables.videos.c.number == first.video.number).values(leased_until_us=1)
        )
    second = store.jobs.claim()
    assert (store.jobs.renew(first), store.jobs.renew(second), second.video.attempts) == (False, True, 2)


def test_the_user_index_equals_brute_force_through_updates_and_removals(store):
    random, truth, index = np.random.default_rng(0), {}, UserIndex(store.database, 1, 8)
    for user in map(str, random.integers(0, 12, 120)):
        erased = random.random() < 0.3
        apply(store, UserDeleted(user_id=user) if erased else GifDeleted(user_id=user, gif_id="1"))
        head = store.encodings.look_up(user)
        truth.pop(user, None)
        if not erased:
            truth[user] = random.normal(size=8).astype(np.float32)
            store.encodings.commit(
                1, "x", [Encoding(head.number, user, head.revision, truth[user].tobytes(), 1, None, {})]
            )
        query = random.normal(size=8).astype(np.float32)
        expected = sorted(truth, key=lambda name: -truth[name] @ query)
        assert [name for name, _ in index.nearest(query, 20)] == expected
        assert np.array_equal(index.z_h(head.number), truth.get(user))
    assert [name for name, _ in UserIndex(store.database, 1, 8).nearest(query, 20)] == expected


def test_racing_migrations_give_the_tables_and_a_later_database_is_refused(new_settings):
    place = new_settings()
    with ThreadPoolExecutor(4) as pool:
        store, *_ = pool.map(Store.create, [place] * 4)
    with store.database.write() as (connection, _):
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(InputError, match="later version"):
        Store.create(place)


def test_a_database_of_version_1_keeps_its_rows_and_counts_them(new_settings, monkeypatch):
    options, upgrade = new_settings(), command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "1"))
        with Store.create(options).database.write() as (connection, _):
            connection.exec_driver_sql(
                "INSERT INTO users (number, user_id, revision, rewritten_tick) VALUES (1, 'u', 1, 1)"
            )
            gif = {"user_id": "u", "gif_id": "old", "at_us": 1, "deleted": False, "event_id": "e", "written_tick": 1}
            connection.execute(tables.gifs.insert(), gif | {"video_id": "v", "start_s": 0, "end_s": 1, "created_us": 1})
    monkeypatch.setattr(limits, "MAX_HISTORY", 2)
    store, new = (
        Store.create(options),
        [GifCreated(user_id="u", gif_id=n, video_id="v", start_s=0, end_s=1) for n in "ab"],
    )
    store.users.apply(new)
    assert [(gif.gif_id, gif.in_history) for gif in store.users.history("u")] == [
        ("old", False),
        ("a", True),
        ("b", True),
    ]


def test_a_backup_restores_whole_into_either_kind_of_storage(new_settings, tmp_path, capsys):
    backend = Backend(new_settings(allow=(str(CLIPS["car"].parent),)))
    events = [VideoUploaded(video_id=name, uri=str(CLIPS[name])) for name in ("car", "cartoon")]
    events += [GifCreated(user_id=user, gif_id="1", video_id="car", start_s=0, end_s=1) for user in "uv"]
    apply_events(backend.store, backend.editions, [*events, UserDeleted(user_id="v"), VideoDeleted(video_id="gone")])
    backend.settle()
    backend.editions.update("uv")
    before, secret = state_of(backend.store), backend.store.notes.secret("signing-key")
    assert main(["backup", str(tmp_path / "backup"), *backend.options()]) == 0
    assert not any(secret.encode() in path.read_bytes() for path in tmp_path.glob("backup/tables/*"))

    for place in (Settings(data=str(tmp_path / "laptop")), replace(new_settings(), preset="")):
        options = [f"--data={place.data}", f"--database={place.database}", f"--files={place.files}"]
        assert main(["restore", str(tmp_path / "backup"), *options]) == 0
        restored = Backend(place)
        assert state_of(restored.store)[0] == before[0]
        assert_same_z_h(state_of(restored.store)[1], before[1])
        assert np.array_equal(restored.curve("u", "cartoon")[1], backend.curve("u", "cartoon")[1])
        apply_events(restored.store, restored.editions, events[2:])  # A replay does not bring `v` back.
        assert state_of(restored.store)[0] == before[0]
        assert main(["restore", str(tmp_path / "backup"), *options]) == 2
    assert main(["backup", str(tmp_path / "backup"), *backend.options()]) == 2
    assert main(["restore", str(tmp_path), f"--data={tmp_path / 'other'}"]) == 2
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["one", "one", "place", "backup.json"]


def test_an_upload_is_read_from_s3_only_under_its_root(s3, tmp_path):
    root = s3.new_bucket()
    backend = Backend(Settings(data=str(tmp_path), preset="fast", allow=(root,)))
    Store.create(Settings(data=str(tmp_path / "other"), files=root)).bucket.write("a b.mp4", CLIPS["car"].read_bytes())
    bucket = f"s3://{root.partition('@')[2].partition('/')[0]}"
    uris = {
        "there": f"{bucket}/files/a%20b.mp4?endpoint_override=127.0.0.1:1",
        "absent": f"{bucket}/files/b.mp4",
        "outside": f"{bucket}/a.mp4",
    }
    backend.store.videos.apply(VideoUploaded(video_id=name, uri=uri) for name, uri in uris.items())
    backend.settle()
    rows = backend.store.videos.get_many(uris)
    assert rows["there"].status == "ready"
    assert "no such object" in rows["absent"].reason
    assert "not under a root" in rows["outside"].reason

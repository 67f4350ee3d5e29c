from datetime import UTC, datetime

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from footage import montage
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select, text, update

from reelpick.pipelines.catalogue import Catalogue
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.schemas.errors import InputError
from reelpick.schemas.events import GifCreated, GifDeleted, UserDeleted, VideoDeleted, VideoRelabelled, VideoUploaded
from reelpick.schemas.features import VideoFeatures
from reelpick.storage import tables
from reelpick.storage.index import UserIndex
from reelpick.storage.store import Store
from reelpick.storage.users import Encoding

FEATURES = VideoFeatures("x", 0.5, 1.0, 2, 2, 0, None, None, None, None)


def new_store(folder):
    store = Store(folder)
    store.prepare("x", "model")
    return store


def apply(store, event):
    if isinstance(event, VideoUploaded):
        with store.library.receive() as incoming:
            incoming.write((event.category or "bytes").encode())
            return store.videos.upload(event, incoming)
    users = store.users
    handlers = {GifCreated: users.add_gif, GifDeleted: users.delete_gif, UserDeleted: users.erase}
    return handlers.get(type(event), store.videos.delete)(event)


names = st.sampled_from("ab")
when = {"occurred_at": st.integers(0, 3).map(lambda second: datetime.fromtimestamp(second, UTC))}
events = st.one_of(
    st.builds(VideoUploaded, video_id=names, category=names, **when),
    st.builds(VideoDeleted, video_id=names, **when),
    st.builds(
        GifCreated, user_id=names, gif_id=names, video_id=names, start_s=st.just(0), end_s=st.integers(1, 9), **when
    ),
    st.builds(GifDeleted, user_id=names, gif_id=names, **when),
    st.builds(UserDeleted, user_id=names, **when),
)


@settings(max_examples=40)
@given(st.lists(events, min_size=4, max_size=14), st.randoms(use_true_random=False))
def test_any_order_and_repetition_gives_the_same_state(tmp_path_factory, sent, random):
    sent = [event.model_copy(update={"event_id": str(index)}) for index, event in enumerate(sent)]
    states = []
    for order in (sent, random.sample(sent * 2, 2 * len(sent))):
        store = new_store(tmp_path_factory.mktemp("store"))
        for event in order:
            apply(store, event)
        videos = {name: (row.content, row.category, row.status) for name, row in store.videos.get_many("ab").items()}
        assert store.library.contents() == {content for content, *_ in videos.values()}
        states.append((videos, [store.users.history(user) for user in "ab"]))
        store.database.close()
    assert states[0] == states[1]


def test_a_deletion_wins_a_tie(tmp_path):
    store, now = new_store(tmp_path), datetime.now(UTC)
    apply(store, VideoDeleted(video_id="a", occurred_at=now, event_id="1"))
    apply(store, VideoUploaded(video_id="a", occurred_at=now, event_id="2"))
    assert store.videos.get_many("a") == {}


def test_a_slow_upload_does_not_undo_a_later_relabelling(tmp_path):
    store = new_store(tmp_path)
    apply(store, VideoUploaded(video_id="a", recommendable=True))
    slow = VideoUploaded(video_id="a", recommendable=True, category="other bytes")
    store.videos.relabel(VideoRelabelled(video_id="a", recommendable=False))
    apply(store, slow)
    assert store.videos.get("a").recommendable is False


def test_a_uri_is_read_again_but_its_copy_outlasts_it(tmp_path, detector):
    store, source = new_store(tmp_path), tmp_path / "source.mp4"
    ingester = Ingester(store, detector.extractor, detector.scorer, {}, Fetcher([str(tmp_path)]))
    for length_s in (1, 2, None):
        montage(source, [("car", 0, length_s)]) if length_s else source.unlink()
        store.videos.upload(VideoUploaded(video_id="a", uri=str(source)))
        assert ingester.process_next()
        video = store.videos.get("a")
        assert (video.status, video.duration_s, store.library.contents()) == ("ready", length_s or 2, {video.content})

    store.library.features(video.content, video.extractor).write_bytes(b"lost")
    with pytest.raises(FileNotFoundError):
        Catalogue(store, detector.scorer, {}).load(video.content)
    assert ingester.process_next()
    assert Catalogue(store, detector.scorer, {}).load(video.content).features.duration_s == 2


def test_outdated_work_commits_nothing(tmp_path):
    store = new_store(tmp_path)
    apply(store, VideoUploaded(video_id="a"))
    job = store.jobs.claim()
    assert store.jobs.claim() is None
    apply(store, VideoUploaded(video_id="a", category="other bytes"))
    store.jobs.finish(job, FEATURES)
    assert store.videos.get("a").status == "queued"

    apply(store, GifDeleted(user_id="u", gif_id="1"))
    revision = store.users.head("u").revision
    apply(store, GifDeleted(user_id="u", gif_id="2"))
    assert not store.users.commit("u", revision, Encoding("model", None, None), {})
    assert store.users.stale(5) == ["u"]


def test_a_dead_workers_job_goes_to_another_and_a_new_extractor_starts_again(tmp_path):
    store = new_store(tmp_path)
    apply(store, VideoUploaded(video_id="a"))
    first = store.jobs.claim()
    with store.database.write() as connection:
        connection.execute(update(tables.videos).values(leased_until_us=1))
    second = store.jobs.claim()
    assert (store.jobs.renew(first), store.jobs.renew(second), second.attempts) == (False, True, 2)
    store.jobs.finish(second, FEATURES)
    store.prepare("x", "model")
    assert store.videos.get("a").status == "ready"
    store.prepare("y", "model")
    assert store.videos.get("a").status == "queued"


def test_the_index_equals_brute_force_through_updates_and_removals(tmp_path):
    store, random, truth = new_store(tmp_path), np.random.default_rng(0), {}
    index = UserIndex(store.database, 8)
    for user in map(str, random.integers(0, 12, 120)):
        if random.random() < 0.3:
            apply(store, UserDeleted(user_id=user))
            truth.pop(user, None)
        else:
            apply(store, GifDeleted(user_id=user, gif_id="1"))
            truth[user] = random.normal(size=8).astype(np.float32)
            store.users.commit(user, store.users.head(user).revision, Encoding("model", truth[user].tobytes(), b""), {})
        query = random.normal(size=8).astype(np.float32)
        expected = sorted(truth, key=lambda name: -truth[name] @ query)
        assert [name for name, _ in index.nearest(query, 20)] == expected
        assert np.array_equal(index.z_h(store.users.head(user).number), truth.get(user))
    assert [name for name, _ in UserIndex(store.database, 8).nearest(query, 20)] == expected


def test_migrations_give_the_tables_and_a_later_database_is_refused(tmp_path):
    store = new_store(tmp_path)
    with store.database.write() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert connection.execute(select(tables.videos)).all() == []
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(InputError, match="later version"):
        new_store(tmp_path)

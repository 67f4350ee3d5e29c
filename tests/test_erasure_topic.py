"""With Kafka, a restored backup does not bring back what was erased or made private over HTTP since."""

from contextlib import closing

import pytest
from footage import CLIPS
from kafka.admin import ConfigResource, ConfigResourceType
from test_kafka import gif, stream  # noqa: F401
from topics import committed, read_all

from reelpick.cli import main
from reelpick.schemas.events import UserDeleted, VideoUploaded
from reelpick.services.kafka.announcer import Announcer
from reelpick.services.kafka.framing import ERASURES
from reelpick.services.startup import prepare


@pytest.fixture
def restored(stream, postgres, tmp_path, monkeypatch):  # noqa: F811
    """The service is backed up, erases one thing of each kind, and is restored. Its consumer has read nothing."""
    monkeypatch.setenv("REELPICK_TOKEN", "t")
    first = stream(kafka_partitions=1)
    for video in ("car", "deleted", "relabelled", "replaced", "recategorised"):
        first.upload(video, CLIPS["car"], recommendable=True)
    for user in ("u", "erased", "erased over Kafka"):
        first.cut(user, "car", gif="kept")
    first.cut("u", "car", gif="deleted")
    assert main(["backup", str(tmp_path / "backup"), *first.options()]) == 0

    later = VideoUploaded(video_id="later", uri=str(CLIPS["car"]), recommendable=True)
    first.producer.publish([gif("later"), later, UserDeleted(user_id="erased over Kafka")])
    first.until(lambda: committed(first.broker) == 3)
    for path in ("users/u/gifs/deleted", "users/u/gifs/later", "users/erased", "videos/deleted"):
        first.api.delete(f"/v1/{path}").raise_for_status()
    for video in ("relabelled", "later"):
        first.api.patch(f"/v1/videos/{video}", json={"recommendable": False}).raise_for_status()
    first.api.patch("/v1/videos/recategorised", json={"category": "cars"}).raise_for_status()
    first.upload("replaced", CLIPS["cartoon"])
    first.upload("new and private", CLIPS["cartoon"])
    Announcer(first.broker, first.store).step()

    place = {"database": postgres.new_database(), "files": str(tmp_path / "restored")}
    assert main(["restore", str(tmp_path / "backup"), *(f"--{name}={value}" for name, value in place.items())]) == 0
    return stream(**place)


def test_nothing_erased_is_there_when_the_service_starts_or_after_it_has_read_everything(restored):
    def public():
        return {video["video_id"]: video["recommendable"] for video in restored.get("videos")["videos"]}

    assert (len(public()), restored.gifs("erased")) == (5, ["kept"])
    prepare(restored.settings)
    expected = {"car": True, "recategorised": True, "relabelled": False, "replaced": False}
    assert (public(), restored.gifs(), restored.gifs("erased"), restored.gifs("erased over Kafka")) == (
        expected,
        ["kept"],
        [],
        [],
    )
    restored.producer.publish([gif("last")])
    restored.until(lambda: "last" in restored.gifs() and "later" in public())
    assert (public(), restored.gifs()) == (expected | {"later": False}, ["kept", "last"])
    keys = [key.decode() for key, _ in read_all(restored.broker, ERASURES)]
    assert keys == ["gif/u/deleted", "gif/u/later", "user/erased", "video/deleted"] + [
        f"withdrawal/{video}" for video in ("relabelled", "later", "replaced")
    ]


def test_erasures_outlast_the_brokers_retention(stream):  # noqa: F811
    broker = stream().broker
    with closing(broker.admin(5000)) as admin:
        described = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, broker.name(ERASURES))])
    assert described["topic"][broker.name(ERASURES)]["cleanup.policy"]["value"] == "compact"

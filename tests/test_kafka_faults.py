"""Each fault of a real broker shows, and the consumer then heals."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

import pytest
from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError, PolicyViolationError
from kafka.structs import MemberState
from prometheus_client.parser import text_string_to_metric_families
from running import eventually
from test_kafka import gif, stream  # noqa: F401
from topics import committed, read_all

from reelpick.pipelines import telemetry
from reelpick.pipelines.telemetry import REGISTRY
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import UserDeleted
from reelpick.schemas.settings import Settings
from reelpick.services import metrics
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import DEAD, GIFS, INCOMING
from reelpick.services.kafka.records import to_record

FAULTS = (KafkaError, ReelpickError)


@pytest.fixture
def reading(stream):  # noqa: F811
    """A consumer that holds the one partition of each topic, and has committed one GIF."""
    reading = stream(kafka_partitions=1)
    reading.producer.publish([gif("before")])
    reading.until(lambda: reading.gifs() and list(lags().values()) == [0] * len(INCOMING))
    reading.until(lambda: committed(reading.broker) == 1)
    with closing(KafkaAdminClient(bootstrap_servers=reading.settings.kafka)) as reading.admin:
        yield reading


def lags():
    samples = (sample for family in REGISTRY.collect() for sample in family.samples)
    return {(s.labels["topic"], s.labels["partition"]): s.value for s in samples if s.name == "reelpick_consumer_lag"}


def consumers(site, settings):
    """How many `/metrics` says are reading, and are wanted."""
    families = text_string_to_metric_families(metrics.exposition(site.store, settings).decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values["reelpick_consumers_reading"], values["reelpick_consumers_wanted"]


def despite_faults(site, probe, faults=FAULTS):
    def step():
        with suppress(*faults):
            site.consumer.step()
        return probe()

    return eventually(step, 60, 0)


def send_gifs(site, *names):
    """With a new producer, as a platform's would be after a fault."""
    with closing(site.broker.producer()) as producer:
        producer.publish(map(gif, names))


def delete_topic(site, name):
    site.admin.delete_topics([name])
    eventually(lambda: name not in site.admin.list_topics())


@contextmanager
def idle_member(site, alongside=None):
    """It joins the group and then stops polling, so the next rebalance waits until it leaves."""
    with closing(site.broker.consumer(site.settings.kafka_group)) as member:
        member.subscribe([site.broker.name(topic) for topic in INCOMING])

        def has_joined():
            member.poll(200)
            return member.group_metadata().state == MemberState.STABLE

        with ThreadPoolExecutor(1) as pool:
            joined = pool.submit(eventually, has_joined, 60, 0)
            while alongside and not joined.done():
                alongside()
        joined.result()
        yield


@pytest.mark.parametrize("outage", ["dead", "frozen"])
def test_a_broker_that_does_not_answer_is_a_fault_until_it_is_back(reading, kafka, outage):
    with getattr(kafka, outage)():
        with pytest.raises(ReelpickError, match=f"Kafka at {kafka.address}"):
            reading.until(lambda: False)
        metrics.report(reading.store, "consumer")
        assert (lags(), consumers(reading, reading.settings)) == ({}, (0, 1))
    despite_faults(reading, lambda: len(lags()) == len(INCOMING))
    send_gifs(reading, "after")
    despite_faults(reading, lambda: "after" in reading.gifs())


def test_failed_connections_leave_no_threads_behind(monkeypatch):
    monkeypatch.setattr("reelpick.services.kafka.broker._BOOTSTRAP_MS", 100)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        broker, before = Broker(Settings(kafka=f"127.0.0.1:{refusing.getsockname()[1]}")), set(threading.enumerate())
        for connect in (partial(broker.admin, 100), partial(broker.consumer, "group"), broker.producer):
            with pytest.raises(KafkaError):
                connect()
    eventually(lambda: set(threading.enumerate()) <= before, 10)


def test_added_partitions_are_read_and_written(reading):
    name = reading.broker.name(GIFS)
    reading.admin.create_partitions({name: 4})
    reading.admin.wait_for_topics([name])
    reading.until(lambda: len(lags()) == len(INCOMING) + 3)
    assert REGISTRY.get_sample_value("reelpick_topic_partitions", {"topic": name}) == 4

    value = reading.broker.framing.encode(GIFS, to_record(gif("after"))[2])
    added = [TopicPartition(name, number) for number in (1, 2, 3)]
    with closing(reading.broker.consumer(None)) as client:
        messages = [(GIFS, bytes([key]), value) for key in range(20)]
        eventually(lambda: reading.producer.send(messages) or all(client.end_offsets(added).values()), 30, 0.5)
        sent = sum(client.end_offsets([TopicPartition(name, 0), *added]).values())
    reading.until(lambda: REGISTRY.get_sample_value("reelpick_events_total", {"topic": name}) >= sent)


def test_a_rebalance_that_ends_between_two_polls_is_completed(reading):
    name, client = reading.broker.name(GIFS), reading.consumer._client
    with idle_member(reading, alongside=reading.consumer.step):
        reading.admin.create_partitions({name: 2})
        reading.until(lambda: client.group_metadata().state == MemberState.REBALANCING)
        generation = client.group_metadata().generation_id
    eventually(lambda: client.group_metadata().generation_id > generation)
    reading.until(lambda: len(lags()) == len(INCOMING) + 1)
    assert reading.consumer._client is client


def test_a_topic_that_is_created_again_is_read_from_its_start(reading):
    delete_topic(reading, reading.broker.name(GIFS))
    reading.broker.create_topics()
    send_gifs(reading, "first", "second")  # The old offset is valid here too, and would skip the first.
    despite_faults(reading, lambda: reading.gifs() == ["before", "first", "second"])


def test_a_deleted_topic_is_reported_while_the_others_are_read(reading, caplog):
    delete_topic(reading, name := reading.broker.name(GIFS))
    reading.producer.publish([UserDeleted(user_id="u")])
    reading.until(lambda: not reading.gifs() and (name, "0") not in lags())
    assert f"the topic {name} does not exist" in [getattr(record, "reason", "") for record in caplog.records]


def test_a_deleted_topic_is_created_again(reading, monkeypatch):
    monkeypatch.setattr("reelpick.services.kafka.watch._CREATE_AFTER_S", 0)
    delete_topic(reading, name := reading.broker.name(GIFS))
    reading.until(lambda: name in reading.admin.list_topics())
    send_gifs(reading, "after")
    reading.until(lambda: "after" in reading.gifs())


def test_events_that_retention_deleted_unread_are_counted(reading, caplog):
    name = reading.broker.name(GIFS)
    reading.consumer.close()
    send_gifs(reading, "lost", "lost too", "kept")
    reading.admin.delete_records({TopicPartition(name, 0): 3})
    reading.until(lambda: reading.gifs() == ["before", "kept"])
    assert REGISTRY.get_sample_value("reelpick_events_lost_total", {"topic": name}) == 2
    assert "deleted from Kafka before they were read" in caplog.text


def test_a_group_that_cannot_be_joined_is_a_fault(stream, monkeypatch):  # noqa: F811
    site = stream(kafka_partitions=1)
    with idle_member(site), monkeypatch.context() as patch:
        patch.setattr("reelpick.services.kafka.consumer._STALLED_AFTER_CHECKS", 2)
        with pytest.raises(ReelpickError, match="reelpick cannot be joined"):
            site.until(lambda: False)
        assert lags() == {}


def test_a_client_that_has_stopped_fetching_is_replaced(reading, monkeypatch):
    """The hang is simulated."""
    reading.consumer._client.poll = lambda *_: {}
    send_gifs(reading, "after")
    with monkeypatch.context() as patch:
        patch.setattr("reelpick.services.kafka.consumer._STALLED_AFTER_CHECKS", 1)
        with pytest.raises(ReelpickError, match=r"nothing can be read from \S+created:0"):
            reading.until(lambda: False)
    reading.until(lambda: "after" in reading.gifs())


def test_the_lag_rises_while_every_batch_fails(reading, monkeypatch):
    def fail(*_):
        raise OSError("a simulated outage of the files")

    monkeypatch.setattr("reelpick.services.kafka.consumer.apply_events", fail)
    send_gifs(reading, "one", "two")
    despite_faults(reading, lambda: lags().get((reading.broker.name(GIFS), "0")) == 2, [OSError])
    assert committed(reading.broker) == 1


def test_a_lag_that_is_no_longer_measured_expires(monkeypatch):
    telemetry.LAG.replace({("topic", 0): 0})
    assert lags() == {("topic", "0"): 0}
    monkeypatch.setattr(telemetry, "_LAG_LIFETIME_S", 0)
    assert lags() == {}


def test_the_metrics_tell_consumers_that_are_gone_from_a_service_without_kafka(reading):
    assert consumers(reading, reading.settings) == (0, 1)
    assert consumers(reading, replace(reading.settings, kafka="")) == (0, 0)
    metrics.report(reading.store, "consumer")
    assert consumers(reading, reading.settings) == (1, 1)


@pytest.mark.parametrize(("allowed_bytes", "kept_whole"), [(2**23, True), (0, False)])
def test_dead_letters_work_where_large_messages_are_forbidden(stream, monkeypatch, allowed_bytes, kept_whole):  # noqa: F811
    """The broker is real. Its policy is simulated, since a real one has to be compiled."""
    create = KafkaAdminClient.create_topics

    def create_within_policy(admin, topics, **options):
        if any(int(topic["configs"].get("max.message.bytes", 0)) > allowed_bytes for topic in topics.values()):
            raise PolicyViolationError("max.message.bytes is too large")
        return create(admin, topics, **options)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_within_policy)
    site, large = stream(kafka_partitions=1), b"x" * (2**20 - 80)  # It only just fits in the broker's default limit.
    site.producer.send((GIFS, b"u", value) for value in (b"small", large, b"last"))
    site.producer.publish([gif("good")])
    site.until(site.gifs)
    letters = {letter["offset"]: letter["value"] for _, letter in read_all(site.broker, DEAD)}
    assert letters == {0: b"small", 1: large if kept_whole else None, 2: b"last"}

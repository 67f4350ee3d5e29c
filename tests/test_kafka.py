"""The consumer against a real broker, a step at a time. `test_cluster.py` runs it inside Ray."""

import io
import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest
from footage import CLIPS
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from sites import Stream
from topics import committed, read_all

from reelpick.cli import main
from reelpick.pipelines.telemetry import REGISTRY
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import GifCreated, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.announcer import Announcer
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import (
    DEAD,
    DELETIONS,
    GIFS,
    READY,
    UPLOADS,
    Framing,
    schema_of,
    single_object_header,
)
from reelpick.services.kafka.records import to_event, to_record
from reelpick.storage.database import OUTAGES
from reelpick.storage.store import Store


@pytest.fixture
def stream(kafka, postgres, tmp_path):
    made = []

    def make(**more):
        if made:
            made[-1].consumer.close()
            made.append(Stream(replace(made[-1].settings, **more)))
            return made[-1]
        where = {"database": postgres.new_database(), "files": str(tmp_path), "allow": (str(CLIPS["car"].parent),)}
        topics = {"kafka": kafka.address, "kafka_prefix": kafka.new_prefix(), "kafka_partitions": 2}
        made.append(Stream(Settings(preset="fast", **where | topics | more)))
        return made[-1]

    yield make
    for each in made:
        each.close()


def gif(name, **more):
    return GifCreated(user_id="u", gif_id=name, video_id="car", start_s=0, end_s=1, **more)


def written_with(schema, record, header=None):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
    return (header or single_object_header(schema)) + out.getvalue()


def evolved():
    """It lacks a field that has a default, has one more, and has whole seconds."""
    schema = schema_of(GIFS)
    fields = [field | {"type": "int"} if field["type"] == "double" else field for field in schema["fields"][:-1]]
    return schema | {"fields": [{"name": "caption", "type": "string"}, *fields]}, {
        "caption": "hi",
        "start_s": 0,
        "end_s": 1,
    }


def test_send_to_result_and_deletion(stream, capsys):
    stream = stream()
    assert stream.command("send", "gif", "u", "g", "car", 0, 1.5, "--created-at=2020-01-01T01:00+01:00") == 0
    assert stream.command("send", "upload", "car", CLIPS["car"], "--recommendable", "--event-id=first") == 0
    assert stream.command("send", "upload", "absent", CLIPS["car"].with_name("absent.mp4")) == 0
    assert stream.command("send", "gif", "u", "g", "car", 2, 1) == 2
    assert "end_s (1) must be after" in capsys.readouterr().err
    stream.until(lambda: stream.store.jobs.backlog() == 2 and stream.store.users.count_waiting() == 1)
    stream.settle()
    assert (stream.store.users.count_waiting(), stream.store.users.history("u")[0].created_us) == (0, 1577836800e6)

    announcer = Announcer(stream.broker, stream.store)
    assert [announcer.step(), announcer.step()] == [True, False]
    news = {key.decode(): record for key, record in read_all(stream.broker, READY)}
    assert (news["absent"]["status"], news["absent"]["reason"]) == ("failed", "no such file or directory")
    assert (news["car"]["status"], news["car"]["upload_event_id"]) == ("ready", "first")
    assert (
        0
        <= news["car"]["highlights"][0]["start_s"]
        < news["car"]["highlights"][0]["end_s"]
        <= news["car"]["duration_s"]
    )

    stream.command("send", "deletion", "--user=u", "--gif=g")
    stream.command("send", "deletion", "--video=car")
    stream.until(lambda: not stream.gifs() and not stream.store.videos.get_many(["car"]))


def test_bad_events_are_set_aside_whole_and_can_be_replayed(stream, tmp_path, capsys):
    first, (schema, changes) = stream(), evolved()
    record, now = to_record(gif("bad"))[2], datetime.now(UTC)

    def encode(**changes):
        return first.broker.framing.encode(GIFS, record | changes)

    bad = {
        "not Avro": b'{"json": 1}',
        "does not read": encode()[:-12],
        "after the end": encode() + b"x",
        "start_s": encode(start_s=float("nan")),
        "user_id": encode(user_id="a\0b"),
        "future": encode(occurred_at=now + timedelta(days=1)),
        "milliseconds": encode(occurred_at=int(now.timestamp() * 1000)),
        "SchemaResolution": first.broker.framing.encode(UPLOADS, to_record(VideoUploaded(video_id="v", uri="/v"))[2]),
        "no --schema-registry": b"\0\0\0\0\1" + encode()[10:],
        "unknown schema fingerprint": written_with(schema, record | changes | {"gif_id": "evolved"}),
        "single-object": None,
        "not Avro in": b"x" * 1_040_000,
    }
    first.producer.send((GIFS, b"key", value) for value in [*bad.values(), encode(gif_id="good")])
    first.until(lambda: first.gifs() == ["good"])
    letters = read_all(first.broker, DEAD)
    assert [(key, letter["value"]) for key, letter in letters] == [(b"key", value) for value in bad.values()]
    for offset, (reason, (_, letter)) in enumerate(zip(bad, letters, strict=True)):
        assert reason in letter["reason"]
        assert (letter["topic"], letter["offset"]) == (first.broker.name(GIFS), offset)
    assert REGISTRY.get_sample_value("reelpick_dead_letters_total", {"topic": first.broker.name(GIFS)}) == len(bad)

    (tmp_path / "later.avsc").write_text(json.dumps(schema))
    second = stream(schemas=str(tmp_path))
    assert [second.command("dead", action) for action in ("list", "replay", "list")] == [0, 0, 0]
    assert len(capsys.readouterr().out.splitlines()) == 2 * len(bad)
    second.until(lambda: "evolved" in second.gifs())


def test_an_outage_commits_nothing_and_buries_nothing(stream, postgres):
    stream = stream()
    stream.producer.publish([gif("before")])
    stream.until(lambda: committed(stream.broker) == 1)
    postgres.kill()
    try:
        stream.producer.publish([gif("during")])
        for _ in range(8):
            with suppress(*OUTAGES):
                stream.consumer.step()
        assert committed(stream.broker) == 1
    finally:
        postgres.start()
    stream.store.database.close()
    stream.until(lambda: committed(stream.broker) == 2)
    assert (stream.gifs(), read_all(stream.broker, DEAD)) == (["before", "during"], [])


def test_a_restored_service_reads_again_what_came_after_its_backup(stream, postgres, tmp_path):
    first = stream()
    assert main(["backup", str(tmp_path / "backup"), *first.options()]) == 0
    first.producer.publish([gif("since")])
    first.until(lambda: committed(first.broker) == 1)
    place = {"database": postgres.new_database(), "files": str(tmp_path / "restored")}
    assert main(["restore", str(tmp_path / "backup"), *(f"--{name}={value}" for name, value in place.items())]) == 0
    second = stream(**place)
    assert second.until(second.gifs) == ["since"]


def test_uploads_pause_while_the_extractors_are_full_and_gifs_go_on(stream):
    stream = stream(max_backlog=1, kafka_partitions=1)
    stream.producer.publish([VideoUploaded(video_id="first", uri=str(CLIPS["car"]))])
    stream.until(lambda: TopicPartition(stream.broker.name(UPLOADS), 0) in stream.consumer._client.paused())
    stream.producer.publish([VideoUploaded(video_id="second", uri=str(CLIPS["car"])), gif("meanwhile")])
    lag = {"topic": stream.broker.name(UPLOADS), "partition": "0"}
    stream.until(lambda: stream.gifs() and REGISTRY.get_sample_value("reelpick_consumer_lag", lag) == 1)
    assert not stream.store.videos.get_many(["second"])
    stream.settle()
    stream.until(lambda: stream.store.videos.get_many(["second"]))


@contextmanager
def registry(schemas, down):
    """Answers as Confluent's schema registry is documented to."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body):
            self.send_response(503 if down.is_set() else status)
            self.end_headers()
            self.wfile.write(b"{}" if down.is_set() else json.dumps(body).encode())

        def do_POST(self):
            assert self.path.endswith("-value/versions")
            schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"])
            self.answer(200, {"id": len(schemas) - 1})

        def do_GET(self):
            number = int(self.path.removeprefix("/schemas/ids/"))
            self.answer(*(200, {"schema": schemas[number]}) if number < len(schemas) else (404, {"error_code": 40403}))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_confluent_framing_and_a_registry_that_is_down(stream):
    (schema, changes), down = evolved(), threading.Event()
    with registry([json.dumps(schema)], down) as url:
        stream = stream(schema_registry=url)
        stream.producer.publish([gif("ours")])
        assert stream.broker.framing.encode(GIFS, to_record(gif("x"))[2])[:5] == b"\0\0\0\0\1"
        record = to_record(gif("theirs"))[2] | changes
        stream.producer.send((GIFS, b"u", written_with(schema, record, b"\0\0\0\0" + id)) for id in (b"\x63", b"\0"))
        down.set()
        with pytest.raises(OSError, match="HTTP 503"):
            stream.until(lambda: False)
        down.clear()
        stream.until(lambda: stream.gifs() == ["ours", "theirs"])
        assert [letter["reason"] for _, letter in read_all(stream.broker, DEAD)] == ["the registry has no schema 99"]


def test_tls_and_sasl(stream, kafka):
    security = {"kafka_security": "sasl_ssl", "kafka_username": "reelpick", "kafka_password": "secret"}
    stream = stream(kafka=kafka.secure, kafka_ca=str(kafka.ca), kafka_certificate=str(kafka.identity), **security)
    stream.producer.publish([gif("safe")])
    stream.until(stream.gifs)
    with pytest.raises(ReelpickError, match="Kafka at"):
        Broker(replace(stream.settings, kafka_ca="")).create_topics()
    with pytest.raises(ReelpickError, match="sasl_ssl"):
        Broker(replace(stream.settings, kafka_security="ssl"))


def test_damaged_bytes_are_refused_or_can_be_stored(postgres, tmp_path):
    framing, store = Framing(Settings()), Store.create(Settings(database=postgres.new_database(), files=str(tmp_path)))
    now = datetime(2024, 1, 1, tzinfo=UTC)
    wide = {"event_id": "e", "occurred_at": now} | {
        name: "".join(chr(0x10000 + 977 * n) for n in range(256)) for name in ("user_id", "gif_id")
    }
    records = {
        GIFS: to_record(gif("g"))[2] | wide,
        DELETIONS: wide | {"kind": "gif"},
        UPLOADS: wide | {"video_id": "v", "uri": "/a"},
    }

    @settings(max_examples=300)
    @given(st.sampled_from(list(records)), st.lists(st.tuples(st.integers(-30, 29), st.integers(0, 255)), max_size=3))
    def check(topic, damage):
        value = bytearray(framing.encode(topic, records[topic]))
        for place, byte in damage:
            value[place % len(value)] = byte
        try:
            event = to_event(topic, framing.decode(topic, bytes(value)))
        except ReelpickError:
            assert damage
        else:
            (store.users if hasattr(event, "user_id") else store.videos).apply([event])

    with closing(store.database):
        check()

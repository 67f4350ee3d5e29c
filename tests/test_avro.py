"""What other producers write is read by Avro's resolution rules, in both framings."""

import json
import tempfile
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_kafka import registry, written_with

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import GifCreated, UserDeleted, to_microseconds
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.framing import DELETIONS, GIFS, TOPICS, Framing, schema_of, single_object_header
from reelpick.services.kafka.records import to_event, to_record

NOON = datetime(2024, 5, 6, 12, 0, 1, 234000, tzinfo=UTC)
NOON_US = to_microseconds(NOON)
UUID = "0F8FAD5B-D9CB-469F-A165-70867728950E"  # In capitals, which parsing it would lose.
GIF = GifCreated(
    event_id=UUID, occurred_at=NOON, user_id=UUID, gif_id="g", video_id="v", start_s=1, end_s=2, created_at=NOON
)

FINGERPRINTS = ["168f809420efd505", "a7022726d1b938d9", "de35288bd7a71e1d", "0e96b5969ef0824a", "307b58aa448e63f9"]
FINGERPRINTS += ["10fff4ca22cdfd6a"]
TIMES = [
    ("long", NOON_US),
    ({"type": "long"}, NOON_US),
    ({"type": "long", "logicalType": "unheard-of"}, NOON_US),
    *(
        ({"type": "long", "logicalType": f"{zone}timestamp-{unit}"}, count)
        for zone in ("", "local-")
        for unit, count in (("millis", NOON_US // 1000), ("micros", NOON_US), ("nanos", NOON_US * 1000))
    ),
    ({"type": "long", "connect.version": 1, "connect.name": "io.debezium.time.MicroTimestamp"}, NOON_US),
    ({"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}, NOON_US * 1000),
    ({"type": "long", "connect.name": "io.debezium.time.Timestamp"}, NOON_US // 1000),
    ({"type": "long", "connect.name": "org.apache.kafka.connect.data.Timestamp"}, NOON_US // 1000),
]
IDS = [
    ("string", UUID),
    ("bytes", UUID.encode()),
    ({"type": "string", "logicalType": "uuid"}, UUID),
    ({"type": "string", "avro.java.string": "String"}, UUID),
    ({"type": "string", "connect.name": "io.debezium.data.Uuid"}, UUID),
]
STARTS = [(kind, 1) for kind in ("int", "long", "float", "double", {"type": "int", "connect.type": "int16"})]


@pytest.fixture(scope="module", params=["single-object", "confluent"])
def read(request):
    """Writes a record with some fields given another type and value, and returns the event that is read."""
    registered = []

    def read(event, *, whole=lambda schema: schema, **changes):
        topic, _, record = to_record(event)
        ours = schema_of(topic)
        types = {field["name"]: field["type"] for field in ours["fields"]}
        types |= {name: kind for name, (kind, _) in changes.items()}
        record |= {name: value for name, (_, value) in changes.items()}
        schema = whole(ours | {"fields": [{"name": name, "type": kind} for name, kind in types.items()]})
        with framing_that_knows(schema) as (framing, header):
            return to_event(topic, framing.decode(topic, written_with(schema, record, header)))

    @contextmanager
    def framing_that_knows(schema):
        if request.param == "confluent":
            registered.append(json.dumps(schema))
            yield with_registry, b"\0" + (len(registered) - 1).to_bytes(4)
        else:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "theirs.avsc").write_text(json.dumps(schema))
                yield Framing(Settings(schemas=folder)), None

    with registry(registered, threading.Event()) as url:
        with_registry = Framing(Settings(schema_registry=url))
        yield read


def test_the_released_schemas_keep_their_fingerprints():
    assert [single_object_header(schema_of(topic))[2:].hex() for topic in TOPICS] == FINGERPRINTS


@pytest.mark.parametrize("time", TIMES, ids=lambda time: str(time[0]))
def test_an_erasure_is_read_with_any_form_of_time(read, time):
    erasure = UserDeleted(user_id="u", occurred_at=NOON)
    assert read(erasure, occurred_at=time) == erasure


@pytest.mark.parametrize("user_id", IDS, ids=lambda form: str(form[0]))
def test_an_erasure_keeps_its_id_as_it_was_written(read, user_id):
    assert read(UserDeleted(user_id="u"), user_id=(["null", user_id[0]], user_id[1])).user_id == UUID


def test_any_mixture_of_forms_gives_the_same_event(read):
    def forms(choices):
        """Each is on its own, or in a union with null."""
        return st.sampled_from([(t, v) for k, v in choices for t in (k, ["null", k], [k, "null"])])

    fields = {"event_id": IDS, "user_id": IDS, "occurred_at": TIMES, "created_at": TIMES, "start_s": STARTS}
    wholes = [
        lambda schema: schema,
        lambda schema: ["null", schema],
        lambda schema: schema | {"namespace": "com.example", "connect.name": "com.example.GifCreated"},
        lambda schema: schema | {"fields": schema["fields"][::-1]},
    ]

    @settings(max_examples=40)
    @given(st.fixed_dictionaries({name: forms(choices) for name, choices in fields.items()}), st.sampled_from(wholes))
    def check(changes, whole):
        assert read(GIF, whole=whole, **changes) == GIF

    check()


def test_a_date_is_its_midnight(read):
    event = read(GIF, created_at=({"type": "int", "logicalType": "date"}, 19849))
    assert event.created_at == datetime(2024, 5, 6, tzinfo=UTC)


@pytest.mark.parametrize("field", ["occurred_at", "created_at"])
@pytest.mark.parametrize(
    ("time", "fault"),
    [
        (("long", NOON_US // 1000), "looks like milliseconds"),
        (("long", NOON_US * 1000), "looks like nanoseconds"),
        (("int", NOON_US // 10**6), "looks like seconds"),
        (({"type": "long", "logicalType": "timestamp-millis"}, NOON_US * 1000), "looks like nanoseconds"),
        (({"type": "long", "logicalType": "timestamp-nanos"}, NOON_US // 1000), "looks like milliseconds"),
        (("long", -(2**63)), "is not a time"),
    ],
)
def test_a_time_in_the_wrong_unit_is_refused_by_name(read, field, time, fault):
    with pytest.raises(ReelpickError, match=rf"{field} \({time[1]}\) {fault}"):
        read(GIF, **{field: time})


@pytest.mark.parametrize("year", [1, 1969, 1970])
def test_a_gif_may_be_dated_at_or_before_the_start_of_1970(read, year):
    start = datetime(year, 1, 1, tzinfo=UTC)
    assert read(GIF, created_at=("long", to_microseconds(start))).created_at == start


def test_a_null_where_a_value_is_needed_is_refused(read):
    with pytest.raises(ReelpickError, match="does not read as"):
        read(GIF, occurred_at=(["null", "long"], None))


def test_schemas_that_share_a_fingerprint_are_each_read_in_their_own_unit(tmp_path):
    theirs = json.dumps(schema_of(DELETIONS)).replace("timestamp-micros", "timestamp-millis")
    (tmp_path / "theirs.avsc").write_text(theirs)
    framing, record = Framing(Settings(schemas=str(tmp_path))), to_record(UserDeleted(user_id="u", occurred_at=NOON))[2]
    values = [written_with(json.loads(theirs), record), framing.encode(DELETIONS, record)]
    assert values[0][:10] == values[1][:10]
    assert [framing.decode(DELETIONS, value)["occurred_at"] for value in values] == [NOON, NOON]


def test_a_default_that_does_not_fit_its_type_is_of_no_concern_to_a_reader(tmp_path):
    schema = schema_of(GIFS)
    schema["fields"].append({"name": "caption", "type": "string"})
    value = written_with(schema, to_record(GIF)[2] | {"caption": "hi"})
    schema["fields"][-1]["default"] = None
    (tmp_path / "theirs.avsc").write_text(json.dumps(schema))
    assert to_event(GIFS, Framing(Settings(schemas=str(tmp_path))).decode(GIFS, value)) == GIF

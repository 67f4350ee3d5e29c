"""Avro values on the wire: single-object encoding, or Confluent's framing with a schema registry."""

import io
import json
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import fastavro
import httpx
from fastavro.schema import fingerprint, to_parsing_canonical_form

from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.times import Unit, declared_units, to_time

UPLOADS, GIFS, DELETIONS, READY, DEAD, ERASURES = TOPICS = (
    "videos.uploaded",
    "gifs.created",
    "deletions",
    "highlights.ready",
    "events.dead",
    "erasures",
)
INCOMING = (UPLOADS, GIFS, DELETIONS)
_SINGLE_OBJECT, _CONFLUENT = b"\xc3\x01", b"\x00"
_REGISTRY_TIMEOUT_S = 10
# The attributes that Avro's resolution uses of a writer's schema, and of a reader's. Logical types are not among them.
_WRITER_KEYS = frozenset({"type", "name", "namespace", "fields", "symbols", "items", "values", "size"})
_READER_KEYS = _WRITER_KEYS | {"default", "aliases"}


def schema_of(topic: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(files("reelpick.schemas").joinpath(f"{topic}.avsc").read_bytes())
    return schema


def single_object_header(schema: Any) -> bytes:
    return _SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class _Writer:
    """A producer's schema: how its bytes are laid out, and the units that its times may have."""

    def __init__(self, schema: Any) -> None:
        self.layout = _parse_only(_WRITER_KEYS, schema)
        self.header = single_object_header(self.layout)
        self.units: defaultdict[str, set[Unit]] = defaultdict(set)
        self.add_units(schema)

    def add_units(self, schema: Any) -> None:
        """Accept the units of a schema that has the same layout."""
        for field, unit in declared_units(schema):
            self.units[field].add(unit)


class Framing:
    """It reads both framings, and writes Confluent's where there is a registry.

    A value that can never be read raises ReelpickError. A registry that cannot answer raises OSError.
    """

    def __init__(self, settings: Settings) -> None:
        self._prefix, self._registry = settings.kafka_prefix, settings.schema_registry.rstrip("/")
        self._ours: dict[str, Any] = {topic: fastavro.parse_schema(schema_of(topic)) for topic in TOPICS}
        self._readers = {topic: _parse_only(_READER_KEYS, schema_of(topic)) for topic in TOPICS}
        self._our_headers = {topic: single_object_header(self._ours[topic]) for topic in TOPICS}
        self._headers = {} if self._registry else self._our_headers
        self._writers: dict[bytes, _Writer] = {}
        for schema in [*_read_schemas(settings.schemas), *map(schema_of, TOPICS)]:
            writer = _Writer(schema)
            self._writers.setdefault(writer.header, writer).add_units(schema)

    def encode(self, topic: str, record: dict[str, Any]) -> bytes:
        if topic not in self._headers:
            path, body = f"/subjects/{self._prefix}{topic}-value/versions", {"schema": json.dumps(schema_of(topic))}
            self._headers[topic] = _CONFLUENT + int(self._ask("POST", path, body)["id"]).to_bytes(4)
        fastavro.schemaless_writer(out := io.BytesIO(), self._ours[topic], record)
        return self._headers[topic] + out.getvalue()

    def decode(self, topic: str, value: bytes | None) -> dict[str, Any]:
        """As our schema for the topic has it, by Avro's rules for resolving the writer's."""
        value = value or b""
        size = 10 if value.startswith(_SINGLE_OBJECT) else 5 if value.startswith(_CONFLUENT) else 0
        if not 0 < size <= len(value):
            raise ReelpickError("not Avro in single-object encoding or Confluent's framing")
        writer, ours, body = self._writer(value[:size]), self._readers[topic], io.BytesIO(value[size:])
        try:
            reader = None if writer.header == self._our_headers[topic] else ours  # Resolving takes longer.
            record: Any = fastavro.schemaless_reader(body, writer.layout, reader)
        except Exception as error:  # Wrong bytes raise whatever they happen to run into.
            raise ReelpickError(f"does not read as {ours['name']}: {type(error).__name__}: {error!s:.300}") from error
        if body.read(1):
            raise ReelpickError("there are bytes after the end of the record")
        for field, units in writer.units.items():
            if record.get(field) is not None:
                record[field] = to_time(field, record[field], units)
        return dict(record)

    def _writer(self, header: bytes) -> _Writer:
        if header not in self._writers:
            if header.startswith(_SINGLE_OBJECT):
                raise ReelpickError(f"unknown schema fingerprint {header[2:].hex()}: add its .avsc file to --schemas")
            if not self._registry:
                raise ReelpickError("it has Confluent's framing, and there is no --schema-registry")
            answer = self._ask("GET", f"/schemas/ids/{int.from_bytes(header[1:], signed=True)}")
            try:
                self._writers[header] = _Writer(json.loads(answer["schema"]))
            except Exception as error:
                raise ReelpickError("its schema in the registry is not a self-contained Avro one") from error
        return self._writers[header]

    def _ask(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        try:
            response = httpx.request(
                method, self._registry + path, json=body, headers=headers, timeout=_REGISTRY_TIMEOUT_S
            )
            answer = dict(response.json())
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
            raise OSError(f"the schema registry did not answer: {type(error).__name__}") from error
        if method == "GET" and answer.get("error_code") == 40403:  # Any other 404 may be a wrong address.
            raise ReelpickError(f"the registry has no schema {path.rpartition('/')[2]}")
        if not response.is_success:
            raise OSError(f"the schema registry answered HTTP {response.status_code}: {answer.get('message', '')}")
        return answer


def _parse_only(keys: frozenset[str], schema: Any) -> Any:
    """Parse a schema with its other attributes left out, so that fastavro gives each value just as it was written."""
    kept = json.loads(json.dumps(schema), object_hook=lambda part: {key: part[key] for key in part if key in keys})
    return fastavro.parse_schema(kept)


def _read_schemas(folder: str) -> list[Any]:
    if folder and not Path(folder).is_dir():
        raise InputError(folder, "not a folder of .avsc files")
    schemas = []
    for path in sorted(Path(folder).glob("*.avsc")) if folder else ():
        try:
            schemas.append(json.loads(path.read_bytes()))
            _parse_only(_WRITER_KEYS, schemas[-1])
        except Exception as error:
            raise InputError(path, f"not an Avro schema ({type(error).__name__})") from error
    return schemas

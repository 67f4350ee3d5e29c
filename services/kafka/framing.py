"""Avro values on the wire: single-object encoding, or Confluent's framing with a schema registry."""

import io
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import fastavro
import httpx
from fastavro.schema import fingerprint, to_parsing_canonical_form

from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.settings import Settings

UPLOADS, GIFS, DELETIONS, READY, DEAD = TOPICS = (
    "videos.uploaded",
    "gifs.created",
    "deletions",
    "highlights.ready",
    "events.dead",
)
_SINGLE_OBJECT, _CONFLUENT = b"\xc3\x01", b"\x00"
_REGISTRY_TIMEOUT_S = 10


def schema_of(topic: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(files("reelpick.schemas").joinpath(f"{topic}.avsc").read_bytes())
    return schema


def single_object_header(schema: Any) -> bytes:
    return _SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Framing:
    """It reads both framings, and writes Confluent's where there is a registry.

    A value that can never be read raises ReelpickError. A registry that cannot answer raises OSError.
    """

    def __init__(self, settings: Settings) -> None:
        self._prefix, self._registry = settings.kafka_prefix, settings.schema_registry.rstrip("/")
        self._ours: dict[str, Any] = {topic: fastavro.parse_schema(schema_of(topic)) for topic in TOPICS}
        self._headers = {} if self._registry else {t: single_object_header(self._ours[t]) for t in TOPICS}
        known = [*_read_schemas(settings.schemas), *self._ours.values()]
        self._writers = {single_object_header(schema): schema for schema in known}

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
        writer, ours, body = self._writer(value[:size]), self._ours[topic], io.BytesIO(value[size:])
        try:
            record: Any = fastavro.schemaless_reader(body, writer, None if writer is ours else ours)
        except Exception as error:  # Wrong bytes raise whatever they happen to run into.
            raise ReelpickError(f"does not read as {ours['name']}: {type(error).__name__}: {error!s:.300}") from error
        if body.read(1):
            raise ReelpickError("there are bytes after the end of the record")
        return dict(record)

    def _writer(self, header: bytes) -> Any:
        if header not in self._writers:
            if header.startswith(_SINGLE_OBJECT):
                raise ReelpickError(f"unknown schema fingerprint {header[2:].hex()}: add its .avsc file to --schemas")
            if not self._registry:
                raise ReelpickError("it has Confluent's framing, and there is no --schema-registry")
            answer = self._ask("GET", f"/schemas/ids/{int.from_bytes(header[1:], signed=True)}")
            try:
                schema = fastavro.parse_schema(json.loads(answer["schema"]))
            except Exception as error:
                raise ReelpickError("its schema in the registry is not a self-contained Avro one") from error
            self._writers[header] = next((ours for ours in self._ours.values() if ours == schema), schema)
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


def _read_schemas(folder: str) -> list[Any]:
    if folder and not Path(folder).is_dir():
        raise InputError(folder, "not a folder of .avsc files")
    schemas = []
    for path in sorted(Path(folder).glob("*.avsc")) if folder else ():
        try:
            schemas.append(fastavro.parse_schema(json.loads(path.read_bytes())))
        except Exception as error:
            raise InputError(path, f"not an Avro schema ({type(error).__name__})") from error
    return schemas

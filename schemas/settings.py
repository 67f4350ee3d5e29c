"""The options of `reelpick serve`, and of the commands that reach a service's parts. Each is also a variable."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from reelpick.schemas.errors import ReelpickError


def _option(
    group: str, default: object, metavar: str, help: str, low: float = 0, high: float = 2**31, among: str = ""
) -> Any:
    details = {"group": group, "metavar": metavar, "help": help, "range": (low, high), "among": among.split()}
    return field(default=default, repr=False, metadata=details)  # Several may hold a password.


@dataclass(frozen=True)
class Settings:
    data: str = _option(
        "storage", "reelpick-data", "DIR", "where everything is stored, unless the next two say otherwise"
    )
    database: str = _option("storage", "", "URL", "postgresql://user:password@host/name")
    files: str = _option("storage", "", "URI", "for videos, features and models: a folder, or s3://bucket/prefix")

    allow: tuple[str, ...] = _option("uploads", (), "ROOT", "a folder or URL that a video's uri may be under")

    model: str = _option("model", "", "DIR", "a trained model, in place of the untrained default")
    category_model: tuple[str, ...] = _option("extractor", (), "CATEGORY=DIR", "supplies that category's generic score")
    preset: str = _option("extractor", "", "NAME", "fast, default or best; a trained model brings its own")
    backbone: str = _option("extractor", "", "NAME", "a Hugging Face model, or a folder that holds one")

    host: str = _option("HTTP", "127.0.0.1", "ADDRESS", "to listen on")
    port: int = _option("HTTP", 8000, "N", "to listen on", 1, 65535)
    public_url: str = _option("HTTP", "", "URL", "what preview URLs start with, behind a proxy")
    preview_ttl_s: int = _option("HTTP", 3600, "SECONDS", "the least time for which a preview URL works", 1)
    preview_cache_gb: float = _option("HTTP", 10.0, "GB", "of rendered previews to keep; the oldest go first")

    ray: str = _option("replicas", "", "ADDRESS", "of a Ray cluster to deploy on, in place of a private one")
    dashboard_port: int = _option("replicas", 8265, "N", "of the private Ray's dashboard; 0 for none", 0, 65535)
    extractors: int = _option("replicas", 1, "N", "replicas that decode uploads and run the backbone", 1)
    max_extractors: int = _option("replicas", 0, "N", "that a backlog may raise their number to")
    extractor_gpus: float = _option("replicas", -1.0, "SHARE", "of a GPU for each; -1 shares out this machine's", -1, 1)
    detectors: int = _option("replicas", 1, "N", "replicas that answer requests", 1)
    detector_gpus: float = _option("replicas", 0.0, "SHARE", "of a GPU for each", 0, 1)
    consumers: int = _option("replicas", 1, "N", "replicas that read Kafka and encode histories", 1)
    consumer_gpus: float = _option("replicas", 0.0, "SHARE", "of a GPU for each", 0, 1)
    renderers: int = _option("replicas", 1, "N", "replicas that render previews", 1)
    max_backlog: int = _option("replicas", 1000, "N", "waiting uploads at which more are paused or refused", 1)
    log_level: str = _option("replicas", "info", "LEVEL", "of the JSON logs", among="info warning error")

    kafka: str = _option("Kafka", "", "HOST:PORT", "brokers, separated by commas")
    kafka_prefix: str = _option("Kafka", "", "TEXT", "put before each topic's name")
    kafka_group: str = _option("Kafka", "reelpick", "NAME", "the consumers' group, after the prefix")
    kafka_partitions: int = _option("Kafka", 12, "N", "of each topic that has to be created", 1)
    kafka_security: str = _option(
        "Kafka", "plaintext", "PROTOCOL", "to the brokers", among="plaintext ssl sasl_plaintext sasl_ssl"
    )
    kafka_mechanism: str = _option("Kafka", "plain", "NAME", "of SASL", among="plain scram-sha-256 scram-sha-512")
    kafka_username: str = _option("Kafka", "", "NAME", "for SASL")
    kafka_password: str = _option("Kafka", "", "TEXT", "for SASL; better given as a variable")
    kafka_ca: str = _option("Kafka", "", "FILE", "PEM certificates to trust, in place of the system's")
    kafka_certificate: str = _option("Kafka", "", "FILE", "a PEM certificate and its key, for mutual TLS")
    schema_registry: str = _option("Kafka", "", "URL", "use this registry, and Confluent's framing")
    schemas: str = _option("Kafka", "", "DIR", "producers' other .avsc files, for single-object encoding")

    @classmethod
    def read(cls, given: Mapping[str, Any], environment: Mapping[str, str] = os.environ) -> "Settings":
        """From the options given, else the environment, where a list is separated by commas."""
        values: dict[str, Any] = {}
        for option in fields(cls):
            variable = f"REELPICK_{option.name.upper()}"
            value = given.get(option.name)
            source = f"--{option.name.replace('_', '-')}" if value is not None else variable
            value = value if value is not None else environment.get(variable) or None
            if value is None:
                continue
            if isinstance(option.default, tuple):
                value = filter(None, map(str.strip, value.split(","))) if isinstance(value, str) else value
                value = tuple(value)
            elif isinstance(option.default, int | float):
                value = _number(type(option.default), source, value, *option.metadata["range"])
            elif (among := option.metadata["among"]) and (value := str(value).lower()) not in among:
                raise ReelpickError(f"{source} must be one of {', '.join(among)}, not {value!r}")
            values[option.name] = value
        return cls(**values)

    def with_absolute_paths(self) -> "Settings":
        """For replicas, whose working folder is another."""
        names = ("data", "files", "kafka_ca", "kafka_certificate", "schemas")
        paths: dict[str, Any] = {name: _absolute(getattr(self, name)) for name in names}
        return replace(self, allow=tuple(map(_absolute, self.allow)), **paths)


def _absolute(place: str) -> str:
    return place if not place or "://" in place else os.path.abspath(place)


def _number(kind: type, source: str, text: object, low: float, high: float) -> float:
    try:
        if low <= (number := kind(text)) <= high:
            return float(number) if kind is float else int(number)
    except ValueError:
        pass
    what = "a number" if kind is float else "a whole number"
    raise ReelpickError(f"{source} must be {what} from {low} to {high}, not {text!r}")

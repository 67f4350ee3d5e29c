"""Connections to Kafka, with the operator's security settings and topic prefix."""

import ssl
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, TopicAlreadyExistsError

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import HighlightsReady, PlatformEvent
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.framing import DEAD, TOPICS, Framing
from reelpick.services.kafka.records import to_record

_LARGEST_DEAD_LETTER = 2**24
_PATIENCE_MS = 15_000


class Broker:
    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise ReelpickError("say where Kafka is, with --kafka or REELPICK_KAFKA")
        self.settings, self.framing = settings, Framing(settings)
        self._connection: dict[str, Any] = {
            "bootstrap_servers": [server.strip() for server in settings.kafka.split(",")],
            "client_id": "reelpick",
            "bootstrap_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 2000,
            "security_protocol": settings.kafka_security.upper(),
        } | _security(settings)

    def name(self, topic: str) -> str:
        return self.settings.kafka_prefix + topic

    def topic(self, name: str) -> str:
        return name.removeprefix(self.settings.kafka_prefix)

    def create_topics(self) -> None:
        """Those that are missing, with the brokers' own replication factor."""
        with self.explaining(), closing(KafkaAdminClient(**self._connection)) as admin:
            existing = admin.list_topics()
            for topic in (topic for topic in TOPICS if self.name(topic) not in existing):
                configs = {"max.message.bytes": str(_LARGEST_DEAD_LETTER)} if topic == DEAD else {}
                layout = {"num_partitions": 1 if topic == DEAD else self.settings.kafka_partitions, "configs": configs}
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({self.name(topic): layout}, wait_for_metadata=True)

    def consumer(self, group: str | None) -> KafkaConsumer:
        """It starts from the oldest event, and commits only when told to."""
        return KafkaConsumer(
            group_id=group and self.name(group),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=2**23,
            metrics_enabled=False,
            **self._connection,
        )

    def producer(self) -> "Producer":
        patience = {
            "max_block_ms": _PATIENCE_MS,
            "request_timeout_ms": _PATIENCE_MS,
            "delivery_timeout_ms": 2 * _PATIENCE_MS,
        }
        options = {
            "max_request_size": _LARGEST_DEAD_LETTER,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        return Producer(self, KafkaProducer(**patience, **options, **self._connection))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """For a command, which has a person to tell and does not try again."""
        try:
            yield
        except (KafkaError, OSError) as error:
            raise ReelpickError(f"Kafka at {self.settings.kafka}: {error or type(error).__name__}") from error


class Producer:
    """Each method returns once every in-sync replica has what it was given."""

    def __init__(self, broker: Broker, client: KafkaProducer) -> None:
        self._broker, self._client = broker, client

    def publish(self, events: Iterable[PlatformEvent | HighlightsReady]) -> None:
        encode = self._broker.framing.encode
        self.send((topic, key.encode(), encode(topic, record)) for topic, key, record in map(to_record, events))

    def send(self, messages: Iterable[tuple[str, bytes | None, bytes | None]]) -> None:
        """Each is a topic, a key and a value."""
        for sent in [self._client.send(self._broker.name(topic), value, key) for topic, key, value in messages]:
            sent.get(4 * _PATIENCE_MS / 1000)

    def close(self) -> None:
        self._client.close(timeout=0)  # Whatever is still unsent has been reported as failed.


def _security(settings: Settings) -> dict[str, Any]:
    security, options = settings.kafka_security, {}
    if (settings.kafka_ca or settings.kafka_certificate) and "ssl" not in security:
        raise ReelpickError("certificates for Kafka need --kafka-security ssl or sasl_ssl")
    if ("sasl" in security) != bool(settings.kafka_username and settings.kafka_password):
        raise ReelpickError("--kafka-username and --kafka-password go with --kafka-security sasl_ssl or sasl_plaintext")
    if "sasl" in security:
        options = {"sasl_plain_username": settings.kafka_username, "sasl_plain_password": settings.kafka_password}
        options["sasl_mechanism"] = settings.kafka_mechanism.upper()
    if "ssl" not in security:
        return options
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca or None)
        if settings.kafka_certificate:
            context.load_cert_chain(settings.kafka_certificate)
    except OSError as error:
        raise ReelpickError(f"--kafka-ca or --kafka-certificate cannot be loaded: {error}") from error
    return options | {"ssl_context": context}

"""Connections to Kafka, with the operator's security settings and topic prefix."""

import logging
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import BrokerResponseError, KafkaError, TopicAlreadyExistsError
from kafka.net.compat import KafkaNetClient

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import Announcement, PlatformEvent
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.framing import DEAD, ERASURES, TOPICS, Framing
from reelpick.services.kafka.records import to_own_record, to_record

log = logging.getLogger(__name__)

# In bytes. A letter is larger than its event, so its topic asks for the first of these that the brokers allow.
_DEAD_LETTER_LIMITS = (2**24, 2**23, 2**22, 2**21)
# For each topic that has settings of its own: those to try in turn, and what it means if the brokers refuse them all.
_OWN_SETTINGS = {
    DEAD: (
        [{"max.message.bytes": str(limit)} for limit in _DEAD_LETTER_LIMITS],
        "has the brokers' own size limit, so the largest dead letters will lack their bytes",
    ),
    ERASURES: (
        [{"cleanup.policy": "compact"}, {"retention.ms": "-1"}],
        "has the brokers' own retention, so a backup that is older than that will bring erased data back",
    ),
}
PATIENCE_MS = 15_000
_BOOTSTRAP_MS = 10_000  # How long a new client tries to reach its first broker.
_METADATA_AGE_MS = 5000  # How long added partitions may go unnoticed. The client's default is five minutes.


class Broker:
    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise ReelpickError("say where Kafka is, with --kafka or REELPICK_KAFKA")
        self.settings, self.framing = settings, Framing(settings)
        self._connection: dict[str, Any] = {
            "bootstrap_servers": [server.strip() for server in settings.kafka.split(",")],
            "client_id": "reelpick",
            "bootstrap_timeout_ms": _BOOTSTRAP_MS,
            "reconnect_backoff_max_ms": 2000,
            "metadata_max_age_ms": _METADATA_AGE_MS,
            "security_protocol": settings.kafka_security.upper(),
        } | _security(settings)

    def name(self, topic: str) -> str:
        return self.settings.kafka_prefix + topic

    def topic(self, name: str) -> str:
        return name.removeprefix(self.settings.kafka_prefix)

    def create_topics(self) -> None:
        """Create those that are missing, with the brokers' own replication factor."""
        with self.explaining(), closing(self.admin(2 * PATIENCE_MS)) as admin:
            existing = admin.list_topics()
            for topic in (topic for topic in TOPICS if self.name(topic) not in existing):
                if topic in _OWN_SETTINGS:
                    _create_with_settings(admin, self.name(topic), *_OWN_SETTINGS[topic])
                else:
                    _create_topic(admin, self.name(topic), self.settings.kafka_partitions, {})

    def admin(self, timeout_ms: int) -> KafkaAdminClient:
        """Return a client that waits that long for each answer."""
        return self._connect(KafkaAdminClient, request_timeout_ms=timeout_ms)

    def consumer(self, group: str | None, *, auto_offset_reset: str = "earliest") -> KafkaConsumer:
        """Return a client that commits only when told to. By default it starts from the oldest event."""
        return self._connect(
            KafkaConsumer,
            group_id=group and self.name(group),
            enable_auto_commit=False,
            auto_offset_reset=auto_offset_reset,
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            fetch_max_wait_ms=100,
            fetch_max_bytes=2**23,
            metrics_enabled=False,
        )

    def producer(self, *, idempotent: bool = True) -> "Producer":
        """Return a producer. An idempotent one keeps order through retries, but one refused message ends it."""
        patience = {
            "max_block_ms": PATIENCE_MS,
            "request_timeout_ms": PATIENCE_MS,
            "delivery_timeout_ms": 2 * PATIENCE_MS,
        }
        options = {
            "acks": "all",
            "enable_idempotence": idempotent,
            "max_request_size": max(_DEAD_LETTER_LIMITS),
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

    def _connect(self, kind: Callable[..., Any], **options: Any) -> Any:
        """Make a client. Left to itself, one that cannot connect keeps its thread and sockets for good."""
        with ExitStack() as on_failure:

            def network(**config: Any) -> KafkaNetClient:
                return on_failure.enter_context(closing(KafkaNetClient(**config)))

            client = kind(kafka_client=network, **options, **self._connection)
            on_failure.pop_all()
        return client


class Producer:
    """Each method returns once every in-sync replica has what it was given."""

    def __init__(self, broker: Broker, client: KafkaProducer) -> None:
        self._broker, self._client = broker, client

    def publish(self, events: Iterable[PlatformEvent]) -> None:
        """Send events as a platform would."""
        self._send_records(map(to_record, events))

    def announce(self, events: Iterable[Announcement]) -> None:
        """Send the service's own events."""
        self._send_records(map(to_own_record, events))

    def _send_records(self, records: Iterable[tuple[str, str, dict[str, Any]]]) -> None:
        encode = self._broker.framing.encode
        self.send((topic, key.encode(), encode(topic, record)) for topic, key, record in records)

    def send(self, messages: Iterable[tuple[str, bytes | None, bytes | None]]) -> None:
        """Each is a topic, a key and a value."""
        for sent in [self._client.send(self._broker.name(topic), value, key) for topic, key, value in messages]:
            sent.get(4 * PATIENCE_MS / 1000)

    def close(self) -> None:
        self._client.close(timeout=0)  # Whatever is still unsent has been reported as failed.


def _create_topic(admin: KafkaAdminClient, name: str, partitions: int, configs: dict[str, str]) -> None:
    with suppress(TopicAlreadyExistsError):
        admin.create_topics({name: {"num_partitions": partitions, "configs": configs}}, wait_for_metadata=True)


def _create_with_settings(admin: KafkaAdminClient, name: str, choices: list[dict[str, str]], otherwise: str) -> None:
    for configs in choices:
        with suppress(BrokerResponseError):  # Any cause but the settings is raised again by the last try.
            _create_topic(admin, name, 1, configs)
            return
    _create_topic(admin, name, 1, {})
    log.warning("%s %s", name, otherwise)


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

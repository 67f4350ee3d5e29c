"""Read a platform's events from Kafka, and commit each offset only after its effect is durable."""

import logging
import time
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, KafkaError, RebalanceInProgressError

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.telemetry import DEAD, EVENTS, LAG, VISIBLE
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import GifCreated, PlatformEvent, VideoUploaded
from reelpick.services.kafka.broker import Broker, Producer
from reelpick.services.kafka.dead import bury, letter_id
from reelpick.services.kafka.framing import DELETIONS, GIFS, UPLOADS
from reelpick.services.kafka.records import to_event
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 500
# At most this often. A batch of one costs as much as twenty more events, and would leave no time for anything else.
_BATCH_EVERY_S = 0.04
_POLL_MS = 200
_COMMIT_MS = 5000
_COMMIT_EVERY_S = _LOOK_EVERY_S = 0.5


class EventConsumer:
    """An upload's effect is a row in the inbox, so no video is ever waited for here. For one thread only."""

    def __init__(self, broker: Broker, store: Store, editions: Editions, fetcher: Fetcher) -> None:
        self._broker, self._store, self._editions, self._fetcher = broker, store, editions, fetcher
        self._client: Any = None
        self._producer: Producer | None = None
        self._applied: dict[TopicPartition, OffsetAndMetadata] = {}  # Durable, and not yet committed.
        self._taken_at = self._committed_at = self._looked_at = 0.0

    def step(self) -> bool:
        """Take one batch. After an exception the same events come again, so an outage loses and buries none."""
        try:
            if self._client is None:
                # A restored database is behind the old group's offsets, so reads from the start under a new name.
                restored = self._store.notes.get("options", "restored")
                self._client = self._broker.consumer(
                    self._broker.settings.kafka_group + (f"-{restored}" if restored else "")
                )
                self._client.subscribe([self._broker.name(topic) for topic in (UPLOADS, GIFS, DELETIONS)])
            time.sleep(max(self._taken_at + _BATCH_EVERY_S - time.monotonic(), 0))
            if batch := self._client.poll(_POLL_MS, _EVENTS_AT_ONCE):
                self._taken_at = time.monotonic()
                self._take(batch)
            if time.monotonic() - self._committed_at > _COMMIT_EVERY_S:
                self._commit()
            if time.monotonic() - self._looked_at > _LOOK_EVERY_S:
                self._look_around()
        except KafkaError:
            self._disconnect()
            raise
        return True

    def close(self) -> None:
        with suppress(KafkaError):
            self._commit()
        self._disconnect()

    def _take(self, batch: dict[TopicPartition, list[Any]]) -> None:
        """The order is the guarantee: the database, then the dead letters, and only then the offsets."""
        try:
            taken, refused = self._read([message for messages in batch.values() for message in messages])
            if taken:
                applied = apply_events(self._store, self._editions, [event for _, event in taken])
                reasons = {id(event): reason for event, reason in applied.refused}
                refused += [(message, reasons[id(event)]) for message, event in taken if id(event) in reasons]
            if refused:
                self._producer = self._producer or self._broker.producer()
                bury(self._broker, self._producer, refused)
        except Exception:
            for partition, messages in batch.items():
                self._client.seek(partition, messages[0].offset)
            raise
        for partition, messages in batch.items():
            self._applied[partition] = OffsetAndMetadata(messages[-1].offset + 1, "", -1)
            EVENTS.labels(partition.topic).inc(len(messages))
        now, visible = time.time(), VISIBLE.labels("gif")
        for message, event in taken:
            if isinstance(event, GifCreated):
                visible.observe(now - message.timestamp / 1000)
        for message, reason in refused:
            DEAD.labels(message.topic).inc()
            log.warning("event refused", extra={"event_id": letter_id(message), "reason": reason})

    def _read(self, messages: list[Any]) -> tuple[list[tuple[Any, PlatformEvent]], list[tuple[Any, str]]]:
        taken, refused = [], []
        for message in messages:
            topic = self._broker.topic(message.topic)
            try:
                event = to_event(topic, self._broker.framing.decode(topic, message.value))
                if isinstance(event, VideoUploaded):
                    self._fetcher.check(event.uri or "")
                taken.append((message, event))
            except ReelpickError as error:
                refused.append((message, str(error)))
            except OSError:
                raise
            except Exception as error:  # Reading it again would end the same way, and stall its partition.
                refused.append((message, f"internal error ({type(error).__name__})"))
        return taken, refused

    def _commit(self) -> None:
        """What a rebalance took away is left to its new owner, who applies it again to no effect."""
        if self._client and (own := {p: at for p, at in self._applied.items() if p in self._client.assignment()}):
            with suppress(CommitFailedError, RebalanceInProgressError):
                self._client.commit(own, _COMMIT_MS)
                self._applied = {}
        self._committed_at = time.monotonic()

    def _look_around(self) -> None:
        """Report the lag, and leave uploads in Kafka while the extractors are full."""
        assigned, most = self._client.assignment(), self._broker.settings.max_backlog
        LAG.clear()
        for topic in (UPLOADS, GIFS, DELETIONS):  # So that the first dead letter is a rise from zero.
            DEAD.labels(self._broker.name(topic))
        for partition in assigned:
            end, position = self._client.highwater(partition), self._client.position(partition, 0)
            if end is not None and position is not None:
                LAG.labels(*partition).set(max(end - position, 0))
        if uploads := [partition for partition in assigned if partition.topic == self._broker.name(UPLOADS)]:
            if not self._store.jobs.is_full(most):
                self._client.resume(*uploads)
            else:
                self._client.pause(*uploads)
                for partition, end in self._client.end_offsets(uploads, _COMMIT_MS).items():  # No fetch tells us now.
                    LAG.labels(*partition).set(end - (self._client.position(partition, 0) or 0))
        self._looked_at = time.monotonic()

    def _disconnect(self) -> None:
        client, producer = self._client, self._producer
        self._client, self._producer, self._applied = None, None, {}
        LAG.clear()
        if producer:
            producer.close()
        if client:
            with suppress(KafkaError):
                client.close(autocommit=False, timeout_ms=2000)

"""Read a platform's events from Kafka, and commit each offset only after its effect is durable."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import (
    CommitFailedError,
    KafkaError,
    LogTruncationError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RebalanceInProgressError,
)
from kafka.structs import MemberState

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.telemetry import DEAD, EVENTS, LAG, LOST, VISIBLE
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import GifCreated, PlatformEvent, VideoUploaded
from reelpick.services.kafka.broker import Broker, Producer
from reelpick.services.kafka.dead import bury, letter_id
from reelpick.services.kafka.framing import INCOMING, UPLOADS
from reelpick.services.kafka.records import refusing_on_bugs, to_event
from reelpick.services.kafka.watch import TopicWatch
from reelpick.storage.restore import RESTORED
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 500
# At most this often. A batch of one costs as much as twenty more events, and would leave no time for anything else.
_BATCH_EVERY_S = 0.04
_POLL_MS = 200
_COMMIT_MS = 5000
_CHECK_EVERY_S = 0.5  # How often offsets are committed, the lag is measured and the extractors' backlog is looked at.
_STALLED_AFTER_CHECKS = 60  # 30 s or more, which outlasts a rebalance that waits for a dead member's session to end.


class EventConsumer:
    """An upload's effect is a row in the inbox, so no video is ever waited for here. For one thread only."""

    def __init__(self, broker: Broker, store: Store, editions: Editions, fetcher: Fetcher) -> None:
        self._broker, self._store, self._editions, self._fetcher = broker, store, editions, fetcher
        self._watch = TopicWatch(broker)
        self._client: Any = None
        self._producer: Producer | None = None
        self._committed: dict[TopicPartition, int] = {}
        self._taken_at = self._checked_at = self._throttled_at = 0.0
        self._stalled_checks = 0
        for name in map(broker.name, INCOMING):  # So that the first of each is a rise from zero.
            DEAD.labels(name)
            LOST.labels(name)

    def step(self) -> bool:
        """Take one batch. After an exception the same events come again, so an outage loses and buries none."""
        try:
            # This comes first, so that the lag is still measured while every batch fails.
            if self._client is None or time.monotonic() - self._checked_at > _CHECK_EVERY_S:
                self._check()
            self._client = self._client or self._subscribe()
            time.sleep(max(self._taken_at + _BATCH_EVERY_S - time.monotonic(), 0))
            if batch := self._poll():
                self._taken_at, self._stalled_checks = time.monotonic(), 0
                self._take(batch)
            if time.monotonic() - self._throttled_at > _CHECK_EVERY_S:
                self._throttle_uploads()
        except KafkaError:
            self._disconnect()
            raise
        return True

    def close(self) -> None:
        """Commit what was applied, if Kafka can be reached, and leave the group."""
        if self._client:
            with suppress(KafkaError, ReelpickError):
                self._check()
        self._disconnect()
        self._watch.close()

    def _subscribe(self) -> Any:
        """Return a new client, which joins the group as it polls."""
        # A restored database is behind the old group's offsets, so reads from the start under a new name.
        restored = self._store.notes.get(*RESTORED)
        group = self._broker.settings.kafka_group + (f"-{restored}" if restored else "")
        client = self._broker.consumer(group, auto_offset_reset="none")  # Any other would skip lost events in silence.
        client.subscribe([self._broker.name(topic) for topic in INCOMING])
        return client

    def _poll(self) -> dict[TopicPartition, list[Any]]:
        """Return the next events of each partition that has any."""
        if self._client.group_metadata().state == MemberState.REBALANCING:
            # kafka-python 3.0.13 never completes a join that new metadata caused, if it ends between two polls.
            self._client._coordinator.request_rejoin()
        try:
            with self._mending_offsets():
                return dict(self._client.poll(_POLL_MS, _EVENTS_AT_ONCE))
        except Exception:
            self._disconnect()  # Its positions may have passed events that it never returned.
            raise
        return {}

    @contextmanager
    def _mending_offsets(self) -> Iterator[None]:
        """Move a partition that turns out to have no valid offset to its oldest event, and say what that means."""
        try:
            yield
        except NoOffsetForPartitionError as error:
            self._client.seek_to_beginning(*error.args[0])
        except OffsetOutOfRangeError as error:
            for partition, offset in error.args[0].items():
                oldest = self._client.beginning_offsets([partition], _COMMIT_MS)[partition]
                self._client.seek(partition, oldest)
                where = partition._asdict() | {"offset": offset, "oldest_offset": oldest}
                if offset < oldest:
                    LOST.labels(partition.topic).inc(oldest - offset)
                    log.error("events were deleted from Kafka before they were read", extra=where)
                else:
                    log.warning("a partition ends before its offset, and is read from the start", extra=where)
        except LogTruncationError as error:
            for partition in error.divergent_offsets:
                self._client.seek_to_beginning(partition)
                log.warning("a partition was truncated, and is read from the start", extra=partition._asdict())

    def _take(self, batch: dict[TopicPartition, list[Any]]) -> None:
        """The order is the guarantee: the database, then the dead letters, and only then the offsets."""
        try:
            taken, refused = self._read([message for messages in batch.values() for message in messages])
            if taken:
                apply_events(self._store, self._editions, [event for _, event in taken])
            if refused:
                self._producer = self._producer or self._broker.producer(idempotent=False)
                bury(self._broker, self._producer, refused)
        except BaseException:
            for partition, messages in batch.items():
                self._client.seek(partition, messages[0].offset)
            raise
        for partition, messages in batch.items():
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
                with refusing_on_bugs():
                    event = to_event(topic, self._broker.framing.decode(topic, message.value))
                    if isinstance(event, VideoUploaded):
                        self._fetcher.check(event.uri or "")
                taken.append((message, event))
            except ReelpickError as error:
                refused.append((message, str(error)))
        return taken, refused

    def _check(self) -> None:
        """Make sure that Kafka is there and the topics are the same ones, then commit and measure the lag."""
        try:
            survey = self._watch.survey()
        except Exception:
            LAG.replace({})
            raise
        if survey.recreated:
            log.warning("topics were created again, and are read from the start", extra={"topics": survey.recreated})
            self._disconnect()  # With no commit, since its offsets are those of the old topics.
        if self._client:
            assigned = self._client.assignment() & survey.readable
            positions = self._positions(assigned)
            self._commit(positions)
            lags = {part: max(end - positions[part], 0) for part, end in self._watch.end_offsets(positions).items()}
            LAG.replace(lags)
            self._check_progress(assigned - positions.keys(), lags)
        self._checked_at = time.monotonic()

    def _positions(self, partitions: set[TopicPartition]) -> dict[TopicPartition, int]:
        """Return the next offset of each partition that has one. Between steps, all before it has been applied."""
        positions = {}
        for partition in partitions:
            with self._mending_offsets():
                positions[partition] = self._client.position(partition, 0)
        return {partition: offset for partition, offset in positions.items() if offset is not None}

    def _commit(self, positions: dict[TopicPartition, int]) -> None:
        """What a rebalance took away is left to its new owner, who applies it again to no effect."""
        if moved := positions.items() - self._committed.items():
            with suppress(CommitFailedError, RebalanceInProgressError):
                self._client.commit({part: OffsetAndMetadata(offset, "", -1) for part, offset in moved}, _COMMIT_MS)
                self._committed = positions

    def _check_progress(self, without_offset: set[TopicPartition], lags: dict[TopicPartition, int]) -> None:
        """Start again with a new client if this one has long returned nothing, though it should have."""
        group = self._client.group_metadata()
        waiting = (without_offset | {partition for partition, lag in lags.items() if lag}) - self._client.paused()
        joined = group.state == MemberState.STABLE
        self._stalled_checks = 0 if joined and not waiting else self._stalled_checks + 1
        if self._stalled_checks > _STALLED_AFTER_CHECKS:
            self._disconnect()
            names = ", ".join(sorted(f"{topic}:{number}" for topic, number in waiting))
            fault = f"nothing can be read from {names}" if joined else f"the group {group.group_id} cannot be joined"
            raise ReelpickError(f"Kafka at {self._broker.settings.kafka}: {fault}")

    def _throttle_uploads(self) -> None:
        """Leave uploads in Kafka while the extractors are full."""
        topic = self._broker.name(UPLOADS)
        if uploads := [partition for partition in self._client.assignment() if partition.topic == topic]:
            if self._store.jobs.is_full(self._broker.settings.max_backlog):
                self._client.pause(*uploads)
            else:
                self._client.resume(*uploads)
        self._throttled_at = time.monotonic()

    def _disconnect(self) -> None:
        client, producer = self._client, self._producer
        self._client, self._producer, self._committed, self._stalled_checks = None, None, {}, 0
        LAG.replace({})
        if producer:
            producer.close()
        if client:
            with suppress(KafkaError):
                client.close(autocommit=False, timeout_ms=2000)

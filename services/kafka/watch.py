"""Ask the brokers about the topics, since a consumer's `poll` is as silent in an outage as on a quiet topic."""

import logging
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError, NoError, UnknownTopicOrPartitionError, for_code

from reelpick.pipelines.telemetry import FAULTS, PARTITIONS
from reelpick.schemas.errors import ReelpickError
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import INCOMING, TOPICS

log = logging.getLogger(__name__)

_ANSWER_MS = 5000  # A broker that takes longer is taken to be frozen.
_CREATE_AFTER_S = 30.0  # An operator who deleted a topic, to make it again with other settings, goes first.
_REPEAT_AFTER_S = 10.0  # How often a fault that lasts is logged and counted.
_NO_LEADER = -1


@dataclass
class Survey:
    """What the brokers say of the topics that reelpick reads."""

    readable: set[TopicPartition] = field(default_factory=set)  # The partitions that have a leader.
    recreated: list[str] = field(default_factory=list)  # Topics that were deleted and made again since last seen.


class TopicWatch:
    """It has connections of its own, so that a question never waits behind a fetch. For one thread only."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._admin: KafkaAdminClient | None = None
        self._topic_ids: dict[str, object] = {}
        self._missing_since: float | None = None
        self._reported_at = -math.inf

    def survey(self) -> Survey:
        """Raise if no broker answers. A fault of one topic is only reported, so that the others are still read."""
        survey, faults, missing = Survey(), [], False
        for topic in self._describe():
            name, error = topic["name"], for_code(topic["error_code"])
            if error is UnknownTopicOrPartitionError:
                missing = True
                faults.append(f"the topic {name} does not exist")
            elif error is not NoError:
                faults.append(f"the topic {name} cannot be used: {error.__name__}")
            elif self._broker.topic(name) in INCOMING:
                led = {part["partition_index"] for part in topic["partitions"] if part["leader_id"] != _NO_LEADER}
                survey.readable |= {TopicPartition(name, number) for number in led}
                PARTITIONS.labels(name).set(len(topic["partitions"]))
                if leaderless := len(topic["partitions"]) - len(led):
                    faults.append(f"{leaderless} partitions of {name} have no leader")
                if self._topic_ids.get(name, topic_id := topic.get("topic_id")) != topic_id:
                    survey.recreated.append(name)
                self._topic_ids[name] = topic_id
        if faults:
            self._report("; ".join(faults))
        if not missing:
            self._missing_since = None
        elif self._missing_since is None:
            self._missing_since = time.monotonic()
        elif time.monotonic() - self._missing_since > _CREATE_AFTER_S:
            self._create_missing()
        return survey

    def end_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Return where the committed events of each partition end, or nothing if a leader does not say."""
        try:
            latest = dict.fromkeys(partitions, OffsetSpec.LATEST)
            ends = self._connected().list_partition_offsets(latest, "read_committed")
        except KafkaError as error:
            self._report(f"the lag is unknown: {error}")
            return {}
        return {partition: end.offset for partition, end in ends.items()}

    def close(self) -> None:
        """Drop the connections. The next question makes new ones."""
        admin, self._admin = self._admin, None
        if admin:
            admin.close()

    def _connected(self) -> KafkaAdminClient:
        self._admin = self._admin or self._broker.admin(_ANSWER_MS)
        return self._admin

    def _describe(self) -> list[dict[str, Any]]:
        try:
            with self._broker.explaining():
                return list(self._connected().describe_topics([self._broker.name(topic) for topic in TOPICS]))
        except Exception:
            self.close()  # The brokers may come back at other addresses.
            raise

    def _create_missing(self) -> None:
        self._missing_since = None
        try:
            self._broker.create_topics()
        except ReelpickError as error:
            log.warning("missing topics cannot be created", extra={"reason": str(error)})
        else:
            log.warning("missing topics were created")

    def _report(self, fault: str) -> None:
        if time.monotonic() - self._reported_at > _REPEAT_AFTER_S:
            self._reported_at = time.monotonic()
            FAULTS.labels("consume").inc()
            log.warning("part of Kafka is unavailable", extra={"reason": fault})

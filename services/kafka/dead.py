"""Events that can never be applied as they are: set aside with their reason, and replayed once that is mended."""

from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from reelpick.schemas.errors import ReelpickError
from reelpick.services.kafka.broker import PATIENCE_MS, Broker, Producer
from reelpick.services.kafka.framing import DEAD, INCOMING


def letter_id(message: Any) -> str:
    return f"{message.topic}:{message.partition}:{message.offset}"


def bury(broker: Broker, producer: Producer, refused: Sequence[tuple[Any, str]]) -> None:
    """Each is a consumed message and a reason. The producer must not be idempotent, as a letter may be refused."""

    def letter(message: Any, reason: str, whole: bool = True) -> tuple[str, bytes | None, bytes]:
        record = {name: getattr(message, name) for name in ("topic", "partition", "offset")}
        record |= {"event_id": letter_id(message), "occurred_at": datetime.now(UTC), "reason": reason}
        value = broker.framing.encode(DEAD, record | {"value": message.value if whole else None})
        return DEAD, message.key if whole else None, value

    try:
        producer.send([letter(*each) for each in refused])
    except (MessageSizeTooLargeError, RecordListTooLargeError):
        if len(refused) == 1:
            producer.send([letter(*refused[0], whole=False)])
        for each in refused if len(refused) > 1 else ():
            bury(broker, producer, [each])


def go_through(broker: Broker, show: Callable[[dict[str, Any]], object], *, replay: bool) -> None:
    """Show each dead letter that has not been replayed, up to now. With `replay`, send it back to its topic."""
    group = f"{broker.settings.kafka_group}-replay"
    with broker.explaining(), closing(broker.consumer(group)) as consumer, closing(broker.producer()) as producer:
        name = broker.name(DEAD)
        partitions = [TopicPartition(name, number) for number in consumer.partitions_for_topic(name) or ()]
        if not partitions:
            raise ReelpickError(f"Kafka has no topic {name}")
        consumer.assign(partitions)
        ends, seen = consumer.end_offsets(partitions), set()  # One that is refused again lands past these.
        while _has_more(consumer, ends):
            if not (batch := consumer.poll(1000)):
                consumer.end_offsets(partitions, PATIENCE_MS)  # Unlike `poll`, this raises if the brokers are gone.
            for partition, messages in batch.items():
                again = []
                for message in (wanted := [each for each in messages if each.offset < ends[partition]]):
                    record = broker.framing.decode(DEAD, message.value)
                    if record["event_id"] not in seen:
                        seen.add(record["event_id"])
                        show(record)
                        if record["value"] is not None and broker.topic(record["topic"]) in INCOMING:
                            again.append((broker.topic(record["topic"]), message.key, record["value"]))
                if replay and wanted:
                    producer.send(again)
                    consumer.commit({partition: OffsetAndMetadata(wanted[-1].offset + 1, "", -1)})


def _has_more(consumer: KafkaConsumer, ends: dict[TopicPartition, int]) -> bool:
    for partition, end in ends.items():
        if (position := consumer.position(partition, PATIENCE_MS)) is None:
            raise ReelpickError(
                "Kafka does not say which letters were replayed: the group's coordinator is unavailable"
            )
        if position < end:
            return True
    return False

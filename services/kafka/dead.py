"""Events that can never be applied as they are: set aside with their reason, and replayed once that is mended."""

from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from kafka import OffsetAndMetadata
from kafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from reelpick.services.kafka.broker import Broker, Producer
from reelpick.services.kafka.framing import DEAD, INCOMING
from reelpick.services.kafka.reading import read_up_to_now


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
        seen = set()
        for partition, messages in read_up_to_now(consumer, [broker.name(DEAD)]):  # One refused again lands later.
            again = []
            for message in messages:
                record = broker.framing.decode(DEAD, message.value)
                if record["event_id"] not in seen:
                    seen.add(record["event_id"])
                    show(record)
                    if record["value"] is not None and broker.topic(record["topic"]) in INCOMING:
                        again.append((broker.topic(record["topic"]), message.key, record["value"]))
            if replay:
                producer.send(again)
                consumer.commit({partition: OffsetAndMetadata(messages[-1].offset + 1, "", -1)})

"""Read topics as far as they go now, for work that must come to an end."""

from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from reelpick.schemas.errors import ReelpickError
from reelpick.services.kafka.broker import PATIENCE_MS


def read_up_to_now(consumer: KafkaConsumer, topics: Sequence[str]) -> Iterator[tuple[TopicPartition, list[Any]]]:
    """Yield batches of messages, from the group's offsets if the consumer has one. Later messages are left out."""
    partitions = []
    for topic in topics:
        if not (numbers := consumer.partitions_for_topic(topic)):
            raise ReelpickError(f"Kafka has no topic {topic}")
        partitions += [TopicPartition(topic, number) for number in numbers]
    consumer.assign(partitions)
    ends = consumer.end_offsets(partitions)
    while _has_more(consumer, ends):
        if not (batch := consumer.poll(1000)):
            consumer.end_offsets(partitions, PATIENCE_MS)  # Unlike `poll`, this raises if the brokers are gone.
        for partition, messages in batch.items():
            if wanted := [message for message in messages if message.offset < ends[partition]]:
                yield partition, wanted


def _has_more(consumer: KafkaConsumer, ends: dict[TopicPartition, int]) -> bool:
    for partition, end in ends.items():
        if (position := consumer.position(partition, PATIENCE_MS)) is None:
            raise ReelpickError(f"Kafka does not say where to start reading {partition.topic}")
        if position < end:
            return True
    return False

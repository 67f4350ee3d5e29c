"""Look at what is in Kafka."""

from contextlib import closing

from kafka import TopicPartition

from reelpick.services.kafka.framing import DELETIONS, GIFS, UPLOADS


def partitions_of(broker, consumer, *topics):
    return [TopicPartition(name, n) for name in map(broker.name, topics) for n in consumer.partitions_for_topic(name)]


def read_all(broker, topic):
    """Each message's key and record."""
    with closing(broker.consumer(None)) as consumer:
        consumer.assign(partitions := partitions_of(broker, consumer, topic))
        ends, messages = consumer.end_offsets(partitions), []
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            messages += [message for batch in consumer.poll(200).values() for message in batch]
    return [(message.key, broker.framing.decode(topic, message.value)) for message in messages]


def committed(broker):
    """How many events the service's group has committed."""
    with closing(broker.consumer(broker.settings.kafka_group)) as consumer:
        return sum(consumer.committed(each) or 0 for each in partitions_of(broker, consumer, UPLOADS, GIFS, DELETIONS))


def sent_so_far(broker):
    with closing(broker.consumer(None)) as consumer:
        return sum(consumer.end_offsets(partitions_of(broker, consumer, UPLOADS, GIFS, DELETIONS)).values())

"""Bring a restored backup up to date with every erasure since, before it answers anyone."""

from contextlib import closing, suppress

from reelpick.schemas.errors import ReelpickError
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import DELETIONS, ERASURES
from reelpick.services.kafka.reading import read_up_to_now
from reelpick.services.kafka.records import refusing_on_bugs, to_event
from reelpick.storage.restore import RESTORED
from reelpick.storage.store import Store

_CAUGHT_UP = "options", "erasures-read"  # The note that names the last restore for which this was done.


def erase_again(broker: Broker, store: Store) -> None:
    """Apply the erasures that Kafka holds, once, to storage that is new or newly restored.

    Consumers do not read `erasures`, so that a copy of the service on the same topics cannot erase its data.
    """
    restored = store.notes.get(*RESTORED) or ""
    if restored == store.notes.get(*_CAUGHT_UP):
        return
    # The consumers will come to `deletions` too, but until then a backup would show what those erased.
    topics = [ERASURES, DELETIONS] if restored else [ERASURES]
    with broker.explaining(), closing(broker.consumer(None)) as consumer:
        for partition, messages in read_up_to_now(consumer, list(map(broker.name, topics))):
            topic, events = broker.topic(partition.topic), []
            for message in messages:
                with suppress(ReelpickError), refusing_on_bugs():  # A consumer makes the dead letter.
                    events.append(to_event(topic, broker.framing.decode(topic, message.value)))
            store.apply(events)
    store.notes.put(*_CAUGHT_UP, restored)

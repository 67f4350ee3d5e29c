"""Bring a restored backup up to date with every erasure since, before it answers anyone."""

from contextlib import closing, suppress

from reelpick.schemas.errors import ReelpickError
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import DELETIONS, ERASURES
from reelpick.services.kafka.reading import read_up_to_now
from reelpick.services.kafka.records import to_event
from reelpick.storage.restore import RESTORED
from reelpick.storage.store import Store

_CAUGHT_UP = "options", "erasures-read"  # The note that names the last restore for which this was done.


def erase_again(broker: Broker, store: Store) -> None:
    """Do nothing unless the storage is newly restored. The consumers then read the same events, to no effect."""
    restored = store.notes.get(*RESTORED)
    if restored is None or restored == store.notes.get(*_CAUGHT_UP):
        return
    with broker.explaining(), closing(broker.consumer(None)) as consumer:
        for partition, messages in read_up_to_now(consumer, [broker.name(DELETIONS), broker.name(ERASURES)]):
            topic, events = broker.topic(partition.topic), []
            for message in messages:
                with suppress(ReelpickError):  # A consumer will make a dead letter of it.
                    events.append(to_event(topic, broker.framing.decode(topic, message.value)))
            store.apply(events)
    store.notes.put(*_CAUGHT_UP, restored)

"""Move events from the outbox to `highlights.ready` and `erasures`."""

from reelpick.services.kafka.broker import Broker, Producer
from reelpick.storage.outbox import drain
from reelpick.storage.store import Store


class Announcer:
    def __init__(self, broker: Broker, store: Store) -> None:
        self._broker, self._store = broker, store
        self._producer: Producer | None = None

    def step(self) -> bool:
        producer, self._producer = self._producer or self._broker.producer(), None
        try:
            busy = drain(self._store.database, producer.announce)
        except Exception:
            producer.close()
            raise
        self._producer = producer
        return busy

"""Reads its share of Kafka's partitions, and publishes results."""

import torch

from reelpick.pipelines.editions import Editions
from reelpick.pipelines.fetch import Fetcher
from reelpick.schemas.settings import Settings
from reelpick.services.deployments.replica import FORGET_S, Replica
from reelpick.services.kafka.announcer import Announcer
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.consumer import EventConsumer


class Consumer(Replica):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        torch.set_num_threads(1)
        broker, editions = Broker(settings), Editions(self.store, self.device)
        consumer = EventConsumer(broker, self.store, editions, Fetcher(settings.allow))
        self.background.keep_doing("consume", consumer.step, then=consumer.close)
        announce = Announcer(broker, self.store).step
        self.background.keep_doing("announce", announce, 0.1, then=announce)  # The last erasures must not stay behind.
        self.background.keep_doing("forget", editions.forget_erased, FORGET_S)

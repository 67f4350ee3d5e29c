"""The HTTP application and the Kafka consumer in this process, on a `Backend`."""

from backends import Backend
from fastapi.testclient import TestClient
from running import eventually

from reelpick.cli import main
from reelpick.pipelines.previews import RenderQueue
from reelpick.services.access import Access
from reelpick.services.app import create_app
from reelpick.services.context import Service
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.consumer import EventConsumer


class Site(Backend):
    def __init__(self, settings):
        super().__init__(settings)
        self.renders = RenderQueue(self.store)
        self.service = Service(settings, Access(("t",), (), "key"), self.store, self.editions, self.renders.render)
        self.api = TestClient(create_app(self.service), headers={"Authorization": "Bearer t"})

    def get(self, path, **query):
        return self.api.get(f"/v1/{path}", params=query).raise_for_status().json()

    def upload(self, video, path, **labels):
        """Gives the video as it ends up."""
        self.api.put(f"/v1/videos/{video}", content=path.read_bytes(), params=labels).raise_for_status()
        self.settle()
        return self.get(f"videos/{video}")

    def cut(self, user, video, start_s=0, end_s=1, gif=None):
        span = {"video_id": video, "start_s": start_s, "end_s": end_s}
        self.api.put(f"/v1/users/{user}/gifs/{gif or f'{video}@{start_s}'}", json=span).raise_for_status()
        self.service.catch_up()


class Stream(Site):
    def __init__(self, settings):
        super().__init__(settings)
        self.broker = Broker(settings)
        self.broker.create_topics()
        self.producer = self.broker.producer()
        self.consumer = EventConsumer(self.broker, self.store, self.editions, self.fetcher)

    def until(self, probe):
        return eventually(lambda: self.consumer.step() and probe(), 120, 0)

    def command(self, *arguments):
        return main(
            [*map(str, arguments), f"--kafka={self.settings.kafka}", f"--kafka-prefix={self.settings.kafka_prefix}"]
        )

    def gifs(self, user="u"):
        return [gif.gif_id for gif in self.store.users.history(user)]

    def close(self):
        self.consumer.close()
        self.producer.close()
        self.store.database.close()

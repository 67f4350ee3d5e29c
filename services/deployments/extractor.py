"""Takes videos from the inbox, and does the upkeep. A new replica needs no routing."""

from functools import lru_cache, partial

from reelpick.pipelines.download import Downloader
from reelpick.pipelines.editions import Editions
from reelpick.pipelines.extractors import open_extractor
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.ingest import Ingester
from reelpick.pipelines.upkeep import Upkeep
from reelpick.schemas.settings import Settings
from reelpick.services.deployments.replica import FORGET_S, Replica


class Extractor(Replica):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        editions = Editions(self.store, self.device)
        extractors = lru_cache(maxsize=2)(partial(open_extractor, device=self.device))
        (first := extractors(editions.live().description.preset)).load()
        upkeep = Upkeep(self.store, editions)
        downloader = Downloader(self.store, Fetcher(settings.allow), announces=bool(settings.kafka))
        self.background.keep_doing("download", downloader.start_next, 0.05, downloader.abandon.set, niceness=10)
        self._ingester = Ingester(self.store, editions, extractors, announces=bool(settings.kafka))
        at_once = 1 if self.device == "cpu" else first.videos_at_once  # On a CPU, a second would only delay the first.
        for _ in range(at_once):
            self.background.keep_doing("ingest", self._ingest_next, 0.05, niceness=10)
        self.background.keep_doing("users", upkeep.encode_users, 0.25)
        self.background.keep_doing("promotion", upkeep.promote, 0.5)
        self.background.keep_doing("leftovers", upkeep.remove_leftovers, 1)
        self.background.keep_doing("forget", editions.forget_erased, FORGET_S)

    def _ingest_next(self) -> bool:
        """A CUDA error outside the backbone looks like the video's fault, so the GPU is checked after each video."""
        if took_one := self._ingester.process_next():
            self.check_gpu()
        return took_one

    def record_autoscaling_stats(self) -> dict[str, float]:
        return {"backlog": self.store.jobs.backlog()}

    def __del__(self) -> None:
        super().__del__()
        if hasattr(self, "_ingester"):  # Serve also calls this after a start that failed.
            self._ingester.abandon.set()  # A long video goes back to the inbox.
        super().__del__()

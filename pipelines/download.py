"""Copy uploads from their `uri` into the library, apart from processing, so that a silent server holds up no video."""

import threading
from collections import Counter

from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.telemetry import STAGES
from reelpick.pipelines.worker import Check, Worker
from reelpick.schemas.errors import NotFoundError
from reelpick.storage.jobs import Job, Lane
from reelpick.storage.store import Store

# Downloads at once. Each lane has places of its own, so neither retries nor a backfill keep a new upload waiting.
PLACES = {Lane.FIRST_TRY: 16, Lane.RETRY: 4, Lane.BACKFILL: 4}


class Downloader(Worker):
    """Reads the uris of queued uploads, several at a time."""

    def __init__(self, store: Store, fetcher: Fetcher, *, announces: bool = False) -> None:
        super().__init__(store, announces=announces)
        self._fetcher = fetcher
        self._running: dict[threading.Thread, Lane] = {}

    def start_next(self) -> bool:
        """Start a download on a thread of its own. False if none waits in a lane with room. For one thread only."""
        self._running = {thread: lane for thread, lane in self._running.items() if thread.is_alive()}
        taken = Counter(self._running.values())
        job = self._store.jobs.claim_download([lane for lane, places in PLACES.items() if taken[lane] < places])
        if job is None:
            return False
        thread = threading.Thread(target=self.run, args=(job,), name="download", daemon=True)
        self._running[thread] = job.lane
        thread.start()
        return True

    def _work(self, job: Job, check: Check) -> None:
        try:
            with STAGES.labels("fetch").time(), self._store.library.receive() as incoming:
                for chunk in self._fetcher.read(job.video.uri):
                    check()
                    incoming.write(chunk)
                self._store.jobs.attach(job, incoming)
        except NotFoundError:
            if job.video.earlier is None:
                raise
            self._store.jobs.keep_earlier(job)

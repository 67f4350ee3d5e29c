"""The loops that a replica runs for as long as it lives, and its logs."""

import logging
import os
import threading
import time
from collections.abc import Callable

from pythonjsonlogger.json import JsonFormatter

from reelpick.pipelines.telemetry import FAULTS

log = logging.getLogger(__name__)

_FIRST_BACK_OFF_S, _LONGEST_BACK_OFF_S = 0.1, 5.0


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp=True))
    for name, least in (("reelpick", level.upper()), ("kafka", "CRITICAL")):  # Its faults reach us as exceptions.
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(least)


class Background:
    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def keep_doing(
        self,
        name: str,
        step: Callable[[], object],
        idle_s: float = 0.1,
        then: Callable[[], object] | None = None,
        niceness: int = 0,
    ) -> None:
        """Call `step` again at once if it gives true, and otherwise after a pause, which doubles with each fault."""

        def loop() -> None:
            os.nice(niceness)  # On Linux, of this thread and those that it starts.
            faults = FAULTS.labels(name)
            pause_s, back_off_s = 0.0, _FIRST_BACK_OFF_S
            while not self._stopping.wait(pause_s):
                try:
                    pause_s, back_off_s = 0 if step() else idle_s, _FIRST_BACK_OFF_S
                except Exception:
                    faults.inc()
                    log.warning("work will be tried again", extra={"work": name}, exc_info=True)
                    pause_s, back_off_s = back_off_s, min(2 * back_off_s, _LONGEST_BACK_OFF_S)
            if then:
                then()

        self._threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self._threads[-1].start()

    def drain(self, timeout_s: float) -> None:
        """Start no more steps, and wait for those under way."""
        self._stopping.set()
        deadline = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

"""The loops that a replica runs for as long as it lives, and its logs."""

import logging
import os
import threading
import time
from collections.abc import Callable

from pythonjsonlogger.json import JsonFormatter

from reelpick.pipelines.telemetry import FAULTS
from reelpick.schemas.errors import DeviceLostError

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
    """Loops on threads of their own. A fault is tried again, but a lost GPU ends them all."""

    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._fatal: Exception | None = None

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
                except DeviceLostError as error:
                    self.halt(error)
                except Exception:
                    faults.inc()
                    log.warning("work will be tried again", extra={"work": name}, exc_info=True)
                    pause_s, back_off_s = back_off_s, min(2 * back_off_s, _LONGEST_BACK_OFF_S)
            if then:
                then()

        (thread := threading.Thread(target=loop, name=name, daemon=True)).start()
        self._threads.append(thread)

    def halt(self, fatal: Exception) -> None:
        """Take no more work, which other replicas can still do, and fail every later `check`."""
        if self._fatal is None:
            self._fatal = fatal
            log.error("replica takes no more work", extra={"reason": str(fatal)})
        self._stopping.set()

    def check(self) -> None:
        """Raise if a loop has ended for any reason but `drain`."""
        ended = sorted({thread.name for thread in self._threads if not thread.is_alive()})
        if ended and not self._stopping.is_set():
            self.halt(RuntimeError(f"background work has ended: {', '.join(ended)}"))
        if self._fatal:
            raise RuntimeError(str(self._fatal))

    def drain(self, timeout_s: float) -> None:
        """Start no more steps, and wait for those under way."""
        self._stopping.set()
        deadline = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

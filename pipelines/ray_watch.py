"""Notice that Ray has died or hangs, and tell the supervisor. Ray's own calls would only block."""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import Self

import psutil

from reelpick.pipelines.supervisor import RayFaultError, Supervisor, summary_of
from reelpick.schemas.errors import ReelpickError

SILENCE_S = 45.0  # After 60 s without its GCS, Ray ends this process with a message of its own.
_LOOK_EVERY_S = 0.25
_ASK_EVERY_S = 1.0


class RayWatch:
    """A block in which a fault of Ray's ends the attempt. With no supervisor to tell, it does nothing."""

    def __init__(
        self, supervisor: Supervisor | None, name: str, start_s: float, parts: Mapping[str, str] | None = None
    ) -> None:
        """`parts` names the descendants of this process that must stay alive, each with a pattern for its command."""
        self._supervisor, self._name = supervisor, name
        self._patterns, self._processes = dict(parts or {}), dict[str, psutil.Process]()
        self._patience_s, self._silent_s = start_s, 0.0
        self._has_started, self._done = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        if self._supervisor:
            threading.Thread(target=self._look, args=[self._supervisor], daemon=True).start()
            threading.Thread(target=self._ask, args=[self._supervisor], daemon=True).start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        from ray.exceptions import RayError, RayTaskError

        self._done.set()
        if not (self._supervisor and error):
            return
        if death := self.death():  # Whatever was raised followed from it.
            self._supervisor.finish(death)
        if isinstance(error, RayTaskError) and isinstance(error.cause, ReelpickError | OSError):
            raise error.cause
        if isinstance(error, RayFaultError):  # At once, since shutting down a faulty Ray could hang.
            self._supervisor.finish(error)
        if isinstance(error, RayError):
            self._supervisor.finish(RayFaultError(f"{self._name} has failed ({summary_of(error)})"))

    def expect_answers(self) -> None:
        """Call this once `ray.init` has returned."""
        self._patience_s, self._silent_s = SILENCE_S, 0.0
        self._has_started.set()

    def death(self) -> RayFaultError | None:
        """Return the fault that names the first of the parts that has died, if any has."""
        for part in self._patterns:
            if (process := self._processes.get(part)) and not _is_alive(process):
                return RayFaultError(f"{self._name}'s {part} has died")
        return None

    def _look(self, supervisor: Supervisor) -> None:
        # Time is counted in short waits, so that a laptop's sleep or a starved machine is not taken for a hang.
        while not self._done.wait(_LOOK_EVERY_S):
            self._find_parts()
            self._silent_s += _LOOK_EVERY_S
            if (death := self.death()) and not self._done.is_set():
                supervisor.finish(death)
            if self._silent_s > self._patience_s:
                supervisor.finish(RayFaultError(f"{self._name} has not answered for {self._patience_s:g} s"))

    def _ask(self, supervisor: Supervisor) -> None:
        """Ask the GCS about this process's own node, again and again. While the GCS is down, that blocks."""
        self._has_started.wait()
        import ray

        own = ray.get_runtime_context().get_node_id()
        while not self._done.wait(_ASK_EVERY_S):
            with suppress(Exception):  # It counts as silence.
                if not any(node["NodeID"] == own and node["Alive"] for node in ray.nodes()) and not self._done.is_set():
                    supervisor.finish(self.death() or RayFaultError(f"{self._name} has lost this machine's node"))
                self._silent_s = 0.0

    def _find_parts(self) -> None:
        if missing := self._patterns.keys() - self._processes.keys():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    facts = process.as_dict(["name", "cmdline"])  # A process that has died still has its name.
                    command = " ".join([facts["name"], *(facts["cmdline"] or [])[1:3]])
                    found = {part: process for part in missing if re.search(self._patterns[part], command)}
                    self._processes = found | self._processes


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False

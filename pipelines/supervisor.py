"""Run work that uses Ray in a child process, so that it can be stopped or started again at any moment.

A process that has joined Ray can do neither for itself. Ray takes over its signal handlers, some of Ray's calls
block for minutes, and others end the process from native code. So the supervisor never imports Ray. The child
leads a session of its own, which is how every process that it starts is found again, orphans included.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import psutil

from reelpick.schemas.errors import ReelpickError

ATTEMPTS = 3  # In a row, that may end in a fault of Ray's before the supervisor gives up.
STOP_S = 35.0  # Replicas get 30 s to drain, and the files in deploy/ allow 45 s before they kill.
_KILL_S = 5.0  # A process that waits on a dead disk outlives even SIGKILL.
_POLL_S = 0.05
_READY, _STOP = "ready", "stop"
_START = "from reelpick.pipelines.supervisor import run_child; run_child()"


class RayFaultError(Exception):
    """Ray did not start, or a part of it has died. A new start may go better."""


class StoppedError(Exception):
    """A signal stopped the work."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Supervisor:
    """The supervisor, as the child sees it. Any thread may call these methods."""

    def __init__(self, connection: Connection, was_ready: bool) -> None:
        self.was_ready = was_ready  # True if an earlier attempt got as far as `report_ready`.
        self._connection, self._lock = connection, threading.Lock()
        self._clean_up: Callable[[], object] = lambda: None

    def report_ready(self) -> None:
        """The start has succeeded, so earlier faults no longer count towards giving up."""
        self._send(_READY)

    def on_stop(self, clean_up: Callable[[], object]) -> None:
        """Have this called on another thread, within `STOP_S`, when a signal comes and before everything is killed."""
        self._clean_up = clean_up

    def finish(self, outcome: int | Exception) -> NoReturn:
        """Hand over an exit status or an error, and wait to be killed."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        self._send(outcome)
        while True:
            signal.pause()

    def listen(self) -> NoReturn:
        """Act on a request to stop. If the supervisor is killed, end the session in its place."""
        with suppress(EOFError, OSError):
            while self._connection.recv() == _STOP:
                threading.Thread(target=self._stop, daemon=True).start()
        _kill_session(os.getpid())
        os._exit(1)

    def _stop(self) -> NoReturn:
        try:
            self._clean_up()
        except Exception as error:
            self.finish(RayFaultError(summary_of(error)))
        self.finish(0)

    def _send(self, message: object) -> None:
        with self._lock, suppress(OSError):  # The supervisor has died, which `listen` acts on.
            self._connection.send(message)


Work = Callable[[Supervisor], int]


def supervise(work: Work, say: Callable[[str], object]) -> int:
    """Return the exit status of `work`, which must pickle, or raise its error. No process of its is left."""
    faults, was_ready = 0, False
    with _catching_signals() as signals:
        while True:
            with _child(work, was_ready) as (process, connection):
                while (outcome := _next_message(process, connection, signals)) == _READY:
                    faults, was_ready = 0, True
                if signals:
                    _ask_to_stop(connection, say)
            if signals:
                raise StoppedError(signals[0])
            if isinstance(outcome, int):
                return outcome
            assert isinstance(outcome, Exception)
            if not isinstance(outcome, RayFaultError):
                raise outcome
            if (faults := faults + 1) == ATTEMPTS:
                raise RayFaultError(f"{outcome}: giving up after {ATTEMPTS} faults in a row")
            say(f"{outcome}: starting again")


def summary_of(error: BaseException | str) -> str:
    """One line for an error of Ray's. Where its text quotes a traceback, the cause is the line that ends that."""
    text = str(error).strip() or type(error).__name__
    _, quotes, frames = text.rpartition('\n  File "')
    unindented = [line for line in frames.splitlines()[1:] if line[:1].strip()]
    return unindented[0] if quotes and unindented else text.splitlines()[0].rstrip(". ")


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Give the list that SIGINT and SIGTERM are added to as they come."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(each, lambda number, _frame: caught.append(number)) for each in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


@contextmanager
def _child(work: Work, was_ready: bool) -> Iterator[tuple["subprocess.Popen[bytes]", Connection]]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-c", _START, str(theirs.fileno())]
        theirs.set_inheritable(True)
        # The command's own descriptors go to the child too, since an option may name one as /dev/fd/N.
        process = subprocess.Popen(command, close_fds=False, start_new_session=True)
    with Connection(ours.detach()) as connection:
        try:
            with suppress(OSError):  # It has died, which `_next_message` reports.
                connection.send((work, was_ready))
            yield process, connection
        finally:
            process.kill()  # First, or it would report the others' deaths.
            _kill_session(process.pid)
            process.poll()


def _next_message(process: "subprocess.Popen[bytes]", connection: Connection, signals: list[int]) -> object:
    """Wait for what the child sends next. Return None if a signal comes first."""
    while not signals:
        if connection.poll(_POLL_S):
            try:
                return connection.recv()
            except (EOFError, OSError):
                status = process.wait()
                cause = signal.strsignal(-status) if status < 0 else f"status {status}"
                return RayFaultError(f"the process that drives Ray has died ({cause})")
    return None


def _ask_to_stop(connection: Connection, say: Callable[[str], object]) -> None:
    deadline = time.monotonic() + STOP_S
    with suppress(EOFError, OSError):
        connection.send(_STOP)
        while connection.poll(max(deadline - time.monotonic(), 0)):
            if isinstance(outcome := connection.recv(), RayFaultError):
                say(f"stopped without draining: {outcome}")
            if outcome != _READY:
                return
        say(f"stopped without draining: it took over {STOP_S:g} s")


def _kill_session(session: int) -> None:
    """Kill every process of a session but the caller, and wait until they are gone."""
    deadline, is_empty = time.monotonic() + _KILL_S, False
    while not is_empty and time.monotonic() < deadline:
        is_empty = True
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == session and _holds_resources(process := psutil.Process(pid)):
                    process.kill()
                    is_empty = False
        time.sleep(_POLL_S)


def _holds_resources(process: psutil.Process) -> bool:
    """A process shows as a zombie once its first thread has ended, but keeps its ports and locks until the last has."""
    return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1


def run_child() -> NoReturn:
    """The child's side. Errors that the command line reports as one line are sent to it."""
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    work, was_ready = connection.recv()
    supervisor = Supervisor(connection, was_ready)
    threading.Thread(target=supervisor.listen, daemon=True).start()
    from reelpick.storage.database import OUTAGES

    try:
        supervisor.finish(work(supervisor))
    except (RayFaultError, ReelpickError, OSError, *OUTAGES) as error:
        supervisor.finish(error)
    except Exception:
        traceback.print_exc()
        supervisor.finish(1)

"""Run work on a video in a process of its own, so that a decoder that crashes or hangs costs only that video.

Those processes import no torch, and are kept for the next video.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from reelpick.schemas import limits
from reelpick.schemas.errors import DecoderStoppedError, InputError

T = TypeVar("T")

PULSE = threading.Event()  # Set for each packet that is read, decoded or encoded.

_BEAT_EVERY_S = 0.5
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
_START = "from reelpick.media.isolation import serve; serve()"


class _Decoder:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        # It finds the modules that this process does, and none in the working folder.
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path))),
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START], stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment
            )
        self.connection = Connection(ours.detach())
        self.end = weakref.finalize(self, _end, self.process, os.getpid())

    def receive(self, path: Path) -> tuple[str, Any]:
        # Counted in short waits, so that a laptop's sleep or a Ctrl-Z is not taken for a hang.
        if not any(self.connection.poll(_BEAT_EVERY_S) for _ in range(round(limits.MAX_STALL_S / _BEAT_EVERY_S))):
            raise InputError(path, f"the decoder hung on this file for {limits.MAX_STALL_S:g} s")
        try:
            kind, value = self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            if -status in _CRASHES:
                raise InputError(path, f"the decoder crashed on this file ({signal.Signals(-status).name})") from None
            raise DecoderStoppedError(path, f"the decoder was stopped (status {status}), perhaps for memory") from None
        if kind == "error":
            raise value
        return kind, value


_idle: list[_Decoder] = []
os.register_at_fork(after_in_child=_idle.clear)


def start_decoder() -> None:
    """Have one ready for the first video."""
    if not _idle:
        _idle.append(_Decoder())


def stream(work: Callable[..., Iterator[T]], path: Path, *arguments: object) -> Generator[T, None, None]:
    """What `work(path, *arguments)` yields. It is a function of this package, and errors name `path` as given."""
    decoder, is_free = _take(), False
    try:
        with suppress(OSError):  # It has died, which `receive` reports.
            decoder.connection.send((work, Path(os.path.realpath(path)), arguments))
        while not is_free:
            kind, value = decoder.receive(path)
            is_free = kind in ("done", "refused")
            if kind == "item":
                yield value
            elif kind == "refused":
                raise InputError(path, value)
    finally:
        if is_free:
            _idle.append(decoder)
        else:
            decoder.end()


def call(work: Callable[..., T], path: Path, *arguments: object) -> T:
    (result,) = stream(_once, path, work, *arguments)
    return result


def _once(path: Path, work: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    yield work(path, *arguments)


def _take() -> _Decoder:
    with suppress(IndexError):
        while (decoder := _idle.pop()).process.poll() is not None:
            pass
        return decoder
    return _Decoder()


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:  # A fork of the owner leaves it be.
        process.kill()
        process.wait()


def serve() -> None:
    """The decoder's side."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is its parent's to act on.
    with suppress(OSError):  # Short of memory, Linux should end this process before any other.
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection, lock, parent = Connection(0), threading.Lock(), os.getppid()

    def send(kind: str, value: object = None) -> None:
        with lock:
            try:
                connection.send((kind, value))
            except OSError:
                os._exit(0)

    def beat() -> None:
        while os.getppid() == parent:
            if PULSE.is_set():
                PULSE.clear()
                send("beat")
            time.sleep(_BEAT_EVERY_S)
        os._exit(0)

    threading.Thread(target=beat, daemon=True).start()
    import reelpick.media.preview  # noqa: F401  While its parent is still loading a model.

    with suppress(EOFError, OSError):
        while True:
            work, path, arguments = connection.recv()
            send(*_perform(work, path, arguments, send))
    os._exit(0)


def _perform(
    work: Callable[..., Iterator[object]], path: Path, arguments: tuple[object, ...], send: Callable[..., None]
) -> tuple[str, object]:
    try:
        for item in work(path, *arguments):
            send("item", item)
    except InputError as error:
        return "refused", error.cause
    except OSError as error:  # Such as a full disk.
        return "error", OSError(error.errno, error.strerror)
    except MemoryError:
        return "error", DecoderStoppedError(path, "the decoder ran out of memory")
    except Exception as error:
        failure = InputError(path, f"the decoder failed on this file ({type(error).__name__}: {error!s:.200})")
        failure.add_note(traceback.format_exc())
        return "error", failure
    return "done", None

"""Start the service, on a private Ray or on a cluster, and stop it on a signal."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from reelpick.pipelines.local_ray import isolate_ray, local_ray
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.settings import Settings
from reelpick.services.startup import prepare
from reelpick.storage.store import SQLITE, Store

_NAME = "reelpick"


def serve_until_stopped(settings: Settings) -> None:
    settings = settings.with_absolute_paths()
    data = Path(settings.data)
    if settings.ray and not settings.database:
        raise ReelpickError("--ray needs --database and --files, so that every node shares them")
    with _own(data, settings), ExitStack() as stack:
        if not settings.ray:
            _require_free(settings.host, settings.port, "--port")
            _require_free("127.0.0.1", settings.dashboard_port, "--dashboard-port")
        access = prepare(settings)
        if not settings.ray:
            isolate_ray(data / "ray")
        from ray import serve

        from reelpick.services.application import QUIET, bind

        stack.enter_context(_attached(settings.ray) if settings.ray else local_ray(settings.dashboard_port))
        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        serve.start(http_options={"host": settings.host, "port": settings.port}, logging_config=QUIET)
        serve.run(bind(settings, access), name=_NAME)
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        _await_options(settings, stop)
        _announce(settings, data)
        stop.wait()
        serve.delete(_NAME)  # Which waits for the replicas to drain.


@contextmanager
def _attached(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise ReelpickError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _own(data: Path, settings: Settings) -> Iterator[None]:
    lock = FileLock(data / "lock")
    try:
        data.mkdir(0o700, parents=True, exist_ok=True)
        if not (settings.files or (data / SQLITE).exists()) and (data / "videos").exists():
            raise InputError(data, "holds `videos` but no reelpick database: choose another --data")
        lock.acquire(timeout=1)
    except Timeout as error:
        raise InputError(data, "another reelpick service is using this data folder") from error
    except OSError as error:
        raise InputError(data, str(error.strerror).lower()) from error
    try:
        yield
    finally:
        lock.release()


def _require_free(host: str, port: int, option: str) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise ReelpickError(f"cannot listen on {host}:{port} ({error.strerror}): choose another {option}") from error


def _await_options(settings: Settings, stop: threading.Event) -> None:
    """It is not ready, as its options describe it, while the model from before still answers."""
    store = Store(settings)
    with closing(store.database):
        if (settings.model or settings.category_model or settings.preset or settings.backbone) and (
            candidate := store.registry.pointers().candidate
        ):
            print(f"answering with the earlier model until {store.registry.describe(candidate).version} is built")
            while not stop.wait(0.2) and store.registry.pointers().candidate == candidate:
                pass


def _announce(settings: Settings, data: Path) -> None:
    token = "REELPICK_TOKEN" if os.environ.get("REELPICK_TOKEN") else data / "token"
    lines = [f"reelpick is ready at http://{settings.host}:{settings.port} (API at /docs, token in {token})"]
    if settings.dashboard_port and not settings.ray:
        lines.append(
            f"Ray's dashboard: http://127.0.0.1:{settings.dashboard_port} (token in {data}/ray/.ray/auth_token)"
        )
    print("\n".join(lines), flush=True)

"""Start the service, on a private Ray or on a cluster, and keep it until its supervisor stops it."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from reelpick.pipelines.local_ray import isolate_ray, local_ray
from reelpick.pipelines.ray_watch import SILENCE_S, RayWatch
from reelpick.pipelines.supervisor import RayFaultError, Supervisor, summary_of
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.startup import prepare
from reelpick.storage.store import SQLITE, Store

_NAME = "reelpick"
_POLL_S, _RECONNECT_S = 0.2, 1.0


def serve_until_stopped(settings: Settings, supervisor: Supervisor) -> NoReturn:
    settings = settings.with_absolute_paths()
    data = Path(settings.data)
    if settings.ray and not settings.database:
        raise ReelpickError("--ray needs --database and --files, so that every node shares them")
    with _own(data, settings):
        if not settings.ray:
            _require_free(settings.host, settings.port, "--port")
            _require_free("127.0.0.1", settings.dashboard_port, "--dashboard-port")
        # After a fault the service comes back as it was, whatever has happened to the folder of `--model` since.
        access = prepare(settings, adopts_model=not supervisor.was_ready)
        if settings.ray:
            cluster = _attached(settings.ray, supervisor)
        else:
            isolate_ray(data / "ray")
            cluster = local_ray(settings.dashboard_port, serves=True, supervisor=supervisor)
        with cluster:
            try:
                _deploy(settings, access, supervisor)
            except TimeoutError as error:
                raise RayFaultError(f"Ray Serve did not start ({summary_of(error)})") from error
            supervisor.report_ready()
            _await_options(settings)
            _announce(settings, data)
            while True:
                signal.pause()


def _deploy(settings: Settings, access: Access, supervisor: Supervisor) -> None:
    """Return once the application answers. From then on, a stop drains its replicas."""
    from ray import serve

    from reelpick.services.application import QUIET, bind, require_gpus

    if not settings.ray:
        require_gpus(settings)
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    serve.start(http_options={"host": settings.host, "port": settings.port}, logging_config=QUIET)
    application, deployed = bind(settings, access), threading.Event()
    remove = partial(_remove, deployed)
    if settings.ray:  # The cluster outlives this process, so even an application that is only starting must go.
        supervisor.on_stop(remove)
    try:
        serve.run(application, name=_NAME)
    except RuntimeError as error:  # Serve has already tried each replica several times.
        reason = _why_not_deployed() or summary_of(error)
        serve.delete(_NAME)
        raise ReelpickError(reason) from error
    deployed.set()
    supervisor.on_stop(remove)


def _why_not_deployed() -> str | None:
    """Name a deployment whose replicas cannot start, and the cause, which Serve's own error leaves out."""
    from ray import serve

    application = serve.status().applications.get(_NAME)
    for name, deployment in application.deployments.items() if application else ():
        if deployment.status == "DEPLOY_FAILED":
            return f"the {name} cannot start: {summary_of(deployment.message)}"
    return None


def _remove(deployed: threading.Event) -> None:
    """Drain the replicas and remove the application, which another thread may be about to submit."""
    from ray import serve

    while not (deployed.is_set() or _NAME in serve.status().applications):
        time.sleep(_POLL_S)
    serve.delete(_NAME)


@contextmanager
def _attached(address: str, supervisor: Supervisor) -> Iterator[None]:
    import ray

    with RayWatch(supervisor, f"the Ray cluster at {address}", start_s=SILENCE_S) as watch:
        try:
            _await_head(address)
            ray.init(address=address, logging_level=logging.ERROR)
        except Exception as error:  # Such as a wrong token or another version. Ray has no class for most of them.
            raise ReelpickError(f"cannot join the Ray cluster at {address}: {summary_of(error)}") from error
        watch.expect_answers()
        yield


def _await_head(address: str) -> None:
    """Wait until the head's port is open. `ray.init` would wait too, but it logs each try from native code."""
    head = urlsplit(address if "://" in address else f"//{address}")
    while head.port:  # `auto` has none.
        with suppress(OSError), socket.create_connection((head.hostname, head.port)):
            return
        time.sleep(_RECONNECT_S)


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


def _await_options(settings: Settings) -> None:
    """It is not ready, as its options describe it, while the model from before still answers."""
    store = Store(settings)
    with closing(store.database):
        if (settings.model or settings.category_model or settings.preset or settings.backbone) and (
            candidate := store.registry.pointers().candidate
        ):
            print(f"answering with the earlier model until {store.registry.describe(candidate).version} is built")
            while store.registry.pointers().candidate == candidate:
                time.sleep(_POLL_S)


def _announce(settings: Settings, data: Path) -> None:
    token = "REELPICK_TOKEN" if os.environ.get("REELPICK_TOKEN") else data / "token"
    lines = [f"reelpick is ready at http://{settings.host}:{settings.port} (API at /docs, token in {token})"]
    if settings.dashboard_port and not settings.ray:
        ray_token = "RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else os.environ["RAY_AUTH_TOKEN_PATH"]
        lines.append(f"Ray's dashboard: http://127.0.0.1:{settings.dashboard_port} (token in {ray_token})")
    print("\n".join(lines), flush=True)

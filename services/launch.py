"""Start the embedded service, and stop it on a signal."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from reelpick.pipelines.extractors import locate, open_extractor
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.local_ray import isolate_ray, local_ray
from reelpick.pipelines.scorer import Scorer, load_category_models, preset_for
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.presets import IMPORTED
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.storage.store import Store


def serve_until_stopped(settings: Settings) -> None:
    # Whatever can be wrong with the settings is found here, where it can be one line, before Ray starts.
    data = Path(settings.data).resolve()
    roots = tuple(root if "://" in root else os.path.abspath(root) for root in settings.allow)
    Fetcher(roots)
    preset = preset_for(settings.model, settings.preset, settings.backbone)
    with _own(data):
        _require_free(settings.host, settings.port, "--port")
        _require_free("127.0.0.1", settings.dashboard_port, "--dashboard-port")
        preset = locate(preset)
        if preset.backbone == IMPORTED:
            raise ReelpickError("the service extracts features from videos, so cannot use imported ones")
        model = settings.model and os.path.abspath(settings.model)
        pairs = (entry.partition("=") for entry in settings.category_model)
        categories = tuple(f"{name}={folder and os.path.abspath(folder)}" for name, _, folder in pairs)
        settings = replace(settings, data=str(data), allow=roots, model=model, category_model=categories)
        spec = open_extractor(preset, "cpu").spec
        load_category_models(settings.category_model, spec)
        store, access = Store(data), Access.load(data)
        store.prepare(spec.extractor, Scorer.load(settings.model, spec).version)
        store.database.close()

        isolate_ray(data / "ray")
        from ray import serve

        from reelpick.services.deployments import build_application

        with local_ray(settings.dashboard_port):
            logging.getLogger("ray.serve").setLevel(logging.WARNING)
            quiet = {"log_level": "WARNING", "enable_access_log": False}
            serve.start(http_options={"host": settings.host, "port": settings.port}, logging_config=quiet)
            serve.run(build_application(settings, access, preset, spec), name="reelpick")
            stop = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stop.set())
            _announce(settings, data)
            stop.wait()
            serve.shutdown()


@contextmanager
def _own(data: Path) -> Iterator[None]:
    lock = FileLock(data / "lock")
    try:
        data.mkdir(0o700, parents=True, exist_ok=True)
        # Start-up clears some of the folder's own subfolders, so it must not be anyone else's.
        if not (data / "reelpick.sqlite").exists() and any((data / name).exists() for name in ("videos", "incoming")):
            raise InputError(data, "holds `videos` or `incoming` but no reelpick database: choose another --data")
        lock.acquire(timeout=1)
    except Timeout as error:
        raise InputError(data, "another reelpick service is using this data folder") from error
    except OSError as error:
        raise InputError(data, str(error.strerror).lower()) from error
    try:
        (data / "reelpick.sqlite").touch(0o600)
        yield
    finally:
        lock.release()


def _require_free(host: str, port: int, option: str) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise ReelpickError(f"cannot listen on {host}:{port} ({error.strerror}): choose another {option}") from error


def _announce(settings: Settings, data: Path) -> None:
    token = "REELPICK_TOKEN" if os.environ.get("REELPICK_TOKEN") else data / "token"
    lines = [f"reelpick is ready at http://{settings.host}:{settings.port} (API at /docs, token in {token})"]
    if settings.dashboard_port:
        lines.append(
            f"Ray's dashboard: http://127.0.0.1:{settings.dashboard_port} (token in {data}/ray/.ray/auth_token)"
        )
    print("\n".join(lines), flush=True)

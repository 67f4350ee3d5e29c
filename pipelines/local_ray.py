"""A private Ray on this machine that contacts nothing outside it."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reelpick.storage.files import write_whole

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Without this Ray opens a socket to a public address to find its own, and then listens on that.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # Guards the dashboard and Ray's own ports.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run` Ray would copy the working folder and install it.
    "GLOO_SOCKET_IFNAME": "lo",  # Or training workers look up this machine's name to find each other.
    "HF_HUB_OFFLINE": "1",  # Whoever starts or promotes a model has downloaded its backbone.
}
_AT_HOME = {
    "AWS_CONFIG_FILE": ".aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
    "PGPASSFILE": ".pgpass",
}


def isolate_ray(home: Path) -> None:
    """Call this before Ray is imported: it reads some of these settings then."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its network settings were made")
    home.mkdir(0o700, exist_ok=True)
    # Even with usage statistics off, Ray asks cloud metadata addresses unless this file is in its home.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    if not (token := home / ".ray" / "auth_token").exists():  # Ray would make one, and log that it had.
        token.parent.mkdir(0o700, exist_ok=True)
        write_whole(token, secrets.token_hex(32).encode(), mode=0o600)
    if "PYTHONUSERBASE" not in os.environ:  # So that replicas still find what `pip install --user` put there.
        import site

        os.environ["PYTHONUSERBASE"] = site.getuserbase()
    # And what else they would look for in the real home folder.
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    for variable, name in _AT_HOME.items():
        os.environ.setdefault(variable, str(Path.home() / name))
    os.environ.setdefault("RAY_worker_niceness", "0")  # Or any other program goes before a viewer's request.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # Nothing drains this machine.
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Ray warns of its own code.
    os.environ.update(_QUIET, HOME=str(home))


@contextmanager
def local_ray(dashboard_port: int, *, show_logs: bool = True) -> Iterator[None]:
    import ray

    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=dashboard_port > 0,
        dashboard_port=dashboard_port or None,
        object_store_memory=2**28,  # Only small messages pass through it.
        logging_level=logging.WARNING,
        log_to_driver=show_logs,
    )
    try:
        yield
    finally:
        ray.shutdown()

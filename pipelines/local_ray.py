"""A private Ray on this machine that contacts nothing outside it."""

import inspect
import logging
import os
import secrets
import site
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from reelpick.pipelines.ray_watch import RayWatch
from reelpick.pipelines.supervisor import RayFaultError, Supervisor, summary_of
from reelpick.storage.files import write_whole

_START_S = 300  # For what takes 3 s on an idle machine. A part that dies is noticed without waiting for it.
_POLL_S = 0.1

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
_DEFAULTS = {
    "RAY_worker_niceness": "0",  # Or any other program goes before a viewer's request.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # Nothing drains this machine.
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Ray warns of its own code.
    # Ray gives each of these steps of its start from 5 to 60 s, which a busy machine can need.
    "RAY_gcs_server_port_wait_time_s": str(_START_S),
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": str(_START_S),
    "RAY_raylet_start_wait_time_s": str(_START_S),
    "RAY_raylet_client_num_connect_attempts": str(_START_S),  # One a second.
    "RAY_agent_register_timeout_ms": str(1000 * _START_S),
    "RAY_worker_register_timeout_seconds": str(_START_S),
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(_START_S),
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(_START_S),
}
# The parts that Ray cannot do without and does not start again, by their commands. The agents end with the raylet.
_VITAL_PARTS = {
    "GCS": r"^gcs_server",
    "raylet": r"^raylet",
    "dashboard agent": r"^ray::DashboardA|/dashboard/agent\.py",
    "runtime environment agent": r"^ray::RuntimeEnv|/runtime_env/agent/main\.py",
}
_AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port", "runtime_env_agent_port")


def isolate_ray(folder: Path) -> None:
    """Call this before Ray is imported: it reads some of these settings then. Its token is kept in `folder`."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray was imported before its network settings were made")
    folder.mkdir(0o700, exist_ok=True)
    if not (token := folder / ".ray" / "auth_token").exists():  # Ray would make one in the user's home.
        token.parent.mkdir(0o700, exist_ok=True)
        write_whole(token, secrets.token_hex(32).encode(), mode=0o600)
    os.environ.update(_DEFAULTS | {"RAY_AUTH_TOKEN_PATH": str(token)} | dict(os.environ) | _QUIET)


@contextmanager
def local_ray(
    dashboard_port: int, *, show_logs: bool = True, serves: bool = False, supervisor: Supervisor | None = None
) -> Iterator[None]:
    """Run Ray for the length of the block. If a part of it dies or hangs, the supervisor is told."""
    import ray

    parts = _VITAL_PARTS.copy()
    if serves:  # Serve would take half a minute, and three tracebacks, to replace it.
        parts["HTTP proxy"] = r"^ray::ProxyActor"
    if show_logs:
        parts["log monitor"] = r"/log_monitor\.py"
    if dashboard_port:
        parts["dashboard"] = r"/dashboard/dashboard\.py"
    watch = RayWatch(supervisor, "Ray", _START_S, parts)
    with ExitStack() as stack:
        stack.enter_context(_own_home_for_the_dashboard())
        stack.enter_context(_patience_with_the_raylet())
        stack.enter_context(_silence_after_a_death(watch))
        stack.callback(ray.shutdown)
        stack.enter_context(watch)  # Last, so that it has ended before Ray is shut down.
        try:
            ray.init(
                address="local",
                _node_ip_address="127.0.0.1",
                include_dashboard=dashboard_port > 0,
                dashboard_port=dashboard_port or None,
                object_store_memory=2**28,  # Only small messages pass through it.
                logging_level=logging.WARNING,
                log_to_driver=show_logs,
            )
        except Exception as error:  # Ray raises a plain Exception for several of its time-outs.
            raise RayFaultError(f"Ray did not start ({summary_of(error)})") from error
        watch.expect_answers()
        yield


@contextmanager
def _silence_after_a_death(watch: RayWatch) -> Iterator[None]:
    """When one part dies, the others have pages of logs printed here. The supervisor says it in one line."""
    from ray._private import worker

    show = worker.print_to_stdstream

    def show_while_whole(*arguments: Any, **options: Any) -> None:
        if not watch.death():
            show(*arguments, **options)

    with patch.object(worker, "print_to_stdstream", show_while_whole):
        yield


@contextmanager
def _own_home_for_the_dashboard() -> Iterator[None]:
    """Even with usage statistics off, Ray asks cloud metadata addresses unless a cluster's config is in its home.

    Only the dashboard's process does that, and it runs even where there is no dashboard. So it alone gets another
    home, and replicas and workers keep the user's, where libraries look for certificates, passwords and caches.
    """
    from ray._private import services

    start = services.start_api_server

    def start_in_own_home(*arguments: Any, **options: Any) -> Any:
        session = _by_name(start, arguments, options)["session_dir"]
        (home := Path(session, "home")).mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):  # For `pip install --user`.
            return start(*arguments, **options)

    with patch.object(services, "start_api_server", start_in_own_home):
        yield


@contextmanager
def _patience_with_the_raylet() -> Iterator[None]:
    """Lift the two limits of Ray's start that have no setting.

    The raylet aborts if its agents take over 15 s to choose their ports, so it is given ports. `ray.init` fails if
    the raylet takes over 30 s to register, so it is kept waiting.
    """
    from ray._private import services
    from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port

    get_node, start_raylet = services.get_node, services.start_raylet

    def start_raylet_with_ports(*arguments: Any, **options: Any) -> Any:
        given = _by_name(start_raylet, arguments, options) | ports
        # This one does not reach the raylet as an option, but as a file that the agent would write.
        port = ports["dashboard_agent_listen_port"]
        persist_port(given["session_dir"], given["node_id"], DASHBOARD_AGENT_LISTEN_PORT_NAME, port)
        return start_raylet(**given)

    def get_node_once_registered(*arguments: Any) -> Any:
        deadline = time.monotonic() + _START_S
        while time.monotonic() < deadline:
            with suppress(RuntimeError):
                return get_node(*arguments)
            time.sleep(_POLL_S)
        return get_node(*arguments)

    with ExitStack() as stack:
        ports = {name: stack.enter_context(_reserved_port()) for name in _AGENT_PORTS}
        stack.enter_context(patch.object(services, "start_raylet", start_raylet_with_ports))
        stack.enter_context(patch.object(services, "get_node", get_node_once_registered))
        yield


def _by_name(function: Callable[..., object], arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call by their parameters' names."""
    return inspect.signature(function).bind(*arguments, **options).arguments


@contextmanager
def _reserved_port() -> Iterator[int]:
    """Give a port that a server may listen on, but that the kernel hands to no one else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]

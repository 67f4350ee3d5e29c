"""The real service, as a process of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(probe, timeout_s=300, pause_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause_s)
    return value


def command_of(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def kill_family(pid):
    """A process that we started, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        eventually(lambda: not any(map(is_alive, family)))


def in_session(session):
    """The living processes of a session that we started. Unlike a family, it includes orphans."""
    found = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError):
            found += [process] if os.getsid(process.pid) == session and is_alive(process) else []
    return found


def kill_session(session):
    while members := in_session(session):
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Running:
    def __init__(self, data, *options, port=None, environment=None, wrapper=(), stderr=None):
        self.data, self.port = data, port or free_port()
        command = [*wrapper, sys.executable, "-m", "reelpick.cli", "serve", f"--data={data}", f"--port={self.port}"]
        self.process = subprocess.Popen(
            [*command, "--dashboard-port=0", "--log-level=warning", *options],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            env=os.environ | (environment or {}),
        )
        assert any("is ready" in line for line in self.process.stdout), "the service did not start"
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {(data / 'token').read_text().strip()}"}
        self.api = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self.api.close()
        family = self.family()
        for process in family:
            if "reelpick.cli" in command_of(process)[:3]:
                process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=40)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def family(self):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def replicas(self, deployment):
        return [p for p in self.family() if f"ServeReplica:reelpick:{deployment}" in " ".join(command_of(p))]

    def upload(self, video, path, **labels):
        assert self.api.put(f"/v1/videos/{video}", content=path.read_bytes(), params=labels).status_code == 202

    def status(self, video):
        return self.api.get(f"/v1/videos/{video}").json()["status"]

    def settled(self, video):
        eventually(lambda: self.status(video) in ("ready", "failed"))
        return self.api.get(f"/v1/videos/{video}").json()

    def cut(self, user, gif, video, start_s, end_s, **more):
        span = {"video_id": video, "start_s": start_s, "end_s": end_s, **more}
        return self.api.put(f"/v1/users/{user}/gifs/{gif}", json=span).raise_for_status().json()

    def highlights(self, user, video, **options):
        return self.api.get(f"/v1/users/{user}/videos/{video}/highlights", params=options).raise_for_status().json()

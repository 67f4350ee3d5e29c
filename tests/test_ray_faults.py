"""`serve` and `train` while their private Ray dies, is slow, or is stopped half-way through its start."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from footage import CLIPS, require
from habits import BACKBONE, simulate
from huggingface_hub.constants import HF_HOME
from running import Running, command_of, eventually, free_port, in_session, is_alive, kill_family
from servers import Postgres


class PostgresWithTls(Postgres):
    def set_up(self):
        command = super().set_up()
        files = ["-keyout", "data/server.key", "-out", "data/server.crt"]
        self.run(require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", *files)
        return [*command, "-c", "ssl=on"]


def part_of(pid, name):
    """Wait for a process under this one whose program or script has this name."""

    def found():
        family = psutil.Process(pid).children(recursive=True)
        return next(
            (each for each in family if any(word.strip().endswith(name) for word in command_of(each)[:3])), None
        )

    return eventually(found, pause_s=0.02)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """It can reach its database and its backbone only through files in the user's home."""
    home = tmp_path_factory.mktemp("home")
    with PostgresWithTls() as postgres, (home / "errors").open("w") as errors:
        for name in (".postgresql", ".cache"):
            (home / name).mkdir()
        shutil.copy(postgres.folder / "data" / "server.crt", home / ".postgresql" / "root.crt")
        (home / ".pg_service.conf").write_text("[ours]\nsslmode=verify-ca\n")
        (home / ".cache" / "huggingface").symlink_to(HF_HOME)
        options = [f"--database={postgres.new_database()}?service=ours", f"--files={home}/files", "--preset=fast"]
        with Running(home / "data", *options, environment={"HOME": str(home)}, stderr=errors) as running:
            running.errors = home / "errors"
            running.upload("before", CLIPS["car"])
            yield running


def test_replicas_find_what_is_in_the_users_home(service):
    assert service.settled("before")["status"] == "ready"


@pytest.mark.parametrize(("name", "part"), [("raylet", "raylet"), ("ProxyActor", "HTTP proxy")])
def test_serve_says_what_died_and_comes_back(service, name, part):
    earlier, said = service.family()[1:], service.errors.read_text()
    part_of(service.process.pid, name).kill()
    assert "is ready" in service.process.stdout.readline()
    service.upload(name, CLIPS["car"])
    assert [service.settled(video)["status"] for video in ("before", name)] == ["ready", "ready"]
    assert service.errors.read_text().removeprefix(said) == f"reelpick: Ray's {part} has died: starting again\n"
    assert not any(map(is_alive, earlier))


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "reelpick.cli", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_family(process.pid)


def serving(folder, *more):
    return started("serve", f"--data={folder}", f"--port={free_port()}", "--dashboard-port=0", "--preset=fast", *more)


def stop_at(process, name, number):
    """Return the exit status, what went to standard error, and the processes that are left."""
    session = os.getsid(part_of(process.pid, name).pid)
    process.send_signal(number)
    errors = process.communicate(timeout=60)[1]
    return process.returncode, errors, in_session(session)


@pytest.mark.parametrize(("name", "number"), [("gcs_server", signal.SIGINT), ("ServeController", signal.SIGTERM)])
def test_a_signal_during_the_start_ends_serve_quietly(tmp_path, name, number):
    with serving(tmp_path) as process:
        assert stop_at(process, name, number) == (0, "", [])


def test_serve_waits_for_an_agent_that_is_slower_than_ray_allows(tmp_path):
    with serving(tmp_path) as process:
        (agent := part_of(process.pid, "dashboard/agent.py")).suspend()
        time.sleep(16)  # The raylet would give it 15 s.
        agent.resume()
        assert "is ready" in process.stdout.readline()
        assert is_alive(agent)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a GPU")
def test_a_share_of_a_gpu_that_is_not_there_is_one_line(tmp_path):
    with serving(tmp_path, "--detector-gpus=0.5") as process:
        (line,) = process.communicate(timeout=300)[1].splitlines()
    assert (process.returncode, "has 0 GPUs" in line) == (2, True)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    simulate(folder := tmp_path_factory.mktemp("habits"))
    return ["train", folder / "training.csv", "--videos", folder / "videos", "--backbone", BACKBONE, "--epochs=1"]


def test_train_says_what_died_and_starts_again(training, tmp_path):
    with started(*training, "--out", tmp_path) as process:
        part_of(process.pid, "ray::DashboardAgent").kill()
        output, errors = process.communicate(timeout=300)
    assert (process.returncode, "validation mAP" in output) == (0, True)
    # The raylet ends with its agent, so on a busy machine either may be seen dead first.
    assert errors in [f"reelpick: Ray's {part} has died: starting again\n" for part in ("dashboard agent", "raylet")]


def test_a_signal_ends_train_and_leaves_none_of_the_users_data(training, tmp_path):
    with started(*training, "--out", tmp_path) as process:
        assert stop_at(process, "raylet", signal.SIGTERM) == (143, "", [])
    assert list(tmp_path.iterdir()) == []

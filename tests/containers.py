"""Simulated containers: the commands and variables of the files in deploy/, run as plain processes on loopback.

Nothing of the tests' own environment gets in, so a file that lacks something fails here as it would in production.
"""

import json
import os
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import yaml
from huggingface_hub.constants import HF_HOME
from running import eventually, kill_session

from reelpick.storage.files import write_whole

DEPLOY = Path(__file__).parents[1] / "deploy"
# All that is added. Without them Ray would look for its address on another interface, and the hub might be asked.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HF_HUB_OFFLINE": "1"}
# The `ray` command of a machine whose address is loopback's. With the first of those variables it joins no cluster.
_RAY = f"""#!{sys.executable}
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
ray_constants.ENABLE_RAY_CLUSTER = True
sys.exit(main())
"""


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def instructions(target):
    """Those of the Dockerfile that build a target, its parents' first, each as a word and the rest."""
    stages = {}
    for line in (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, []))
        elif word.isupper():
            stage.append((word, rest))
    return stages[target]


def variables_of(target):
    pairs = [pair for word, rest in instructions(target) if word == "ENV" for pair in shlex.split(rest)]
    return dict(pair.split("=", 1) for pair in pairs)


class Image:
    """A target of the Dockerfile. This environment stands for its packages, and `folder` for its disk."""

    def __init__(self, target, folder):
        self.folder, self._target = folder, target
        (folder / "home").mkdir(parents=True)
        (folder / "bin").mkdir()
        write_whole(folder / "bin" / "ray", _RAY.encode(), mode=0o700)
        last = dict(instructions(target))
        self.command, self.working = json.loads(last["CMD"]), Path(self._local(last["WORKDIR"]))
        self.working.mkdir()
        script = last["RUN"].replace("/src/deploy", str(DEPLOY))  # The one step that installs nothing.
        subprocess.run(["sh", "-c", script], env=self.environment({}), cwd=self.working, check=True)

    def environment(self, variables):
        """The image's variables with a container's over them."""
        given = {name: self._local(str(value)) for name, value in (variables_of(self._target) | variables).items()}
        path = f"{self.folder}/bin:{Path(sys.executable).parent}:{os.defpath}"
        installed = {"PATH": path, "HOME": str(self.folder / "home")}
        return installed | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")} | ON_LOOPBACK | given

    def run(self, command, variables):
        """Run a command to its end."""
        options = {"capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, env=self.environment(variables), cwd=self.working, **options)

    def _local(self, value):
        if value.startswith(("/data", "/uploads")):
            return f"{self.folder}{value}"
        return {"/opt/models": HF_HOME, "0.0.0.0": "127.0.0.1"}.get(value, value)


class Container:
    def __init__(self, image, command, variables):
        self.image, self.command, self.variables = image, command, variables
        self.process, self.log = None, image.folder / f"{uuid.uuid4().hex}.log"

    def start(self):
        with self.log.open("a") as log:
            options = {"cwd": self.image.working, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(self.command, env=self.image.environment(self.variables), **options)

    def is_running(self):
        return self.process.poll() is None

    def await_line(self, words):
        eventually(lambda: words in self.log.read_text() or not self.is_running(), 240)
        assert self.is_running(), self.log.read_text()[-3000:]

    def stop(self, grace_s):
        """Return its exit status."""
        self.process.terminate()
        return self.process.wait(grace_s)

    def kill(self):
        if self.process:
            kill_session(self.process.pid)
            self.process.wait()

"""A Ray cluster of three nodes on loopback. The workers have pretend GPUs."""

import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import yaml
from running import command_of, eventually, free_port, is_alive, kill_family

# Each program is started through this, so that Ray asks nothing of the outside.
_ISOLATED = """import os, sys, pathlib
from reelpick.pipelines.local_ray import isolate_ray
isolate_ray(pathlib.Path(sys.argv[1]))
os.execv(sys.argv[2], sys.argv[2:])"""
_IMPATIENT = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "3"}


class Cluster:
    def __init__(self, folder, variables):
        self.folder, self.port, self.address = folder, free_port(), f"127.0.0.1:{free_port()}"
        token, self.dashboard_url = secrets.token_hex(16), f"http://127.0.0.1:{free_port()}"
        self.environment = os.environ | _IMPATIENT | variables | {"RAY_AUTH_TOKEN": token, "REELPICK_TOKEN": token}
        options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": 60, "trust_env": False}
        self.dashboard = httpx.Client(base_url=self.dashboard_url, **options)
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", **options)

    def __enter__(self):
        ports = [self.address.rpartition(":")[2], self.dashboard.base_url.port]
        (own := self.folder / "working").mkdir()
        command = self.command("python", __file__, *ports)
        self.process = subprocess.Popen(command, env=self.environment, cwd=own, stdout=subprocess.PIPE, text=True)
        started = next(line for line in self.process.stdout if line.startswith("raylets"))
        self.nodes = [psutil.Process(int(pid)) for pid in started.split()[1:]]
        return self

    def __exit__(self, *_error):
        kill_family(self.process.pid)
        self.process.communicate()

    def command(self, program, *arguments):
        path = Path(sys.executable).with_name(program)
        return [sys.executable, "-c", _ISOLATED, self.folder / "home", path, *map(str, arguments)]

    def config(self):
        """deploy/serve.yaml, but on loopback, where one machine has room for one proxy."""
        config = yaml.safe_load((Path(__file__).parents[1] / "deploy" / "serve.yaml").read_text())
        config["applications"][0]["deployments"][1]["max_replicas_per_node"] = 1  # Detectors, or they may share one.
        return config | {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": self.port}}

    def application(self):
        return self.dashboard.get("/api/serve/applications/").raise_for_status().json()["applications"].get("reelpick")

    def replicas(self, deployment):
        found = self.application()["deployments"].get(deployment, {"replicas": []})["replicas"]
        return [replica for replica in found if replica["state"] == "RUNNING" and psutil.pid_exists(replica["pid"])]

    def wait_for(self, **counts):
        def there():
            application = self.application()
            assert application["status"] != "DEPLOY_FAILED", application["message"]
            return all(len(self.replicas(name)) == count for name, count in counts.items())

        eventually(there, 240, 0.5)

    def processes(self, deployment="", nodes=None):
        family = [child for node in filter(is_alive, nodes or self.nodes) for child in node.children(recursive=True)]
        return [child for child in family if f"ServeReplica:reelpick:{deployment}" in " ".join(command_of(child))]


def run_nodes(port, dashboard_port):
    import ray.cluster_utils

    cluster, common = ray.cluster_utils.Cluster(), {"node_ip_address": "127.0.0.1", "num_cpus": 1}
    head = {"gcs_server_port": port, "dashboard_port": dashboard_port, "include_dashboard": True}
    nodes = [cluster.add_node(**common, **head), *(cluster.add_node(**common, num_gpus=1) for _ in range(2))]
    print("raylets", *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
    signal.pause()


if __name__ == "__main__":
    run_nodes(*map(int, sys.argv[1:]))

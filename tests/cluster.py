"""deploy/rayservice.yaml as a head and two workers on loopback. The workers have pretend GPUs.

KubeRay is simulated: commands, variables and probes are derived as its `controllers/ray/common/pod.go` does in
1.5.1. Ports and addresses are changed, since the pods share one interface. The autoscaler needs Kubernetes.
"""

import secrets
import tempfile
from contextlib import suppress

import httpx
import psutil
from containers import Container, Image, read_yaml
from running import command_of, eventually, free_port

_FOR_A_RAY_SERVICE = {
    "RAY_timeout_ms_task_wait_for_death_info": "0",
    "RAY_gcs_server_request_timeout_seconds": "5",
    "RAY_SERVE_KV_TIMEOUT_S": "5",
    "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
    "RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE": "1",
}
_PROBE = "wget --tries 1 -T 2 -q -O- http://localhost:{}/{} | grep success"


class Pod(Container):
    def __init__(self, cluster, group, own_options):
        (container,) = group["template"]["spec"]["containers"]
        limits, agent_port = container["resources"]["limits"], free_port()
        options = {"num-cpus": limits["cpu"], "memory": int(limits["memory"].removesuffix("Gi")) << 30}
        options |= {"num-gpus": limits["nvidia.com/gpu"]} if "nvidia.com/gpu" in limits else {}
        options |= group["rayStartParams"] | own_options | {"block": True}
        options |= {"metrics-export-port": free_port(), "dashboard-agent-listen-port": agent_port}
        options |= {"min-worker-port": 0, "max-worker-port": 0}
        flags = [f"--{name}={value}".removesuffix("=True") for name, value in options.items() if value is not False]
        # The container that waits for the head is given `env`, but not `envFrom`.
        self.own_variables = {each["name"]: each["value"] for each in container.get("env", [])} | cluster.ray_token
        variables = {}
        for source in container["envFrom"]:
            variables |= cluster.secrets[source["secretRef"]["name"]]
        variables |= _FOR_A_RAY_SERVICE | {"RAY_ADDRESS": cluster.address} | self.own_variables
        command = ["/bin/bash", "-c", "--", f"ulimit -n 65536; ray start {' '.join(flags)}"]
        super().__init__(cluster.image(container["image"]), command, variables)
        self._disks = cluster.disks.name
        self.probes = [_PROBE.format(agent_port, "api/local_raylet_healthz")]

    def start(self):
        self.variables["RAY_TMPDIR"] = tempfile.mkdtemp(prefix="", dir=self._disks)  # A new pod has an empty /tmp.
        super().start()

    def is_ready(self):
        assert self.is_running(), self.log.read_text()[-3000:]
        return self.image.run(["bash", "-c", " && ".join(self.probes)], self.variables).returncode == 0

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []


class Cluster:
    def __init__(self, folder, variables):
        """`variables` go into the secret that the operator is told to create."""
        self.folder, self.port, self._images = folder, free_port(), {}
        self.disks = tempfile.TemporaryDirectory(prefix="", dir="/tmp")  # Since the path of a socket must be short.
        gcs_port, dashboard_port, token = free_port(), free_port(), secrets.token_hex(16)
        self.address, self.dashboard_url = f"127.0.0.1:{gcs_port}", f"http://127.0.0.1:{dashboard_port}"
        spec = read_yaml("rayservice.yaml")["spec"]["rayClusterConfig"]
        self.secrets, self.ray_token, ray_header = {"reelpick": variables | {"REELPICK_TOKEN": token}}, {}, {}
        if spec.get("authOptions") == {"mode": "token"}:
            self.ray_token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
            ray_header = {"x-ray-authorization": f"Bearer {self.ray_token['RAY_AUTH_TOKEN']}"}

        head = {"head": True, "no-monitor": spec["enableInTreeAutoscaling"], "dashboard-host": "127.0.0.1"}
        head |= {"port": gcs_port, "dashboard-port": dashboard_port, "ray-client-server-port": free_port()}
        self.head = Pod(self, spec["headGroupSpec"], head)
        self.head.probes.append(_PROBE.format(dashboard_port, "api/gcs_healthz"))
        (group,) = spec["workerGroupSpecs"]
        self.workers = [Pod(self, group, {"address": self.address}) for _ in range(group["maxReplicas"])]

        options = {"timeout": 60, "trust_env": False}
        self.dashboard = httpx.Client(base_url=self.dashboard_url, headers=ray_header, **options)
        headers = {"Authorization": f"Bearer {token}"}
        self.api = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", headers=headers, **options)

    def __enter__(self):
        try:
            self.start_head()
            self.start_workers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_error):
        for pod in (*self.workers, self.head):
            pod.kill()
        self.disks.cleanup()

    def image(self, name):
        if name not in self._images:
            target = name.removeprefix("reelpick:")
            self._images[name] = Image(target, self.folder / target)
        return self._images[name]

    def start_head(self):
        self.head.start()
        eventually(self.head.is_ready, pause_s=0.5)

    def start_workers(self):
        for pod in self.workers:
            waited = pod.image.run(["ray", "health-check", "--address", self.address], pod.own_variables)
            assert waited.returncode == 0, waited.stderr
            pod.start()
        eventually(lambda: all(pod.is_ready() for pod in self.workers), pause_s=0.5)

    def config(self):
        """deploy/serve.yaml, but on loopback, where one machine has room for one proxy."""
        config = read_yaml("serve.yaml")
        config["applications"][0]["deployments"][1]["max_replicas_per_node"] = 1  # Detectors, or they may share one.
        return config | {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": self.port}}

    def submit(self, config):
        """As KubeRay does whenever the config has changed or the head has no application."""
        self.dashboard.put("/api/serve/applications/", json=config).raise_for_status()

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

    def processes(self, deployment="", pods=None):
        family = [process for pod in pods or (self.head, *self.workers) for process in pod.processes()]
        return [child for child in family if f"ServeReplica:reelpick:{deployment}" in " ".join(command_of(child))]

    def log_of(self, replica):
        query = {"actor_id": replica["actor_id"], "suffix": "err", "lines": 1000}
        return self.dashboard.get("/api/v0/logs/file", params=query).raise_for_status().text

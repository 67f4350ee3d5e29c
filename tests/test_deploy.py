"""Each file in deploy/, checked by its own tool or schema, and its command run. `test_cluster.py` runs the rest."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import jsonschema
import pytest
import yaml
from containers import DEPLOY, Container, Image, variables_of
from footage import CLIPS, missing, require
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from running import eventually, free_port

from reelpick.schemas.events import VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.broker import Broker


def run(*command, **environment):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_dockerfile_passes_hadolint():
    assert run(require("hadolint"), DEPLOY / "Dockerfile") == ""


def test_the_gpu_image_asks_for_the_drivers_video_library():
    assert "video" in variables_of("gpu")["NVIDIA_DRIVER_CAPABILITIES"].split(",")


@pytest.fixture(scope="module")
def service():
    """As Compose reads it."""
    command = [require("docker-compose"), "-f", DEPLOY / "compose.yaml", "config"]
    return yaml.safe_load(run(*command, REELPICK_TOKEN="a", POSTGRES_PASSWORD="b"))["services"]["reelpick"]


def test_the_command_and_variables_of_compose_give_a_service(service, postgres, kafka, tmp_path):
    """Only the servers' addresses and the ports are changed."""
    image, port = Image(service["build"]["target"], tmp_path), free_port()
    ours = {"postgresql://reelpick@postgres/reelpick": postgres.new_database(), "kafka:19092": kafka.address}
    variables = {name: ours.get(value, value) for name, value in service["environment"].items()}
    (uploads := tmp_path / "uploads").mkdir()
    (uploads / "car.mp4").write_bytes(CLIPS["car"].read_bytes())
    ports = {"REELPICK_PORT": port, "REELPICK_DASHBOARD_PORT": free_port()}
    container = Container(image, service.get("command", image.command), variables | ports)
    container.start()
    try:
        container.await_line("is ready")
        with closing(Broker(Settings.read({}, variables)).producer()) as producer:
            producer.publish([VideoUploaded(video_id="car", uri=str(uploads / "car.mp4"))])
        url, options = f"http://127.0.0.1:{port}/v1/videos/car", {"trust_env": False, "timeout": 60}
        eventually(
            lambda: httpx.get(url, headers={"Authorization": "Bearer a"}, **options).json().get("status") == "ready"
        )
        assert container.stop(grace_s=45) == 0
    finally:
        container.kill()


def test_every_variable_of_compose_is_a_setting(service):
    settings = Settings.read({}, service["environment"])
    names = {name.removeprefix("REELPICK_").lower() for name in service["environment"] if name.startswith("REELPICK_")}
    assert all(getattr(settings, name) for name in names - {"token"})


def test_the_ray_service_fits_kuberays_schema_and_holds_the_serve_config():
    if not (definition := Path(sys.prefix, "rayservices.yaml")).exists():
        missing("KubeRay's schema, which `make test` fetches with go,")
    versions = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    service = yaml.safe_load((DEPLOY / "rayservice.yaml").read_text())
    jsonschema.validate(service, closed(next(v for v in versions if v["name"] == "v1")["schema"]["openAPIV3Schema"]))
    assert yaml.safe_load(service["spec"]["serveConfigV2"]) == yaml.safe_load((DEPLOY / "serve.yaml").read_text())


def closed(schema):
    """Kubernetes would drop a misspelt key in silence."""
    if "properties" in schema:
        schema["additionalProperties"] = False
    for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        closed(part)
    return schema


def test_grafanas_own_model_keeps_all_of_the_dashboard_and_its_queries_parse(tmp_path):
    register_default_plugins()
    dashboard = json.loads((DEPLOY / "grafana.json").read_text())
    assert within(dashboard, json.loads(JSONEncoder().encode(Dashboard.from_json(dashboard))))
    rules = [{"record": f"p{panel['id']}", "expr": panel["targets"][0]["expr"]} for panel in dashboard["panels"]]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(rules)} rules found" in run(require("promtool"), "check", "rules", tmp_path / "rules.yaml")


def within(part, whole):
    if isinstance(part, dict):
        return all(name in whole and within(value, whole[name]) for name, value in part.items())
    return all(map(within, part, whole)) and len(part) == len(whole) if isinstance(part, list) else part == whole


def test_a_dead_letter_raises_its_alert(tmp_path):
    series = [{"series": 'reelpick_dead_letters_total{topic="t"}', "values": "0x5 1x5"}]
    summary = "Events on t were refused: run `reelpick dead list`"
    raised = [{"exp_labels": {"topic": "t", "severity": "warning"}, "exp_annotations": {"summary": summary}}]
    checks = [
        {"eval_time": at, "alertname": "ReelpickDeadLetters", "exp_alerts": e} for at, e in (("4m", []), ("8m", raised))
    ]
    case = {
        "rule_files": [str(DEPLOY / "alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": checks}],
    }
    (tmp_path / "case.yaml").write_text(json.dumps(case))
    assert "SUCCESS" in run(require("promtool"), "test", "rules", tmp_path / "case.yaml")

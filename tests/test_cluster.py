"""The files for a cluster on three Ray nodes, with Kafka, PostgreSQL and S3. The tests share the cluster, in order."""

import json
import re
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from backends import Backend, assert_same_z_h, state_of
from cluster import Cluster
from containers import DEPLOY, Container
from footage import CLIPS, montage, play, require
from kafka.errors import KafkaError
from running import eventually
from sqlalchemy import func, select
from topics import committed, read_all, sent_so_far
from traffic import make_clips, simulate

from reelpick.models.device import has_nvidia_driver
from reelpick.pipelines.events import apply_events
from reelpick.pipelines.spans import probability
from reelpick.schemas.events import GifCreated, UserDeleted, VideoDeleted, VideoUploaded
from reelpick.schemas.settings import Settings
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.framing import DEAD, GIFS, READY
from reelpick.storage import outbox, tables
from reelpick.storage.database import OUTAGES
from reelpick.storage.store import Store

COUNTS = {"Detector": 2, "Consumer": 2, "Renderer": 1}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, s3, kafka):
    uploads = tmp_path_factory.mktemp("uploads")
    variables = {
        "database": postgres.new_database(),
        "files": s3.new_bucket(),
        "allow": f"{uploads},{CLIPS['car'].parent}",
    }
    variables |= {"kafka": kafka.address, "kafka_prefix": kafka.new_prefix(), "kafka_partitions": "4", "preset": "fast"}
    variables = {f"REELPICK_{name.upper()}": value for name, value in variables.items()}
    with Cluster(tmp_path_factory.mktemp("cluster"), variables) as cluster:
        cluster.uploads, cluster.settings = uploads, Settings.read({}, variables)
        cluster.broker, cluster.store = Broker(cluster.settings), Store(cluster.settings)
        (path := cluster.folder / "serve.yaml").write_text(yaml.safe_dump(cluster.config()))
        deployed = deploy(cluster, path, {"RAY_AUTH_TOKEN": cluster.ray_token["RAY_AUTH_TOKEN"]})
        assert deployed.returncode == 0, deployed.stderr
        cluster.wait_for(Extractor=1, **COUNTS)
        with closing(cluster.broker.producer()) as cluster.producer:
            yield cluster


def deploy(cluster, config, variables):
    """Run the docs' own line."""
    (line,) = re.findall(r"^serve deploy .*", (DEPLOY.parent / "docs" / "operating.md").read_text(), re.MULTILINE)
    line = line.replace("deploy/serve.yaml", str(config)).replace("http://HEAD:8265", cluster.dashboard_url)
    return cluster.head.image.run(line.split(), variables)


def test_nothing_is_deployed_without_rays_token(cluster):
    refused = deploy(cluster, cluster.folder / "serve.yaml", {})
    assert (refused.returncode, "token" in refused.stderr) == (1, True)


def test_a_replica_says_that_its_gpu_is_not_there(cluster):
    if has_nvidia_driver():
        pytest.skip("there is a GPU")
    assert "replica runs on the CPU" in cluster.log_of(*cluster.replicas("Extractor"))


def best(cluster, user, video):
    return cluster.api.get(f"/v1/users/{user}/videos/{video}/highlights").raise_for_status().json()


def test_every_replica_gives_the_same_fresh_answer(cluster, mixed):
    assert len({replica["node_id"] for replica in cluster.replicas("Detector")}) == 2
    cluster.api.put("/v1/videos/mixed", content=mixed.read_bytes()).raise_for_status()
    gif = GifCreated(event_id="the-gif", user_id="u", gif_id="1", video_id="car", start_s=0, end_s=1)
    cluster.producer.publish([gif, VideoUploaded(video_id="car", uri=str(CLIPS["car"]))])
    cluster.producer.send([(GIFS, b"u", b"garbage")])
    eventually(
        lambda: len(read_all(cluster.broker, READY)) == 2 and best(cluster, "u", "mixed")["personalised"], pause_s=1
    )
    for start_s, scene in ((0, 0), (3.4, 1), (7, 2)):
        span = {"video_id": "mixed", "start_s": start_s, "end_s": start_s + 2}
        cluster.api.put("/v1/users/fickle/gifs/1", json=span).raise_for_status()
        answers = [best(cluster, "fickle", "mixed")["highlights"][0] for _ in range(8)]
        assert {(each["score"], (each["start_s"] + 0.1) // 3.2) for each in answers} == {(answers[0]["score"], scene)}
    assert play(httpx.get(answers[0]["preview"], trust_env=False, timeout=60).content)[1] > 2
    assert not any(path for pod in (cluster.head, *cluster.workers) for path in pod.image.working.iterdir())

    logs = "".join(map(cluster.log_of, cluster.replicas("Consumer")))
    assert any("the-gif" in json.loads(line)["event_ids"] for line in logs.splitlines() if "events applied" in line)


def test_extraction_follows_its_backlog_and_an_operator_changes_the_counts(cluster):
    config, before = cluster.config(), {replica["pid"] for replica in cluster.replicas("Detector")}
    extractor, _, _, renderer = config["applications"][0]["deployments"]
    extractor["autoscaling_config"] |= {"max_replicas": 2, "upscale_delay_s": 0, "downscale_delay_s": 1}
    renderer["num_replicas"] = 2
    cluster.submit(config)
    cluster.wait_for(Renderer=2)
    assert {replica["pid"] for replica in cluster.replicas("Detector")} == before

    long = montage(cluster.uploads / "long.mp4", [("street", 0, 10)] * 3, options={"preset": "ultrafast"}).read_bytes()
    names = [f"long{number}" for number in range(60)]
    for name in names:
        (cluster.uploads / name).write_bytes(long + name.encode())
    cluster.producer.publish(VideoUploaded(video_id=name, uri=str(cluster.uploads / name)) for name in names)
    cluster.wait_for(Extractor=2)
    cluster.producer.publish(VideoDeleted(video_id=name) for name in names)
    cluster.wait_for(Extractor=1)
    cluster.submit(cluster.config())
    cluster.wait_for(**COUNTS)


def test_the_metrics_are_valid_and_are_those_that_the_dashboard_and_alerts_use(cluster):
    def shared_out():
        """Two consumers share the twelve partitions. Each reports every few seconds."""
        text = cluster.api.get("/metrics").raise_for_status().text
        owners = re.findall(r'reelpick_consumer_lag{partition="\d",replica="(.*?)"', text)
        return (len(owners), len(set(owners))) == (12, 2) and text

    text = eventually(shared_out, pause_s=1)
    subprocess.run([require("promtool"), "check", "metrics"], input=text, text=True, check=True)
    deploy = Path(__file__).parents[1] / "deploy"
    used = set(
        re.findall(r"reelpick_\w+", (deploy / "grafana.json").read_text() + (deploy / "alerts.yaml").read_text())
    )
    assert used <= set(re.findall(r"^reelpick_\w+", text, re.MULTILINE))
    assert sum(map(float, re.findall(r"^reelpick_dead_letters_total\S* (.*)", text, re.MULTILINE))) >= 1


def test_faults_lose_nothing(cluster, postgres, kafka, tmp_path, pytestconfig):
    count, broker, store = pytestconfig.getoption("--fault-events"), cluster.broker, cluster.store
    events, messages, bad = simulate(
        count, pytestconfig.getoption("--fault-seed"), make_clips(cluster.uploads), broker.framing
    )

    def restart(server):
        server.kill()
        time.sleep(2)
        server.start()

    def kill_node():
        max(cluster.workers, key=lambda pod: len(cluster.processes("Extractor", [pod]))).kill()

    faults = [
        lambda: restart(postgres),
        lambda: restart(kafka),
        lambda: cluster.processes("Consumer")[0].kill(),
        lambda: [cluster.processes(name)[0].kill() for name in ("Extractor", "Detector")],
        kill_node,
    ]
    size = len(messages) // (2 * len(faults))
    for number, fault in enumerate(faults):  # Each strikes with events in flight, and more follow at once.
        before = applied(store)
        send(cluster, messages[2 * number * size :][:size])
        eventually(lambda before=before: applied(store) != before, pause_s=0.005)
        if number >= 3:
            cluster.wait_for(Extractor=1)
        fault()
        send(cluster, messages[(2 * number + 1) * size :][: size if number + 1 < len(faults) else None])

    clean = Backend(Settings(data=str(tmp_path), preset="fast", allow=cluster.settings.allow))
    apply_events(clean.store, clean.editions, events)
    clean.settle()
    clean.editions.update({event.user_id for event in events if hasattr(event, "user_id")})
    expected, expected_z_h = state_of(clean.store)

    eventually(lambda: committed(broker) == sent_so_far(broker), 300, 1)
    earlier = [
        UserDeleted(user_id="u"),
        UserDeleted(user_id="fickle"),
        VideoDeleted(video_id="mixed"),
        VideoDeleted(video_id="car"),
    ]
    store.users.apply(earlier[:2])
    store.videos.apply(earlier[2:])
    eventually(lambda: not store.jobs.backlog() and not outbox.count(store.database) and state_of(store)[1], 300, 1)
    eventually(lambda: store.library.contents() == expected["contents"])
    state, z_h = state_of(store)
    for table in ("videos", "gifs", "erased"):
        assert {row for row in state[table] if re.fullmatch(r"[uv]\d+", row[0])} == expected[table], table
    assert_same_z_h(z_h, expected_z_h)
    assert {letter["value"] for _, letter in read_all(broker, DEAD)} == {*bad, b"garbage"}
    announced = {(news["video_id"], news["upload_event_id"], news["status"]) for _, news in read_all(broker, READY)}
    assert {(row[0], row[3], row[8]) for row in expected["videos"] if not row[2]} <= announced

    cluster.wait_for(**COUNTS)
    video = min(row[0] for row in expected["videos"] if row[8] == "ready")
    for user in sorted(expected_z_h)[:10]:
        scores = cluster.api.get(f"/v1/users/{user}/videos/{video}/highlights?curve=true").json()["curve"]["scores"]
        assert scores == pytest.approx(probability(clean.curve(user, video)[1]), abs=1e-3)
    print({"events": len(messages), "bad": len(bad), "z_h": len(z_h)} | {k: len(v) for k, v in expected.items()})


def applied(store):
    with suppress(*OUTAGES), store.database.read() as connection:
        return connection.scalar(select(func.max(tables.users.c.revision)))
    return applied(store)


def send(cluster, messages):
    def sent():
        with suppress(KafkaError):
            cluster.producer.send(messages)
            return True

    eventually(sent)


def test_the_service_comes_back_whole_after_the_loss_of_its_head(cluster, mixed):
    cluster.api.put("/v1/videos/kept", content=mixed.read_bytes()).raise_for_status()
    cluster.head.kill()
    cluster.producer.publish([GifCreated(user_id="meanwhile", gif_id="1", video_id="kept", start_s=0, end_s=1)])
    eventually(lambda: not any(pod.is_running() for pod in cluster.workers), 180, 0.5)
    for pod in cluster.workers:
        pod.kill()  # From here on, this is what Kubernetes and KubeRay do.
    cluster.start_head()
    cluster.start_workers()
    assert cluster.application() is None
    cluster.submit(cluster.config())
    cluster.wait_for(Extractor=1, **COUNTS)
    path = "/v1/users/meanwhile/videos/kept/highlights"
    eventually(lambda: (answer := cluster.api.get(path)).is_success and answer.json()["personalised"], pause_s=0.5)


@contextmanager
def launched(cluster, **variables):
    """`reelpick serve --ray`, on the head."""
    options = ["--extractor-gpus=0", "--kafka=", f"--port={cluster.port}", f"--data={cluster.folder / 'launcher'}"]
    command = ["reelpick", "serve", f"--ray={cluster.address}", *options]
    (launcher := Container(cluster.head.image, command, cluster.head.variables | variables)).start()
    try:
        yield launcher
    finally:
        launcher.kill()


def test_serve_deploys_on_the_cluster_and_leaves_it_running(cluster):
    with launched(cluster) as launcher:
        launcher.await_line("is ready")
        assert set(cluster.application()["deployments"]) >= {"Detector", "Extractor", "Renderer"}
        assert cluster.api.get("/v1/videos/mixed").status_code == 404
        assert cluster.api.get("/readyz").status_code == 200
        assert (launcher.stop(90), cluster.application()) == (0, None)


def test_serve_removes_an_application_that_is_stopped_while_it_starts(cluster):
    with launched(cluster) as launcher:
        eventually(cluster.application)
        assert (launcher.stop(90), cluster.application()) == (0, None)


def test_serve_says_that_its_token_is_wrong(cluster):
    with launched(cluster, RAY_AUTH_TOKEN="another") as launcher:
        assert launcher.process.wait(180) == 2
    (line,) = [line for line in launcher.log.read_text().splitlines() if "gcs_client.cc" not in line]  # Ray's warning.
    assert line.startswith("reelpick: cannot join the Ray cluster")
    assert "token" in line

"""Real PostgreSQL, Kafka and an S3 server, on loopback, each of which can be killed and started again."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psycopg
from footage import missing, require
from running import eventually, free_port, kill_family

_NAMES = (f"test{number}" for number in itertools.count())


class Server:
    def __init__(self):
        self.folder, self.port, self.process = Path(tempfile.mkdtemp(prefix="reelpick-test-")), free_port(), None
        self.user = {}

    def __enter__(self):
        self.command = self.set_up()
        self.start()
        return self

    def __exit__(self, *_error):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command):
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=self.folder, **self.user)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as out:
            command = list(map(str, self.command))
            self.process = subprocess.Popen(command, stdout=out, stderr=out, cwd=self.folder, **self.user)
        eventually(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, log.read_text()[-3000:]

    def kill(self):
        if self.process.poll() is None:
            kill_family(self.process.pid)
            self.process.wait()

    @contextmanager
    def dead(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


class Postgres(Server):
    def set_up(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(require("initdb")).parent
        if os.getuid() == 0:  # It refuses to run as root.
            self.user = {"user": "nobody"}
            shutil.chown(self.folder, "nobody")
        self.run(programs / "initdb", "-D", "data", "-U", "reelpick", "-A", "trust", "-E", "UTF8", "--no-sync")
        return [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", self.folder]

    def url(self, name):
        return f"postgresql://reelpick@127.0.0.1:{self.port}/{name}"

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False

    def new_database(self):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(_NAMES))}")
        return self.url(name)


class S3(Server):
    def set_up(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]

    def new_bucket(self):
        httpx.put(f"http://127.0.0.1:{self.port}/{(name := next(_NAMES))}", trust_env=False).raise_for_status()
        return f"s3://key:secret@{name}/files?endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"


class Kafka(Server):
    """One KRaft node. Its second port wants TLS, a client certificate and SASL."""

    def set_up(self):
        jars = Path(sys.prefix, "kafka")
        if not any(jars.glob("kafka_2.13-*.jar")):
            missing("Kafka, which `make test` fetches with mvn,")
        self.address, self.secure, controller = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}", free_port()
        self.ca, self.identity = self.folder / "certificate.pem", self.folder / "identity.pem"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", self.ca]
        self.run(require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", *subject)
        self.identity.write_text((self.folder / "key.pem").read_text() + self.ca.read_text())
        clients = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure}"
        (self.folder / "server.properties").write_text(f"""
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners={clients},CONTROLLER://127.0.0.1:{controller}
advertised.listeners={clients}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs={self.folder}/data
log.cleaner.enable=false
log.index.size.max.bytes=100000
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=6000
broker.heartbeat.interval.ms=1000
ssl.keystore.type=PEM
ssl.keystore.location={self.identity}
ssl.truststore.type=PEM
ssl.truststore.location={self.ca}
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.ssl.client.auth=required
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    user_reelpick="secret";
""")
        java = [require("java"), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
        self.run(*java, "kafka.tools.StorageTool", "format", "-t", "reelpickreelpickreelpA", "-c", "server.properties")
        return [*java, "kafka.Kafka", "server.properties"]

    def new_prefix(self):
        return f"{next(_NAMES)}."

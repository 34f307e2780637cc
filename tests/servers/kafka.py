"""An Apache Kafka cluster (KRaft) on free loopback ports."""

import base64
import subprocess
import time
import uuid
from contextlib import closing
from pathlib import Path

from pystreams.transport.kafka import KafkaTransport
from tests.servers import find_free_ports, maven
from tests.servers.processes import start_watchdog

START_TIMEOUT_SECONDS = 120
FAST_STARTUP_FLAGS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
BENCHMARK_FLAGS = ["-Xms2g", "-Xmx2g"]


class KafkaCluster:
    """Running from `__enter__` to `__exit__`. Brokers are numbered from 1; each is a controller.

    `properties` override the broker settings below; None restores Kafka's default. `listeners`
    maps the names of further listeners to their security protocols. `cpu` pins the brokers to
    those cores. `benchmark` gives the JVM its full compiler and heap. `version` selects an older
    Kafka than the one in pom.xml.
    """

    def __init__(
        self,
        directory,
        brokers=1,
        properties=None,
        cpu=None,
        *,
        benchmark=False,
        listeners=None,
        version=None,
    ):
        self.directory = Path(directory).absolute()
        self.brokers = list(range(1, brokers + 1))
        self.properties = dict(properties or {})
        self._version = version
        self._launcher = [] if cpu is None else ["taskset", "-c", str(cpu)]
        self.jvm_flags = list(BENCHMARK_FLAGS if benchmark else FAST_STARTUP_FLAGS)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        ports = iter(find_free_ports(brokers * len(self._protocols)))
        self._ports = {(b, name): next(ports) for b in self.brokers for name in self._protocols}
        self._running = {}

    @property
    def bootstrap_servers(self):
        return ",".join(self.address(broker) for broker in self.brokers)

    def address(self, broker=1, listener="PLAINTEXT"):
        return f"127.0.0.1:{self._ports[broker, listener]}"

    def pid(self, broker=1):
        return self._running[broker][0].pid

    def log(self, broker=1):
        return self._get_path(broker, "server.log").read_text(errors="replace")

    def __enter__(self):
        try:
            for broker in self.brokers:
                self._format_storage(broker)
            self.start(*self.brokers)
            # With Kafka's default of three replicas, a single broker never has a coordinator.
            if self.properties.get("offsets.topic.replication.factor", 1) is not None:
                self._wait_for_group_coordinator()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in list(self._running):
            self.kill(broker)

    def start(self, *brokers):
        """Start stopped brokers (by default the first) and wait until they serve."""
        brokers = brokers or (1,)
        for broker in brokers:
            settings = self._write_settings(broker)
            with self._get_path(broker, "server.log").open("wb") as log:
                jvm = subprocess.Popen(
                    self._build_java_command("kafka.Kafka", settings),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            watchdog = start_watchdog(jvm.pid)
            self._running[broker] = jvm, watchdog
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        for broker in brokers:
            while "Kafka Server started" not in self.log(broker):
                if self._running[broker][0].poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(
                        f"Broker {broker} did not start:\n{self.log(broker)[-4000:]}"
                    )
                time.sleep(0.05)

    def stop(self, broker=1):
        """Shut a broker down cleanly."""
        jvm = self._running[broker][0]
        jvm.terminate()
        try:
            jvm.wait(START_TIMEOUT_SECONDS)
        finally:
            self.kill(broker)

    def kill(self, broker=1):
        jvm, watchdog = self._running.pop(broker)
        for process in (watchdog, jvm):
            process.kill()
            process.wait()
        watchdog.stdin.close()

    def _wait_for_group_coordinator(self):
        """Kafka creates and loads the offsets topic on the first request for a group, and not
        every client retries COORDINATOR_LOAD_IN_PROGRESS."""
        # Not librdkafka, whose admin client can abort the process when such a request times out.
        transport = KafkaTransport(self.bootstrap_servers, outage_timeout=START_TIMEOUT_SECONDS)
        with closing(transport):
            transport.run(transport.list_group_members("startup"))

    def _format_storage(self, broker):
        settings = self._write_settings(broker)
        command = self._build_java_command(
            "kafka.tools.StorageTool", "format", "-t", self._id, "-c", settings
        )
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=START_TIMEOUT_SECONDS
        )
        if result.returncode:
            raise RuntimeError(
                f"Formatting broker {broker} failed:\n{result.stdout}{result.stderr}"
            )

    def _build_java_command(self, *arguments):
        return [
            *self._launcher,
            "java",
            *self.jvm_flags,
            "-cp",
            maven.classpath(self._version),
            *arguments,
        ]

    def _get_path(self, broker, name):
        directory = self.directory / f"broker-{broker}"
        directory.mkdir(parents=True, exist_ok=True)
        return directory / name

    def _write_settings(self, broker):
        replicas = min(3, len(self.brokers))
        listeners = {name: f"{name}://{self.address(broker, name)}" for name in self._protocols}
        settings = {
            "process.roles": "broker,controller",
            "node.id": broker,
            "broker.rack": f"rack-{broker}",
            "log.dirs": self._get_path(broker, "data"),
            "listeners": ",".join(listeners.values()),
            # Kafka 3.x rejects an advertised controller listener.
            "advertised.listeners": ",".join(
                url for name, url in listeners.items() if name != "CONTROLLER"
            ),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{node}@{self.address(node, 'CONTROLLER')}" for node in self.brokers
            ),
            "default.replication.factor": replicas,
            "min.insync.replicas": min(2, replicas),
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": min(2, replicas),
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,  # a killed broker may register again only after it
            "auto.create.topics.enable": "false",
            "log.retention.ms": -1,  # test records have old timestamps
            "log.retention.check.interval.ms": 1000,
            "log.initial.task.delay.ms": 1000,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 32 << 20,
            **self.properties,
        }
        path = self._get_path(broker, "server.properties")
        path.write_text("".join(f"{k}={v}\n" for k, v in settings.items() if v is not None))
        return path

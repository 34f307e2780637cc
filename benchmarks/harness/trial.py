"""One system on one workload: its topics, its directory and its processes."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx

from benchmarks.harness.broker import Broker
from benchmarks.harness.datasets import PARTITION_COUNT, SCHEMA_DIRECTORY, read_avro_schema
from benchmarks.harness.process import AppProcess, pin_thread
from benchmarks.harness.systems import System
from benchmarks.harness.workloads import Workload, select_streams
from tests.servers.registry import SchemaRegistry


@dataclass
class Environment:
    """What all trials of a run share. A CPU of None means no pinning."""

    broker: Broker
    directory: Path
    app_cpu: int | None = None
    broker_cpu: int | None = None
    registry_url: str = ""
    schema_id: int = 0

    def start_registry(self, stack: ExitStack) -> None:
        """Start a schema registry that has the orders' schema. `stack` stops it."""
        self.registry_url = stack.enter_context(SchemaRegistry(self.broker_cpu)).url
        url = f"{self.registry_url}/subjects/bench-orders/versions"
        body = {"schema": read_avro_schema("order")}
        response = httpx.post(url, json=body, timeout=60, trust_env=False)
        self.schema_id = response.raise_for_status().json()["id"]


class Trial:
    def __init__(
        self,
        environment: Environment,
        workload: Workload,
        system: System,
        order_count: int,
        settings: str | None = None,
    ) -> None:
        self.environment, self.workload, self.system = environment, workload, system
        self.broker = environment.broker
        self.settings = settings or system.settings[0]
        self.application_id = f"bench-{workload.name}-{system.name}-{uuid.uuid4().hex[:8]}"
        self.output_topic = f"{self.application_id}-out"
        self.directory = environment.directory / self.application_id
        self.order_count = order_count
        self.window_ms = workload.get_window_ms(order_count)
        self.inputs = workload.get_inputs(order_count, environment.schema_id)
        self.topics = {role: dataset.topic for role, dataset in self.inputs.items()}
        self.streams = select_streams(self.inputs)
        self.record_count = sum(dataset.record_count for dataset in self.streams.values())

    def __enter__(self) -> Self:
        if self.workload.measurement != "latency":  # that produces its input while the app runs
            for dataset in self.inputs.values():
                self.broker.load_dataset(dataset)
        self.broker.create_topic(self.output_topic)
        return self

    def __exit__(self, *_: object) -> None:
        self.broker.delete_application_topics(self.application_id)
        shutil.rmtree(self.directory, ignore_errors=True)

    def create_input_topic(self, role: str) -> str:
        """Create an empty topic for the input `role`, which is deleted with this trial."""
        self.topics[role] = f"{self.application_id}-{role}"
        self.broker.create_topic(self.topics[role])
        return self.topics[role]

    def get_committed_offsets(self) -> dict[str, list[int]]:
        """Return the committed offset of each partition, by input role."""
        offsets = self.broker.get_committed_offsets(self.application_id)
        return {
            role: offsets.get(topic, [0] * PARTITION_COUNT) for role, topic in self.topics.items()
        }

    @contextmanager
    def run_app(
        self, *, is_pinned: bool = True, launcher: Sequence[str] = (), **job_overrides: object
    ) -> Iterator[AppProcess]:
        """Run an instance behind `launcher` until exit, with this thread on the broker's CPU."""
        instance_directory = self.directory / uuid.uuid4().hex[:8]
        instance_directory.mkdir(parents=True)
        job = {
            "topology": self.workload.topology,
            "application_id": self.application_id,
            "bootstrap_servers": self.broker.bootstrap_servers,
            "registry_url": self.environment.registry_url,
            "state_dir": str(instance_directory / "state"),
            "settings": self.settings,
            "window_ms": self.window_ms,
            "cache_bytes": self.workload.cache_bytes,
            "partition_count": PARTITION_COUNT,
            "schema_directory": str(SCHEMA_DIRECTORY),
            "output": self.output_topic,
            **self.topics,
            **job_overrides,
        }
        command = [*launcher, *self.system.install().command, json.dumps(job)]
        if is_jvm := command[0] == "java":  # a killed JVM does not delete its temporary files
            command.insert(1, f"-Djava.io.tmpdir={instance_directory}")
        with pin_thread(self.environment.app_cpu if is_pinned else None):
            app = AppProcess(command, instance_directory / "app.log")
        broker_cpu = self.environment.broker_cpu if is_pinned else None
        try:
            # JIT compilation is a one-time cost, which would take half of the app's CPU for most of
            # a trial, and so understate a JVM's steady rate.
            if is_jvm and broker_cpu is not None:
                app.move_compiler_threads(broker_cpu)
            with pin_thread(broker_cpu):
                yield app
        finally:
            app.kill()

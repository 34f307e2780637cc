"""time to the first output after SIGKILL, with the state on disk, beside Java's"""

import os
import time

from benchmarks.harness.broker import Broker
from benchmarks.harness.datasets import PARTITION_COUNT
from benchmarks.harness.progress import track_progress
from benchmarks.harness.restore import RESTORE_LOG_PATTERN
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment, Trial
from benchmarks.harness.workloads import WORKLOADS
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 5_000_000, "keys in the table"
VARIANTS = {
    "pystreams": ("pystreams", {}),
    "Kafka Streams": ("java", {}),
    "Kafka Streams with transactional stores": ("java", {"transactional_stores": True}),
}
TIMEOUT_SECONDS = 600


def run_measurement(fixture, size):
    cpus, client = sorted(os.sched_getaffinity(0)), fixture.client
    environment = Environment(Broker(client.servers), fixture.directory, cpus[-1], cpus[0])
    for label, (system, options) in VARIANTS.items():
        with Trial(environment, WORKLOADS["restore"], SYSTEMS[system], size) as trial:
            options = {**options, "state_dir": str(trial.directory / "state")}
            trial.create_input_topic("probes")
            with trial.run_app(**options) as app:
                track_progress(trial, [app])
            # The wait for the killed process's session is measured separately.
            group = trial.application_id
            wait_until(lambda group=group: not client.list_members(group), "the session timeout")
            yield f"{label}, after its session timeout: {measure_restart(client, trial, options)}"
            yield f"{label}, restarted at once: {measure_restart(client, trial, options)}"


def measure_restart(client, trial, options):
    """Look up each partition's first and last key, and kill the app once all have results."""
    table = trial.inputs["keys"].table
    partitions = table["partition_id"].to_numpy()
    indices = [(partitions == n).nonzero()[0][i] for n in range(PARTITION_COUNT) for i in (0, -1)]
    expected = {row["key"]: row["value"] for row in table.take(indices).to_pylist()}
    initial_count = len(client.read(trial.output_topic))
    client.send(trial.topics["probes"], [(key, "?") for key in expected])
    consumer, arrival_seconds = client.create_consumer(trial.output_topic), []
    with trial.run_app(**options) as app:
        while len(arrival_seconds) < initial_count + len(expected):
            app.require_alive()
            if app.elapsed_seconds > TIMEOUT_SECONDS:
                raise app.create_error(f"the lookups had no results in {TIMEOUT_SECONDS} s")
            if (message := consumer.poll(0.01)) and not message.error():
                arrival_seconds.append(app.elapsed_seconds)
        time.sleep(1)
    consumer.close()
    results = client.read(trial.output_topic)
    assert len(results) == len(arrival_seconds)
    assert all(expected[record.key] == record.value for record in results)
    reports = RESTORE_LOG_PATTERN.findall(app.read_log())
    restored_count = max((int(count) for _, count in reports), default=0)
    return (
        f"first output after {arrival_seconds[initial_count]:.1f} s, "
        f"all partitions after {arrival_seconds[-1]:.1f} s, {restored_count:,} records replayed"
    )

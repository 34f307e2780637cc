"""the changelog of a busy window store, and whether its open windows survive a pause"""

import time
from dataclasses import replace

import numpy as np

from benchmarks.harness.broker import Broker
from benchmarks.harness.progress import wait_for_commit
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment, Trial
from benchmarks.harness.validation import validate_output
from benchmarks.harness.workloads import WORKLOADS
from benchmarks.scale.disk import measure_disk_mib
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 2_000_000, "orders, in 100 tumbling windows"
WINDOW_COUNT, STAGE_COUNT = 100, 5
PAUSE_SECONDS, _COMPACTION_SECONDS = 10, 5
# Brokers compact no open segment, and keep tombstones for a day, so with the app's own settings a
# short run would only show growth. This broker applies retention every second, so `retention.ms`
# would delete the open windows during the pause if the app's cleanup policy allowed it.
SCALED_CONFIG = {
    "segment.bytes": str(1 << 20),
    "delete.retention.ms": "1000",
    "retention.ms": "1000",
}


def run_measurement(fixture, size):
    environment = Environment(Broker(fixture.client.servers), fixture.directory)
    workload = replace(WORKLOADS["window"], window_ms=size // WINDOW_COUNT)
    trial = Trial(environment, workload, SYSTEMS["pystreams"], size)
    broker, orders = trial.broker, trial.inputs["orders"]
    topic = trial.create_input_topic("orders")
    broker.create_topic(trial.output_topic)
    pause_index = size - 3 * trial.window_ms // 2  # in the middle of the last window that closes
    with trial.run_app() as app:
        for changelog in wait_until(lambda: _list_changelogs(trial), "the changelog's creation"):
            broker.set_topic_config(changelog, SCALED_CONFIG)
        for indices in np.array_split(np.arange(pause_index), STAGE_COUNT):
            broker.produce_dataset(orders.select_records(topic, indices))
            wait_for_commit(trial, app, "orders")
            time.sleep(_COMPACTION_SECONDS)
            yield f"after {indices[-1] + 1:,} orders: {_describe_changelogs(trial)}"
        time.sleep(PAUSE_SECONDS)
        yield f"after a pause of {PAUSE_SECONDS} s: {_describe_changelogs(trial)}"
        app.stop()
    with trial.run_app() as app:  # with an empty state directory
        broker.produce_dataset(orders.select_records(topic, np.arange(pause_index, size)))
        wait_for_commit(trial, app, "orders")
        app.stop()
    output = broker.read_topic(trial.output_topic)
    counts = validate_output("window", trial.inputs, output, trial.window_ms)
    yield f"restored from the changelog: all {counts['validated_count']:,} results are correct"


def _list_changelogs(trial):
    topics = trial.broker.list_topics()
    return [t for t in topics if t.startswith(trial.application_id) and t.endswith("-changelog")]


def _describe_changelogs(trial):
    """Live keys are what compaction can reduce the changelog to."""
    record_count = live_key_count = written_count = disk_mib = 0
    for topic in _list_changelogs(trial):
        for keys, values in trial.broker.read_topic(topic):
            latest_values = dict(zip(keys, values, strict=True)).values()
            live_key_count += sum(value is not None for value in latest_values)
            record_count += len(keys)
        written_count += sum(trial.broker.get_end_offsets(topic))
        disk_mib += measure_disk_mib(trial.environment.directory, f"**/{topic}-*/*.log")
    return (
        f"{written_count:,} offsets written, {record_count:,} records retained, "
        f"{live_key_count:,} live keys, {disk_mib:.1f} MiB on the broker"
    )

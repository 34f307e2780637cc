"""Measures how fast a system rebuilds a table from the changelog that it wrote."""

import re
from typing import Any

import numpy as np

from benchmarks.harness.process import TrialError, read_peak_memory_mib
from benchmarks.harness.progress import track_progress, wait_for_commit
from benchmarks.harness.rates import compute_steady_rate
from benchmarks.harness.trial import Trial
from benchmarks.harness.validation import validate_output

MAX_PROBE_COUNT = 20_000
# Each app prints its monotonic clock in microseconds, the records restored, and its status.
RESTORE_LOG_PATTERN = re.compile(r"^restored (\d+) (\d+) (?:restoring|done)$", re.MULTILINE)


def write_changelog(trial: Trial) -> None:
    trial.create_input_topic("probes")
    with trial.run_app() as app:
        track_progress(trial, [app])
        app.stop()  # it leaves the group, so the next start does not wait for a session timeout


def measure_restore(trial: Trial) -> dict[str, Any]:
    """Start with an empty state directory, then look up a sample of the keys through a join."""
    broker, keys = trial.broker, trial.inputs["keys"]
    probe_count = min(MAX_PROBE_COUNT, keys.record_count)
    indices = np.sort(np.random.default_rng(6).choice(keys.record_count, probe_count, False))
    probes = keys.select_records(trial.topics["probes"], indices)
    with trial.run_app() as app:
        app.wait_for_log(r"^restored \d+ \d+ done$")
        result = {"app_seconds": app.elapsed_seconds, "peak_mib": read_peak_memory_mib(app.pid)}
        reports = RESTORE_LOG_PATTERN.findall(app.read_log())
        samples = [(int(clock) / 1e6, int(count)) for clock, count in reports if int(count)]
        if (restored_count := int(reports[-1][1])) != keys.record_count:
            raise TrialError(f"{restored_count} records restored, expected {keys.record_count}")
        start_offsets = broker.get_end_offsets(trial.output_topic)
        broker.produce_dataset(probes.replace_values(b'"?"'))
        wait_for_commit(trial, app, "probes")
        app.stop()
    output = broker.read_topic(trial.output_topic, start_offsets)
    result |= validate_output("restore", {"probes": probes}, output)
    return result | {"rate": compute_steady_rate(samples)}

"""the rate of session windows in each tenth of a long run, with keys that never return"""

import time
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks.harness.broker import Broker
from benchmarks.harness.datasets import DRIFTING_KEYS
from benchmarks.harness.process import read_cpu_seconds, read_memory_mib, read_peak_memory_mib
from benchmarks.harness.progress import track_progress
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.trial import Environment, Trial
from benchmarks.harness.validation import validate_output
from benchmarks.harness.workloads import WORKLOADS

DEFAULT_SIZE, SIZE_HELP = 10_000_000, "orders"


def run_measurement(fixture, size):
    environment = Environment(Broker(fixture.client.servers), fixture.directory)
    workload = replace(WORKLOADS["sessions"], keys=DRIFTING_KEYS)
    with Trial(environment, workload, SYSTEMS["pystreams"], size) as trial:
        usage = []  # monotonic time, CPU seconds and resident MiB at each poll
        with trial.run_app() as app:

            def sample_usage():
                usage.append(
                    (time.monotonic(), read_cpu_seconds(app.pid), read_memory_mib(app.pid))
                )

            progress = track_progress(trial, [app], on_poll=sample_usage)
            peak_mib = read_peak_memory_mib(app.pid)
        commit_times, counts = np.array(progress.input_samples).T
        poll_times, cpu_seconds, resident_mib = np.array(usage).T
        # The first tenth is excluded, as it includes start-up.
        boundaries = np.interp(np.linspace(size / 10, size, 10), counts, commit_times)
        rates = size / 10 / np.diff(boundaries)
        for index, (start, end) in enumerate(pairwise(boundaries)):
            [cpu_delta] = np.diff(np.interp([start, end], poll_times, cpu_seconds))
            yield (
                f"tenth {index + 2}: {rates[index] / 1000:,.1f}k records/s, "
                f"{cpu_delta / (size / 10) * 1e6:.2f} µs of CPU per record, "
                f"{np.interp(end, poll_times, resident_mib):.0f} MiB"
            )
        output = trial.broker.read_topic(trial.output_topic)
        validated = validate_output("sessions", trial.inputs, output, trial.window_ms)
    yield (
        f"the last three tenths ran at {rates[-3:].mean() / rates[:3].mean():.2f} times the rate "
        f"of tenths 2 to 4, the slowest at {rates.min() / np.median(rates):.2f} times the median; "
        f"peak {peak_mib:.0f} MiB; {validated['validated_count']:,} sessions validated"
    )

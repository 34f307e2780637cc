"""Measures the rate at which a system processes a backlog."""

import time
from bisect import bisect_right
from math import inf
from typing import Any

import numpy as np

from benchmarks.harness.datasets import PARTITION_COUNT
from benchmarks.harness.process import read_cpu_seconds, read_peak_memory_mib
from benchmarks.harness.progress import Progress, track_progress
from benchmarks.harness.rates import Sample, compute_peer_rate, compute_steady_rate, merge_samples
from benchmarks.harness.trial import Trial
from benchmarks.harness.validation import FULL_COVERAGE, Coverage, validate_output

# Kafka Streams and Flink emit closed windows on a wall-clock timer of 100 or 200 ms. This is the
# event time that they can process in that interval.
EMIT_DELAY_MS = 120_000
# The transaction markers of a commit reach the offsets topic and the output at different times.
MARKER_WAIT_SECONDS = 0.3


def measure_throughput(trial: Trial, time_limit_seconds: float) -> dict[str, Any]:
    # Only the final totals of regroup can be validated, and a lag's peak memory may come late.
    if trial.workload.topology == "regroup" or trial.workload.lag_ms:
        time_limit_seconds = inf
    with trial.run_app() as app:
        compiler_samples = []  # elapsed seconds, CPU seconds of the JIT compiler

        def sample_compiler() -> None:
            compiler_samples.append((app.elapsed_seconds, app.read_compiler_cpu_seconds()))

        progress = track_progress(trial, [app], time_limit_seconds, on_poll=sample_compiler)
        end_seconds, compiler_seconds = compiler_samples[-1]
        last_third_start = np.interp(end_seconds * 2 / 3, *zip(*compiler_samples, strict=True))
        result = {
            # Near 1 if a JVM had not finished warming up by the last third of the trial.
            "compiler_utilization": (compiler_seconds - last_third_start) / (end_seconds / 3),
            "peak_mib": read_peak_memory_mib(app.pid),
            "app_seconds": end_seconds,
            # Well under 1 if the app waited for the broker, or another process used its CPU.
            "cpu_utilization": (read_cpu_seconds(app.pid) - compiler_seconds) / end_seconds,
        }
        if trial.system.name == "flink":  # its sink commits after its source
            time.sleep(1)
    time.sleep(MARKER_WAIT_SECONDS)
    coverage = _get_coverage(trial, progress)
    output = trial.broker.read_topic(trial.output_topic)
    topology = trial.workload.topology
    result |= validate_output(topology, trial.inputs, output, trial.window_ms, coverage)
    return result | _compute_rates(trial, progress)


def _get_coverage(trial: Trial, progress: Progress) -> Coverage:
    if trial.system.name == "flink":
        # Its offsets are not committed in the output's transaction, so they are a lower bound.
        return Coverage(progress.offset_history[-1], {}, EMIT_DELAY_MS)
    if progress.is_finished:
        return Coverage({}, {}, EMIT_DELAY_MS) if trial.system.name == "java" else FULL_COVERAGE
    offsets = {role: trial.get_committed_offsets()[role] for role in trial.streams}
    if trial.workload.is_repartitioned:
        # Any record may still be in a repartition topic. The rate counts only validated output.
        return Coverage({role: [0] * PARTITION_COUNT for role in offsets}, offsets)
    return Coverage(offsets, offsets, EMIT_DELAY_MS)


def _compute_rates(trial: Trial, progress: Progress) -> dict[str, float]:
    is_peer = trial.system.name != "pystreams"
    compute_rate = compute_peer_rate if is_peer else compute_steady_rate
    samples = progress.input_samples
    rates = {}
    if trial.workload.is_repartitioned:
        # Output offsets include transaction markers, and regroup writes two records for most.
        scale = trial.record_count / progress.output_samples[-1][1] if progress.is_finished else 1
        samples = [(seconds, n * scale) for seconds, n in merge_samples(progress.output_samples)]
        rates["both_stages_rate"] = compute_rate(_average_samples(progress.input_samples, samples))
    rates["rate"] = compute_rate(samples)
    if is_peer and not progress.is_finished:  # it gets credit for what it has repartitioned
        rates["rate"] = max(rates.values())
    return rates | {
        "completed_fraction": 1 if progress.is_finished else samples[-1][1] / trial.record_count,
        "commit_count": len(samples),
    }


def _average_samples(input_samples: list[Sample], output_samples: list[Sample]) -> list[Sample]:
    """Return the mean of input and output progress at each output sample."""
    input_times = [seconds for seconds, _ in input_samples]
    input_counts = [0, *(count for _, count in input_samples)]
    # The offsets and the output of one commit can become visible one poll apart.
    return [
        (seconds, (count + input_counts[bisect_right(input_times, seconds + 0.05)]) / 2)
        for seconds, count in output_samples
    ]

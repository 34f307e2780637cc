"""Samples a running system's progress from its committed offsets and committed output."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf

from benchmarks.harness.process import AppProcess
from benchmarks.harness.rates import MIN_SAMPLE_COUNT, Sample, merge_samples
from benchmarks.harness.trial import Trial

POLL_INTERVAL_SECONDS = 0.025
STALL_TIMEOUT_SECONDS = 60
FIRST_COMMIT_TIMEOUT_SECONDS = 180


@dataclass
class Progress:
    input_samples: list[Sample] = field(default_factory=list)
    # The sum of the output topic's last stable offsets. Sampled only behind a repartition.
    output_samples: list[Sample] = field(default_factory=list)
    # The committed offsets of each input sample, by input role.
    offset_history: list[dict[str, list[int]]] = field(default_factory=list)
    is_finished: bool = False


def track_progress(
    trial: Trial,
    apps: Sequence[AppProcess],
    time_limit_seconds: float = inf,
    *,
    min_output_count: int | None = None,
    output_idle_seconds: float = 1.5,
    on_poll: Callable[[], None] = lambda: None,
) -> Progress:
    """Sample until all input is processed, or until `time_limit_seconds` after the first commit.

    The time limit is extended until there are MIN_SAMPLE_COUNT commits and some output. Behind a
    repartition, processing has ended once the output has `min_output_count` offsets (by default
    one per input record) and has not grown for `output_idle_seconds`.
    """
    min_output_count = trial.record_count if min_output_count is None else min_output_count
    progress = Progress()
    is_repartitioned = trial.workload.is_repartitioned
    last_change_time = time.monotonic()
    while True:
        time.sleep(POLL_INTERVAL_SECONDS)
        on_poll()
        for app in apps:
            app.require_alive()
        offsets = trial.get_committed_offsets()
        input_count = sum(sum(offsets[role]) for role in trial.streams)
        output_count = count_output(trial) if is_repartitioned else 0
        now = time.monotonic()
        has_changed = _append_sample(progress.input_samples, now, input_count)
        if has_changed:
            progress.offset_history.append(offsets)
        if has_changed := _append_sample(progress.output_samples, now, output_count) or has_changed:
            last_change_time = now
        idle_seconds = now - last_change_time
        progress.is_finished = input_count == trial.record_count and (
            not is_repartitioned
            or (output_count >= min_output_count and idle_seconds > output_idle_seconds)
        )
        if progress.is_finished:
            return progress
        timeout_seconds = STALL_TIMEOUT_SECONDS if input_count else FIRST_COMMIT_TIMEOUT_SECONDS
        if idle_seconds > timeout_seconds:
            raise apps[0].create_error(
                f"no progress for {timeout_seconds} s at {input_count} of "
                f"{trial.record_count} input records and {count_output(trial)} output offsets"
            )
        samples = progress.output_samples if is_repartitioned else progress.input_samples
        if (
            has_changed
            and samples
            and now - samples[0][0] > time_limit_seconds
            and len(merge_samples(samples)) >= MIN_SAMPLE_COUNT
            and _has_output_records(trial)
        ):
            return progress


def wait_for_commit(trial: Trial, app: AppProcess, role: str) -> None:
    """Wait until the app has committed every record that the input `role` has now."""
    end_offsets = trial.broker.get_end_offsets(trial.topics[role])
    last_offsets, deadline = None, inf
    while (offsets := trial.get_committed_offsets()[role]) != end_offsets:
        if offsets != last_offsets:
            last_offsets, deadline = offsets, time.monotonic() + STALL_TIMEOUT_SECONDS
        elif time.monotonic() > deadline:
            raise app.create_error(f"{role} stalled at offsets {offsets} of {end_offsets}")
        app.require_alive()
        time.sleep(POLL_INTERVAL_SECONDS)


def _has_output_records(trial: Trial) -> bool:
    # A transaction writes markers only to the partitions that it wrote records to.
    return all(trial.broker.get_last_stable_offsets(trial.output_topic))


def count_output(trial: Trial) -> int:
    """Return the number of committed output records plus transaction markers."""
    return sum(trial.broker.get_last_stable_offsets(trial.output_topic))


def _append_sample(samples: list[Sample], now: float, count: int) -> bool:
    """Append a sample and return True, if `count` has grown."""
    has_grown = count > (samples[-1][1] if samples else 0)
    if has_grown:
        samples.append((now, count))
    return has_grown

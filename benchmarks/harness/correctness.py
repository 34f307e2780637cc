"""Untimed workloads that count the correct results of several instances on a backlog."""

import signal
import time
from contextlib import ExitStack
from typing import Any

from benchmarks.harness.process import AppProcess, TrialError
from benchmarks.harness.progress import track_progress
from benchmarks.harness.trial import Trial
from benchmarks.harness.validation import count_backlog_orders, validate_output

SESSION_TIMEOUT_MS = 10_000  # pystreams' default; that of Kafka Streams is 45 s
FREEZE_SECONDS = 15
FREEZE_FRACTION, KILL_FRACTION = 0.2, 0.5


def measure_backlog(trial: Trial) -> dict[str, Any]:
    """Count the orders that two instances do not drop as late behind a repartition."""
    with ExitStack() as stack:
        apps = [stack.enter_context(trial.run_app(is_pinned=False)) for _ in range(2)]
        track_progress(trial, apps, min_output_count=0, output_idle_seconds=10)
    output = trial.broker.read_topic(trial.output_topic)
    correct_count = count_backlog_orders(trial.inputs, output, trial.window_ms)
    return {"correct_count": correct_count, "validated_count": trial.order_count}


def measure_faults(trial: Trial) -> dict[str, Any]:
    """Run three instances. Freeze one beyond its session timeout, and kill another."""
    with ExitStack() as stack:
        options = {"is_pinned": False, "session_timeout_ms": SESSION_TIMEOUT_MS}
        apps = [stack.enter_context(trial.run_app(**options)) for _ in range(3)]
        injector = _FaultInjector(trial, apps)
        # Output offsets include aborted records, so they can reach the record count early.
        track_progress(trial, apps, output_idle_seconds=30, on_poll=injector.inject_due_faults)
    if len(apps) == 3:
        raise TrialError("the input ended before both faults were injected; increase --records")
    output = trial.broker.read_topic(trial.output_topic)
    return validate_output(trial.workload.topology, trial.inputs, output)


class _FaultInjector:
    """Freezes apps[0], and kills and removes apps[2], as the output grows."""

    def __init__(self, trial: Trial, apps: list[AppProcess]) -> None:
        self._trial, self._apps = trial, apps
        self._resume_time: float | None = None
        self._is_frozen = False

    def inject_due_faults(self) -> None:
        trial = self._trial
        if self._is_frozen and time.monotonic() > self._resume_time:
            self._apps[0].send_signal(signal.SIGCONT)
            self._is_frozen = False
        fraction = sum(trial.broker.get_end_offsets(trial.output_topic)) / trial.record_count
        if self._resume_time is None:
            if FREEZE_FRACTION <= fraction < 1 and self._count_active_members() == 3:
                self._apps[0].send_signal(signal.SIGSTOP)
                self._resume_time, self._is_frozen = time.monotonic() + FREEZE_SECONDS, True
        elif len(self._apps) == 3 and KILL_FRACTION <= fraction < 1:
            self._apps.pop().kill()

    def _count_active_members(self) -> int:
        members = self._trial.broker.describe_group(self._trial.application_id).members
        return sum(bool(member.assignment.topic_partitions) for member in members)

"""Decides which trials run, in which order and with which settings."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka import KafkaException

from benchmarks.harness import correctness, latency, restore, throughput
from benchmarks.harness.process import TrialError
from benchmarks.harness.rates import TooFewSamplesError
from benchmarks.harness.results import Results, TrialResult
from benchmarks.harness.systems import System
from benchmarks.harness.trial import Environment, Trial
from benchmarks.harness.validation import InvalidOutputError
from benchmarks.harness.workloads import Workload

_TRIAL_ERRORS = (TrialError, InvalidOutputError, TooFewSamplesError, KafkaException, TimeoutError)


class PlannedTrial(NamedTuple):
    workload: Workload
    system: System
    settings: str
    round_number: int


def plan_trials(
    results: Results, workloads: list[Workload], systems: list[System], round_count: int
) -> Iterator[PlannedTrial]:
    """Yield the trials that `results` lacks. A round is complete before the next one starts."""
    for round_number in range(1, round_count + 1):
        for workload in workloads:
            if round_number > 1 and workload.measurement in ("backlog", "faults"):
                continue
            for system in systems:
                if system.name != "pystreams" and system.name not in workload.targets:
                    continue
                finished = {
                    (trial["settings"], trial["round"])
                    for trial in results.select_trials(workload.name, system.name)
                    if "error" not in trial
                }
                for settings in _select_settings(results, workload, system, round_number):
                    if (settings, round_number) not in finished:
                        yield PlannedTrial(workload, system, settings, round_number)


def _select_settings(
    results: Results, workload: Workload, system: System, round_number: int
) -> tuple[str, ...]:
    if workload.measurement in ("latency", "backlog", "faults"):
        return ("defaults",)
    best_trials = results.select_best_trials(workload.name, system.name)
    if best_trials and round_number > 1:
        return (best_trials[0]["settings"],)
    # A longer commit interval is faster, except possibly for a stream behind a repartition.
    tries_all_settings = workload.topology in ("count", "rekeyed-join")
    return system.settings if tries_all_settings else system.settings[:1]


@dataclass
class TrialRunner:
    environment: Environment
    record_count: int
    time_limits: dict[str, float]  # seconds after the first commit, by system
    stack: ExitStack

    def __post_init__(self) -> None:
        # By system. All rounds restore from the same changelog.
        self._restore_trials: dict[str, Trial] = {}

    def run_trial(self, planned: PlannedTrial) -> TrialResult:
        result = {
            "workload": planned.workload.name,
            "system": planned.system.name,
            "settings": planned.settings,
            "round": planned.round_number,
        }
        start_time = time.monotonic()
        try:
            result |= self._measure(planned)
        except _TRIAL_ERRORS as error:
            result["error"] = f"{type(error).__name__}: {error}"
        return result | {"trial_seconds": time.monotonic() - start_time}

    def _measure(self, planned: PlannedTrial) -> dict[str, Any]:
        workload, system, settings, _ = planned
        order_count = self.record_count // workload.record_divisor
        if workload.measurement == "latency":
            order_count = min(order_count, latency.MAX_ORDER_COUNT)
        with ExitStack() as stack:
            if workload.topology == "avro":  # stopped afterwards, as it shares the broker's CPU
                self.environment.start_registry(stack)
            trial = Trial(self.environment, workload, system, order_count, settings)
            match workload.measurement:
                case "restore":
                    if system.name not in self._restore_trials:
                        restore.write_changelog(self.stack.enter_context(trial))
                        self._restore_trials[system.name] = trial
                    return restore.measure_restore(self._restore_trials[system.name])
                case "latency":
                    return latency.measure_latency(stack.enter_context(trial))
                case "backlog":
                    return correctness.measure_backlog(stack.enter_context(trial))
                case "faults":
                    return correctness.measure_faults(stack.enter_context(trial))
                case "throughput":
                    time_limit = self.time_limits[system.name]
                    return throughput.measure_throughput(stack.enter_context(trial), time_limit)

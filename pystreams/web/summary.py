"""Combines the statuses of an app's workers into the totals that the dashboard shows."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from pystreams.runtime.metrics import RecordWarning
from pystreams.runtime.monitoring.history import INTERVAL_SECONDS, HistoryPoint
from pystreams.runtime.monitoring.lag import InputStatus, sum_lag
from pystreams.runtime.monitoring.status import Status
from pystreams.runtime.process.shared_state import choose_worst_state
from pystreams.runtime.snapshot import HealthState
from pystreams.web.user_metrics import UserSample

_MAX_DEPARTED_WORKERS = 256


class Instance(msgspec.Struct, omit_defaults=True):
    """One worker's answer, or else the reason that there is none."""

    url: str | None
    status: Status | None = None
    topology_id: str = ""
    user_metrics: list[UserSample] = []
    error: str = ""


class Summary(msgspec.Struct):
    state: Literal[HealthState, "degraded", "paused"]
    lag: int | None
    inputs: list[InputStatus]  # every partition, whether or not its owner answers
    rates: dict[str, dict[str, float]]
    warnings: list[RecordWarning]
    history: list[HistoryPoint]


class _WorkerRecord(NamedTuple):
    warnings: list[RecordWarning]
    history: list[HistoryPoint]  # on this worker's clock
    seen_at: float


class Summarizer:
    """Remembers the workers that it has seen, so that totals do not fall when one dies."""

    def __init__(self) -> None:
        self._records: dict[str, _WorkerRecord] = {}  # by run id, least recently seen first

    def summarize(self, own: Status, peers: Sequence[Instance]) -> Summary:
        statuses = [own, *(peer.status for peer in peers if peer.status)]
        self._update_records(statuses, own.taken_at)
        inputs = {(each.topic, each.partition): each for each in own.other_inputs}
        for status in reversed(statuses):
            for each in status.own_inputs:
                if each.lag is not None or (each.topic, each.partition) not in inputs:
                    inputs[each.topic, each.partition] = each
        rates: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for status in statuses:
            for name, by_label in status.rates.items():
                totals = rates[name]
                totals |= {label: totals.get(label, 0) + rate for label, rate in by_label.items()}
        summary = Summary(
            state=choose_worst_state(status.state for status in statuses),
            lag=sum_lag(inputs.values()),
            inputs=[inputs[key] for key in sorted(inputs)],
            rates=rates,
            warnings=self._merge_warnings(own.taken_at),
            history=self._merge_history(own.history),
        )
        if summary.state == "running":
            if len(statuses) <= len(peers) or any(status.problems for status in statuses):
                summary.state = "degraded"
            elif any(status.paused for status in statuses):
                summary.state = "paused"
        return summary

    def _update_records(self, statuses: Sequence[Status], now: float) -> None:
        for status in statuses:
            offset = now - status.taken_at
            history = [replace(point, time=point.time + offset) for point in status.history]
            self._records.pop(status.run_id, None)
            self._records[status.run_id] = _WorkerRecord(status.warnings, history, now)
        for run_id in list(self._records)[: -len(statuses) - _MAX_DEPARTED_WORKERS]:
            del self._records[run_id]

    def _merge_warnings(self, now: float) -> list[RecordWarning]:
        merged: dict[tuple[str, str], RecordWarning] = {}
        for record in self._records.values():
            for warning in record.warnings:
                aged = replace(warning, seconds_ago=warning.seconds_ago + now - record.seen_at)
                if other := merged.get((warning.counter, warning.label)):
                    latest = min(aged, other, key=attrgetter("seconds_ago"))
                    aged = replace(latest, count=aged.count + other.count)
                merged[warning.counter, warning.label] = aged
        return [merged[key] for key in sorted(merged)]

    def _merge_history(self, own_history: Sequence[HistoryPoint]) -> list[HistoryPoint]:
        """At each of this worker's points, add up the rates of the intervals that cover it."""
        merged = [HistoryPoint(point.time, 0, 0, 0, point.group_lag) for point in own_history]
        for _, history, seen_at in self._records.values():
            times = [point.time for point in history]
            for total in merged if history else ():
                if times[0] - INTERVAL_SECONDS <= total.time <= seen_at:
                    point = history[min(bisect_left(times, total.time), len(times) - 1)]
                    total.input_rate += point.input_rate
                    total.output_rate += point.output_rate
                    total.rejected_rate += point.rejected_rate
        return merged

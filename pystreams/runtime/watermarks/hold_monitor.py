"""Names whatever keeps a watermark from advancing, for the status, the metrics and the log."""

import logging
from collections.abc import Collection, Iterator, Mapping
from time import monotonic
from typing import NamedTuple

from pystreams.record import TopicPartition
from pystreams.runtime.assignment.group_member import Assignment
from pystreams.runtime.intervals import Periodic
from pystreams.runtime.task.clock_hold import find_clock_hold
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.watermarks.upstream_poll import Holder, HoldReason
from pystreams.runtime.worker_context import WorkerContext

log = logging.getLogger(__name__)

HOLD_EXPLANATIONS: dict[HoldReason, str] = {
    "lag": "its task has input that it does not process or commit; check that instance",
    "open_transaction": "a producer has a transaction open there; see kafka-transactions.sh",
    "unemitted_results": "it has no new input to close its windows; idle_timeout closes them",
}


class WatermarkHold(NamedTuple):
    source: str  # the source node that waits
    partition: TopicPartition  # what it waits for
    reason: HoldReason
    owner: str | None  # the URL or member id of the worker that processes that partition
    seconds: float  # since the watermark last advanced


class HoldMonitor:
    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._timer = Periodic(worker.intervals.hold_report / 4)
        # By source, partition, and the timestamp or offset at which it is held.
        self._held_since: dict[tuple[str, TopicPartition, int], float] = {}
        self._logged: set[tuple[tuple[str, TopicPartition, int], HoldReason]] = set()
        self.holds: tuple[WatermarkHold, ...] = ()  # replaced whole, so any thread may read it

    def update(
        self, holders: Mapping[str, Holder], tasks: Collection[StreamTask], assignment: Assignment
    ) -> None:
        now, intervals = monotonic(), self._worker.intervals
        if not self._timer.is_due(now):
            return
        reasons: dict[tuple[str, TopicPartition, int], HoldReason] = {}
        for source, (timestamp, partition, reason, offset) in holders.items():
            # A task whose offset advances is not stalled, even if its timestamps are all equal.
            held_at = timestamp if reason == "unemitted_results" else offset
            reasons[source, partition, held_at] = reason
        for task in tasks:
            reasons |= dict.fromkeys(_find_clock_holds(task), "unemitted_results")
            for queue in task.inputs.queues if task.inputs.is_waiting else ():
                cursor = queue.cursor
                if cursor.is_caught_up and cursor.offset < cursor.reader.high_watermark:
                    reasons[queue.source, queue.partition, cursor.offset] = "open_transaction"
        self._held_since = {key: self._held_since.get(key, now) for key in reasons}
        self._logged &= reasons.items()
        holds = []
        for key, since in self._held_since.items():
            if now - since < intervals.hold_report:
                continue
            source, partition, _ = key
            owner = self._find_owner(partition, assignment)
            holds.append(WatermarkHold(source, partition, reasons[key], owner, now - since))
            if now - since >= intervals.hold_warning and (key, reasons[key]) not in self._logged:
                self._logged.add((key, reasons[key]))
                log.warning(
                    "the watermark of %s has been held for %d s by %s (reason=%s, owner=%s): %s",
                    *(source, now - since, partition, reasons[key], owner),
                    HOLD_EXPLANATIONS[reasons[key]],
                )
        self.holds = tuple(holds)

    def _find_owner(self, partition: TopicPartition, assignment: Assignment) -> str | None:
        layout = self._worker.layout
        for peer in assignment.peers:
            tasks = (task for task in peer.active if task.partition == partition.partition)
            if any(partition in layout.get_inputs(task) for task in tasks):
                return peer.url or peer.member_id
        return None


def _find_clock_holds(task: StreamTask) -> Iterator[tuple[str, TopicPartition, int]]:
    """Yield each source whose records wait for a clock, with that clock's input and hold time."""
    planned_clocks = task.planned_clocks
    for name, planned in planned_clocks.items():
        time, holder = find_clock_hold(name, planned_clocks, task.clocks)
        if time < task.clocks[name].seen:
            holder_sources = planned_clocks[holder].sources
            source = min(planned.sources - holder_sources or holder_sources)
            inputs = [q.partition for q in task.inputs.queues if q.source in holder_sources]
            if inputs:  # a pattern's last topic may have been deleted
                yield source, inputs[0], time

"""Polls upstream progress, and passes it to the tasks as watermarks and clock advances."""

import math
from collections.abc import Collection, Mapping
from time import monotonic
from typing import NamedTuple

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.runtime.assignment.group_member import Assignment
from pystreams.runtime.offset_metadata import get_clock_key
from pystreams.runtime.task.clock_hold import find_clock_hold
from pystreams.runtime.task.input_watermark import PendingWatermark
from pystreams.runtime.task.record_queue import RecordQueue
from pystreams.runtime.task.stream_task import ClockAdvance, StreamTask
from pystreams.runtime.watermarks.hold_monitor import HoldMonitor
from pystreams.runtime.watermarks.idle_timeout import IdleTimeoutTracker, read_monotonic_clock
from pystreams.runtime.watermarks.sibling_timestamps import SiblingTimestampGate
from pystreams.runtime.watermarks.upstream_poll import PollResult, poll_upstream
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import Job


class _QueueState(NamedTuple):
    """A queue as it was when a poll began."""

    position: int
    max_timestamp: int
    max_read_order_time: int
    fetch_count: int


class WatermarkTracker:
    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._idle_timeouts = IdleTimeoutTracker(worker.intervals.max_poll_gap)
        self._sibling_gate = SiblingTimestampGate()
        self.hold_monitor = HoldMonitor(worker)
        clocks = (clock for clocks in worker.timing.clocks.values() for clock in clocks.values())
        self._polled_sources = worker.timing.watched.union(
            *(clock.sources for clock in clocks if clock.spec.idle_timeout or clock.bounded)
        )
        self._job: Job[PollResult] | None = None
        self._polled_at = -math.inf
        # When the poll began whose result has been applied.
        self.result_polled_at = -math.inf if self._polled_sources else math.inf
        self._states_at_job: Mapping[RecordQueue, _QueueState] = {}
        self._result = PollResult({}, {}, {}, {})
        self._states_at_result: Mapping[RecordQueue, _QueueState] = {}

    def get_seconds_until_poll(self, tasks: Collection[StreamTask]) -> float:
        if self._job is not None or not (tasks and self._polled_sources):
            return math.inf
        intervals = self._worker.intervals
        is_urgent = any(map(_needs_poll, tasks))
        interval = intervals.urgent_watermark_poll if is_urgent else intervals.watermark_poll
        return self._polled_at + interval - monotonic()

    def update(self, tasks: Collection[StreamTask], assignment: Assignment) -> None:
        """Start a poll if one is due, and apply the result of one that has ended."""
        self.hold_monitor.update(self._result.holders, tasks, assignment)
        if not self._polled_sources:
            return
        if self.get_seconds_until_poll(tasks) <= 0:
            self._begin_poll(tasks)
        has_result = False
        if self._job is not None and self._job.done():
            job, self._job = self._job, None
            self._result, self._states_at_result = job.result(), self._states_at_job
            self.result_polled_at, has_result = self._polled_at, True
        polled = [task for task in tasks if task.inputs.queues[0] in self._states_at_result]
        for task in polled:
            if has_result:
                self._add_watermarks(task)
            self._advance_clocks(task)
        if has_result and not self._worker.stop_point:  # input that ends at stop_at is not idle
            # The system clock can jump. A local run's wall clock may be simulated.
            is_local = self._worker.intervals.is_local
            now = self._worker.wall_clock() if is_local else read_monotonic_clock()
            self._idle_timeouts.update(polled, self._result.high_watermarks, now)

    def close(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def _begin_poll(self, tasks: Collection[StreamTask]) -> None:
        self._states_at_job = {
            q: _QueueState(q.position, q.max_timestamp, q.max_read_order_time, q.cursor.fetch_count)
            for task in tasks
            for q in task.inputs.queues
        }
        timing = self._worker.timing
        own_sources = {
            queue.partition: queue.source
            for queue in self._states_at_job
            if queue.source in self._polled_sources or queue.source in timing.clocked_sources
        }
        self._polled_at = monotonic()
        suspects = [hold.partition for hold in self.hold_monitor.holds]
        self._job = self._worker.transport.start(poll_upstream(self._worker, own_sources, suspects))

    def _add_watermarks(self, task: StreamTask) -> None:
        result, states, queues = self._result, self._states_at_result, task.inputs.queues
        progress = {q: result.progress[q.source] for q in queues if q.source in result.progress}
        fetch_counts = {queue.partition: states[queue].fetch_count for queue in queues}
        order_times = {queue.partition: each.order_time for queue, each in progress.items()}
        for queue, each in progress.items():
            if each.is_idle:  # release everything, even if the input was out of order
                order_time = max(each.order_time, states[queue].max_read_order_time)
                each = each._replace(order_time=order_time)
            offset = result.high_watermarks[queue.partition]
            queue.watermark.add_pending(PendingWatermark(offset, each, fetch_counts, order_times))
            queue.update_position()

    def _advance_clocks(self, task: StreamTask) -> None:
        """A clock follows its watermark up to the highest timestamp that it has seen. While it has
        results to emit, what it has seen in the other partitions counts too."""
        if task.is_advancing_clocks:
            return
        advances, is_due = [], False
        for name, planned in task.planned_clocks.items():
            if not planned.follows_watermark:
                continue
            clock = task.clocks[name]
            max_seen = self._result.max_seen.get(
                (task.id.sub_topology, get_clock_key(name)), NO_TIME
            )
            if planned.is_behind_processor:
                offsets = self._result.high_watermarks
                max_seen = self._sibling_gate.limit_max_seen(task, name, max_seen, offsets)
            if not (planned.is_behind_repartition and task.may_emit_by(name, max_seen)):
                max_seen = NO_TIME
            if not is_due and clock.time >= max(clock.seen, max_seen):
                continue
            queues = (queue for queue in task.inputs.queues if queue.source in planned.sources)
            get = self._get_order_watermark if planned.is_in_order_time else self._get_watermark
            watermark = min(map(get, queues), default=NO_TIME)
            advances.append(ClockAdvance(name, watermark, max_seen, respects_hold=True))
            hold = find_clock_hold(name, task.planned_clocks, task.clocks)
            is_due |= min(watermark, hold.time, max(clock.seen, max_seen)) > clock.time
        if is_due:
            task.advance_clocks(advances)

    def _get_order_watermark(self, queue: RecordQueue) -> int:
        """Return a lower bound of the order times that this input can still deliver."""
        if not queue.is_repartition:
            return self._get_watermark(queue)
        is_idle = queue.watermark.get_idle_progress(queue.position)
        return END_OF_TIME if is_idle else queue.get_progress()[0]

    def _get_watermark(self, queue: RecordQueue) -> int:
        """Return a lower bound of the timestamps that this input can still deliver."""
        if queue.is_repartition:
            idle = queue.watermark.get_idle_progress(queue.position)
            return END_OF_TIME if idle and idle.is_flushed else queue.watermark.timestamp
        at_poll = self._states_at_result[queue]
        # The poll says nothing about what was written upstream while these records arrived.
        if queue.position != at_poll.position:
            return at_poll.max_timestamp
        if queue.position >= self._result.high_watermarks[queue.partition]:
            return END_OF_TIME
        return queue.get_progress()[1]


def _needs_poll(task: StreamTask) -> bool:
    if task.inputs.is_waiting:
        return True
    return any(clock.time < clock.seen for clock in task.clocks.values()) and not all(
        queue.watermark.get_idle_progress(queue.position)
        for queue in task.inputs.queues
        if queue.is_repartition
    )

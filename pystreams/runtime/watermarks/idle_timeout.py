"""`idle_timeout`: advances a clock by the elapsed time while its input is known to be idle."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import monotonic
from weakref import WeakKeyDictionary

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.operators.base import ClockSpec
from pystreams.record import TopicPartition
from pystreams.runtime.task.record_queue import RecordQueue
from pystreams.runtime.task.stream_task import ClockAdvance, StreamTask
from pystreams.topology.timing import STREAM_CLOCK, PlannedClock


@dataclass
class _IdlePeriod:
    positions: list[int]
    began_at: int
    polled_at: int
    clock_offset: int  # the clock's target is `now` plus this


class IdleTimeoutTracker:
    """Only a broker's response proves that no input waits, so lag and outages are never idle."""

    def __init__(self, max_poll_gap: float) -> None:
        self._max_poll_gap = max_poll_gap
        self._polled_at = monotonic()
        self._periods = WeakKeyDictionary[StreamTask, dict[str, _IdlePeriod]]()

    def update(
        self, tasks: Iterable[StreamTask], high_watermarks: Mapping[TopicPartition, int], now: int
    ) -> None:
        """Call this with the result of each poll. `now` is in milliseconds from any origin."""
        if monotonic() - self._polled_at > self._max_poll_gap:
            self._periods.clear()
        self._polled_at = monotonic()
        for task in tasks:
            if not task.is_advancing_clocks:
                self._advance_clocks(task, high_watermarks, now)

    def _advance_clocks(
        self, task: StreamTask, high_watermarks: Mapping[TopicPartition, int], now: int
    ) -> None:
        advances = []
        for name, planned in task.planned_clocks.items():
            spec, clock = planned.spec, task.clocks[name]
            if spec.idle_timeout is None:
                continue
            periods = self._periods.setdefault(task, {})
            queues = [queue for queue in task.inputs.queues if queue.source in planned.sources]
            if not all(_is_idle(queue, high_watermarks) for queue in queues):
                periods.pop(name, None)
                continue
            positions = [queue.position for queue in queues]
            period = periods.get(name)
            if period is None or period.positions != positions:
                period = periods[name] = _IdlePeriod(positions, now, now, clock.time - now)
            period.polled_at = max(period.polled_at, now)  # a local run's clock may be set back
            # Watermarks and wall-clock punctuators also advance the clock, and adding the idle
            # time to that would count it twice. Delayed results of the input count from its end.
            input_time = max((queue.max_timestamp for queue in queues), default=NO_TIME)
            period.clock_offset = max(
                period.clock_offset,
                clock.time - period.polled_at,
                min(clock.seen, input_time) - period.began_at,
            )
            time = min(now + period.clock_offset, _find_idle_limit(task, planned, queues))
            if now - period.began_at < spec.idle_timeout or time <= clock.time:
                continue
            # Once nothing is left to fall due, an idle application has nothing more to commit.
            if name == STREAM_CLOCK or spec.has_timers:
                is_needed = task.may_emit_by(name, time)
            else:
                is_needed = clock.seen > NO_TIME and clock.time < clock.seen + spec.max_idle_advance
            if is_needed:
                advances.append(ClockAdvance(name, time, time))
        task.advance_clocks(advances)


def read_monotonic_clock() -> int:
    return int(monotonic() * 1000)


def compute_idle_limit(spec: ClockSpec, seen: int, time: int, due_time: int) -> int:
    """Return how far idle time may advance the clocks downstream of a clock in this state, without
    making the results of its own idle_timeout late."""
    if spec.idle_timeout is None or not spec.may_emit(seen, time, due_time):
        return END_OF_TIME
    return due_time if spec.has_timers else NO_TIME


def _find_idle_limit(task: StreamTask, planned: PlannedClock, queues: list[RecordQueue]) -> int:
    limits = [END_OF_TIME]
    for name in planned.upstream_clocks:
        spec, clock = task.planned_clocks[name].spec, task.clocks[name]
        limits.append(compute_idle_limit(spec, clock.seen, clock.time, clock.get_due_time()))
    for queue in queues:
        if progress := queue.watermark.get_idle_progress(queue.position):
            limits.append(progress.idle_limit)
    return min(limits)


def _is_idle(queue: RecordQueue, high_watermarks: Mapping[TopicPartition, int]) -> bool:
    if not queue.is_repartition:
        return queue.position >= high_watermarks[queue.partition]
    return queue.watermark.get_idle_progress(queue.position) is not None

"""Decides when a clock may advance to a timestamp that it has seen in another partition."""

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pystreams.durations import NO_TIME
from pystreams.record import TopicPartition
from pystreams.runtime.task.stream_task import StreamTask


@dataclass
class _PendingTimestamp:
    max_seen: int  # it applies once the clock's inputs are processed up to `high_watermarks`
    high_watermarks: Mapping[TopicPartition, int]
    applied: int  # the previous `max_seen`


class SiblingTimestampGate:
    """A processor may lower timestamps, so the watermark is no lower bound of those behind it. A
    sibling task's timestamp then counts only once this task has processed all earlier input."""

    def __init__(self) -> None:
        self._pending = WeakKeyDictionary[StreamTask, dict[str, _PendingTimestamp]]()

    def limit_max_seen(
        self,
        task: StreamTask,
        clock_name: str,
        max_seen: int,
        high_watermarks: Mapping[TopicPartition, int],
    ) -> int:
        """`max_seen` and `high_watermarks` are from one poll. Return what applies now."""
        sources = task.planned_clocks[clock_name].sources
        queues = [queue for queue in task.inputs.queues if queue.source in sources]

        def has_reached(offsets: Mapping[TopicPartition, int]) -> bool:
            return all(queue.position >= offsets[queue.partition] for queue in queues)

        by_clock = self._pending.setdefault(task, {})
        pending = by_clock.get(clock_name)
        if has_reached(high_watermarks):
            applied = max_seen
        elif pending is None:
            applied = NO_TIME
        elif has_reached(pending.high_watermarks):
            applied = pending.max_seen
        else:
            return pending.applied
        by_clock[clock_name] = _PendingTimestamp(max_seen, high_watermarks, applied)
        return applied

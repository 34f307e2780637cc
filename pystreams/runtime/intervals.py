"""The runtime's internal intervals and timeouts."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class RuntimeIntervals:
    """Durations are in seconds."""

    time_slice: float = 0.01  # how long one task runs before the next
    min_commit_interval: float = 0.01  # applies while the application keeps up with its input
    urgent_watermark_poll: float = 0.01  # while a clock or an input is blocked on a watermark
    watermark_poll: float = 0.25
    hold_report: float = 2  # a watermark that is held this long appears in the status
    hold_warning: float = 30  # and then in the log
    max_poll_gap: float = 3  # a longer gap between poll responses is an outage, not idle time
    global_priority: float = 1  # how long a lagging global store may block the other tasks
    max_global_staleness: float = 300  # tolerated even if delete.retention.ms is shorter
    handover: float = 3  # a worker is rebalancing for this long while it awaits others' tasks
    max_blocked: float = 300  # a worker that applies no assignment for this long leaves the group
    topic_check: float = 5
    copartition_check: float = 60
    purge: float = 30
    persist: float = 10
    memory_check: float = 0.25
    collection_delay: float = 10  # from closing a task to a full garbage collection
    retry_backoff: float = 1  # after a service that a record needs was unavailable
    max_wait: float = 0.1
    is_local: bool = False  # the test driver or a file run, which calls sinks on the task thread


# For the memory transport: no decision depends on real time, so runs are reproducible.
DETERMINISTIC_INTERVALS = RuntimeIntervals(
    time_slice=math.inf,
    min_commit_interval=0,
    urgent_watermark_poll=0,
    watermark_poll=0,
    max_poll_gap=math.inf,
    global_priority=math.inf,
    max_global_staleness=math.inf,
    topic_check=math.inf,
    copartition_check=math.inf,
    purge=0.2,
    memory_check=math.inf,
    retry_backoff=0,
    is_local=True,
)


def read_system_clock() -> int:
    """Return the wall-clock time in epoch milliseconds."""
    return time.time_ns() // 1_000_000


class Periodic:
    def __init__(self, period_seconds: float) -> None:
        self._period_seconds = period_seconds
        self._due_at = time.monotonic() + period_seconds

    def is_due(self, now: float) -> bool:
        """Return True once per period. `now` is on the monotonic clock."""
        if now < self._due_at:
            return False
        self._due_at = now + self._period_seconds
        return True

"""The watermarks of one repartition partition."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from pystreams.durations import NO_TIME
from pystreams.record import TopicPartition

_MAX_PENDING = 1024


class UpstreamProgress(NamedTuple):
    """What one poll found upstream of a repartition topic. It assumes in-order input."""

    order_time: int  # no later record has a lower order time
    timestamp: int  # no later record has a lower timestamp
    is_idle: bool  # every upstream task has processed all of its input
    is_flushed: bool  # and none has results yet to emit
    idle_limit: int  # what an upstream idle_timeout will emit has no lower timestamp
    has_format_1_writers: bool  # upstream may still write records without valid order times


class PendingWatermark(NamedTuple):
    """`progress` applies to the records from `offset` on."""

    offset: int
    progress: UpstreamProgress
    fetch_counts: Mapping[TopicPartition, int]  # of the task's inputs, when the poll began
    order_times: Mapping[TopicPartition, int]  # the same poll's, for the task's repartition inputs


class InputWatermark:
    """`order_time` releases records, and `timestamp` advances clocks. Neither decreases."""

    def __init__(self, timestamp: int, *, has_format_1_records: bool) -> None:
        self.order_time = NO_TIME
        self.timestamp = timestamp
        self.has_format_1_records = has_format_1_records
        # The latest poll, if it found upstream idle and the partition has been read to its offset.
        self.idle_poll: PendingWatermark | None = None
        self._pending_read: deque[PendingWatermark] = deque()
        self._pending_processed: deque[PendingWatermark] = deque()
        self._latest_processed: PendingWatermark | None = None

    def get_idle_progress(self, position: int) -> UpstreamProgress | None:
        """Return the latest poll's result, if it shows that no record follows `position`."""
        poll = self._latest_processed
        if poll and poll.progress.is_idle and poll.offset == position:
            return None if self._pending_processed else poll.progress
        return None

    def add_pending(self, pending: PendingWatermark) -> None:
        for polls in (self._pending_read, self._pending_processed):
            if polls and polls[-1].offset == pending.offset:
                polls.pop()
            elif len(polls) == _MAX_PENDING:  # halve the resolution, to cover the whole backlog
                for _ in range(_MAX_PENDING // 2):
                    polls.popleft()
                    polls.rotate(-1)
            polls.append(pending)

    def apply_pending(self, read_offset: int, position: int, max_timestamp: int) -> None:
        while self._pending_read and self._pending_read[0].offset <= read_offset:
            poll = self._pending_read.popleft()
            self.order_time = max(self.order_time, poll.progress.order_time)
            self.idle_poll = poll if poll.progress.is_idle else None
        while self._pending_processed and self._pending_processed[0].offset <= position:
            poll = self._latest_processed = self._pending_processed.popleft()
            self.timestamp = max(self.timestamp, poll.progress.timestamp)
            if poll.progress.is_flushed and poll.offset == position:
                self.timestamp = max(self.timestamp, max_timestamp)

    def update_format(self) -> None:
        """Call this only between batches, since a batch that was read in offset order must be
        processed to its end under bounded clocks."""
        if poll := self._latest_processed:
            self.has_format_1_records &= poll.progress.has_format_1_writers

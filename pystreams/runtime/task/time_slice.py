"""Limits how long one task occupies the task thread."""

from time import monotonic

from pystreams.request_priority import REQUEST_PRIORITY

_MAX_RUN_LENGTH = 2048
_TARGET_RUN_SECONDS = 0.002


class TimeSlice:
    """The clock is read between runs of records. The faster the records, the longer the runs."""

    __slots__ = ("_deadline", "_run_began_at", "is_expired", "run_length")

    def __init__(self) -> None:
        self.is_expired = True
        self.run_length = 1
        self._deadline = self._run_began_at = 0.0

    def begin(self, deadline: float) -> None:
        """`deadline` is on the monotonic clock."""
        self._deadline, self.is_expired = deadline, False

    def expire(self) -> None:
        """End the time slice after the current record."""
        self.is_expired = True

    def begin_run(self) -> None:
        REQUEST_PRIORITY.wait_for_requests()
        self._run_began_at = monotonic()

    def end_run(self, record_count: int) -> None:
        now = monotonic()
        # After an interruption, a long run would probably be cut short again.
        longest = 2 * (record_count if self.is_expired else self.run_length)
        fitting = int(record_count * _TARGET_RUN_SECONDS / max(now - self._run_began_at, 1e-9))
        self.run_length = max(min(longest, 2 * fitting, _MAX_RUN_LENGTH), 1)
        self.is_expired |= now >= self._deadline

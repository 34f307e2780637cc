"""Event time as one operator or store sees it."""

from collections.abc import Callable

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.state.undo import UndoLog


class Clock:
    """`seen` is the highest timestamp so far, and `time` what decisions are based on.

    They are equal, except behind a repartition: there the clock is `bounded`, and the runtime
    moves `time` once no slower upstream task can send anything older.
    """

    __slots__ = ("_undo", "bounded", "get_due_time", "readers", "seen", "time")

    def __init__(self, undo: UndoLog, *, bounded: bool = False) -> None:
        self._undo = undo
        self.bounded = bounded
        self.seen = NO_TIME
        self.time = NO_TIME
        # The time of the first timer that a processor has set on this clock.
        self.get_due_time: Callable[[], int] = lambda: END_OF_TIME
        # Of a versioned store: each joins a page of the waiting records whose versions would
        # expire at the given time, and returns True if more are left.
        self.readers: list[Callable[[int], bool]] = []

    def release_readers(self, time: int) -> bool:
        """Before the clock advances to `time`, call this until it returns False."""
        return any(release_page(time) for release_page in self.readers)

    def observe(self, timestamp: int) -> None:
        if timestamp > self.seen:
            self._undo.append((self, self.seen, self.time))
            self.seen = timestamp
            if not self.bounded and timestamp > self.time:
                self.time = timestamp

    def shift(self, offset: int) -> None:
        """Add `offset` to `time`. It never goes back past a timestamp that it has reached."""
        if self.seen > NO_TIME:
            self._undo.append((self, self.seen, self.time))
            self.time = max(self.time + offset, min(self.time, self.seen))

    def undo(self, seen: int, time: int) -> None:
        self.seen = seen
        self.time = time

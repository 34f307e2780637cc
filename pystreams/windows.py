"""Window definitions. Their attributes are in milliseconds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from pystreams.durations import to_millis
from pystreams.errors import TopologyError

# A record is added to each of its hopping windows in turn.
MOST_OVERLAPPING_WINDOWS = 100_000


class PaneBounds(NamedTuple):
    """Timestamps [low, high) that lie in the same windows."""

    low: int
    high: int
    starts: Sequence[int]  # of those windows, without the closed ones


class AlignedWindows(ABC):
    """Windows [start, end) that all keys share."""

    kind: str
    size: int  # no window is longer
    min_size: int  # nor shorter
    advance: int
    grace: int
    retention: int
    closes_after: int  # a window is closed once the clock is this far past its end
    is_shifted: bool  # whether starts are other than multiples of `advance`

    @abstractmethod
    def find_pane(self, timestamp: int, closed_until: int) -> PaneBounds:
        """Windows that end at or before `closed_until` are closed."""

    @abstractmethod
    def get_end(self, start: int) -> int: ...

    @abstractmethod
    def get_start(self, end: int) -> int: ...

    @abstractmethod
    def get_first_end(self, low: int) -> int:
        """Return the end of the first window that starts at or after `low`."""


class HoppingWindows(AlignedWindows):
    """Windows [start, start + size) that start at regular intervals, and may overlap.

    Args:
        size: The length of a window.
        advance: The interval between starts, which are its multiples since the epoch.
        grace: How long after its end, in event time, a window still accepts records.
        offset: Added to each start. It may be negative.

    Raises:
        TopologyError: If `advance` exceeds `size`, or a record would be in over 100,000 windows.

    Examples:
        >>> windows = HoppingWindows(timedelta(seconds=2), timedelta(seconds=1), grace=timedelta(0))
        >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
        >>> windowed.count().to_stream().print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=1500)
        [out]: Windowed(key='a', start=0, end=2000), 1
        [out]: Windowed(key='a', start=1000, end=3000), 1
    """

    kind = "hopping"

    def __init__(
        self,
        size: timedelta,
        advance: timedelta,
        *,
        grace: timedelta,
        offset: timedelta = timedelta(0),
    ) -> None:
        self.size = self.min_size = to_millis(size, "size", at_least=1)
        self.advance = to_millis(advance, "advance", at_least=1)
        self.grace = to_millis(grace, "grace")
        if self.advance > self.size:
            raise TopologyError("advance must not exceed size, or records would fall in the gaps")
        if self.size > self.advance * MOST_OVERLAPPING_WINDOWS:
            raise TopologyError(
                f"each record would be in over {MOST_OVERLAPPING_WINDOWS:,} windows: "
                "use a longer advance, or SlidingWindows"
            )
        self.retention = self.size + self.grace
        self.closes_after = self.grace
        is_negative = isinstance(offset, timedelta) and offset < timedelta(0)
        signed_offset = (
            -to_millis(-offset, "offset") if is_negative else to_millis(offset, "offset")
        )
        self.offset = signed_offset % self.advance
        self.is_shifted = self.offset != 0

    def find_pane(self, timestamp: int, closed_until: int) -> PaneBounds:
        advance = self.advance
        last_start = self._round_down(timestamp)
        last_end = self._round_down(timestamp - self.size) + self.size
        # As in Kafka Streams, no window precedes the last one that starts by the epoch.
        first_start = self._round_down(max(max(timestamp, closed_until) - self.size + advance, 0))
        return PaneBounds(
            max(last_start, last_end),
            min(last_start, last_end) + advance,
            range(first_start, last_start + 1, advance),
        )

    def get_end(self, start: int) -> int:
        return start + self.size

    def get_start(self, end: int) -> int:
        return end - self.size

    def get_first_end(self, low: int) -> int:
        return self._round_down(low + self.advance - 1) + self.size

    def _round_down(self, time: int) -> int:
        return time - (time - self.offset) % self.advance

    def __str__(self) -> str:
        offset = f" offset by {self.offset} ms" if self.offset else ""
        return f"{self.size} ms windows every {self.advance} ms{offset}"


class TumblingWindows(HoppingWindows):
    """Consecutive windows [start, start + size) that do not overlap.

    Args:
        size: The length of a window. Starts are its multiples since the epoch.
        grace: How long after its end, in event time, a window still accepts records.
        offset: Added to each start. It may be negative.

    Examples:
        >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
        >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
        >>> windowed.count().to_stream().print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=1500)
        [out]: Windowed(key='a', start=1000, end=2000), 1
    """

    kind = "tumbling"

    def __init__(
        self, size: timedelta, *, grace: timedelta, offset: timedelta = timedelta(0)
    ) -> None:
        super().__init__(size, size, grace=grace, offset=offset)


class SlidingWindows:
    """A window [start, start + difference] for each distinct set of a key's records.

    Args:
        difference: The maximum distance in event time between two records of a window.
        grace: How long after its end, in event time, a window still accepts records.

    Examples:
        >>> windows = SlidingWindows(timedelta(seconds=1), grace=timedelta(0))
        >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
        >>> windowed.count().to_stream().print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=1500)
        [out]: Windowed(key='a', start=500, end=1500), 1
    """

    kind = "sliding"

    def __init__(self, difference: timedelta, *, grace: timedelta) -> None:
        self.size = to_millis(difference, "difference", at_least=1)
        self.grace = to_millis(grace, "grace")
        self.retention = 2 * self.size + self.grace
        self.closes_after = self.grace + 1

    def __str__(self) -> str:
        return f"sliding windows of {self.size} ms"


class SessionWindows:
    """Sessions [first, last] of a key's records. A record within `gap` of two sessions merges them.

    Args:
        gap: The maximum distance in event time between consecutive records of a session.
        grace: How long past its end plus `gap`, in event time, a session stays open.

    Examples:
        >>> windows = SessionWindows(timedelta(seconds=1), grace=timedelta(0))
        >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
        >>> windowed.count().to_stream().print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=0)
        ...     driver.input("in").pipe("a", 7, timestamp=1001)
        [out]: Windowed(key='a', start=0, end=0), 1
        [out]: Windowed(key='a', start=1001, end=1001), 1
    """

    kind = "session"

    def __init__(self, gap: timedelta, *, grace: timedelta) -> None:
        self.gap = to_millis(gap, "gap", at_least=1)
        self.grace = to_millis(grace, "grace")
        self.retention = self.gap + self.grace
        self.closes_after = self.retention + 1

    def __str__(self) -> str:
        return f"sessions with a gap of {self.gap} ms"


class JoinWindows:
    """For a join of two streams: a left record at t matches right ones in [t - before, t + after].

    Args:
        before: How much earlier a right record may be.
        after: How much later a right record may be.
        grace: How much longer, in event time, the join waits for out-of-order records.

    Examples:
        >>> windows = JoinWindows(timedelta(0), timedelta(seconds=1), grace=timedelta(0))
        >>> orders, payments = builder.stream("orders"), builder.stream("payments")
        >>> orders.join(payments, lambda item, paid: [item, paid], windows=windows).print("out")
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("orders").pipe("a", "tea", timestamp=0)
        ...     driver.input("payments").pipe("a", 3, timestamp=1000)
        ...     driver.input("payments").pipe("a", 4, timestamp=1001)
        [out]: a, ['tea', 3]
    """

    def __init__(self, before: timedelta, after: timedelta, *, grace: timedelta) -> None:
        self.before = to_millis(before, "before")
        self.after = to_millis(after, "after")
        self.grace = to_millis(grace, "grace")
        self.retention = max(self.before + self.after + self.grace, 1)

    def __str__(self) -> str:
        return f"join windows of {self.before} ms before and {self.after} ms after"


Windows = AlignedWindows | SlidingWindows | SessionWindows

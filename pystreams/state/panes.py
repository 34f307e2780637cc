"""Hopping windows as panes: a record updates one state, and reads merge a window's states.

A pane is the records that belong to the same range of windows. It is stored in the segment of the
last of them, and so expires with it. A row is (panes, 0, the key's spelling), and a
pane (start of its first window, timestamp, state). A late record's range leaves out the windows
that have closed, which therefore never change.

An expired window still has panes in later segments. `EXPIRED` stores the time below which windows
are incomplete, since a query has no clock from which to compute it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import msgspec

from pystreams.durations import END_OF_TIME
from pystreams.state.accumulator_rows import AlignedAccumulators, State, estimate_state_bytes
from pystreams.state.entries import EntryFormat
from pystreams.state.keys import get_spelling
from pystreams.state.layout import (
    CURSOR,
    DATA,
    EXPIRED,
    PAGE_SIZE,
    get_successor,
    pack_time,
    unpack_time,
)
from pystreams.state.rows import Rows
from pystreams.state.typed import Row
from pystreams.state.windowed import StoredWindow

type Pane = tuple[int, int, State]

PANE_HEADER_BYTES = 24
_MIN_PAGE_SIZE = 16
_MAX_LOADED_ROWS = 16 * PAGE_SIZE
_decode_row = msgspec.msgpack.Decoder(tuple[list[tuple[int, int, bytes]], int, bytes]).decode
_encode = msgspec.msgpack.Encoder().encode


class PaneStore(AlignedAccumulators):
    """A window's stored value is the list of its states. Times are those of `get_time`."""

    def open_pane(self, first_start: int, last_start: int) -> Rows:
        """Return the rows of the segment for a pane of the windows that start in this range."""
        queue, first_time = self.open_close_queue(), self.get_time(first_start)
        if first_time < queue.next_time:
            queue.push((first_time, b""))
        return self.open_window(last_start)

    def bind_pane_reader(self, first_start: int, last_start: int) -> Callable[[bytes], list[State]]:
        """Return a function from a key to the states of its panes that share a window with this
        pane. It is valid until another pane is opened."""
        segments: list[Rows] = []

        def read_states(raw_key: bytes) -> list[State]:
            if not segments:
                low, high = self.get_time(first_start), self.get_time(last_start) + self._span
                segments.extend(rows for _, rows in self.segments.scan(low, high, reverse=False))
            rows: list[Any] = [row for each in segments if (row := each.entries.get(raw_key))]
            return [state for row in rows for first, _, state in row[0] if first <= last_start]

        return read_states

    def get_window(self, raw_key: bytes, start: int, end: int) -> Row | None:
        for _, found, _, states, timestamp in self.scan_key(raw_key, start, start, False):
            if found == start:
                return self.values.from_stored(states), timestamp
        return None

    def put_window(self, raw_key: bytes, start: int, end: int, value: Any, timestamp: int) -> None:
        """For a rescale. The states of a window that has no panes here become its only pane."""
        state, spelling = reduce(self.values.states.merge, value), get_spelling(raw_key)
        row: Any = (((start, timestamp, state),), 0, spelling)
        size = len(self.values.encode(state)) + len(spelling) + 2 * PANE_HEADER_BYTES
        self.open_window(start).entries.put(bytes(raw_key), row, size, 0)

    def scan_key(
        self, raw_key: bytes, low: int, high: int, reverse: bool
    ) -> Iterator[StoredWindow]:
        span, previous_time = self._span, None
        rows: dict[int, Any] = {}  # by segment; consecutive windows share all but one of them
        for time in self._scan_times(*self._get_time_range(low, high), reverse):
            first, last = time, time + span
            rows = {segment: row for segment, row in rows.items() if first <= segment <= last}
            if previous_time is not None:
                if reverse:
                    last = min(last, previous_time - 1)
                else:
                    first = max(first, previous_time + span + 1)
            previous_time = time
            for segment, segment_rows in self.segments.scan(first, last, reverse=False):
                if row := segment_rows.get_stored(raw_key):
                    rows[segment] = row
            start, end = self.get_bounds(time)
            window = _create_window(raw_key, start, end, [rows[each] for each in sorted(rows)])
            if window and not self._is_expired(time):
                yield window

    def scan_by_time(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredWindow]]:
        first, last = self._get_scanned_times(low, high)
        for time in self._scan_times(max(first, self._oldest_time), last, reverse):
            low_key = low[8:] if time == first else b""
            high_key = high[8:] if high is not None and time == last else None
            while True:
                windows, last_key = self._read_page(time, low_key, high_key, reverse)
                if self._is_expired(time):
                    break
                yield from ((pack_time(time) + key, window) for key, window in windows)
                if last_key is None:
                    break
                if reverse:
                    high_key = last_key
                else:
                    low_key = get_successor(last_key)

    def take_closed(self, until: int) -> tuple[list[StoredWindow], bool]:
        queue, cursor = self.open_close_queue(), self.metadata.get(CURSOR) or DATA + pack_time(0)
        time = next(self._scan_times(unpack_time(cursor, len(DATA))[0], END_OF_TIME, False), None)
        if time is None or time > until:
            # The queue only tells the operator when to call again.
            while queue.next_time <= until:
                queue.pop()
            if time is not None and time < queue.next_time:
                queue.push((time, b""))
            return [], False
        prefix = DATA + pack_time(time)
        windows, last_key = self._read_page(time, max(cursor, prefix)[len(prefix) :], None, False)
        self.metadata.put(
            CURSOR,
            DATA + pack_time(time + 1) if last_key is None else prefix + get_successor(last_key),
        )
        return [window for _, window in windows], True

    def expire(self) -> bool:
        oldest_time = super()._oldest_time
        if self.segments.may_expire(oldest_time) and oldest_time > self._read_expired_time():
            self.metadata.put(EXPIRED, pack_time(oldest_time))
        return self.segments.expire(oldest_time)

    @property
    def _oldest_time(self) -> int:
        return max(super()._oldest_time, self._read_expired_time())

    def _read_expired_time(self) -> int:
        return int.from_bytes(self.metadata.get(EXPIRED) or b"")

    def _is_expired(self, time: int) -> bool:
        """Call it after reading the window's panes, since a commit may have deleted some."""
        return time < self._read_expired_time()

    def _create_row_format(self) -> EntryFormat[Any]:
        states = self.values.states

        def encode(row: Any) -> bytes:
            panes = [(first, time, states.encode(state)) for first, time, state in row[0]]
            return _encode((panes, *row[1:]))

        def decode(data: bytes) -> Any:
            panes, *rest = _decode_row(data)
            return tuple((first, time, states.decode(s)) for first, time, s in panes), *rest

        def estimate_bytes(rows: Iterable[Any]) -> int:
            return estimate_state_bytes([pane[2][0] for row in rows for pane in row[0]])

        return EntryFormat[Any](encode, decode, estimate_bytes)

    def _find_segments(self, time: int) -> list[Rows]:
        return [rows for _, rows in self.segments.scan(time, time + self._span, reverse=False)]

    @property
    def _span(self) -> int:
        """The most by which a pane's last window can start after its first."""
        size, advance = self.spec.size or 0, self.spec.advance or 1
        return (size - 1) // advance * advance

    def _scan_times(self, low: int, high: int, reverse: bool) -> Iterator[int]:
        """Yield the times in [low, high] of the windows that a stored pane may belong to."""
        advance, span = self.spec.advance or 1, self._span
        for last, _ in self.segments.scan(low, min(high, END_OF_TIME) + span, reverse=reverse):
            first = last - min(span, (last - low) // advance * advance)
            times = range(first, min(last, high) + 1, advance)
            yield from reversed(times) if reverse else times
            if times:
                low, high = (low, times[0] - 1) if reverse else (times[-1] + 1, high)

    def _read_page(
        self, time: int, low: bytes, high: bytes | None, reverse: bool
    ) -> tuple[list[tuple[bytes, StoredWindow]], bytes | None]:
        """Return some of one window's rows by key, and the last key covered if more may follow."""
        segments, (start, end) = self._find_segments(time), self.get_bounds(time)
        limit = max(_MAX_LOADED_ROWS // max(len(segments), 1), _MIN_PAGE_SIZE)
        limit = min(limit, self.entry_store.max_page_size)
        pages = [rows.entries.read_page(low, high, reverse, limit) for rows in segments]
        ends = [page[-1][0] for page in pages if len(page) == limit]
        last_key = (max if reverse else min)(ends) if ends else None
        rows_by_key: dict[bytes, list[Any]] = {}
        for page in pages:
            for key, row in page:
                if last_key is not None and (key < last_key if reverse else key > last_key):
                    break
                if key in rows_by_key:
                    rows_by_key[key].append(row)
                else:
                    rows_by_key[key] = [row]
        windows = [
            (key, window)
            for key in sorted(rows_by_key, reverse=reverse)
            if (window := _create_window(key, start, end, rows_by_key[key]))
        ]
        return windows, last_key


def _create_window(key: bytes, start: int, end: int, rows: list[Any]) -> StoredWindow | None:
    states: Any = []
    latest = 0
    for panes, _, _ in rows:
        for first_start, timestamp, state in panes:
            if first_start <= start:
                states.append(state)
                if timestamp > latest:
                    latest = timestamp
    return (rows[0][2] or key, start, end, states, latest) if states else None

"""Windows that all keys share: one segment for each. An entry is: DATA, time, key -> row.

A window's time is its start. For calendar windows and those with an offset it is their end, since
their lengths can differ and the first of them starts before the epoch.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.state.entries import Entries, EntryStore
from pystreams.state.layout import (
    CURSOR,
    DATA,
    get_successor,
    pack_time,
    scan,
    unpack_time,
)
from pystreams.state.rows import Rows
from pystreams.state.segments import Segments
from pystreams.state.spec import StoreSpec
from pystreams.state.time_index import TimeIndex
from pystreams.state.timer_queue import TimerQueue
from pystreams.state.typed import Row, StoreContext
from pystreams.state.undo import UndoableValue
from pystreams.state.values import StoredValue
from pystreams.state.windowed import StoredWindow, WindowedStore


class AlignedWindowStore(WindowedStore):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        format = self._create_row_format()
        self._shifted = spec.shifted_windows
        if self._shifted:
            self.size = 0  # from a window's time to its end
        self._index = TimeIndex(store, context.undo)
        self.segments = Segments(
            self._index,
            context.undo,
            lambda start, is_new: Rows(store.open_entries(DATA + start, format, is_empty=is_new)),
            lambda rows: (rows.entries,),
        )
        self._closing = UndoableValue[int | None](context.undo, None)  # a window's time

    def get_time(self, start: int) -> int:
        return self._shifted.get_end(start) if self._shifted else start

    def get_bounds(self, time: int) -> tuple[int, int]:
        return (self._shifted.get_start(time), time) if self._shifted else (time, time + self.size)

    def open_window(self, start: int) -> Rows:
        """Return the rows of a window that is about to be written to."""
        self.clock.observe(max(start, 0))
        return self.segments.open_for_writing(self.get_time(start))

    def get_window(self, raw_key: bytes, start: int, end: int) -> Row | None:
        time = end if self._shifted else start
        rows = self.segments.find(time) if time >= self._oldest_time else None
        row = rows.get_stored(raw_key) if rows and self.get_bounds(time)[0] == start else None
        return None if row is None else (self.values.from_stored(row[0]), row[1])

    def put_window(
        self, raw_key: bytes, start: int, end: int, value: StoredValue | None, timestamp: int
    ) -> None:
        self.open_window(start).put_stored(raw_key, value, timestamp)

    def scan_key(
        self, raw_key: bytes, low: int, high: int, reverse: bool
    ) -> Iterator[StoredWindow]:
        for time, rows in self.segments.scan(*self._get_time_range(low, high), reverse=reverse):
            if row := rows.get_stored(raw_key):
                yield row[2] or raw_key, *self.get_bounds(time), row[0], row[1]

    def scan_by_time(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredWindow]]:
        first, last = self._get_scanned_times(low, high)
        max_page_size = self.entry_store.max_page_size
        for time, rows in self.segments.scan(max(first, self._oldest_time), last, reverse=reverse):
            low_key = low[8:] if time == first else b""
            high_key = high[8:] if high is not None and time == last else None
            start, end = self.get_bounds(time)
            for key, (value, timestamp, spelling) in scan(
                rows.entries, low_key, high_key, reverse=reverse, max_page_size=max_page_size
            ):
                yield pack_time(time) + key, (spelling or key, start, end, value, timestamp)

    def get_scan_bounds(self, start: int, end: int) -> tuple[bytes, bytes]:
        return super().get_scan_bounds(*self._get_time_range(start, end))

    def take_closed(self, until: int) -> tuple[list[StoredWindow], bool]:
        closed: list[StoredWindow] = []
        page_size = self.entry_store.max_page_size
        while limit := page_size - len(closed):
            if (time := self._closing.value) is None:
                if (queue := self.open_close_queue()).next_time > until:
                    return closed, False
                self._closing.set(time := queue.pop()[0])
            prefix, (start, end) = DATA + pack_time(time), self.get_bounds(time)
            cursor = max(self.metadata.get(CURSOR) or b"", prefix)
            rows = self.segments.find(time) if cursor.startswith(prefix) else None
            if rows is None:  # a duplicate timer, or one whose window was rolled back
                self._closing.set(None)
                continue
            page = rows.entries.read_page(cursor[len(prefix) :], None, False, limit)
            closed += [(row[2] or key, start, end, row[0], row[1]) for key, row in page]
            if len(page) == limit:
                self.metadata.put(CURSOR, prefix + get_successor(page[-1][0]))
            else:
                self.metadata.put(CURSOR, DATA + pack_time(time + 1))
                self._closing.set(None)
        return closed, True

    def get_current_entries(self) -> Iterable[Entries[Any]]:
        windows_per_record = math.ceil((self.spec.size or 1) / (self.spec.advance or 1))
        return [rows.entries for _, rows in self.segments.list_latest(windows_per_record)]

    def expire(self) -> bool:
        return self.segments.expire(self._oldest_time)

    def _create_close_queue(self) -> TimerQueue:
        return self._index.open_queue((self.metadata.get(CURSOR) or b"")[len(DATA) :][:8])

    @property
    def _oldest_time(self) -> int:
        if self._shifted is None:
            return self._oldest_visible
        return max(self.clock.time - self.retention + 1 + self._shifted.min_size, 0)

    def _get_time_range(self, low: int, high: int) -> tuple[int, int]:
        """Return the times of the visible windows that start in [low, high]. A `low` of 0 includes
        those that start before the epoch."""
        if self._shifted:
            low = self._shifted.get_first_end(low) if low > 0 else 0
            high = self._shifted.get_first_end(high + 1) - 1
        return max(low, self._oldest_time), min(high, END_OF_TIME)

    @staticmethod
    def _get_scanned_times(low: bytes, high: bytes | None) -> tuple[int, int]:
        last = END_OF_TIME if high is None else min(_get_time(high), END_OF_TIME)
        return _get_time(low), last


def _get_time(sort_key: bytes) -> int:
    time: int = unpack_time(sort_key.ljust(8, b"\x00"))[0]
    return time

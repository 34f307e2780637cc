"""Sliding windows, sessions and processors' windows, where each key has windows of its own.

A key's tree has items (time, other edge, value, timestamp), where the time is a window's start or
a session's end. A window's timer is (time, other edge, key). A session that grows keeps its timer,
which is moved when it falls due. A sliding window whose aggregate is None keeps its item, which
reads skip.

Operators keep a window for up to 2 ms past its retention. While there is such a window, `EXPIRED`
stores the oldest visible time, since a query has no clock from which to compute it.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.state.btree import MAX_NODE_ITEMS, Bound, Item, SortedItems
from pystreams.state.entries import Entries, EntryStore
from pystreams.state.keys import get_spelling
from pystreams.state.layers import Layer
from pystreams.state.layout import CURSOR, EXPIRED, INDEX, get_successor, pack_time
from pystreams.state.spec import StoreSpec
from pystreams.state.timer_queue import Timer, TimerQueue
from pystreams.state.typed import Row, StoreContext
from pystreams.state.undo import UndoableValue
from pystreams.state.values import StoredValue
from pystreams.state.window_index import (
    WINDOW_TIMERS,
    DerivedWindowIndex,
    IndexedWindows,
    check_key_size,
    from_index_entries,
)
from pystreams.state.windowed import StoredWindow, WindowedStore

_END = (END_OF_TIME + 1,)


class KeyedWindowStore(WindowedStore):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        store.add_derived_entries(self._save_metadata)
        self.windows: SortedItems
        self._index: IndexedWindows | DerivedWindowIndex
        if context.has_processor:
            self._index = self.windows = IndexedWindows(store)
        else:
            self._index = DerivedWindowIndex(store)
            self.windows = self._index.windows
        # Escaping may double a key, and its spelling is about as long as the key.
        self._max_unchecked_key_length = store.max_record_bytes // 4
        self._is_read_only = not store.max_record_bytes
        self._expiry_queue = TimerQueue(store, context.undo, WINDOW_TIMERS)
        # A new window's timer waits first to close it, if anything does, then to expire.
        self._push_timer = self._expiry_queue.push
        self._last_closed = UndoableValue[Timer](context.undo, ())
        self._has_sessions = spec.kind == "session"
        # Operators read further back than users: a record at the very end of its grace can still
        # extend a session, or follow a sliding window, that lies exactly on the far boundary.
        self.operator_retention = self.retention + (0 if self._has_sessions else 1)

    def add_timer(self, window: Timer) -> None:
        """Call it for each new window. Raises RecordTooLargeError if its key cannot be indexed."""
        if len(window[2]) > self._max_unchecked_key_length and not self._is_read_only:
            check_key_size(window[2], self.entry_store.max_record_bytes)
        self._push_timer(window)

    def get_window(self, raw_key: bytes, start: int, end: int) -> Row | None:
        time, other = self._swap_edges(start, end)
        if time < self._oldest_visible:
            return None
        for _, _, value, timestamp in self.windows.find(raw_key, (time, other), (time, other + 1)):
            return None if value is None else (self.values.from_stored(value), timestamp)
        return None

    def put_window(
        self, raw_key: bytes, start: int, end: int, value: StoredValue | None, timestamp: int
    ) -> None:
        time, other = self._swap_edges(start, end)
        bounds = (time, other), (time, other + 1)
        if min(start, end) < 0 or max(start, end) > END_OF_TIME:
            raise ValueError(f"a window's start and end are epoch milliseconds, not {start}, {end}")
        if value is not None:
            self.clock.observe(time)
            if not self.windows.find(raw_key, *bounds):
                self.add_timer((time, other, raw_key))
        new = () if value is None else ((time, other, value, timestamp),)
        self.windows.replace(raw_key, *bounds, new)

    def scan_key(
        self, raw_key: bytes, low: int, high: int, reverse: bool
    ) -> Iterator[StoredWindow]:
        return self.scan_key_until(raw_key, low, high, reverse, END_OF_TIME)

    def scan_key_until(
        self, raw_key: bytes, low: int, high: int, reverse: bool, max_time: int
    ) -> Iterator[StoredWindow]:
        """As `scan_key`, without reading the windows whose time is above `max_time`."""
        last = max_time if self._has_sessions else min(high, max_time)
        bounds = (max(low, self._oldest_visible),), (last + 1,)
        for time, other, value, timestamp in self._scan_items(raw_key, *bounds, reverse):
            start, end = self._swap_edges(time, other)
            if start <= high and value is not None:
                yield raw_key, start, end, value, timestamp

    def scan_by_time(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredWindow]]:
        low = max(low, pack_time(self._oldest_visible))
        for sort_key, spelling in self._index.scan(low, high, reverse):
            ((time, other, key),) = from_index_entries([(sort_key, spelling)])
            start, end = self._swap_edges(time, other)
            for item in self._scan_items(key, (time, other), (time, other + 1), reverse):
                if item[2] is not None:
                    yield sort_key, (get_spelling(key) or key, start, end, item[2], item[3])

    def take_closed(self, until: int) -> tuple[list[StoredWindow], bool]:
        queue, windows, last_closed = self.open_close_queue(), self.windows, self._last_closed.value
        expired_until = self.clock.time - self.operator_retention - 1
        closed: list[StoredWindow] = []
        page_size = self.entry_store.max_page_size
        while queue.next_time <= until and len(closed) < page_size:
            time, other, key = timer = queue.pop()
            items = windows.read(key, timer[:2], _END, 1)
            index = bisect_left(items, (time, other))
            if index == len(items):
                continue
            window_time, window_other, value, timestamp = items[index]
            if window_time != time or window_other != other:
                if self._has_sessions and window_other <= time < window_time:
                    queue.push((window_time, window_other, key))
                continue
            if time <= expired_until:
                windows.write(key, items, items[:index] + items[index + 1 :], 0)
            else:
                self._expiry_queue.push(timer)
            # A lower timer is a duplicate, or a processor wrote to a closed window.
            if timer > last_closed and value is not None:
                last_closed = timer
                start, end = (other, time) if self._has_sessions else (time, other)
                spelled_key = key if type(key) is bytes else get_spelling(key)
                closed.append((spelled_key, start, end, value, timestamp))
        if closed:
            self._last_closed.set(last_closed)
        return closed, queue.next_time <= until

    def rewind_close_queue(self) -> None:
        super().rewind_close_queue()
        self._last_closed.set(())
        self._push_timer = self._expiry_queue.push  # nothing takes from the close queue any more

    def get_current_entries(self) -> Iterable[Entries[Any]]:
        return (self.windows.roots,)

    def expire(self) -> bool:
        queue, windows = self._expiry_queue, self.windows
        until = self.clock.time - self.operator_retention - 1
        bound = (until + 1,)
        for _ in range(self.entry_store.max_page_size):
            if queue.next_time > until:
                return False
            time, _, key = queue.pop()
            items = windows.read(key, (time,), _END, MAX_NODE_ITEMS)
            if expired_count := bisect_left(items, bound):
                windows.write(key, items, items[expired_count:], 0)
            if self._has_sessions and expired_count < len(items):
                end, start, *_ = items[expired_count]
                if start <= time:
                    queue.push((end, start, key))
        return True

    def _create_close_queue(self) -> TimerQueue:
        cursor = (self.metadata.get(CURSOR) or b"")[len(INDEX) :]
        if cursor:  # it is the successor of an index key
            self._last_closed.value = from_index_entries([(cursor[:-1], b"")])[0]
        queue = TimerQueue(self.entry_store, self._context.undo, WINDOW_TIMERS, cursor)
        self._push_timer = queue.push
        return queue

    @property
    def _oldest_visible(self) -> int:
        if self._is_read_only:
            return int.from_bytes(self.metadata.get(EXPIRED) or b"")
        return super()._oldest_visible

    def _save_metadata(self) -> tuple[Layer, list[bytes]]:
        """It runs as a commit begins, and derives no entries of its own."""
        if last_closed := self._last_closed.value:
            self._put_if_changed(CURSOR, get_successor(INDEX + WINDOW_TIMERS.to_key(last_closed)))
        oldest_time, queues = self._oldest_visible, (self._expiry_queue, self._close_queue)
        has_hidden_windows = any(queue and queue.next_time < oldest_time for queue in queues)
        self._put_if_changed(EXPIRED, pack_time(oldest_time) if has_hidden_windows else None)
        return {}, []

    def _put_if_changed(self, key: bytes, value: bytes | None) -> None:
        if value != self.metadata.get(key):
            self.metadata.put(key, value)

    def _scan_items(self, raw_key: bytes, low: Bound, high: Bound, reverse: bool) -> Iterator[Item]:
        """Read a page at a time from the root, as the store may change during the scan."""
        while pages := self.windows.read_pages(raw_key, low, high, reverse, MAX_NODE_ITEMS):
            (items,) = pages
            yield from items
            if len(items) < MAX_NODE_ITEMS:
                return
            time, other, *_ = items[-1]
            low, high = (low, (time, other)) if reverse else ((time, other + 1), high)

    def _swap_edges(self, first: int, second: int) -> tuple[int, int]:
        """Convert start and end to time and other edge, or back."""
        return (second, first) if self._has_sessions else (first, second)

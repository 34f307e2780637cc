"""Timers in order of time: the earliest in memory, and the rest in the store's index."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, NamedTuple

from pystreams.durations import END_OF_TIME
from pystreams.state.entries import EntryStore
from pystreams.state.layout import PAGE_SIZE, Entry, add_prefix, get_successor
from pystreams.state.undo import UndoLog

# Its time, then what identifies it. Timers are in the same order as their index keys.
type Timer = tuple[Any, ...]

_FIRST_LOAD_COUNT, _LOAD_GROWTH_FACTOR = 16, 4
_TIMER_BYTES = 160


class TimerFormat(NamedTuple):
    prefix: bytes
    to_key: Callable[[Timer], bytes]
    from_entries: Callable[[list[Entry]], list[Timer]]  # whose keys lack the prefix


class TimerQueue:
    """Memory holds each timer pushed since the last commit, and the index up to `_last_loaded`.
    The rest is read a page at a time, so a queue that fits in memory never scans.

    Nothing is cancelled here: the caller checks that a timer is still valid, and may see it twice.
    """

    def __init__(
        self, store: EntryStore, undo_log: UndoLog, format: TimerFormat, start: bytes = b""
    ) -> None:
        """Timers whose index keys are below `start` are left out."""
        self.next_time = END_OF_TIME
        self._store, self._undo_log, self._format = store, undo_log, format
        self._ascending: deque[Timer] = deque()  # most come in order, and need no heap
        self._heap: list[Timer] = []
        self._last_loaded: Timer | None = None  # None once the whole index has been read
        self._load_count = _FIRST_LOAD_COUNT
        self._is_eviction_due = False
        if store.add_listener(self):
            self._load_page(start)

    def push(self, timer: Timer) -> None:
        time, ascending = timer[0], self._ascending
        if not ascending or time > ascending[-1][0]:
            ascending.append(timer)
        else:
            heappush(self._heap, timer)
        if time < self.next_time:
            self.next_time = time

    def peek(self) -> Timer:
        """Return the first timer. Call it only if there is one."""
        ascending, heap = self._ascending, self._heap
        return heap[0] if heap and not (ascending and ascending[0] < heap[0]) else ascending[0]

    def pop(self) -> Timer:
        """Remove the first timer. Call it only if `next_time` is due."""
        ascending, heap = self._ascending, self._heap
        if heap and not (ascending and ascending[0] < heap[0]):
            timer = heappop(heap)
        else:
            timer = ascending.popleft()
        self._undo_log.append((self, timer, None))
        self.next_time = ascending[0][0] if ascending else END_OF_TIME
        if heap and heap[0][0] < self.next_time:
            self.next_time = heap[0][0]
        if timer is self._last_loaded:
            self._load_page(get_successor(self._format.to_key(timer)))
        return timer

    def undo(self, timer: Timer, _: None) -> None:
        self.push(timer)

    def estimate_bytes(self) -> int:
        count = len(self._ascending) + len(self._heap)
        return 0 if self._is_eviction_due or count <= PAGE_SIZE else count * _TIMER_BYTES

    def evict(self, *, is_sealed: bool) -> None:
        """Drop the later half of the timers, as soon as the index has them all."""
        self._is_eviction_due = len(self._ascending) + len(self._heap) > PAGE_SIZE
        if self._is_eviction_due and is_sealed:
            timers = sorted([*self._ascending, *self._heap])
            del timers[len(timers) // 2 :]
            self._ascending, self._heap = deque(timers), []
            if self._last_loaded is None or timers[-1] <= self._last_loaded:
                self._last_loaded = timers[-1]
            self._is_eviction_due = False

    def on_sealed(self) -> None:
        if self._is_eviction_due:
            self.evict(is_sealed=True)

    def _load_page(self, low: bytes) -> None:
        prefix, count = self._format.prefix, self._load_count
        page = self._store.sealed.read_page(*add_prefix(prefix, low, None), False, count)
        timers = self._format.from_entries([(key[len(prefix) :], value) for key, value in page])
        for timer in timers:
            self.push(timer)
        self._last_loaded = timers[-1] if len(timers) == count else None
        self._load_count = min(_LOAD_GROWTH_FACTOR * count, self._store.max_page_size)

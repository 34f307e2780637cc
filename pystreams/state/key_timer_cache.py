"""The timers of recently used keys in time order, so that a record need not scan its key's."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush

from pystreams.state.undo import UndoLog

type KeyTimer = tuple[int, bytes]  # time and timer id

_MAX_ITEMS = 20_000  # keys plus timers


class KeyTimerCache:
    """It may also hold timers that were deleted, moved or rolled back."""

    def __init__(self, load: Callable[[bytes], Iterable[KeyTimer]], undo_log: UndoLog) -> None:
        self._load, self._undo_log = load, undo_log
        self._heaps: dict[bytes, list[KeyTimer]] = {}
        self._added_count = 0
        self._max_count = _MAX_ITEMS

    def add(self, key: bytes, timer: KeyTimer) -> None:
        if (heap := self._heaps.get(key)) is not None:
            heappush(heap, timer)
            self._added_count += 1
            if self._added_count > self._max_count:
                self._clear()

    def pop_due(self, key: bytes, until: int) -> KeyTimer | None:
        heap = self._heaps.get(key)
        if heap is None:
            if self._added_count > self._max_count:
                self._clear()
            heap = self._heaps[key] = sorted(self._load(key))
            self._added_count += 1 + len(heap)
            self._max_count = max(self._max_count, 2 * len(heap))  # amortizes a large load
            self._undo_log.append((self, key, None))  # a rollback may restore deleted timers
        if not heap or heap[0][0] > until:
            return None
        self._undo_log.append((self, key, None))
        return heappop(heap)

    def undo(self, key: bytes, _: None) -> None:
        self._heaps.pop(key, None)

    def _clear(self) -> None:
        self._heaps, self._added_count, self._max_count = {}, 0, _MAX_ITEMS

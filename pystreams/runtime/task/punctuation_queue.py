"""Periodic callbacks on one clock: stream time or wall-clock time."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush

from pystreams.durations import END_OF_TIME
from pystreams.state.undo import UndoableValue, UndoLog

_MIN_PRUNE_SIZE = 64


class Punctuation:
    def __init__(self, undo: UndoLog, interval: int, action: Callable[[int], None]) -> None:
        self.interval = interval
        self.action = action
        self.due_time = UndoableValue(undo, END_OF_TIME)

    def cancel(self) -> None:
        self.due_time.set(END_OF_TIME)

    def get_due_time(self) -> int:
        return self.due_time.value


# Due time, sequence number and punctuation. An entry is stale once the punctuation's time differs.
_HeapEntry = tuple[int, int, Punctuation]


class PunctuationQueue:
    """Scheduling, firing and cancelling are rolled back with the record that caused them."""

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self._heap = UndoableValue[list[_HeapEntry]](undo, [])
        self._sequence_numbers = itertools.count()
        self._prune_at = _MIN_PRUNE_SIZE
        self.next_due_time = UndoableValue(undo, END_OF_TIME)

    def schedule(self, due_time: int, interval: int, action: Callable[[int], None]) -> Punctuation:
        if len(self._heap.value) >= self._prune_at:
            self._heap.set(sorted(t for t in self._heap.value if t[0] == t[2].due_time.value))
            self._prune_at = 2 * len(self._heap.value) + _MIN_PRUNE_SIZE
        punctuation = Punctuation(self._undo, interval, action)
        self._push(due_time, next(self._sequence_numbers), punctuation)
        self.next_due_time.set(min(self.next_due_time.value, due_time))
        return punctuation

    def punctuate(self, now: int) -> None:
        while (heap := self._heap.value) and heap[0][0] <= now:
            due_time, sequence_number, punctuation = entry = heappop(heap)
            self._undo.append((self, heap, entry))
            if due_time == punctuation.due_time.value:
                self._push(
                    now + punctuation.interval - (now - due_time) % punctuation.interval,
                    sequence_number,
                    punctuation,
                )
                punctuation.action(now)
        self.next_due_time.set(heap[0][0] if heap else END_OF_TIME)

    def undo(self, heap: list[_HeapEntry], entry: _HeapEntry) -> None:
        heappush(heap, entry)

    def _push(self, due_time: int, sequence_number: int, punctuation: Punctuation) -> None:
        punctuation.due_time.set(due_time)
        heappush(self._heap.value, (due_time, sequence_number, punctuation))

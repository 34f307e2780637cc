"""Entries grouped into segments by a start time. A segment expires as a whole."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from pystreams.state.cache import EntryCache
from pystreams.state.entries import Entries
from pystreams.state.layout import pack_time, unpack_time
from pystreams.state.time_index import TimeIndex
from pystreams.state.undo import UndoableValue, UndoLog

_MAX_OPEN_SEGMENTS = 256


class Segments[S]:
    """The index has an entry for each segment that exists, so none is found by a scan of data."""

    def __init__(
        self,
        index: TimeIndex,
        undo_log: UndoLog,
        open_segment: Callable[[bytes, bool], S],
        get_entries: Callable[[S], Iterable[Entries[Any]]],
    ) -> None:
        """`open_segment` takes the packed start time, and whether the segment is new."""
        self._index = index
        self._undo_log = undo_log
        self._open_segment, self._get_entries = open_segment, get_entries
        # Timers that fall due read the same old segment many times in a row.
        self._open_existing = lru_cache(4)(lambda start: open_segment(pack_time(start), False))
        self._expiry_queue = index.open_queue()
        self._expiring = UndoableValue[int | None](undo_log, None)
        self.open: dict[int, S] = {}  # those that this task has written to recently

    def find(self, start: int) -> S | None:
        if (segment := self.open.get(start)) is not None:
            return segment
        return self._open_existing(start) if self._index.has(start, b"") else None

    def open_for_writing(self, start: int) -> S:
        if (segment := self.open.get(start)) is None:
            is_new = not self._index.has(start, b"")
            if is_new:
                self._index.add(start, b"")
            if len(self.open) >= _MAX_OPEN_SEGMENTS:
                del self.open[next(iter(self.open))]
            segment = self.open[start] = self._open_segment(pack_time(start), is_new)
            self._undo_log.append((self, start, None))
        return segment

    def list_latest(self, count: int) -> list[tuple[int, S]]:
        """Return the segments that were opened last, with their start times."""
        return list(islice(reversed(self.open.items()), count))

    def undo(self, start: int, _: None) -> None:
        self.open.pop(start, None)

    def scan(self, low: int, high: int, *, reverse: bool) -> Iterator[tuple[int, S]]:
        """Yield the segments that start in [low, high]."""
        entries = self._index.entries
        while low <= high and (
            page := entries.read_page(pack_time(low), pack_time(high + 1), reverse, 64)
        ):
            # A query sees one index entry for each partition.
            for start in dict.fromkeys(unpack_time(key)[0] for key, _ in page):
                yield start, self.open.get(start) or self._open_segment(pack_time(start), False)
            low, high = (low, start - 1) if reverse else (start + 1, high)

    def may_expire(self, below: int) -> bool:
        """Return False if `expire` would begin to delete no further segment."""
        return self._expiry_queue.next_time < below

    def expire(self, below: int) -> bool:
        """Delete some of the segments that start below that time. Return True if more are left."""
        for _ in range(_MAX_OPEN_SEGMENTS):
            if (start := self._expiring.value) is None:
                if self._expiry_queue.next_time >= below:
                    return False
                if not self._index.has(start := self._expiry_queue.pop()[0], b""):
                    continue
                self._expiring.set(start)
            segment = self.open_for_writing(start)
            for entries in self._get_entries(segment):
                assert isinstance(entries, EntryCache)
                if entries.clear_page():
                    return True
            self._index.remove(start, b"")
            self._expiring.set(None)
            del self.open[start]
        return True

"""One side of a stream-stream join: records by key and time, found without a scan.

Time is cut into segments at least as wide as the join window, so a probe reads two at most. In a
segment, each key has a tree of items (timestamp, sequence number, value).
"""

import struct
from collections.abc import Iterator
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.state.btree import ITEM_BYTES, Item, SortedItems
from pystreams.state.entries import Entries, EntryStore
from pystreams.state.keys import get_spelling
from pystreams.state.layout import DATA, TREES, escape_key, pack_time, scan, unescape_key
from pystreams.state.segments import Segments
from pystreams.state.spec import StoreSpec
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import StoreContext, TypedStore
from pystreams.state.values import StoredValue

_SEGMENT_INDEX = DATA + b"\xff"  # no key of format 1 starts with it
MIN_SEGMENT_WIDTH = 1000  # ms; opening a segment costs as much as adding several records
_SEQUENCE = struct.Struct(">I")


class JoinBuffer(TypedStore):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        self._width = max(spec.size or 0, MIN_SEGMENT_WIDTH)
        self._segments = Segments(
            TimeIndex(store, context.undo, _SEGMENT_INDEX),
            context.undo,
            lambda start, is_new: SortedItems(
                store, TREES + start, sort_key_length=2, is_empty=is_new
            ),
            lambda segment: (segment.roots, segment.nodes),
        )
        self.unmatched = TimeIndex(store, context.undo)
        self.unmatched_queue = self.unmatched.open_queue()

    def add(self, raw_key: bytes, value: StoredValue | None, timestamp: int) -> int | None:
        """Keep a record and return its sequence number, or None if it has already expired."""
        clock = self.clock
        clock.observe(timestamp)
        if timestamp < clock.time - self.retention:
            return None
        start = timestamp - timestamp % self._width
        segment = self._segments.open.get(start) or self._segments.open_for_writing(start)
        if segment.roots.get(raw_key) is None:
            size = ITEM_BYTES + len(value) if type(value) is bytes else ITEM_BYTES
            segment.write(raw_key, (), ((timestamp, 0, value),), size)
            return 0
        end = (timestamp + 1,)
        last = segment.find_last(raw_key, end)
        sequence: int = last[1] + 1 if last and last[0] == timestamp else 0
        segment.replace(raw_key, (timestamp, sequence), end, ((timestamp, sequence, value),))
        return sequence

    def find(self, raw_key: bytes, low: int, high: int) -> tuple[Item, ...]:
        """Return the key's records in [low, high], oldest first."""
        clock, width, segments = self.clock, self._width, self._segments
        if low < (oldest := clock.time - self.retention):
            low = oldest
        if low < 0:
            low = 0
        if high > clock.seen:
            high = clock.seen
        found: tuple[Item, ...] = ()
        start = low - low % width
        while start <= high:
            segment = segments.open.get(start) or segments.find(start)
            if segment and segment.roots.get(raw_key):
                found += segment.find(raw_key, (low,), (high + 1,))
            start += width
        return found

    def mark_unmatched(self, raw_key: bytes, timestamp: int, sequence: int) -> None:
        self.unmatched.add(timestamp, _get_timer_name(raw_key, sequence), get_spelling(raw_key))

    def mark_matched(self, raw_key: bytes, timestamp: int, sequence: int) -> None:
        self.unmatched.remove(timestamp, _get_timer_name(raw_key, sequence))

    def take_unmatched(self, timestamp: int, timer_name: bytes) -> tuple[bytes, StoredValue | None]:
        """Remove the record of a timer from `unmatched_queue`, and return its key and value."""
        raw_key, (sequence,) = unescape_key(timer_name[:-4]), _SEQUENCE.unpack(timer_name[-4:])
        bounds = (timestamp, sequence), (timestamp, sequence + 1)
        segment = self._segments.find(timestamp - timestamp % self._width)
        for *_, value in segment.find(raw_key, *bounds) if segment else ():
            assert segment is not None
            segment.replace(raw_key, *bounds, ())
            return raw_key, value
        return raw_key, None

    def scan_records(self) -> Iterator[tuple[bytes, StoredValue | None, int, bool]]:
        """Yield the key, value and timestamp of each record, and whether it is unmatched."""
        for _, segment in self._segments.scan(0, END_OF_TIME, reverse=False):
            for key, _ in scan(segment.roots, b"", None):
                for timestamp, sequence, value in segment.find(key, (), (END_OF_TIME + 1,)):
                    timer = pack_time(timestamp) + _get_timer_name(key, sequence)
                    spelling = self.unmatched.entries.get(timer)
                    yield spelling or key, value, timestamp, spelling is not None

    def get_recent_entries(self, duration: int) -> list[Entries[Any]]:
        """Return the entries of the segments that hold the last `duration` ms."""
        low = self.clock.seen - duration - self._width
        return [segment.roots for start, segment in self._segments.list_latest(2) if start > low]

    def expire(self) -> bool:
        return self._segments.expire(self.clock.time - self.retention - self._width + 1)


def _get_timer_name(raw_key: bytes, sequence: int) -> bytes:
    return escape_key(raw_key) + _SEQUENCE.pack(sequence)

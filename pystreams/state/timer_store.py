"""A processor's timers, at most one for each key and name.

A timer's id is its escaped key, then its name. An entry is: DATA, id -> clock, time. Each clock has
an index of its own: time, id -> the key's spelling.
"""

import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pystreams.state.entries import ByteEntries, EntryStore
from pystreams.state.key_timer_cache import KeyTimer, KeyTimerCache
from pystreams.state.keys import get_spelling
from pystreams.state.layout import DATA, INDEX, escape_key, get_prefix_end, scan, unescape_key
from pystreams.state.time_index import TimeIndex
from pystreams.state.timer_queue import Timer
from pystreams.state.undo import UndoLog

type ClockName = Literal["stream", "wall"]

WALL_INDEX = b"\x04"
_ENTRY = struct.Struct(">?Q")  # whether it is on the wall clock, and its time
_KEY_END = b"\x00\x00"


class DueTimer(NamedTuple):
    key: bytes  # as it was spelled
    name: str
    time: int


class TimerStore:
    def __init__(self, store: EntryStore, undo_log: UndoLog) -> None:
        self._entries = ByteEntries(store, DATA)
        self._indexes = {
            "stream": TimeIndex(store, undo_log, INDEX),
            "wall": TimeIndex(store, undo_log, WALL_INDEX),
        }
        self._queues = {clock: index.open_queue() for clock, index in self._indexes.items()}
        self._by_key = KeyTimerCache(self._scan_stream_timers, undo_log)

    def put(self, raw_key: bytes, name: str, clock: ClockName, time: int) -> None:
        prefix = escape_key(raw_key)
        timer_id, entry = prefix + name.encode(), _ENTRY.pack(clock == "wall", time)
        if (previous := self._entries.get(timer_id)) != entry:
            self._indexes[clock].add(time, timer_id, get_spelling(raw_key))  # it may be too large
            self._remove_from_index(timer_id, previous)
            self._entries.put(timer_id, entry)
            self._by_key.add(prefix, (time, timer_id))
        elif clock == "wall" and not self._indexes[clock].has(time, timer_id):
            # This index is logged after the entries, so a commit that was cut short may lack it.
            self._indexes[clock].add(time, timer_id, get_spelling(raw_key))

    def delete(self, raw_key: bytes, name: str) -> None:
        timer_id = escape_key(raw_key) + name.encode()
        if previous := self._entries.get(timer_id):
            self._remove_from_index(timer_id, previous)
            self._entries.put(timer_id, None)

    def get_due_time(self, clock: ClockName) -> int:
        """Return the time of the clock's first timer, or END_OF_TIME."""
        self._indexes[clock].skip_removed(queue := self._queues[clock])
        return queue.next_time

    def may_have_due(self, clock: ClockName, until: int, count: int = 1) -> bool:
        """Return False if fewer than `count` timers are due. Deleted ones may be counted."""
        queue = self._queues[clock]
        if count == 1 or queue.next_time > until:
            return queue.next_time <= until
        timers: list[Timer] = []
        while queue.next_time <= until and len(timers) < count:
            timers.append(queue.pop())
        for timer in timers:
            queue.push(timer)
        return len(timers) == count

    def take_due(self, clock: ClockName, until: int) -> DueTimer | None:
        """Remove and return the clock's first timer, if its time is at most `until`."""
        for time, timer_id, spelling in self._indexes[clock].take_due(
            self._queues[clock], until, 1
        ):
            return self._remove_entry(time, timer_id, spelling)
        return None

    def take_due_for_key(self, raw_key: bytes, until: int) -> DueTimer | None:
        """As `take_due`, among one key's stream-time timers."""
        prefix = escape_key(raw_key)
        while timer := self._by_key.pop_due(prefix, until):
            if (spelling := self._indexes["stream"].remove(*timer)) is not None:
                return self._remove_entry(*timer, spelling)
        return None

    def _scan_stream_timers(self, prefix: bytes) -> Iterator[KeyTimer]:
        for timer_id, entry in scan(self._entries, prefix, get_prefix_end(prefix)):
            is_on_wall_clock, time = _ENTRY.unpack(entry)
            if not is_on_wall_clock:
                yield time, timer_id

    def _remove_entry(self, time: int, timer_id: bytes, spelling: bytes) -> DueTimer:
        self._entries.put(timer_id, None)
        end = timer_id.index(_KEY_END) + len(_KEY_END)
        return DueTimer(spelling or unescape_key(timer_id[:end]), timer_id[end:].decode(), time)

    def _remove_from_index(self, timer_id: bytes, entry: bytes | None) -> None:
        if entry:
            is_on_wall_clock, time = _ENTRY.unpack(entry)
            self._indexes["wall" if is_on_wall_clock else "stream"].remove(time, timer_id)

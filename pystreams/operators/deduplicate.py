"""Drops repeated records.

An entry is: DATA, escaped key, id -> the highest timestamp that has passed, and the time from which
its expiry counts, which the index has too. That is the clock's time if the record was behind it, so
that a late record's duplicates are still dropped.

An id's lower timestamps have entries of their own, whose keys end in 0x00 and the timestamp divided
by `within` + 1. They expire no later than the id's entry, and only out-of-order records read them.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pystreams.operators.base import ClockSpec, Forward, Operator, OperatorBinding
from pystreams.record import Headers
from pystreams.serdes import Json
from pystreams.state.entries import ByteEntries
from pystreams.state.keys import bind_canonicalizer
from pystreams.state.layout import DATA, PAGE_SIZE, escape_key, pack_time
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import TypedStore

DEDUPLICATE_STORE_PURPOSE = "the ids of recent records"
_ENTRY = struct.Struct(">QQ")


@dataclass(frozen=True)
class Deduplicate(Operator):
    store: str
    within: int
    get_id: Callable[[Any, Any], Any] | None

    @property
    def keeps_null_keys(self) -> bool:
        return True

    @property
    def clock(self) -> ClockSpec:
        return ClockSpec(self.store)

    def bind(self, binding: OperatorBinding) -> Forward:
        task, forward, within, get_id = binding.task, binding.forward, self.within, self.get_id
        store: TypedStore = task.get_store(self.store)
        clock, timestamps = task.get_clock(self.store), ByteEntries(store.entry_store, DATA)
        index = TimeIndex(store.entry_store, task.undo)
        queue = index.open_queue()
        encode_id = Json().codec("", is_key=True, target="topic").encode
        canonicalize = bind_canonicalizer(Json(), "") or bytes

        def expire() -> None:
            expired = index.take_due(queue, clock.time - within - 1)
            for _, entry_key, _ in expired:
                timestamps.put(entry_key, None)
            if len(expired) == PAGE_SIZE:
                task.defer(expire, holds_time=False)

        def read_entry(entry_key: bytes) -> tuple[int, ...] | None:
            data = timestamps.get(entry_key)
            return _ENTRY.unpack(data) if data else None

        def write_entry(entry_key: bytes, timestamp: int, indexed_at: int) -> None:
            index.add(indexed_at, entry_key)
            timestamps.put(entry_key, _ENTRY.pack(timestamp, indexed_at))

        def get_older_key(entry_key: bytes, timestamp: int) -> bytes:
            return entry_key + b"\x00" + pack_time(max(timestamp, 0) // (within + 1))

        def record_if_new(entry_key: bytes, timestamp: int) -> bool:
            """Return False for a duplicate."""
            now = max(timestamp, clock.time)
            if latest := read_entry(entry_key):
                if abs(timestamp - latest[0]) <= within:
                    return False
                if timestamp < latest[0]:
                    for time in (timestamp - within, timestamp, timestamp + within):
                        older = read_entry(get_older_key(entry_key, time))
                        if older and abs(timestamp - older[0]) <= within:
                            return False
                    write_entry(get_older_key(entry_key, timestamp), timestamp, now)
                    timestamp = latest[0]
                elif now <= latest[1] + within:
                    write_entry(get_older_key(entry_key, latest[0]), *latest)
                index.remove(latest[1], entry_key)
                now = max(now, latest[1])
            write_entry(entry_key, timestamp, now)
            return True

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            record_id = get_id(key, value) if get_id else key
            if key is None or record_id is None:
                forward(key, value, timestamp, headers)
                return
            entry_key = escape_key(store.encode_key(key))
            if get_id:
                entry_key += canonicalize(encode_id(record_id))
            is_new = record_if_new(entry_key, timestamp)
            clock.observe(timestamp)
            if queue.next_time < clock.time - within:
                expire()
            if is_new:
                forward(key, value, timestamp, headers)

        task.on_time(expire)
        return process

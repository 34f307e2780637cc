"""Buffering a table's updates, so that only the last of several is emitted.

An entry is: DATA, key -> `_BufferedUpdate`. Its timer is: time, key -> the key's spelling.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from pystreams.operators.base import ClockSpec, Operator, OperatorBinding, TaskContext, Update
from pystreams.operators.timers import TimerService
from pystreams.operators.value_getters import Lookup, ValueGetter
from pystreams.record import Headers, Record
from pystreams.state.entries import ByteEntries
from pystreams.state.keys import get_spelling
from pystreams.state.layout import DATA
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import Row, TypedStore
from pystreams.windows import Windows


class _BufferedUpdate(msgspec.Struct, array_like=True):
    emitted: bytes | None  # the row as downstream knows it
    latest: bytes | None
    timestamp: int
    headers: Headers


_encode_update = msgspec.msgpack.Encoder().encode
decode_buffered_update = msgspec.msgpack.Decoder(_BufferedUpdate).decode

# With the key's bytes as spelled.
type _DueUpdate = tuple[bytes, _BufferedUpdate]


@dataclass(frozen=True)
class Suppress(Operator):
    """Until the window closes if `windows` is given, else until `limit` after the first update."""

    store: str
    limit: int
    windows: Windows | None
    idle_timeout: int | None

    emits_updates = True

    @property
    def isolates_results(self) -> bool:
        return True

    @property
    def clock(self) -> ClockSpec:
        span = self.windows.retention if self.windows else self.limit
        return ClockSpec(self.store, span, self.idle_timeout, span + 1)

    def bind(self, binding: OperatorBinding) -> Update:
        task, limit, is_windowed = binding.task, self.limit, self.windows is not None
        store: TypedStore = task.get_store(self.store)
        clock, values = task.get_clock(self.store), store.values
        updates = ByteEntries(store.entry_store, DATA)
        index = TimeIndex(store.entry_store, task.undo)
        queue = index.open_queue()

        def take_due() -> tuple[list[_DueUpdate], bool]:
            page_size = store.entry_store.max_page_size
            due, timers = [], index.take_due(queue, clock.time - limit, page_size)
            for _, raw_key, spelling in timers:
                if data := updates.get(raw_key):
                    updates.put(raw_key, None)
                    due.append((spelling or raw_key, decode_buffered_update(data)))
            return due, len(timers) == page_size

        def emit(due: _DueUpdate, _: Headers) -> None:
            key, update = due
            # A session that was emitted before `suppress` was added must still be retracted.
            if update.latest is not None or update.emitted is not None or not is_windowed:
                old = values.from_stored(update.emitted) if binding.send_old_values else None
                new = values.from_stored(update.latest)
                binding.forward(store.decode_key(key), old, new, update.timestamp, update.headers)

        def describe(due: _DueUpdate) -> Record[Any, Any]:
            key, update = due
            return Record(key, update.latest, update.timestamp, update.headers)

        def encode(value: Any) -> bytes | None:
            return values.to_bytes(values.to_stored(value))

        timers = TimerService(binding, take_due, emit, describe)

        def process(key: Any, old: Any, new: Any, timestamp: int, headers: Headers) -> None:
            time = key.end if is_windowed else timestamp
            is_overdue = time <= clock.time - limit
            clock.observe(timestamp)
            raw_key = store.encode_key(key)
            data = updates.get(raw_key)
            emitted = decode_buffered_update(data).emitted if data else encode(old)
            update = _BufferedUpdate(emitted, encode(new), timestamp, headers)
            if is_overdue and not data:
                if new is None and is_windowed:  # as in Java, a closed window gets no tombstone
                    update.emitted = None
                due = (get_spelling(raw_key) or raw_key, update)
                task.emit_each(binding.name, [due], emit, headers, describe)
            else:
                if not data:
                    index.add(time, raw_key, get_spelling(raw_key))
                updates.put(bytes(raw_key), _encode_update(update))
            if clock.time - limit >= queue.next_time:
                timers.fire(headers)

        return process


@dataclass(frozen=True)
class SuppressedValueGetter(ValueGetter):
    """The table as it was before the updates that are buffered."""

    parent: ValueGetter
    store: str

    @property
    def stores(self) -> tuple[str, ...]:
        return (*self.parent.stores, self.store)

    def bind(self, task: TaskContext) -> Lookup:
        parent, store = self.parent.bind(task), task.get_store(self.store)
        updates = ByteEntries(store.entry_store, DATA)

        def lookup(raw_key: bytes, as_of: int, key: Any) -> Row | None:
            data = updates.get(raw_key)
            if data is None:
                return parent(raw_key, as_of, key)
            value = store.values.from_stored(decode_buffered_update(data).emitted)
            return None if value is None else (value, 0)

        return lookup

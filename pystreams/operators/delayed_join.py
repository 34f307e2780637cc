"""A stream-table join with a grace period.

A buffered record is a timer: timestamp, escaped key, sequence number -> `_BufferedRecord`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from pystreams.durations import NO_TIME
from pystreams.operators.base import ClockSpec, Forward, Operator, OperatorBinding
from pystreams.operators.lookup_joins import LookupJoin
from pystreams.operators.timers import TimerService
from pystreams.record import Headers, Record
from pystreams.state.keys import get_spelling
from pystreams.state.layout import CURSOR, escape_key, pack_time, unescape_key
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import TypedStore
from pystreams.state.versioned import VersionedStore


class _BufferedRecord(msgspec.Struct, array_like=True):
    value: bytes
    headers: Headers
    key_spelling: bytes = b""


_encode_record = msgspec.msgpack.Encoder().encode
decode_buffered_record = msgspec.msgpack.Decoder(_BufferedRecord).decode


def encode_buffered_record(value: bytes, headers: Headers, key_spelling: bytes) -> bytes:
    return _encode_record(_BufferedRecord(value, headers, key_spelling))


@dataclass(frozen=True)
class DelayedJoin(Operator):
    """Buffers each record until the stream's clock is `grace` past it, then joins it.

    If the stream pauses, a record is joined just before its time leaves the table's history. The
    table accepts no version for that time afterwards, so waiting could only lose the row.
    """

    join: LookupJoin
    buffer: str
    grace: int
    # Of the joins that take its results. Their versions expire while a record waits here, too.
    downstream_stores: tuple[str, ...] = ()

    @property
    def keeps_null_keys(self) -> bool:
        return self.join.is_left

    @property
    def clock(self) -> ClockSpec:
        return ClockSpec(self.buffer, holds_back=self.grace)

    def bind(self, binding: OperatorBinding) -> Forward:
        task, grace, join = binding.task, self.grace, self.join.bind(binding)
        store: TypedStore = task.get_store(self.buffer)
        clock, metadata, values = task.get_clock(self.buffer), store.metadata, store.values
        index = TimeIndex(store.entry_store, task.undo)
        queue, retried_until = index.open_queue(), NO_TIME

        def take_due(until: int) -> tuple[list[Record[bytes, bytes]], bool]:
            records, page_size = [], store.entry_store.max_page_size
            for timestamp, name, data in index.take_due(queue, until, page_size):
                buffered = decode_buffered_record(data)
                key = buffered.key_spelling or unescape_key(name[:-8])
                records.append(Record(key, buffered.value, timestamp, buffered.headers))
            return records, len(records) == page_size

        def emit(record: Record[bytes, bytes], _: Headers) -> None:
            key, value = store.decode_key(record.key), values.decode(record.value)
            join(key, value, record.timestamp, record.headers)

        def release_in_pages(table: VersionedStore, table_time: int) -> None:
            nonlocal retried_until
            retried_until = max(retried_until, table_time - table.retention - 1)
            if table.clock.release_readers(table_time):
                task.defer(partial(release_in_pages, table, table_time))

        def release_expiring(table: VersionedStore, table_time: int) -> bool:
            until = table_time - table.retention - 1
            if queue.next_time > until:
                return False
            records, has_more = take_due(until)
            retry = partial(task.retry_record_after, partial(release_in_pages, table, table_time))
            # A record that fills the buffer itself would do so again on every retry.
            if has_more and until > retried_until and retry():
                return False
            timers.emit_page(records, [])
            return has_more

        timers = TimerService(binding, lambda: take_due(clock.time - grace), emit, lambda r: r)
        for name in dict.fromkeys(self.join.table.stores + self.downstream_stores):
            table = task.get_store(name)
            if isinstance(table, VersionedStore) and table.retention >= grace:
                # Downstream operators are bound first, but may receive what this one releases.
                table.clock.readers.insert(0, partial(release_expiring, table))

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if key is None or value is None or timestamp < clock.time - grace:
                join(key, value, timestamp, headers)
                return
            clock.observe(timestamp)
            raw_key, data = store.encode_key(key), values.to_bytes(values.to_stored(value))
            last = metadata.get(CURSOR)
            metadata.put(CURSOR, sequence := pack_time(int.from_bytes(last) + 1 if last else 0))
            buffered = encode_buffered_record(data or b"", headers, get_spelling(raw_key))
            index.add(timestamp, escape_key(raw_key) + sequence, buffered)
            if clock.time - grace >= queue.next_time:
                timers.fire(headers)

        return process


def get_lookup_join(operator: Operator) -> LookupJoin | None:
    """Return None unless the operator is a stream-table join, with or without grace."""
    join = operator.join if isinstance(operator, DelayedJoin) else operator
    return join if isinstance(join, LookupJoin) else None

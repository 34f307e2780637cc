"""Writes one store's format-1 entries in format 2, each into the partition of its key."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pystreams.errors import RecordTooLargeError, UpgradeError
from pystreams.operators.delayed_join import encode_buffered_record
from pystreams.runtime.restoration import store_layouts
from pystreams.runtime.restoration.migrations import format1
from pystreams.runtime.restoration.migrations.equal_keys import (
    build_equal_keys_error,
    choose_merge_rule,
)
from pystreams.runtime.restoration.migrations.key_groups import Locate
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.buffered import BufferedStore
from pystreams.state.clock import Clock
from pystreams.state.entries import ByteEntries
from pystreams.state.keys import bind_canonicalizer, get_spelling
from pystreams.state.kinds import open_typed
from pystreams.state.layout import CURSOR, DATA, Readable, escape_key, pack_time
from pystreams.state.rows import StoredRow
from pystreams.state.spec import StoreSpec
from pystreams.state.subscriptions import Subscriptions
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import StoreContext, TypedStore
from pystreams.state.values import StoredValue

# From a subscription's address in format 1 to its canonical and its spelled address.
type ConvertAddress = Callable[[bytes], tuple[bytes, bytes]]

_BATCH_SIZE = 256
_MAX_DIRTY_BYTES = 8 << 20


def open_unexpiring_store(
    spec: StoreSpec, topic: str, buffer: BufferedStore, wall_clock: Callable[[], int]
) -> TypedStore:
    clock = Clock(buffer.undo_log, bounded=True)  # it never advances
    return open_typed(spec, buffer, StoreContext(topic, buffer.undo_log, clock, wall_clock, int))


class StoreConverter:
    """The results are in the scratch space's "new" backends. Raises `UpgradeError` for equal keys
    that cannot be merged."""

    def __init__(
        self,
        worker: WorkerContext,
        spec: StoreSpec,
        scratch: ScratchSpace,
        locate: Locate | None,
        convert_address: ConvertAddress | None,
    ) -> None:
        """Without `locate`, entries stay in their partitions."""
        self._worker, self._spec, self._scratch = worker, spec, scratch
        self._layout: str | None = store_layouts.get_layout(spec)
        self._locate, self._convert_address = locate, convert_address
        self._topic = worker.layout.changelogs[spec.name]
        self._max_record_bytes = worker.destinations.get(self._topic).max_record_bytes
        self._canonicalize = bind_canonicalizer(spec.keys, self._topic)
        self._merge_rule = choose_merge_rule(worker.plan, spec)
        self._now = self._write_time = worker.wall_clock()
        self._sequence_numbers = itertools.count()
        self._buffers: dict[tuple[str, int], BufferedStore] = {}
        self._typed_stores: dict[int, Any] = {}
        self.merged_count = 0

    def convert_partition(self, partition: int, old: Readable) -> Iterator[None]:
        """Yield after each batch of entries."""
        if self._has_fixed_order and (cursor := old.get(format1.CURSOR)):
            self._get_store(partition).metadata.put(CURSOR, cursor)
        locate, entries = self._locate, format1.read_entries(self._spec, old)
        return self.write_entries((locate(e.key) if locate else partition, e) for e in entries)

    def write_entries(self, entries: Iterable[tuple[int, Any]]) -> Iterator[None]:
        """Write each of `format1`'s tuples to the partition beside it. Yield after each batch."""
        write = getattr(self, f"_write_{self._layout}")
        for batch in itertools.batched(entries, _BATCH_SIZE, strict=False):
            for target, entry in batch:
                key = self._canonicalize(entry.key) if self._canonicalize else entry.key
                try:
                    write(target, key, entry)
                except RecordTooLargeError as error:
                    raise UpgradeError(f"cannot rewrite {self._spec.name!r}: {error}") from error
            if sum(buffer.dirty_bytes for buffer in self._buffers.values()) > _MAX_DIRTY_BYTES:
                self._flush()
            yield
        self._flush()

    def _build_conflict_error(self, one: bytes, other: bytes) -> UpgradeError:
        return build_equal_keys_error(self._spec, one, other)

    @property
    def _has_fixed_order(self) -> bool:
        """Whether windows keep their order in their partition, so that its cursor stays valid."""
        is_windowed = self._spec.kind in ("window", "session")
        return is_windowed and not (self._locate or self._canonicalize)

    def _write_rows(self, partition: int, key: bytes, row: format1.Row) -> None:
        rows = self._get_store(partition).rows
        merged: tuple[StoredValue | None, int] | None = row.value, row.timestamp
        if other_spelling := self._claim_key(partition, key):
            merged = self._merge_rows(partition, other_spelling, row, rows.get_stored(key))
        if merged:
            rows.put_stored(key, *merged)

    def _write_ttl(self, partition: int, key: bytes, row: format1.Row) -> None:
        if self._now < row.written_at + (self._spec.ttl or 0):
            self._write_time = row.written_at
            self._write_rows(partition, key, row)

    def _write_versioned(self, partition: int, key: bytes, row: format1.Row) -> None:
        # A table's versions interleave, unless two have the same timestamp.
        scope = pack_time(row.timestamp) if self._merge_rule else b""
        if other_spelling := self._claim_key(partition, key, scope):
            raise self._build_conflict_error(other_spelling, row.key)
        self._get_store(partition).write_version(key, row.value, row.timestamp)

    def _write_aligned(self, partition: int, key: bytes, window: format1.Window) -> None:
        store, (value, timestamp) = self._get_store(partition), window[1:3]
        if other_spelling := self._claim_key(partition, key, pack_time(window.end)):
            existing = store.open_window(window.start).get_stored(key)
            value, timestamp = (
                self._merge_rows(partition, other_spelling, window, existing) or existing[:2]
            )
        store.put_window(key, window.start, window.end, value, timestamp)
        # A merged window is emitted again unless both of its parts were emitted.
        if not (self._has_fixed_order or (other_spelling and window.is_emitted)):
            store.set_emitted(key, window.start, window.end, window.is_emitted)

    def _write_keyed(self, partition: int, key: bytes, window: format1.Window) -> None:
        if other_spelling := self._claim_key(partition, key):
            raise self._build_conflict_error(other_spelling, window.key)
        store = self._get_store(partition)
        store.put_window(key, window.start, window.end, window.value, window.timestamp)
        if window.is_emitted and not self._has_fixed_order:
            store.set_emitted(key, window.start, window.end, True)

    def _write_join(self, partition: int, key: bytes, record: format1.JoinRecord) -> None:
        store = self._get_store(partition)
        sequence = store.add(key, record.value, record.timestamp)
        if record.is_unmatched:
            store.mark_unmatched(key, record.timestamp, sequence)

    def _write_suppress(self, partition: int, key: bytes, update: format1.SuppressedUpdate) -> None:
        if other_spelling := self._claim_key(partition, key):
            raise self._build_conflict_error(other_spelling, update.key)
        buffer = self._get_buffer("new", partition)
        ByteEntries(buffer, DATA).put(bytes(key), update.data)
        TimeIndex(buffer, buffer.undo_log).add(update.time, key, get_spelling(key))

    def _write_grace(self, partition: int, key: bytes, record: format1.DelayedRecord) -> None:
        buffer, sequence = self._get_buffer("new", partition), next(self._sequence_numbers)
        data = encode_buffered_record(record.value, record.headers, get_spelling(key))
        name = escape_key(key) + pack_time(sequence)
        TimeIndex(buffer, buffer.undo_log).add(record.timestamp, name, data)
        self._get_store(partition).metadata.put(CURSOR, pack_time(sequence))

    def _write_subscriptions(self, partition: int, key: bytes, entry: format1.Subscription) -> None:
        assert self._convert_address
        subscriptions = Subscriptions(self._get_buffer("new", partition))
        subscriptions.add(bytes(key), *self._convert_address(entry.address))

    def _claim_key(self, partition: int, key: bytes, scope: bytes = b"") -> bytes | None:
        """Return the spelling of an earlier, equal key in `scope`, if it differs from this one."""
        if self._canonicalize is None:
            return None
        spellings = ByteEntries(self._get_buffer("spellings", partition))
        spelling = get_spelling(key)
        if (earlier := spellings.get(scope + key)) is None:
            spellings.put(bytes(scope + key), spelling)
        return None if earlier in (None, spelling) else earlier or bytes(key)

    def _merge_rows(
        self,
        partition: int,
        other_spelling: bytes,
        row: format1.Row | format1.Window,
        existing: StoredRow,
    ) -> tuple[Any, int] | None:
        """Return the value and timestamp that replace `existing`, or None if it stays."""
        values, (value, timestamp, _) = self._get_store(partition).values, existing
        self.merged_count += 1
        if self._merge_rule == "sum":
            total = values.from_stored(value) + values.from_stored(row.value)
            return values.to_stored(total), max(timestamp, row.timestamp)
        is_ambiguous = timestamp == row.timestamp and value != row.value
        if self._merge_rule is None or is_ambiguous:
            raise self._build_conflict_error(other_spelling, row.key)
        return (row.value, row.timestamp) if row.timestamp > timestamp else None

    def _get_buffer(self, role: str, partition: int) -> BufferedStore:
        if (buffer := self._buffers.get((role, partition))) is None:
            backend = self._scratch.get_backend(role, self._spec, partition)
            buffer = self._buffers[role, partition] = BufferedStore(self._spec.name, backend)
            buffer.open_for_writing([], self._max_record_bytes)
        return buffer

    def _get_store(self, partition: int) -> Any:
        if (store := self._typed_stores.get(partition)) is None:
            buffer = self._get_buffer("new", partition)
            store = open_unexpiring_store(self._spec, self._topic, buffer, lambda: self._write_time)
            self._typed_stores[partition] = store
        return store

    def _flush(self) -> None:
        for buffer in self._buffers.values():
            buffer.seal()
            buffer.confirm(b"")
            buffer.flush()
        self._buffers, self._typed_stores = {}, {}

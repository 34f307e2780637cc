"""Reads a store's entries in the current format, as the tuples that `StoreConverter` writes."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pystreams.operators.agg import members
from pystreams.operators.deduplicate import DEDUPLICATE_STORE_PURPOSE
from pystreams.operators.delayed_join import decode_buffered_record
from pystreams.runtime.restoration import store_layouts
from pystreams.runtime.restoration.migrations import format1
from pystreams.runtime.restoration.migrations.store_converter import open_unexpiring_store
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.backend import Backend
from pystreams.state.buffered import BufferedStore
from pystreams.state.layout import CURSOR, DATA, FINAL_FROM, INDEX, scan, unescape_key, unpack_time
from pystreams.state.row_history import RowHistory
from pystreams.state.rows import decode_row
from pystreams.state.spec import StoreSpec
from pystreams.state.subscriptions import Notification, Subscriptions, scan_notifications
from pystreams.state.table_history import TABLE_HISTORY_PURPOSE
from pystreams.state.typed import TypedStore
from pystreams.topology.processors import TIMER_STORE_PURPOSE

# By purpose, for stores that format 1 lacks. A "prefixed" entry's key is: DATA or a time index,
# escaped key, anything.
_LAYOUTS = {
    TIMER_STORE_PURPOSE: "prefixed",
    DEDUPLICATE_STORE_PURPOSE: "prefixed",
    "left rows that await answers": "history",
    TABLE_HISTORY_PURPOSE: "table_history",
}


class PrefixedEntry(NamedTuple):
    key: bytes  # the record key that it belongs to
    entry_key: bytes
    entry_value: bytes


class PendingNotification(NamedTuple):
    key: bytes
    notification: Notification


def get_layout(spec: StoreSpec) -> str | None:
    """Return None for a store whose entries cannot be read one key at a time."""
    if spec.purpose.startswith(members.PURPOSE_PREFIX):
        return "prefixed"
    return _LAYOUTS.get(spec.purpose) or store_layouts.get_layout(spec)


def open_store(worker: WorkerContext, spec: StoreSpec, backend: Backend) -> TypedStore:
    buffer = BufferedStore(spec.name, backend)
    buffer.open_for_writing([], sys.maxsize)
    topic = worker.layout.changelogs[spec.name]
    return open_unexpiring_store(spec, topic, buffer, worker.wall_clock)


def read_entries(store: TypedStore, backend: Backend) -> Iterator[Any]:
    """Yield each entry, expired or not. Its `key` is spelled as the store's serde wrote it."""
    return _READERS[get_layout(store.spec) or ""](store, backend)


def _read_rows(store: Any, backend: Backend) -> Iterator[format1.Row]:
    for key, data in scan(backend, b"", None):
        value, timestamp, spelling = decode_row(data)
        yield format1.Row(spelling or key, value, timestamp)


def _read_ttl_rows(store: Any, backend: Backend) -> Iterator[format1.Row]:
    for key, data in scan(backend, DATA, b"\x03"):
        value, timestamp, spelling = decode_row(data[8:])
        yield format1.Row(spelling or key[1:], value, timestamp, unpack_time(data)[0])


def _read_versions(store: Any, backend: Backend) -> Iterator[format1.Row]:
    for key, (timestamp, value, spelling) in store.scan_versions():
        yield format1.Row(spelling or key, value, timestamp)


def _read_windows(store: Any, backend: Backend) -> Iterator[format1.Window]:
    cursor, prefix = store.metadata.get(CURSOR) or b"", DATA if store.spec.advance else INDEX
    (final_from,) = unpack_time(store.metadata.get(FINAL_FROM) or bytes(8))
    for sort_key, (key, start, end, value, timestamp) in store.scan_by_time(b"", None, False):
        is_emitted = prefix + sort_key < cursor or store.is_marked_emitted(key, start, end)
        yield format1.Window(key, value, timestamp, start, end, is_emitted or end < final_from)


def _read_join_records(store: Any, backend: Backend) -> Iterator[format1.JoinRecord]:
    return (format1.JoinRecord(*record) for record in store.scan_records())


def _read_suppressed_updates(store: Any, backend: Backend) -> Iterator[format1.SuppressedUpdate]:
    for timer, spelling in scan(backend, INDEX, DATA):
        if data := backend.get(DATA + timer[9:]):
            yield format1.SuppressedUpdate(spelling or timer[9:], data, unpack_time(timer, 1)[0])


def _read_delayed_records(store: Any, backend: Backend) -> Iterator[format1.DelayedRecord]:
    for timer, data in scan(backend, INDEX, DATA):
        record = decode_buffered_record(data)
        key = record.key_spelling or unescape_key(timer[9:-8])
        yield format1.DelayedRecord(key, record.value, unpack_time(timer, 1)[0], record.headers)


def _read_subscriptions(
    store: Any, backend: Backend
) -> Iterator[format1.Subscription | PendingNotification]:
    for right_key, address in Subscriptions(store.entry_store).scan_all():
        yield format1.Subscription(right_key, address)
    for notification in scan_notifications(store.entry_store):
        yield PendingNotification(notification.right_key, notification)


def _read_history(store: Any, backend: Backend) -> Iterator[format1.Row]:
    for key, time, value in RowHistory(store.entry_store).scan_all():
        yield format1.Row(key, value, time)


def _read_table_history(store: Any, backend: Backend) -> Iterator[format1.Row]:
    return (format1.Row(key, old, time) for key, time, old in store.scan_updates())


def _read_prefixed_entries(store: Any, backend: Backend) -> Iterator[PrefixedEntry]:
    if store.spec.purpose.startswith(members.PURPOSE_PREFIX):
        yield from map(PrefixedEntry._make, members.scan_entries(backend))
        return
    for entry_key, entry_value in scan(backend, INDEX, None):
        start = 1 if entry_key.startswith(DATA) else 9
        end = entry_key.index(b"\x00\x00", start) + 2
        yield PrefixedEntry(unescape_key(entry_key[start:end]), entry_key, entry_value)


_READERS: dict[str, Callable[[Any, Backend], Iterator[Any]]] = {
    "rows": _read_rows,
    "ttl": _read_ttl_rows,
    "versioned": _read_versions,
    "aligned": _read_windows,
    "keyed": _read_windows,
    "join": _read_join_records,
    "suppress": _read_suppressed_updates,
    "grace": _read_delayed_records,
    "subscriptions": _read_subscriptions,
    "history": _read_history,
    "table_history": _read_table_history,
    "prefixed": _read_prefixed_entries,
}

"""Readers of the store layouts of format 1. Keys are bytes as spelled, and values stay encoded.

A row is 8 bytes of timestamp, then the value. Without transactions or after time retention, a
changelog may lack any entry, so no reader assumes that one entry implies another.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from pystreams.durations import END_OF_TIME
from pystreams.record import Headers
from pystreams.runtime.restoration.store_layouts import StoreLayout, get_layout
from pystreams.state.layout import (
    Entry,
    Readable,
    escape_key,
    get_prefix_end,
    pack_time,
    scan,
    unescape_key,
    unpack_time,
)
from pystreams.state.spec import StoreSpec
from pystreams.state.values import StoredValue

CURSOR = b"\x00cursor"  # final results have been emitted for the window keys below its value
_FLOOR = b"\x00floor"  # data keys below its value have expired
_INDEX, _DATA = b"\x01", b"\x02"
_JOIN_KEY, _JOIN_HEADER = struct.Struct(">cQI"), struct.Struct(">qI")


class Row(NamedTuple):
    key: bytes
    value: StoredValue | None  # None is a versioned store's deletion
    timestamp: int
    written_at: int = 0  # wall-clock time, in a store with a ttl


class Window(NamedTuple):
    key: bytes
    value: bytes
    timestamp: int
    start: int
    end: int
    is_emitted: bool  # as a final result


class JoinRecord(NamedTuple):
    key: bytes
    value: bytes
    timestamp: int
    is_unmatched: bool


class SuppressedUpdate(NamedTuple):
    key: bytes
    data: bytes
    time: int  # of its timer


class DelayedRecord(NamedTuple):
    key: bytes
    value: bytes
    timestamp: int
    headers: Headers


class Subscription(NamedTuple):
    key: bytes  # of the right row
    address: bytes


def read_entries(spec: StoreSpec, store: Readable) -> Iterator[Any]:
    """Yield one of the tuples above for each live entry."""
    layout = get_layout(spec)
    assert layout is not None
    return _READERS[layout](spec, store)


def _read_rows(spec: StoreSpec, store: Readable) -> Iterator[Row]:
    for key, data in scan(store, b"", None):
        yield Row(key, *_split_row(data))


def _read_ttl_rows(spec: StoreSpec, store: Readable) -> Iterator[Row]:
    """DATA, key -> time of the last put, row."""
    for key, data in _scan_data(store):
        yield Row(key[1:], *_split_row(data[8:]), unpack_time(data)[0])


def _read_versions(spec: StoreSpec, store: Readable) -> Iterator[Row]:
    """DATA, escaped key, inverted timestamp -> 0x01 and the value, or 0x00 for a deletion."""
    for key, data in _scan_data(store):
        value = data[1:] if data[0] else None
        yield Row(unescape_key(key[1:-8]), value, END_OF_TIME - unpack_time(key[-8:])[0])


def _read_aligned_windows(spec: StoreSpec, store: Readable) -> Iterator[Window]:
    """DATA, start, key -> row."""
    cursor, size = store.get(CURSOR) or b"", spec.size or 0
    for key, data in _scan_data(store):
        (start,) = unpack_time(key, 1)
        yield Window(key[9:], *_split_row(data), start, start + size, key < cursor)


def _read_keyed_windows(spec: StoreSpec, store: Readable) -> Iterator[Window]:
    """DATA, escaped key, time, other edge -> row. The time is a start, or a session's end.
    The cursor refers to index keys: INDEX, time, other edge, escaped key."""
    cursor = store.get(CURSOR) or b""
    for key, data in _scan_data(store):
        escaped, (time, other) = key[1:-16], struct.unpack(">QQ", key[-16:])
        start, end = (other, time) if spec.kind == "session" else (time, other)
        is_emitted = _INDEX + key[-16:] + escaped < cursor
        yield Window(unescape_key(escaped), *_split_row(data), start, end, is_emitted)


def _read_join_records(spec: StoreSpec, store: Readable) -> Iterator[JoinRecord]:
    """DATA, bucket, number, key -> timestamp, count, value. A timestamp of -1 marks a record that
    was emitted unmatched. One that may yet be has a timer: INDEX, timestamp, escaped key, number.
    """
    for key, data in _scan_data(store):
        spelling, number = key[_JOIN_KEY.size :], _JOIN_KEY.unpack_from(key)[2]
        timestamp = _JOIN_HEADER.unpack_from(data)[0]
        if timestamp >= 0:
            timer = _INDEX + pack_time(timestamp) + escape_key(spelling) + number.to_bytes(4)
            is_unmatched = store.get(timer) is not None
            yield JoinRecord(spelling, data[_JOIN_HEADER.size :], timestamp, is_unmatched)


def _read_suppressed_updates(spec: StoreSpec, store: Readable) -> Iterator[SuppressedUpdate]:
    """DATA, key -> update, with a timer: INDEX, time, key."""
    for timer, _ in scan(store, _INDEX, _DATA):
        if data := store.get(_DATA + timer[9:]):
            yield SuppressedUpdate(timer[9:], data, unpack_time(timer, 1)[0])


def _read_delayed_records(spec: StoreSpec, store: Readable) -> Iterator[DelayedRecord]:
    """INDEX, timestamp, escaped key, sequence number -> MessagePack of value and headers."""
    for timer, data in scan(store, _INDEX, _DATA):
        value, headers = msgspec.msgpack.decode(data, type=tuple[bytes, Headers])
        yield DelayedRecord(unescape_key(timer[9:-8]), value, unpack_time(timer, 1)[0], headers)


def _read_subscriptions(spec: StoreSpec, store: Readable) -> Iterator[Subscription]:
    """Escaped right key, address -> nothing."""
    for key, _ in scan(store, b"", None):
        end = key.index(b"\x00\x00") + 2
        yield Subscription(unescape_key(key[:end]), key[end:])


def _scan_data(store: Readable) -> Iterator[Entry]:
    return scan(store, store.get(_FLOOR) or _DATA, get_prefix_end(_DATA))


def _split_row(data: bytes) -> tuple[bytes, int]:
    return data[8:], unpack_time(data)[0]


_READERS: dict[StoreLayout, Callable[[StoreSpec, Readable], Iterator[Any]]] = {
    "rows": _read_rows,
    "ttl": _read_ttl_rows,
    "versioned": _read_versions,
    "aligned": _read_aligned_windows,
    "keyed": _read_keyed_windows,
    "join": _read_join_records,
    "suppress": _read_suppressed_updates,
    "grace": _read_delayed_records,
    "subscriptions": _read_subscriptions,
}

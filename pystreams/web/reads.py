"""Reads a page from store partitions. The field names of the structs are sent between instances."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec

from pystreams.durations import END_OF_TIME
from pystreams.state.key_value import KeyedStore
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.layout import get_successor, pack_time, unpack_time
from pystreams.state.typed import TypedStore
from pystreams.state.windowed import StoredWindow, WindowedStore
from pystreams.web.values import to_json

MAX_PAGE_ROWS = 1000
MAX_PAGE_BYTES = 4 << 20  # a page ends with the row that passes this

Time = Annotated[int, msgspec.Meta(ge=0, le=END_OF_TIME)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_ROWS)]
# A row's sort key within its partition, and that partition.
ScanPosition = tuple[bytes, int]


class StoreRead(msgspec.Struct, omit_defaults=True):
    """Of one key, or else of the stored keys in [low, high)."""

    store: str
    key: bytes | None = None
    low: bytes = b""
    high: bytes | None = None
    spelled_prefix: bytes = b""
    start: Time = 0
    end: Time = END_OF_TIME
    as_of: Time = END_OF_TIME
    reverse: bool = False
    after: ScanPosition | None = None
    limit: Limit = 1
    stale: bool = False


class Row(msgspec.Struct, array_like=True):
    position: ScanPosition
    json: bytes


class Page(msgspec.Struct):
    rows: list[Row]
    has_more: bool = False


def read_partitions(stores: dict[int, TypedStore], read: StoreRead) -> Page:
    scans = (_scan_partition(store, partition, read) for partition, store in stores.items())
    return _take_page(_merge_rows(scans, read), read)


def merge_pages(pages: Sequence[Page], read: StoreRead) -> Page:
    """Stop at the end of any unfinished page, since its next row may precede the others."""
    ends = {page.rows[-1].position for page in pages if page.has_more}
    rows = []
    for row in _merge_rows((page.rows for page in pages), read):
        rows.append(row)
        if row.position in ends:
            break
    merged = _take_page(iter(rows), read)
    return Page(merged.rows, merged.has_more or bool(ends))


def _merge_rows(scans: Iterable[Iterable[Row]], read: StoreRead) -> Iterator[Row]:
    return iter(heapq.merge(*scans, key=lambda row: row.position, reverse=read.reverse))


def _take_page(rows: Iterator[Row], read: StoreRead) -> Page:
    page_rows: list[Row] = []
    size = 0
    for row in rows:
        if len(page_rows) == read.limit or size > MAX_PAGE_BYTES:
            return Page(page_rows, has_more=True)
        page_rows.append(row)
        size += len(row.json)
    return Page(page_rows)


def _scan_partition(store: TypedStore, partition: int, read: StoreRead) -> Iterator[Row]:
    entries = (
        _scan_windows(store, read) if isinstance(store, WindowedStore) else _scan_keys(store, read)
    )
    for sort_key, raw, fields in entries:
        position = sort_key, partition
        if read.after is None or (position < read.after if read.reverse else position > read.after):
            key = msgspec.Raw(to_json(store.decode_key(raw)))
            fields["value"] = msgspec.Raw(to_json(fields["value"]))
            yield Row(position, msgspec.json.encode({"key": key, **fields, "partition": partition}))


# A row's sort key, its stored key, and its other JSON fields.
_ScannedEntry = tuple[bytes, bytes, dict[str, Any]]


def _scan_keys(store: Any, read: StoreRead) -> Iterator[_ScannedEntry]:
    if read.key is None:
        keyed: KeyedStore = store
        rows = keyed.scan_matching(*_get_remaining_range(read), read.reverse, read.spelled_prefix)
        for raw, (value, _, spelling) in rows:
            yield raw, spelling or raw, {"value": keyed.values.from_stored(value)}
    elif row := store.get_row(read.key, read.as_of):
        yield read.key, read.key, {"value": row[0], "timestamp": row[1]}


def _scan_windows(store: WindowedStore, read: StoreRead) -> Iterator[_ScannedEntry]:
    if read.key is None:
        windows = store.scan_by_time(*_get_remaining_range(read), read.reverse)
    else:
        windows = _scan_key_windows(store, read.key, read)
    for sort_key, (raw, start, end, stored, timestamp) in windows:
        value = store.values.from_stored(stored)
        yield sort_key, raw, {"start": start, "end": end, "value": value, "timestamp": timestamp}


def _scan_key_windows(
    store: WindowedStore, key: bytes, read: StoreRead
) -> Iterator[tuple[bytes, StoredWindow]]:
    """A key's windows are in order of start, its sessions in order of end."""
    low, high, scan_key = read.start, read.end, store.scan_key
    if read.after:
        (time,) = unpack_time(read.after[0].ljust(8, b"\x00"))
        low, high = (low, min(high, time)) if read.reverse else (max(low, time), high)
        if read.reverse and isinstance(store, KeyedWindowStore):  # `high` bounds no session's end
            scan_key = partial(store.scan_key_until, max_time=time)
    for window in scan_key(key, low, high, read.reverse):
        _, start, end, *_ = window
        bounds = (end, start) if store.spec.kind == "session" else (max(start, 0), end)
        yield b"".join(map(pack_time, bounds)), window


def _get_remaining_range(read: StoreRead) -> tuple[bytes, bytes | None]:
    """The last row's sort key is included, since another partition may have a row there too."""
    if read.after is None:
        return read.low, read.high
    sort_key, _ = read.after
    if read.reverse:
        return read.low, min(get_successor(sort_key), read.high or get_successor(sort_key))
    return max(read.low, sort_key), read.high

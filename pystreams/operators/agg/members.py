"""The second store of an `agg`, for state that would outgrow a row.

A scope is a row's escaped key, and for a session then the id of its set. A tag is two bytes that
number an aggregation.

    INDEX, time, scope                   the timers of sessions and sliding windows
    DATA, scope, tag, member -> count    distinct values
    TREES, (scope, tag)                  sorted operands, for retractions
    RECORDS, scope, ...                  see each operator
    LOG, scope                           the records of sliding windows
    SEGMENTS, end                        the aligned windows that have members
    SEGMENT_DATA, end, scope, tag, member
"""

from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from pystreams.aggregations.retractable import Members
from pystreams.operators.base import OperatorBinding, TaskContext
from pystreams.state.btree import Node, SortedItems
from pystreams.state.entries import Entries, EntryFormat, EntryStore
from pystreams.state.layout import DATA, INDEX, TREES, Readable, scan, unescape_key

RECORDS, LOG, SEGMENTS, SEGMENT_DATA = b"\x04", b"\x05", b"\x06", b"\x07"
PURPOSE_PREFIX = "the members of "

encode_plain = msgspec.msgpack.Encoder().encode
decode_plain = msgspec.msgpack.Decoder().decode
_decode_node = msgspec.msgpack.Decoder(Node).decode

COUNT_FORMAT = EntryFormat[int](encode_plain, decode_plain, lambda counts: 0)


def get_members_store_name(store: str) -> str:
    return f"{store}-members"


def get_members_store(binding: OperatorBinding, store: str) -> EntryStore:
    entry_store: EntryStore = binding.task.get_store(get_members_store_name(store)).entry_store
    return entry_store


def open_counts(store: EntryStore) -> Entries[int]:
    return store.open_entries(DATA, COUNT_FORMAT)


def bind_members(store: EntryStore) -> Callable[[bytes], Members]:
    """Return a function from a scope to its members."""
    items = SortedItems(store, TREES, sort_key_length=3, has_random_writes=True)
    return partial(Members, open_counts(store), items)


def schedule_deletion(task: TaskContext, delete_page: Callable[[], bool]) -> Callable[[], None]:
    """Return a function that calls `delete_page`, with commits in between, while it returns True.
    It also runs at the start, and when the runtime moves a clock."""

    def delete_expired() -> None:
        if delete_page():
            task.defer(delete_expired, holds_time=False)

    task.on_time(delete_expired)
    return delete_expired


def scan_entries(store: Readable) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each entry's key and value, after the key of the row that it belongs to."""
    for entry_key, value in scan(store, INDEX, None):
        prefix = entry_key[:1]
        is_tree = prefix in (TREES, LOG)
        if prefix == SEGMENTS or (is_tree and entry_key[1] == 0):  # yielded with what needs them
            continue
        start = 2 if is_tree else 9 if prefix in (INDEX, SEGMENT_DATA) else 1
        row_key = unescape_key(entry_key[start : entry_key.index(b"\x00\x00", start) + 2])
        yield row_key, entry_key, value
        if prefix == SEGMENT_DATA:
            yield row_key, SEGMENTS + entry_key[1:9], b""
        node_ids = list(_decode_node(value)[2]) if is_tree else []
        while node_ids:
            node_key = prefix + b"\x00" + node_ids.pop()
            node = store.get(node_key) or b""
            node_ids += _decode_node(node)[2]
            yield row_key, node_key, node

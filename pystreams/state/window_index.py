"""The index by time of a store whose keys each have their own windows.

An entry is: INDEX, time, other edge, escaped key -> the key's spelling. It is derived from the
changed trees at each commit, so a record pays nothing for it. In a store that a processor may scan
between commits, each write updates it instead.
"""

import struct
from collections.abc import Iterator

from pystreams.errors import RecordTooLargeError
from pystreams.state.btree import Bound, Item, SortedItems
from pystreams.state.entries import BYTES_FORMAT, EntryStore
from pystreams.state.keys import get_spelling, restore_spelling
from pystreams.state.layers import Layer
from pystreams.state.layout import INDEX, TREES, Entry, add_prefix, escape_key, scan, unescape_key
from pystreams.state.timer_queue import Timer, TimerFormat

_EDGES = struct.Struct(">QQ")


def to_index_key(window: Timer) -> bytes:
    """`window` is (time, other edge, key)."""
    time, other, key = window
    return _EDGES.pack(time, other) + escape_key(key)


def from_index_entries(entries: list[Entry]) -> list[Timer]:
    return [
        (*_EDGES.unpack_from(key), restore_spelling(unescape_key(key[_EDGES.size :]), spelling))
        for key, spelling in entries
    ]


WINDOW_TIMERS = TimerFormat(INDEX, to_index_key, from_index_entries)


def check_key_size(key: bytes, max_record_bytes: int) -> None:
    """Entries are built at the commit, where an error could no longer reject the record."""
    size = len(INDEX + to_index_key((0, 0, key))) + len(get_spelling(key))
    if size > max_record_bytes:
        raise RecordTooLargeError(
            f"a key of {len(key):,} bytes needs an index entry of {size:,} bytes, but the "
            f"store's changelog takes {max_record_bytes:,}: use shorter keys, or raise that "
            "topic's max.message.bytes"
        )


class DerivedWindowIndex:
    def __init__(self, store: EntryStore) -> None:
        self.windows = SortedItems(store, TREES, sort_key_length=2, tracks_changes=True)
        self._store = store
        store.add_derived_entries(self._take_changes)

    def scan(self, low: bytes, high: bytes | None, reverse: bool) -> Iterator[Entry]:
        """Yield the entries in [low, high) as they were when the last commit began."""
        for key, spelling in scan(
            self._store.sealed, *add_prefix(INDEX, low, high), reverse=reverse
        ):
            yield key[len(INDEX) :], spelling

    def _take_changes(self) -> tuple[Layer, list[bytes]]:
        added: Layer = {}
        removed, pack_edges = [], _EDGES.pack
        for key, old, new in self.windows.get_changed_nodes():
            suffix = escape_key(key)
            if old and not old[2]:
                for item in old[1]:
                    removed.append(INDEX + pack_edges(item[0], item[1]) + suffix)
            if new and not new[2]:
                spelling = b"" if type(key) is bytes else get_spelling(key)
                for item in new[1]:
                    added[INDEX + pack_edges(item[0], item[1]) + suffix] = spelling
        self.windows.forget_changes()
        # A window that is in both was only updated, or has moved to another leaf.
        return added, [key for key in removed if added.pop(key, None) is None]


class IndexedWindows(SortedItems):
    """Trees of windows whose writes update the index at once."""

    def __init__(self, store: EntryStore) -> None:
        super().__init__(store, TREES, sort_key_length=2)
        self._entries = store.open_entries(INDEX, BYTES_FORMAT)

    def scan(self, low: bytes, high: bytes | None, reverse: bool) -> Iterator[Entry]:
        """Yield the index entries in [low, high)."""
        return scan(self._entries, low, high, reverse=reverse)

    def write(
        self, key: bytes, old: tuple[Item, ...], new: tuple[Item, ...], added_bytes: int
    ) -> None:
        self._update_index(key, old, new)
        super().write(key, old, new, added_bytes)

    def replace(self, key: bytes, low: Bound, high: Bound, items: tuple[Item, ...]) -> None:
        self._update_index(key, self.find(key, low, high), items)
        super().replace(key, low, high, items)

    def _update_index(self, key: bytes, old: tuple[Item, ...], new: tuple[Item, ...]) -> None:
        old_edges, new_edges = {item[:2] for item in old}, {item[:2] for item in new}
        for edges in old_edges - new_edges:
            self._entries.delete(to_index_key((*edges, key)))
        for edges in new_edges - old_edges:
            spelling = get_spelling(key)
            self._entries.put(to_index_key((*edges, key)), spelling, len(spelling), 0)

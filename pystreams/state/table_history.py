"""The earlier rows of a table that runs ahead of a stream which looks it up.

A key's tree has items (order time of an update, the encoded row before it or b""). The index has
their times and keys, with the keys' spellings. The store's clock is the lowest order time that the
stream can still have.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pystreams.state.entries import Entries, EntryStore
from pystreams.state.key_value import KeyValueStore
from pystreams.state.keys import get_spelling, restore_spelling
from pystreams.state.layout import TREES, pack_time
from pystreams.state.row_history import RowHistory
from pystreams.state.rows import Rows, StoredRow
from pystreams.state.spec import StoreSpec
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import LATEST, Row, StoreContext, TypedStore

TABLE_HISTORY_PURPOSE = "earlier rows of a table"
TABLE_HISTORY_SUFFIX = "-earlier-rows"  # after the name of the table's store


class TableHistory(TypedStore):
    _table: KeyValueStore
    _get_order_time: Callable[[], int]

    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        self._updates = RowHistory(store, TREES)
        self._index = TimeIndex(store, context.undo)
        self._expiry_queue = self._index.open_queue()

    def attach(self, stores: Mapping[str, TypedStore], get_order_time: Callable[[], int]) -> None:
        """Record the writes to its table in `stores`. Call this before any operator is bound."""
        table = stores[self.name.removesuffix(TABLE_HISTORY_SUFFIX)]
        assert isinstance(table, KeyValueStore)
        self._table, self._get_order_time = table, get_order_time
        table.rows = Rows(_ObservedEntries(table.rows.entries, self._record_write))

    def get_row(self, raw_key: bytes, as_of: int = LATEST, key: Any = None) -> Row | None:
        """Return the table's row at the order time of the record being processed."""
        update = self._updates.find_next(raw_key, max(self._get_order_time(), self.clock.time))
        if update is None:
            return self._table.get_row(raw_key)
        return self._table.decode_row(update[1]) if update[1] else None

    def put_update(self, raw_key: bytes, time: int, old: bytes) -> None:
        if self._updates.add(key := bytes(raw_key), time, old) == time:
            self._index.add(time, key, get_spelling(raw_key))

    def scan_updates(self) -> Iterator[tuple[bytes, int, Any]]:
        """Yield the key as it was spelled, the time and the earlier row of each update."""
        for key, time, old in self._updates.scan_all():
            yield self._index.entries.get(pack_time(time) + key) or key, time, old

    def get_current_entries(self) -> Iterable[Entries[Any]]:
        return self._table.get_current_entries()

    def expire(self) -> bool:
        limit = self.entry_store.max_page_size
        due = self._index.take_due(self._expiry_queue, self.clock.time, limit)
        for time, raw_key, _ in due:
            self._updates.advance(raw_key, time)
        return len(due) == limit

    def _record_write(self, key: bytes, new: StoredRow | None) -> None:
        if (time := self._get_order_time()) <= self.clock.time:
            return
        old = self._table.rows.get_stored(key)
        if row := old or new:
            self.clock.observe(time)
            data = self._table.row_format.encode(old) if old else b""
            self.put_update(restore_spelling(key, row[2]), time, data)


class _ObservedEntries:
    def __init__(
        self, entries: Entries[StoredRow], before_write: Callable[[bytes, StoredRow | None], None]
    ) -> None:
        self._entries, self._before_write = entries, before_write
        self.get, self.get_all, self.read_page = entries.get, entries.get_all, entries.read_page

    def put(self, key: bytes, value: StoredRow, size: int, growth: int) -> None:
        self._before_write(key, value)
        self._entries.put(key, value, size, growth)

    def delete(self, key: bytes) -> None:
        self._before_write(key, None)
        self._entries.delete(key)

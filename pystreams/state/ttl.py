"""A time to live for rows. An entry is: DATA, key -> time of the last put, row."""

from pystreams.state.entries import EntryFormat, EntryStore
from pystreams.state.layout import DATA, pack_time, scan, take_page, unpack_time
from pystreams.state.rows import StoredRow
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import StoreContext


class ExpiringEntries:
    def __init__(
        self, store: EntryStore, rows: EntryFormat[StoredRow], ttl: int, context: StoreContext
    ) -> None:
        format = EntryFormat[tuple[int, StoredRow]](
            lambda entry: pack_time(entry[0]) + rows.encode(entry[1]),
            lambda data: (unpack_time(data)[0], rows.decode(data[8:])),
            lambda entries: 2 * rows.estimate_bytes(row for _, row in entries),
        )
        self.entries = store.open_entries(DATA, format)
        self._store, self._ttl = store, ttl
        self._get_time = context.wall_clock
        self._index = TimeIndex(store, context.undo)
        self._queue = self._index.open_queue()

    def get(self, key: bytes) -> StoredRow | None:
        entry = self.entries.get(key)
        return entry[1] if entry is not None and self._is_live(entry[0]) else None

    def get_all(self, key: bytes) -> list[StoredRow]:
        return [row for time, row in self.entries.get_all(key) if self._is_live(time)]

    def put(self, key: bytes, value: StoredRow, size: int, growth: int) -> None:
        now = self._get_time()
        # A key that is put again keeps its timer, which `expire` moves when it falls due.
        if self.entries.get(key) is None:
            self._index.add(now, key)
        self.entries.put(key, (now, value), size + 8, growth)

    def delete(self, key: bytes) -> None:
        """The timer of a key that was put more than once stays until it falls due."""
        if entry := self.entries.get(key):
            self._index.remove(entry[0], key)
            self.entries.delete(key)

    def read_page(
        self, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> list[tuple[bytes, StoredRow]]:
        max_page_size = self._store.max_page_size
        entries = scan(self.entries, low, high, reverse=reverse, max_page_size=max_page_size)
        live = ((key, row) for key, (time, row) in entries if self._is_live(time))
        return take_page(live, limit)

    def expire(self) -> bool:
        limit = self._store.max_page_size
        due = self._index.take_due(self._queue, self._get_time() - self._ttl, limit)
        for _, key, _ in due:
            if (entry := self.entries.get(key)) is None:
                continue
            if self._is_live(entry[0]):
                self._index.add(entry[0], key)
            else:
                self.entries.delete(key)
        return len(due) == limit

    def _is_live(self, put_time: int) -> bool:
        return self._get_time() < put_time + self._ttl

"""Each key's values over time, as items (timestamp, value or None, key's spelling) in its tree."""

from collections.abc import Iterator
from typing import Any

from pystreams.state.btree import Item, SortedItems
from pystreams.state.entries import EntryStore
from pystreams.state.key_value import KeyedStore
from pystreams.state.keys import get_spelling
from pystreams.state.layout import TREES, scan
from pystreams.state.rows import StoredRow
from pystreams.state.spec import StoreSpec
from pystreams.state.time_index import TimeIndex
from pystreams.state.typed import LATEST, Row, StoreContext, check_timestamp
from pystreams.state.undo import call_atomically
from pystreams.state.values import StoredValue


class VersionedStore(KeyedStore):
    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        self.rows, self.get_row = self, self._get_row
        self._versions = SortedItems(store, TREES, sort_key_length=1)
        self._index = TimeIndex(store, context.undo)
        self._expiry_queue = self._index.open_queue()

    def get(self, key: Any, *, as_of: int | None = None) -> Any:
        """The latest value, or the one that held at a timestamp; None if there is none."""
        row = self._get_row(self._encode_user_key(key), LATEST if as_of is None else as_of)
        return None if row is None else row[0]

    def put(self, key: Any, value: Any, *, timestamp: int | None = None) -> bool:
        """Add a version, by default at the current record's time. False if it is too old."""
        time = self._context.record_time() if timestamp is None else timestamp
        check_timestamp(time, "timestamp")
        raw_key, stored = self._encode_user_key(key), self.values.to_stored(value)
        is_latest = call_atomically(self._context.undo, self.put_stored, raw_key, stored, time)
        return is_latest is not None

    def delete(self, key: Any, *, timestamp: int | None = None) -> bool:
        return self.put(key, None, timestamp=timestamp)

    def get_stored(self, raw_key: bytes, as_of: int = LATEST) -> StoredRow | None:
        # Beyond the history, only the latest version is sure to be right.
        is_in_history = as_of >= self.clock.time - self.retention
        version = self._versions.find_last(raw_key, ((as_of if is_in_history else LATEST) + 1,))
        if version is None or version[0] > as_of or version[1] is None:
            return None
        return version[1], version[0], version[2]

    def put_stored(self, raw_key: bytes, value: StoredValue | None, timestamp: int) -> bool | None:
        if timestamp < self.clock.time - self.retention:
            return None
        if self.clock.readers and timestamp > self.clock.time and not self.clock.bounded:
            while self.clock.release_readers(timestamp):
                pass
        self.clock.observe(timestamp)
        is_newest = timestamp == self.clock.seen
        latest = None if is_newest else self._versions.find_last(raw_key, (LATEST,))
        self.write_version(raw_key, value, timestamp)
        return latest is None or timestamp >= latest[0]

    def write_version(self, raw_key: bytes, value: StoredValue | None, timestamp: int) -> None:
        """Write it however old it is, and without moving the clock."""
        version = (timestamp, value, get_spelling(raw_key))
        self._versions.replace(raw_key, (timestamp,), (timestamp + 1,), (version,))
        self._index.add(timestamp, raw_key)

    def scan_versions(self) -> Iterator[tuple[bytes, Item]]:
        for raw_key, _ in scan(self._versions.roots, b"", None):
            yield from ((raw_key, each) for each in self._versions.find(raw_key, (), (LATEST + 1,)))

    def expire(self) -> bool:
        """A version that has left the history makes its predecessors useless."""
        limit = self.entry_store.max_page_size
        due = self._index.take_due(self._expiry_queue, self.clock.time - self.retention - 1, limit)
        for timestamp, raw_key, _ in due:
            if version := self._versions.find_last(raw_key, (timestamp + 1,)):
                self._versions.replace(raw_key, (), (version[0] + (version[1] is None),), ())
        return len(due) == limit

    def _get_row(self, raw_key: bytes, as_of: int = LATEST, key: Any = None) -> Row | None:
        row = self.get_stored(raw_key, as_of)
        return None if row is None else (self.values.from_stored(row[0]), row[1])

    def _scan_rows(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredRow]]:
        for raw_key, root in scan(self._versions.roots, low, high, reverse=reverse):
            if root[2]:  # the scan's copy of a root with children may be stale by now
                row = self.get_stored(raw_key)
            else:
                timestamp, value, spelling = root[1][-1]
                row = None if value is None else (value, timestamp, spelling)
            if row is not None:
                yield raw_key, row

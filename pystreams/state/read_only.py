"""Views of stores that must not be written to."""

import heapq
from collections.abc import Callable, Sequence
from typing import NoReturn

from pystreams.errors import TopologyError
from pystreams.state.entries import Entries, EntryFormat, EntryStore, MemoryListener, TakeChanges
from pystreams.state.layout import PAGE_SIZE, Entry, Readable, add_prefix, get_successor, take_page

_MAX_PARTITIONS = 1 << 20


class _ReadOnlyEntries:
    def __init__(self, store_name: str) -> None:
        self._store_name = store_name

    def put(self, *_: object) -> NoReturn:
        raise TopologyError(
            f"store {self._store_name!r} is read-only here: only its own task writes it"
        )

    delete = put


class _ReadOnlyView:
    max_record_bytes = 0

    def __init__(
        self, name: str, sealed: Readable, get_max_page_size: Callable[[], int] = lambda: PAGE_SIZE
    ) -> None:
        self._name, self.sealed = name, sealed
        self._get_max_page_size = get_max_page_size

    @property
    def max_page_size(self) -> int:
        return self._get_max_page_size()

    def add_listener(self, listener: MemoryListener) -> bool:
        return False

    def add_derived_entries(self, take_changes: TakeChanges) -> None:
        """It never commits."""


class ReadOnlyStore(_ReadOnlyView):
    """A global store as other tasks see it. They share its caches."""

    def __init__(self, name: str, store: EntryStore) -> None:
        super().__init__(name, store.sealed, lambda: store.max_page_size)
        self._store = store

    def open_entries[V](
        self, prefix: bytes, format: EntryFormat[V], *, is_empty: bool | None = None
    ) -> Entries[V]:
        return _SharedEntries(self._name, self._store.open_entries(prefix, format))


class _SharedEntries[V](_ReadOnlyEntries):
    def __init__(self, store_name: str, entries: Entries[V]) -> None:
        super().__init__(store_name)
        self.get, self.get_all, self.read_page = entries.get, entries.get_all, entries.read_page


class QueryStore(_ReadOnlyView):
    """Committed state as queries see it: each read decodes, and nothing is cached."""

    def open_entries[V](
        self, prefix: bytes, format: EntryFormat[V], *, is_empty: bool | None = None
    ) -> Entries[V]:
        return _DecodedEntries(self._name, self.sealed, prefix, format)


class _DecodedEntries[V](_ReadOnlyEntries):
    def __init__(
        self, store_name: str, source: Readable, prefix: bytes, format: EntryFormat[V]
    ) -> None:
        super().__init__(store_name)
        self._source, self._prefix, self._decode = source, prefix, format.decode

    def get(self, key: bytes) -> V | None:
        data = self._source.get(self._prefix + key)
        return None if data is None else self._decode(data)

    def get_all(self, key: bytes) -> list[V]:
        return [
            value for _, value in self.read_page(key, get_successor(key), False, _MAX_PARTITIONS)
        ]

    def read_page(
        self, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> list[tuple[bytes, V]]:
        page = self._source.read_page(*add_prefix(self._prefix, low, high), reverse, limit)
        return [(key[len(self._prefix) :], self._decode(data)) for key, data in page]


class Partitions:
    """Several partitions of a store as one."""

    def __init__(self, partitions: Sequence[Readable]) -> None:
        self._partitions = partitions

    def get(self, key: bytes) -> bytes | None:
        values = (partition.get(key) for partition in self._partitions)
        return next((value for value in values if value is not None), None)

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        pages = [partition.read_page(low, high, reverse, limit) for partition in self._partitions]
        return take_page(iter(heapq.merge(*pages, reverse=reverse)), limit)

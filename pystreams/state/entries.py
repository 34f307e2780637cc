"""The interface between typed stores and storage: objects under a key prefix."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from pystreams.state.layers import Layer
from pystreams.state.layout import Readable, Scannable


class EntryFormat[V](NamedTuple):
    """How immutable objects are stored. `encode` runs at the commit, so it must not raise."""

    encode: Callable[[V], bytes]
    decode: Callable[[bytes], V]
    estimate_bytes: Callable[[Iterable[V]], int]  # of memory, beyond ENTRY_OVERHEAD each
    is_logged_in_key_order: bool = False  # otherwise in the order of first write


BYTES_FORMAT = EntryFormat[bytes](bytes, bytes, lambda values: sum(map(len, values)))


class Entries[V](Scannable[V], Protocol):
    def get(self, key: bytes) -> V | None: ...

    def get_all(self, key: bytes) -> list[V]:
        """Return the key's value in each partition that has one."""

    def put(self, key: bytes, value: V, size: int, growth: int) -> None:
        """`size` bounds the encoded value, and `growth` how much this write adds to it."""

    def delete(self, key: bytes) -> None: ...


class MemoryListener(Protocol):
    """Holds memory that counts towards its store's cache."""

    def estimate_bytes(self) -> int: ...

    def evict(self, *, is_sealed: bool) -> None:
        """`is_sealed` says that the store has no writes since the last commit began."""

    def on_sealed(self) -> None: ...


# Returns the entries to write and the keys to delete, both with their prefix.
type TakeChanges = Callable[[], tuple[Layer, list[bytes]]]


class EntryStore(Protocol):
    max_record_bytes: int  # the maximum key plus value size of a changelog record

    @property
    def max_page_size(self) -> int:
        """How many entries to load at once: `PAGE_SIZE`, or fewer if they are large."""

    @property
    def sealed(self) -> Readable:
        """The bytes as they were when the last commit began."""

    def add_listener(self, listener: MemoryListener) -> bool:
        """Return False if the store is read-only."""

    def add_derived_entries(self, take_changes: TakeChanges) -> None:
        """Call this as each commit begins, and log what it returns before the other entries."""

    def open_entries[V](
        self, prefix: bytes, format: EntryFormat[V], *, is_empty: bool | None = None
    ) -> Entries[V]:
        """Prefixes must not overlap. A caller that knows `is_empty` saves a seek, and must give
        it if the prefix has been written to since the task started."""


class ByteEntries:
    """Entries whose values are bytes."""

    def __init__(self, store: EntryStore, prefix: bytes = b"") -> None:
        self._entries = entries = store.open_entries(prefix, BYTES_FORMAT)
        self.get, self.read_page = entries.get, entries.read_page

    def put(self, key: bytes, value: bytes | None) -> None:
        """A `value` of None deletes the key."""
        if value is None:
            self._entries.delete(key)
        else:
            self._entries.put(key, value, len(value), len(value))

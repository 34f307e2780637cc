"""The latest value of each key. An entry is: key -> row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pystreams.serdes.base import get_format
from pystreams.state.entries import Entries, EntryStore
from pystreams.state.keys import get_spelling
from pystreams.state.layout import get_prefix_end, get_successor, scan
from pystreams.state.rows import Rows, RowStore, StoredRow, decode_row
from pystreams.state.spec import StoreSpec
from pystreams.state.ttl import ExpiringEntries
from pystreams.state.typed import LATEST, Row, StoreContext, TypedStore


class KeyedStore(TypedStore, ABC):
    """Scans are in the order of the keys' canonical bytes."""

    rows: RowStore
    # From a raw key, a time (which only a versioned store uses) and the decoded key (unused).
    get_row: Callable[..., Row | None]

    def all(self, *, reverse: bool = False) -> Iterator[tuple[Any, Any]]:
        return self._scan_decoded(b"", None, reverse)

    def range(self, low: Any, high: Any, *, reverse: bool = False) -> Iterator[tuple[Any, Any]]:
        """Keys from `low` to `high`, both included. None leaves that side open."""
        return self._scan_decoded(*self.get_range_bounds(low, high), reverse)

    def prefix(self, prefix: Any, *, reverse: bool = False) -> Iterator[tuple[Any, Any]]:
        low, high, spelled_prefix = self.get_prefix_bounds(prefix)
        return self._scan_decoded(low, high, reverse, spelled_prefix)

    def get_range_bounds(self, low: Any, high: Any) -> tuple[bytes, bytes | None]:
        start = b"" if low is None else bytes(self._encode_user_key(low))
        return start, None if high is None else get_successor(self._encode_user_key(high))

    def get_prefix_bounds(self, prefix: Any) -> tuple[bytes, bytes | None, bytes]:
        """Return the bounds of a scan, and what its keys' spellings must start with."""
        key = self._encode_user_key(prefix)
        start = bytes(key)
        if get_format(self.spec.keys) == "json" and start.endswith((b'"', b"]", b"}")):
            start = start[:-1]
            if start.startswith(b"{") and start != b"{":
                # Its fields may not be the first in canonical order.
                return b"{", b"|", get_spelling(key)[:-1] or start
            if start.startswith(b"[") and start[-1:].isdigit():
                return start, get_prefix_end(start), start
        return start, get_prefix_end(start), b""

    def scan_matching(
        self, low: bytes, high: bytes | None, reverse: bool, spelled_prefix: bytes
    ) -> Iterator[tuple[bytes, StoredRow]]:
        """`spelled_prefix` is empty, or a JSON array or object without its closing bracket. A
        delimiter must follow it in a key, so that `[1` does not match `[12]`."""
        if not spelled_prefix:
            yield from self._scan_rows(low, high, reverse)
        elif spelled_prefix.startswith(b"["):
            for start in sorted((spelled_prefix + b",", spelled_prefix + b"]"), reverse=reverse):
                end = min(filter(None, (high, get_prefix_end(start))))
                yield from self._scan_rows(max(low, start), end, reverse)
        else:
            starts = (spelled_prefix + b",", spelled_prefix + b"}")
            for raw_key, row in self._scan_rows(low, high, reverse):
                if raw_key.startswith(starts) or row[2].startswith(starts):
                    yield raw_key, row

    @abstractmethod
    def _scan_rows(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredRow]]: ...

    def _scan_decoded(
        self, low: bytes, high: bytes | None, reverse: bool, spelled_prefix: bytes = b""
    ) -> Iterator[tuple[Any, Any]]:
        for raw_key, (value, _, spelling) in self.scan_matching(low, high, reverse, spelled_prefix):
            yield self.decode_key(spelling or raw_key), self.values.from_stored(value)


class KeyValueStore(KeyedStore):
    rows: Rows

    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        super().__init__(spec, store, context)
        self.row_format = format = self._create_row_format()
        self._ttl = ExpiringEntries(store, format, spec.ttl, context) if spec.ttl else None
        self.rows = Rows(self._ttl or store.open_entries(b"", format))
        self._cache = self._ttl.entries if self._ttl else self.rows.entries
        get_stored, decode = self.rows.get_stored, self.values.decode

        def get_row(raw_key: bytes, as_of: int = LATEST, key: Any = None) -> Row | None:
            row = get_stored(raw_key)
            if row is None:
                return None
            value, timestamp, _ = row
            return decode(value) if type(value) is bytes else value, timestamp

        self.get_row = get_row

    def get(self, key: Any) -> Any:
        """The value, or None."""
        row = self.get_row(self._encode_user_key(key))
        return None if row is None else row[0]

    def put(self, key: Any, value: Any) -> None:
        """A value of None deletes the key."""
        raw_key = self._encode_user_key(key)
        self.rows.put_stored(raw_key, self.values.to_stored(value), self._context.record_time())

    def delete(self, key: Any) -> None:
        self.put(key, None)

    def get_current_entries(self) -> Iterable[Entries[Any]]:
        return (self._cache,)

    def decode_row(self, data: bytes) -> Row:
        """Return what `get_row` would for a row that `row_format` has encoded."""
        value, timestamp, _ = decode_row(data)
        return self.values.from_stored(value), timestamp

    def expire(self) -> bool:
        return self._ttl is not None and self._ttl.expire()

    def _scan_rows(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredRow]]:
        max_page_size = self.entry_store.max_page_size
        return scan(self.rows.entries, low, high, reverse=reverse, max_page_size=max_page_size)

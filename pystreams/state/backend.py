"""The interface to persistent storage, and its in-memory implementation."""

import threading
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Protocol

from sortedcontainers import SortedSet

from pystreams.state.layout import Entry

Changes = Mapping[bytes, bytes | None]


class Backend(Protocol):
    """One partition of one store. Other threads may read it during a `write`."""

    @property
    def checkpoint(self) -> bytes | None:
        """The last that was given to `write`."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def read_page(
        self, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> list[Entry]: ...

    def write(self, changes: Changes, checkpoint: bytes | None) -> None:
        """Apply the changes and save the checkpoint, atomically."""

    def clear(self) -> None: ...


def get_keys_in_range(
    keys: SortedSet[bytes], low: bytes, high: bytes | None, reverse: bool
) -> Iterable[bytes]:
    return keys.irange(low, high, inclusive=(True, False), reverse=reverse)


class MemoryBackend:
    def __init__(self) -> None:
        self.checkpoint: bytes | None = None
        self._values: dict[bytes, bytes] = {}
        self._order: SortedSet[bytes] | None = None  # most stores are never scanned
        self._lock = threading.Lock()  # over `_order`

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._values.get, keys))

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        with self._lock:
            keys = islice(get_keys_in_range(self._get_order(), low, high, reverse), limit)
            return [(key, self._values[key]) for key in keys]

    def write(self, changes: Changes, checkpoint: bytes | None) -> None:
        kept = {key: value for key, value in changes.items() if value is not None}
        deleted_keys = [key for key in changes if key not in kept]
        with self._lock:
            self._values.update(kept)
            if self._order is not None:
                self._order.update(kept)
            self._delete(deleted_keys)
        if checkpoint is not None:
            self.checkpoint = checkpoint

    def clear(self) -> None:
        self.checkpoint = self._order = None
        self._values = {}

    def _delete(self, keys: list[bytes]) -> None:
        for key in keys:
            self._values.pop(key, None)
        if self._order is not None:
            self._order.difference_update(keys)

    def _get_order(self) -> SortedSet[bytes]:
        if self._order is None:
            self._order = SortedSet(self._values)
        return self._order

"""The methods that a processor's stores have, for type checkers."""

from collections.abc import Iterator
from typing import Any, Protocol

from pystreams.record import Windowed


class _Scannable[K, V](Protocol):
    def all(self, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yield every `(key, value)`, in the order of the keys' canonical bytes.

        Args:
            reverse: Iterate in descending order.
        """

    def range(
        self, low: K | None, high: K | None, *, reverse: bool = False
    ) -> Iterator[tuple[K, V]]:
        """Yield each `(key, value)` whose key's bytes are from `low` to `high`, both included.

        Args:
            low: The first key, or None for no lower bound.
            high: The last key, or None for no upper bound.
            reverse: Iterate in descending order.
        """

    def prefix(self, prefix: Any, *, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Yield each `(key, value)` whose key starts with `prefix`.

        Args:
            prefix: A value of the keys' type: the start of a string, or the first items of a JSON
                array or object.
            reverse: Iterate in descending order.
        """


class KeyValueStore[K = Any, V = Any](_Scannable[K, V], Protocol):
    """What `context.store` and queries return for a spec from `stores.key_value`.

    A key of None raises `ValueError`. In a query, or on a global store outside its own processor, a
    write raises `TopologyError`.
    """

    def get(self, key: K) -> V | None:
        """Return the key's value, or None.

        Args:
            key: The key.
        """

    def put(self, key: K, value: V | None) -> None:
        """Set the key's value.

        Args:
            key: The key.
            value: The value. None deletes the key.
        """

    def delete(self, key: K) -> None:
        """Delete the key, if it exists.

        Args:
            key: The key.
        """


class VersionedStore[K = Any, V = Any](_Scannable[K, V], Protocol):
    """What `context.store` and queries return for a spec from `stores.versioned`.

    Scans yield the latest versions. A key of None raises `ValueError`, and queries cannot write.
    """

    def get(self, key: K, *, as_of: int | None = None) -> V | None:
        """Return the key's value, or None.

        Args:
            key: The key.
            as_of: A timestamp at which to read; by default the latest version. Before the store's
                `history`, only a version that is still the latest is found.
        """

    def put(self, key: K, value: V | None, *, timestamp: int | None = None) -> bool:
        """Add a version. Return False, and change nothing, if it is older than the `history`.

        Args:
            key: The key.
            value: The value. None is a tombstone.
            timestamp: The version's timestamp; by default the current record's.

        Raises:
            ValueError: If `timestamp` is not an int of epoch milliseconds.
        """

    def delete(self, key: K, *, timestamp: int | None = None) -> bool:
        """Add a tombstone as a version, as `put(key, None)` does.

        Args:
            key: The key.
            timestamp: The version's timestamp; by default the current record's.
        """


class WindowStore[K = Any, V = Any](Protocol):
    """What `context.store` and queries return for a spec from `stores.window` or `stores.session`.

    A key of None raises `ValueError`, and queries cannot write.
    """

    def get(self, window: Windowed[K]) -> V | None:
        """Return the window's value, or None.

        Args:
            window: The key, start and end.
        """

    def put(self, window: Windowed[K], value: V | None) -> None:
        """Set the window's value.

        Args:
            window: The key, start and end.
            value: The value. None deletes the window.

        Raises:
            ValueError: If `window.start` or `window.end` is not an int of epoch milliseconds.
        """

    def delete(self, window: Windowed[K]) -> None:
        """Delete the window, if it exists.

        Args:
            window: The key, start and end.
        """

    def fetch(
        self, key: K, start: int = ..., end: int = ..., *, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Yield `(Windowed, value)` for the key's windows that start from `start` to `end`, or for
        its sessions that overlap that range.

        Args:
            key: The key.
            start: The lowest timestamp, included; by default 0.
            end: The highest timestamp, included; by default there is no limit.
            reverse: Iterate in descending order.
        """

    def all(self, *, reverse: bool = False) -> Iterator[tuple[Windowed[K], V]]:
        """Yield every `(Windowed, value)`, ordered by time and then by key.

        Args:
            reverse: Iterate in descending order.
        """

"""The bytes beneath a task's caches: the commit in flight, over committed state."""

from collections.abc import Iterable
from itertools import islice

from sortedcontainers import SortedSet

from pystreams.state.backend import get_keys_in_range
from pystreams.state.committed import CommittedStore
from pystreams.state.layers import UNKNOWN, Layer, overlay
from pystreams.state.layout import DATA, Entry


class SealedLayer:
    """For the task thread only."""

    def __init__(self, committed: CommittedStore) -> None:
        self._committed = committed
        self._changes: Layer = {}
        # The keys of `_changes` and of recent commits, kept only once they have been scanned.
        # Timers are read far more often than data, so the keys below DATA have their own.
        self._orders: dict[bytes | None, SortedSet[bytes]] = {}

    def get(self, key: bytes) -> bytes | None:
        committed = self._committed
        value: bytes | None = self._changes.get(key, UNKNOWN)
        if value is UNKNOWN:
            value = committed.recent.get(key, UNKNOWN)
            if value is UNKNOWN:
                return None if key > committed.highest_stored else committed.backend.get(key)
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        committed, highest = self._committed, self._committed.highest_stored
        stored_keys = [key for key in keys if key <= highest and key not in committed.recent]
        stored = dict(zip(stored_keys, committed.backend.get_many(stored_keys), strict=True))
        layers = map(committed.recent.get, keys, map(stored.get, keys), strict=True)
        return list(map(self._changes.get, keys, layers, strict=True))

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        committed = self._committed
        bound = DATA if high is not None and high <= DATA else None
        if bound not in self._orders:
            self._orders[bound] = SortedSet(
                _select_keys([*committed.recent, *self._changes], bound)
            )
        keys = get_keys_in_range(self._orders[bound], low, high, reverse)
        with committed.lock:
            stored = committed.scan_backend(low, high, reverse, limit)
            return list(islice(overlay(keys, self.get, stored, reverse), limit))

    def set_changes(self, changes: Layer) -> None:
        self._changes = changes
        for bound, order in list(self._orders.items()):
            if 4 * len(changes) <= len(self._committed.recent):
                order.update(_select_keys(changes, bound))
            else:
                del self._orders[bound]  # as cheap to sort afresh, if it is ever scanned again

    def take_changes(self) -> Layer:
        changes, self._changes = self._changes, {}
        return changes

    def drop_order(self) -> None:
        self._orders.clear()


def _select_keys(keys: Iterable[bytes], bound: bytes | None) -> Iterable[bytes]:
    return keys if bound is None else [key for key in keys if key < bound]

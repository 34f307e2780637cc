"""Reads several partitions of a windowed store as one."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter

from pystreams.state.accumulator_rows import KeyedAccumulators
from pystreams.state.entries import EntryStore
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.panes import PaneStore
from pystreams.state.spec import StoreSpec
from pystreams.state.typed import Row, StoreContext, TypedStore
from pystreams.state.windowed import StoredWindow, WindowedStore


class _MergedWindows(WindowedStore):
    """It merges windows instead of entries, since each partition has its own expired windows."""

    def __init__(
        self,
        spec: StoreSpec,
        store: EntryStore,
        context: StoreContext,
        open_partitions: Callable[[bytes | None], Iterable[WindowedStore]],
    ) -> None:
        """`open_partitions` returns those that have an entry with the given key, or else all."""
        super().__init__(spec, store, context)
        self._open_partitions = open_partitions

    def get_window(self, raw_key: bytes, start: int, end: int) -> Row | None:
        rows = (each.get_window(raw_key, start, end) for each in self._open_for_key(raw_key))
        return next(filter(None, rows), None)

    def scan_key(
        self, raw_key: bytes, low: int, high: int, reverse: bool
    ) -> Iterator[StoredWindow]:
        scans = [each.scan_key(raw_key, low, high, reverse) for each in self._open_for_key(raw_key)]
        get_edges = itemgetter(2, 1) if self.spec.kind == "session" else itemgetter(1, 2)
        yield from heapq.merge(*scans, key=get_edges, reverse=reverse)

    def scan_by_time(
        self, low: bytes, high: bytes | None, reverse: bool
    ) -> Iterator[tuple[bytes, StoredWindow]]:
        scans = [each.scan_by_time(low, high, reverse) for each in self._open_partitions(None)]
        yield from heapq.merge(*scans, key=itemgetter(0), reverse=reverse)

    def _open_for_key(self, raw_key: bytes) -> Iterable[WindowedStore]:
        return self._open_partitions(None)


class _MergedPanes(_MergedWindows, PaneStore):
    pass


class _MergedKeyedWindows(_MergedWindows, KeyedWindowStore):
    def _open_for_key(self, raw_key: bytes) -> Iterable[WindowedStore]:
        return self._open_partitions(self.windows.root_prefix + raw_key)


class _MergedKeyedAccumulators(_MergedKeyedWindows, KeyedAccumulators):
    pass


# By the class of one partition, for the stores that keep some entries of expired windows.
MERGED_STORE_CLASSES: dict[type[TypedStore], type[_MergedWindows]] = {
    PaneStore: _MergedPanes,
    KeyedWindowStore: _MergedKeyedWindows,
    KeyedAccumulators: _MergedKeyedAccumulators,
}

"""Estimates store sizes with incremental scans: RocksDB has no sizes by key range."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from pystreams.errors import StoreNotReadyError
from pystreams.runtime.restoration.state_manager import StorePartitionId
from pystreams.state.buffered import BufferedStore
from pystreams.state.layout import DATA, INDEX, get_successor
from pystreams.state.spec import StoreSpec

_MAX_TIME_FRACTION = 0.02
_MAX_BURST_SECONDS = 0.25
_PAGE_SIZE = 256


class StoreSize(NamedTuple):
    entries: int
    bytes: int


_EMPTY = StoreSize(0, 0)


@dataclass
class _Scan:
    low: bytes | None = None  # the next key to read; None between scans
    counted: StoreSize = _EMPTY
    last_total: StoreSize = _EMPTY
    visited_at: float = 0.0


class StoreSizeEstimator:
    """Scans only within `estimate_sizes`, so an app that is not monitored pays nothing."""

    def __init__(self, specs: Mapping[str, StoreSpec]) -> None:
        self._specs = specs
        self._scans: dict[StorePartitionId, _Scan] = {}
        self._budget_seconds = _MAX_BURST_SECONDS
        self._requested_at = monotonic()

    def estimate_sizes(
        self, stores: Mapping[StorePartitionId, BufferedStore]
    ) -> dict[StorePartitionId, StoreSize]:
        """Return the result of each store's last full scan, or of its current scan if larger."""
        now = monotonic()
        self._budget_seconds = min(
            self._budget_seconds + (now - self._requested_at) * _MAX_TIME_FRACTION,
            _MAX_BURST_SECONDS,
        )
        self._requested_at, deadline = now, now + self._budget_seconds
        scans = self._scans = {each: self._scans.get(each) or _Scan() for each in stores}
        for partition_id in sorted(scans, key=lambda each: scans[each].visited_at):
            with suppress(StoreNotReadyError):
                self._continue_scan(scans[partition_id], stores[partition_id], deadline)
        self._budget_seconds = deadline - monotonic()
        return {
            each: max(scan.last_total, scan.counted)
            for each, scan in scans.items()
            if scan.visited_at
        }

    def _continue_scan(self, scan: _Scan, store: BufferedStore, deadline: float) -> None:
        view, row_prefix = store.committed, _get_row_prefix(self._specs[store.name])
        while monotonic() < deadline:
            if scan.low is None:
                scan.low, scan.counted = row_prefix, _EMPTY
            scan.visited_at = monotonic()
            page = view.read_page(scan.low, None, False, _PAGE_SIZE)
            size = sum(len(key) + len(value) for key, value in page)
            row_count = sum(key.startswith(row_prefix) for key, _ in page)
            scan.counted = StoreSize(scan.counted.entries + row_count, scan.counted.bytes + size)
            if len(page) < _PAGE_SIZE:
                scan.low, scan.last_total = None, scan.counted
                return
            scan.low = get_successor(page[-1][0])


def _get_row_prefix(spec: StoreSpec) -> bytes:
    """Return the prefix of the keys of which there is one for each row, window or version."""
    if spec.ttl or spec.advance:
        return DATA
    return INDEX if spec.kind in ("versioned", "window", "session") else b""

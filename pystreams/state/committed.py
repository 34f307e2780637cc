"""One store partition's committed state: recent commits in memory, over the backend."""

import threading
from collections.abc import Iterator
from itertools import filterfalse, islice

from pystreams.errors import StoreNotReadyError
from pystreams.request_priority import REQUEST_PRIORITY
from pystreams.state.backend import Backend
from pystreams.state.layers import ENTRY_OVERHEAD, UNKNOWN, Layer, count_bytes, overlay
from pystreams.state.layout import PAGE_SIZE, Entry, scan
from pystreams.state.sorted_runs import Runs, extend_runs, merge_into_pages, scan_runs

_MAX_PAGE_BYTES = 16 << 20
_SAMPLE_COUNT = 4


class CommittedStore:
    """`get` and `read_page` are for any thread, and the rest for the task thread."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.backend = backend
        self.lock = threading.Lock()  # over scans, and changes to what they return
        self.recent: Layer = {}
        last_entries = dict(backend.read_page(b"", None, True, _SAMPLE_COUNT))
        self.highest_stored = max(last_entries, default=b"")  # no key in the backend is above it
        self.max_page_size = PAGE_SIZE
        self._limit_page_size(len(last_entries), count_bytes(last_entries))
        self._recent_bytes = 0  # includes overwritten entries until `recount_bytes`
        self._unsaved_checkpoint: bytes | None = None
        self._runs: Runs | None = None  # of `recent`, kept only while queries scan it
        self._was_scanned = self._is_closed = False

    @property
    def estimated_bytes(self) -> int:
        """An upper estimate of the memory that `recent` takes."""
        return self._recent_bytes + ENTRY_OVERHEAD * len(self.recent)

    def get(self, key: bytes) -> bytes | None:
        # It needs no lock, since a flush drops `recent` only once that is stored.
        try:
            value: bytes | None = self.recent.get(key, UNKNOWN)
            return self.backend.get(key) if value is UNKNOWN else value
        finally:
            self._check_open()

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        with self.lock:
            self._check_open()
            if high is not None and low >= high:
                return []
            self._was_scanned = True
            if self._runs is None:
                self._runs = extend_runs([], self.recent)
            keys = scan_runs(self._runs, low, high, reverse)
            stored = self.scan_backend(low, high, reverse, limit)
            return list(islice(overlay(keys, self.recent.get, stored, reverse), limit))

    def scan_backend(
        self, low: bytes, high: bytes | None, reverse: bool, page_size: int
    ) -> Iterator[Entry]:
        """The caller must hold the lock."""
        if low > self.highest_stored:
            return iter(())
        return scan(
            self.backend,
            low,
            high,
            reverse=reverse,
            page_size=page_size,
            max_page_size=self.max_page_size,
        )

    def add(self, changes: Layer, size: int, checkpoint: bytes) -> None:
        with self.lock:  # a first scan may be sorting
            runs = self._runs
        if runs is not None:  # sorted here, so that no query waits for it
            runs = extend_runs(runs, filterfalse(self.recent.__contains__, changes))
        with self.lock:
            self._runs = runs
            if self.recent:
                self.recent.update(changes)
            else:
                self.recent = changes
        self._recent_bytes += size
        self._limit_page_size(len(changes), size)
        self._unsaved_checkpoint = checkpoint
        REQUEST_PRIORITY.wait_for_requests()

    def flush(self, *, is_atomic: bool) -> None:
        """Move recent commits to the backend. The checkpoint goes last: after a crash between
        two batches, the changelog's tail writes them all again."""
        checkpoint, recent, highest = self._unsaved_checkpoint, self.recent, self.highest_stored
        if checkpoint is None:
            return
        # The lock is not held, since `recent` hides the backend's entries until it is dropped.
        if is_atomic:
            self._write(recent, highest, checkpoint)
        else:
            for keys in merge_into_pages(self._runs or extend_runs([], recent)):
                values = [*map(recent.__getitem__, keys)]  # a tight loop overlaps its cache misses
                self._write(dict(zip(keys, values, strict=True)), highest, None)
            self.backend.write({}, checkpoint)
        with self.lock:
            self._drop_recent()

    def recount_bytes(self) -> None:
        self._recent_bytes = count_bytes(self.recent)

    def clear(self) -> None:
        with self.lock:
            self.backend.clear()
            self.highest_stored = b""
            self._drop_recent()

    def close(self) -> None:
        with self.lock:
            self._is_closed = True

    def _write(self, changes: Layer, highest: bytes, checkpoint: bytes | None) -> None:
        """A key above `highest` never reached the backend, so it needs no tombstone."""
        if None in changes.values():
            changes = {
                key: value for key, value in changes.items() if value is not None or key <= highest
            }
        self.highest_stored = max(self.highest_stored, max(changes, default=b""))
        self.backend.write(changes, checkpoint)

    def _limit_page_size(self, entry_count: int, size: int) -> None:
        """It never grows again, since commits of tombstones say nothing about stored entries."""
        if entry_count and size:
            fitting_count = max(_MAX_PAGE_BYTES * entry_count // size, 1)
            self.max_page_size = min(self.max_page_size, fitting_count)

    def _drop_recent(self) -> None:
        self.recent, self._recent_bytes, self._unsaved_checkpoint = {}, 0, None
        self._runs, self._was_scanned = [] if self._was_scanned else None, False

    def _check_open(self) -> None:
        if self._is_closed:
            raise StoreNotReadyError(f"store {self.name!r} has been closed: retry")

"""Frees the memory that the garbage collector and glibc's allocator would keep."""

import ctypes
import gc
import mmap
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from time import monotonic

from pystreams.runtime.intervals import Periodic, RuntimeIntervals

_STATM_PATH = Path("/proc/self/statm")
# Trimmed pages fault when they are reused, so a process is trimmed only near its peak size.
_MIN_BASELINE_BYTES, _MAX_EXCESS_BYTES = 128 << 20, 16 << 20


class MemoryReclaimer:
    def __init__(self, intervals: RuntimeIntervals) -> None:
        self._check_timer = Periodic(intervals.memory_check)
        self._collection_delay = intervals.collection_delay
        self._tasks: set[object] = set()
        self._collect_at: float | None = None
        self._malloc_trim = _load_malloc_trim()
        self._baseline_bytes = _MIN_BASELINE_BYTES  # the highest resident size after a trim

    def run_if_due(self, running_tasks: Collection[object]) -> None:
        now = monotonic()
        if self._check_timer.is_due(now):
            self._collect_closed_tasks(set(running_tasks), now)
            self._trim_heap()

    def _collect_closed_tasks(self, running_tasks: set[object], now: float) -> None:
        """A closed task and its processors are a reference cycle in the oldest generation, which
        is rarely collected. The delay keeps the collection out of the rebalance's pause."""
        if self._collect_at is None and not self._tasks <= running_tasks:
            self._collect_at = now + self._collection_delay
        self._tasks = running_tasks
        if self._collect_at is not None and now >= self._collect_at:
            self._collect_at = None
            gc.collect()

    def _trim_heap(self) -> None:
        """glibc has an arena per thread, and each keeps the free pages between its live chunks."""
        if self._malloc_trim and _read_resident_bytes() > self._baseline_bytes + _MAX_EXCESS_BYTES:
            self._malloc_trim(ctypes.c_size_t(0))
            self._baseline_bytes = max(self._baseline_bytes, _read_resident_bytes())


def _load_malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    """Return None unless the C library is glibc."""
    if sys.platform != "linux" or not _STATM_PATH.exists():
        return None
    return getattr(ctypes.CDLL(None), "malloc_trim", None)


def _read_resident_bytes() -> int:
    return int(_STATM_PATH.read_bytes().split()[1]) * mmap.PAGESIZE

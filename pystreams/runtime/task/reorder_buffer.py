"""Holds repartition records until the watermark passes, and releases them by order time."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pystreams.durations import END_OF_TIME
from pystreams.runtime.task.spill_store import SpilledRecords, SpillStore
from pystreams.transport.protocol import RawRecord

_PAGE_OVERHEAD_BYTES = 400
_MIN_PAGE_LIMIT = 16


class ReleasedRecords(NamedTuple):
    records: list[RawRecord]  # sorted by order time, then offset
    order_times: list[int]
    min_offset: int  # a lower bound


@dataclass(slots=True)
class _Page:
    """Records of one offset range, sorted. They are in these lists, or else in `spilled`."""

    records: list[RawRecord]
    order_times: list[int]
    bytes_per_record: int
    spilled: SpilledRecords | None = None

    @property
    def estimated_bytes(self) -> int:
        return len(self.records) * self.bytes_per_record + _PAGE_OVERHEAD_BYTES


class ReorderBuffer:
    """It needs no changelog: the repartition topic is its log. See `ProcessedRanges`."""

    def __init__(self, spill_store: SpillStore, writer_count: int = 1) -> None:
        self._spill_store = spill_store
        # Pages that one release may load, outside the memory budget. An efficient merge needs
        # each writer's current page and its next.
        self._page_limit = max(_MIN_PAGE_LIMIT, 2 * writer_count)
        self._pages: dict[int, _Page] = {}  # by first offset, ascending
        self._heap: list[tuple[int, int]] = []  # each page's lowest order time and first offset

    @property
    def min_order_time(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    @property
    def min_offset(self) -> int | None:
        """A lower bound of the held offsets."""
        return next(iter(self._pages), None)

    def add(self, records: list[RawRecord], order_times: list[int], bytes_per_record: int) -> None:
        """`records` are in offset order, and follow all that were added before."""
        first_offset = records[0].offset
        page = self._pages[first_offset] = _Page(*_sort(records, order_times), bytes_per_record)
        self._enqueue(first_offset, page)

    def release(self, watermark: int, min_count: int) -> ReleasedRecords | None:
        """Remove the lowest records up to `watermark`: all of them, at least `min_count`, or as
        many as the page limit allows."""
        heap, pages = self._heap, dict[int, _Page]()
        limit, next_check = (watermark + 1, -1), 1  # exclusive: an order time and a first offset
        while heap and heap[0] < limit:
            if len(pages) == self._page_limit:
                limit = heap[0]
                break
            if len(pages) == next_check:
                next_check *= 2
                if sum(_count_below(heap[0], *entry) for entry in pages.items()) >= min_count:
                    limit = heap[0]
                    break
            first_offset = heapq.heappop(heap)[1]
            pages[first_offset] = self._load(first_offset)
        if not pages:
            return None
        records: list[RawRecord] = []
        order_times: list[int] = []
        for first_offset, page in sorted(pages.items()):
            count = _count_below(limit, first_offset, page)
            records += page.records[:count]
            order_times += page.order_times[:count]
            del page.records[:count], page.order_times[:count]
            if page.records:
                self._enqueue(first_offset, page)
            else:
                del self._pages[first_offset]
        return ReleasedRecords(*_sort(records, order_times), min(pages))

    def close(self) -> None:
        for page in self._pages.values():
            if page.spilled:
                self._spill_store.discard(page.spilled)
            else:
                self._spill_store.free_memory(page.estimated_bytes)
        self._pages, self._heap = {}, []

    def _enqueue(self, first_offset: int, page: _Page) -> None:
        heapq.heappush(self._heap, (page.order_times[0], first_offset))
        if not self._spill_store.reserve_memory(page.estimated_bytes):
            page.spilled = self._spill_store.write(page.records, page.order_times)
            page.records, page.order_times = [], []

    def _load(self, first_offset: int) -> _Page:
        page = self._pages[first_offset]
        if page.spilled:
            page.records, page.order_times = self._spill_store.take(page.spilled)
            page.spilled = None
        else:
            self._spill_store.free_memory(page.estimated_bytes)
        return page


class ProcessedRanges:
    """The records at or above the committed offset that have already been processed.

    A range (end offset, order time, offset) covers each record below the end offset that sorts at
    or before that order time and offset. The ranges are committed in the offset metadata, and a
    restarted task skips what they cover. A late record can make a second range necessary.
    """

    def __init__(self, ranges: Iterable[tuple[int, int, int]]) -> None:
        self._ranges = list(ranges)

    def add(self, end_offset: int, order_time: int, offset: int = END_OF_TIME) -> None:
        last = (order_time, offset)
        if not any(each[0] >= end_offset and each[1:] >= last for each in self._ranges):
            self._ranges = [r for r in self._ranges if r[0] > end_offset or r[1:] > last]
            self._ranges.append((end_offset, *last))

    def get_ranges_above(self, committed_offset: int) -> list[tuple[int, int, int]]:
        self._ranges = [each for each in self._ranges if each[0] > committed_offset]
        return self._ranges

    def may_cover(self, offset: int) -> bool:
        return any(offset < each[0] for each in self._ranges)

    def covers(self, order_time: int, offset: int) -> bool:
        return any(offset < each[0] and (order_time, offset) <= each[1:] for each in self._ranges)


def _count_below(limit: tuple[int, int], first_offset: int, page: _Page) -> int:
    bisect = bisect_right if first_offset < limit[1] else bisect_left
    return bisect(page.order_times, limit[0])


def _sort(records: list[RawRecord], order_times: list[int]) -> tuple[list[RawRecord], list[int]]:
    """Sort both lists by order time. The sort is stable."""
    ascending = sorted(order_times)
    if ascending == order_times:
        return records, ascending
    indexes = sorted(range(len(records)), key=order_times.__getitem__)
    return [records[index] for index in indexes], ascending

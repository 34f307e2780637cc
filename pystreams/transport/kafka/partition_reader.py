"""One partition's prefetch buffer: filled on the I/O thread, drained on the task thread."""

from collections import deque
from collections.abc import Callable, Collection

from pystreams.record import TopicPartition
from pystreams.transport.kafka.fetch import FetchResult
from pystreams.transport.protocol import NO_LEADER_EPOCH, FetchedRecords

TOTAL_PREFETCH_BYTES = 24 << 20
PARTITION_PREFETCH_BYTES = 4 << 20
_FETCH_OVERHEAD_BYTES = 1024  # so that many tiny fetches count for the memory that they use


class PrefetchBudget:
    """The memory that a transport's readers share."""

    def __init__(self, readers: Collection[KafkaPartitionReader]) -> None:
        # A reader that buffers less than this is fetched, so it can reach twice as much.
        self.reader_bytes = PARTITION_PREFETCH_BYTES
        self._readers = readers

    def rebalance(self) -> int:
        """Divide the budget among the readers that have lag, and return the unused bytes."""
        sizes = [reader.buffered_bytes for reader in self._readers if not reader.is_caught_up]
        share = TOTAL_PREFETCH_BYTES // 2 // max(1, len(sizes))
        self.reader_bytes = min(PARTITION_PREFETCH_BYTES, share)
        return TOTAL_PREFETCH_BYTES - sum(sizes)


class KafkaPartitionReader:
    """Each field is written by one thread only, so there is no lock."""

    def __init__(
        self,
        partition: TopicPartition,
        offset: int,
        leader_epoch: int,
        budget: PrefetchBudget,
        on_capacity: Callable[[], object],
        on_close: Callable[[], object],
    ) -> None:
        self.partition = partition
        self.position = offset  # of the next fetch
        self.is_at_end = False
        self.high_watermark = self.last_stable_offset = -1
        self.failure: BaseException | None = None
        self._epoch_ends = {leader_epoch: offset}  # in offset order; replaced, never mutated
        self._budget = budget
        self._on_capacity = on_capacity
        self._on_close = on_close
        self._buffer: deque[tuple[FetchedRecords, int]] = deque()
        self._received_bytes = 0
        self._polled_bytes = 0
        self._is_paused = False
        self._is_closed = False

    def poll(self) -> FetchedRecords | None:
        if self._is_closed:
            return None
        failure = self.failure  # read first: all records that precede it are then in the buffer
        if not self._buffer:
            if failure:
                raise failure
            return None
        records, size = self._buffer.popleft()
        self._polled_bytes += size
        if self._is_paused and self._has_capacity:
            self._on_capacity()
        return records

    @property
    def is_caught_up(self) -> bool:
        return self.is_at_end and not self._buffer

    def get_leader_epoch(self, offset: int) -> int:
        for leader_epoch, end_offset in self._epoch_ends.items():
            if offset <= end_offset:
                return leader_epoch
        return NO_LEADER_EPOCH

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._buffer.clear()
            self._on_close()

    @property
    def buffered_bytes(self) -> int:
        return self._received_bytes - self._polled_bytes

    def pause_if_full(self) -> bool:
        """Return True if the reader must not be fetched until it calls `on_capacity`."""
        self._is_paused = True  # set before the check, or a concurrent `poll` would be missed
        if self._has_capacity:
            self._is_paused = False
        else:
            self.is_at_end = False
        return self._is_paused

    def receive(self, result: FetchResult) -> bool:
        """Buffer `result`. Return True if the task thread must be woken."""
        has_changed = (
            result.is_at_end != self.is_at_end or result.high_watermark != self.high_watermark
        )
        self.high_watermark = result.high_watermark
        if result.batches:
            self._epoch_ends = self._epoch_ends | result.batches.epoch_ends
            self.append(result.batches.records, result.size)
            has_changed = True
        # Set last, or the reader could appear caught up without these records.
        self.last_stable_offset = result.last_stable_offset
        self.is_at_end = result.is_at_end
        return has_changed

    def append(self, records: FetchedRecords, size: int) -> None:
        size += _FETCH_OVERHEAD_BYTES
        self.position = records.next_offset
        self._received_bytes += size
        self._buffer.append((records, size))

    @property
    def _has_capacity(self) -> bool:
        return self.buffered_bytes < self._budget.reader_bytes

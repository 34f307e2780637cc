"""One input partition of a task, as decoded batches in processing order."""

from pystreams.durations import NO_TIME
from pystreams.record import TopicPartition
from pystreams.runtime.task.bounded_reader import BoundedReader
from pystreams.runtime.task.gated_reader import GatedReader
from pystreams.runtime.task.input_watermark import InputWatermark
from pystreams.runtime.task.order_time import read_order_times
from pystreams.runtime.task.outlier_probe import OutlierProbe
from pystreams.runtime.task.record_batch import RecordBatch, RecordDecoder
from pystreams.runtime.task.record_cursor import RecordCursor
from pystreams.runtime.task.reorder_buffer import ProcessedRanges, ReorderBuffer
from pystreams.runtime.task.skipping_reader import open_input_reader
from pystreams.runtime.task.start_positions import StartPosition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import RawRecord

# Decoded records take several times their encoded size, and every partition may hold a batch.
_MAX_TOTAL_BATCH_BYTES, _MAX_BATCH_BYTES = 8 << 20, 768 << 10
_MAX_BATCH_RECORDS = 2048
_RECORD_OVERHEAD_BYTES = 220
_BATCHES_PER_PAGE = 2  # of the reorder buffer
_MAX_PAGES_PER_REFILL = 16


class RecordQueue:
    """Records come in offset order or, with a `ReorderBuffer`, in order time."""

    def __init__(
        self,
        worker: WorkerContext,
        partition: TopicPartition,
        source: str,
        start: StartPosition,
        decoder: RecordDecoder,
        reorder_buffer: ReorderBuffer | None,
        outlier_probe: OutlierProbe | None,
    ) -> None:
        metadata, timing = start.metadata, worker.timing
        self.partition = partition
        self.source = source
        self.is_repartition = source in worker.plan.writers
        self.position = start.offset  # every record below it has been processed
        self.max_timestamp = metadata.max_timestamp
        self.max_read_order_time = NO_TIME  # of the records that entered the reorder buffer
        self.watermark = InputWatermark(
            metadata.watermark,
            has_format_1_records=metadata.has_format_1_records and source in timing.watched,
        )
        reader = open_input_reader(worker, partition, source, start.offset, start.leader_epoch)
        stop = worker.stop_point
        if stop and not (self.is_repartition or worker.plan.sources[source].is_global):
            reader = BoundedReader(reader, start.offset, stop.get_offset(partition), stop.time)
        self.cursor = RecordCursor(reader, start.offset)
        self.processed_ranges = ProcessedRanges(metadata.processed_ranges)
        self.batch: RecordBatch | None = None
        self.index = 0  # of the next record in `batch`

        self._decoder = decoder
        self._reorder_buffer = reorder_buffer
        self._outlier_probe = outlier_probe
        self._is_ordered_source = source in timing.ordered
        self._undecoded: list[RawRecord] = []  # they follow `batch`
        self._undecoded_times: list[int] | None = None
        self._released_min_offset: int | None = None  # while they come from the reorder buffer
        partition_count = worker.layout.input_partition_count
        self._max_batch_bytes = min(_MAX_TOTAL_BATCH_BYTES // partition_count, _MAX_BATCH_BYTES)
        self._batch_size = 1
        self._bytes_per_record = _RECORD_OVERHEAD_BYTES

    @property
    def head_time(self) -> int | None:
        """The order time of the next record, if one is ready."""
        return self.batch.order_times[self.index] if self.batch else None

    @property
    def is_lagging(self) -> bool:
        """Whether no record is ready although the partition may have unfetched ones."""
        return self.batch is None and not self.cursor.is_caught_up

    @property
    def has_held_records(self) -> bool:
        return bool(self._reorder_buffer and self._reorder_buffer.min_offset is not None)

    @property
    def is_ordered(self) -> bool:
        """Whether a repartition partition's records come in order time."""
        return self._is_ordered_source and not self.watermark.has_format_1_records

    def wait_for(self, other: RecordQueue) -> None:
        """Deliver no record until all of `other`'s have been processed."""
        reader, cursor = other.cursor.reader, self.cursor
        cursor.reader = GatedReader(
            cursor.reader, cursor.offset, lambda: 0 <= reader.high_watermark <= other.position
        )

    def get_progress(self) -> tuple[int, int]:
        """Return lower bounds of the order time and the timestamp of unprocessed records."""
        head_time = NO_TIME if self.head_time is None else self.head_time
        if not self.is_repartition:
            return (max(self.max_timestamp, head_time),) * 2
        order_time = self.watermark.order_time
        if self.batch and self.is_ordered:
            order_time = head_time
        elif self._undecoded_times:
            order_time = min(order_time, self._undecoded_times[0])
        # A poll may have raised the watermark past records that are not released yet.
        if self._reorder_buffer and (held := self._reorder_buffer.min_order_time) is not None:
            order_time = min(order_time, held)
        return order_time, self.watermark.timestamp

    def refill(self) -> None:
        """Decode the next batch, if there is none and records are ready."""
        if self.batch is not None:
            return
        try:
            if not self._undecoded:
                self._released_min_offset = None
                if self._reorder_buffer and self.is_ordered:
                    self._release_records(self._reorder_buffer)
                else:
                    self._undecoded, self._undecoded_times = self._read(self._batch_size)
            if self._undecoded:
                self._decode_batch()
        finally:
            self.update_position()

    def mark_processed(self, stop: int) -> None:
        """Advance to index `stop` of the batch."""
        batch = self.batch
        if batch is None or stop == self.index:
            return
        order_time = batch.order_times[stop - 1]
        if batch.order_times is batch.timestamps or not self.is_repartition:
            self.max_timestamp = max(self.max_timestamp, order_time)
        else:
            self.max_timestamp = max(self.max_timestamp, max(batch.timestamps[self.index : stop]))
        if self._released_min_offset is not None:
            self.processed_ranges.add(
                self.cursor.offset, order_time, batch.records[stop - 1].offset
            )
        self.index = stop
        if stop == len(batch.records):
            self.batch = None
        self.update_position()

    def skip_rejected_record(self) -> None:
        if self.batch and not self.is_repartition:
            self.batch.discard_timestamp(self.index)
        self.mark_processed(self.index + 1)

    def discard_batch(self) -> None:
        """Decode the unprocessed records again, since a failed attempt may have mutated one."""
        if batch := self.batch:
            self._undecoded[:0] = batch.records[self.index :]
            if self._undecoded_times is not None:
                self._undecoded_times[:0] = batch.order_times[self.index :]
            self.batch, self._batch_size = None, 1

    def update_position(self) -> None:
        """Recompute `position`, and apply the watermarks whose offsets have been reached."""
        position = self.cursor.offset
        if self.batch or self._undecoded:
            next_record = self.batch.records[self.index] if self.batch else self._undecoded[0]
            released = self._released_min_offset
            position = next_record.offset if released is None else released
        read_offset = position
        if self._reorder_buffer and self.is_ordered:
            read_offset = self.cursor.offset
            if (held := self._reorder_buffer.min_offset) is not None:
                position = min(position, held)
        self.position = position
        if self.is_repartition:
            self.watermark.apply_pending(read_offset, position, self.max_timestamp)
            if not (self.batch or self._undecoded):
                self.watermark.update_format()

    def close(self) -> None:
        self.cursor.reader.close()
        if self._reorder_buffer:
            self._reorder_buffer.close()
        self.batch = None

    def _read(self, max_count: int) -> tuple[list[RawRecord], list[int] | None]:
        """Return unprocessed records, with their order times unless those are the timestamps."""
        while records := self.cursor.read(max_count):
            self._adjust_batch_size(records)
            may_repeat = self.processed_ranges.may_cover(records[0].offset)
            if not (self.is_ordered or may_repeat):
                return records, None
            times = read_order_times(records)
            if not may_repeat:
                return records, times
            covers = self.processed_ranges.covers
            kept = [i for i, record in enumerate(records) if not covers(times[i], record.offset)]
            if kept:
                return [records[i] for i in kept], [times[i] for i in kept]
        return [], None

    def _release_records(self, buffer: ReorderBuffer) -> None:
        """Read on only while nothing can be released, which keeps the buffer small."""
        for pages_left in range(_MAX_PAGES_PER_REFILL, -1, -1):
            self.update_position()
            page_size = _BATCHES_PER_PAGE * self._batch_size
            if released := buffer.release(self.watermark.order_time, page_size):
                self._undecoded, self._undecoded_times, self._released_min_offset = released
                return
            if buffer.min_order_time is not None:
                self.processed_ranges.add(self.cursor.offset, buffer.min_order_time - 1)
            offset = self.cursor.offset
            records, times = self._read(page_size) if pages_left else ([], None)
            if times:
                self.max_read_order_time = max(self.max_read_order_time, max(times))
                buffer.add(records, times, self._bytes_per_record)
            elif self.cursor.offset == offset:
                return

    def _decode_batch(self) -> None:
        size, times = self._batch_size, self._undecoded_times
        self.batch = self._decoder.decode(self._undecoded[:size], times and times[:size])
        self.index = 0
        decoded_count = len(self.batch.records)
        del self._undecoded[:decoded_count]
        if times:
            del times[:decoded_count]
        self._limit_batch_size(2 * size)
        if self._outlier_probe:
            has_more = bool(self._undecoded) or not self.cursor.is_caught_up
            self._outlier_probe.discard_bad_timestamps(self.batch, self.max_timestamp, has_more)

    def _adjust_batch_size(self, records: list[RawRecord]) -> None:
        sample = records[:: len(records) // 16 + 1]
        size = sum([len(record.key or b"") + len(record.value or b"") for record in sample])
        self._bytes_per_record = size // len(sample) + _RECORD_OVERHEAD_BYTES
        self._limit_batch_size(8 * self._batch_size)

    def _limit_batch_size(self, desired: int) -> None:
        fitting = self._max_batch_bytes // self._bytes_per_record
        self._batch_size = max(min(desired, fitting, _MAX_BATCH_RECORDS), 1)

"""Merges a task's input partitions by order time, and runs the per-record loop."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.operators.base import Origin, RecordDeferredError
from pystreams.record import Record, TopicPartition
from pystreams.runtime.task.error_handler import RecordErrorHandler
from pystreams.runtime.task.processor_context import InternalProcessorContext
from pystreams.runtime.task.record_batch import RecordBatch, Row
from pystreams.runtime.task.record_queue import RecordQueue
from pystreams.runtime.task.time_slice import TimeSlice
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import RawRecord

# A queue, its batch, and the index at which its part of a run stops.
type _RunPart = tuple[RecordQueue, RecordBatch, int]

_BLOCKED = NO_TIME - 1  # a limit that no record passes


class PartitionGroup:
    def __init__(
        self,
        worker: WorkerContext,
        queues: list[RecordQueue],
        context: InternalProcessorContext,
        time_slice: TimeSlice,
        error_handler: RecordErrorHandler,
        complete_async_records: Callable[[], None],
        emit_batched_results: Callable[[], None],
    ) -> None:
        timing = worker.timing
        self._metrics = worker.metrics
        self._context = context
        self._time_slice = time_slice
        self._error_handler = error_handler
        self._complete_async_records = complete_async_records
        self._emit_batched_results = emit_batched_results
        # At equal order times tables go first, so that a stream's record finds their rows.
        self.queues = sorted(
            queues,
            key=lambda q: (q.source not in timing.change_tables, timing.lookup_depths[q.source]),
        )
        # Downstream groups first, so that the work in progress stays small.
        groups = timing.merge_groups
        self._merge_groups = [
            [queue for queue in self.queues if queue.source in group]
            for group in sorted(
                dict.fromkeys(groups.by_source[queue.source] for queue in self.queues),
                key=lambda group: -len(groups.find_upstream_groups(group)),
            )
        ]
        self._leading_queues = {
            queue: [
                q
                for q in queues
                if q.source in groups.leading_sources[groups.by_source[queue.source]]
            ]
            for queue in queues
        }
        self._groups_by_source = groups.by_source
        self._last_order_times = dict.fromkeys(groups.by_source.values(), NO_TIME)
        self._awaited = {queue for queue in queues if queue.source in timing.awaited}
        self._async_barriers = {q for q in queues if q.source in timing.async_barriers}
        self._reported_positions = {queue: queue.position for queue in queues}
        self._reported_counts = dict.fromkeys(queues, 0)
        # By waiting queue and other queue: a fetch count, and the other's high watermark then.
        self._high_watermarks: dict[tuple[RecordQueue, RecordQueue], tuple[int, int]] = {}
        self.processed_count = 0
        self.is_blocked = False  # a record is ready, but waits for another input

    @property
    def head_time(self) -> int | None:
        """The lowest order time that is ready in the merge group that is furthest upstream."""
        for queues in reversed(self._merge_groups):
            if times := [q.batch.order_times[q.index] for q in queues if q.batch]:
                return min(times)
        return None

    @property
    def has_repartition_backlog(self) -> bool:
        return any(queue.batch for queue in self.queues if queue.is_repartition)

    @property
    def is_lagging(self) -> bool:
        return any(queue.is_lagging for queue in self.queues)

    @property
    def is_unreachable(self) -> bool:
        return any(queue.cursor.is_unreachable for queue in self.queues)

    @property
    def is_waiting(self) -> bool:
        """Whether records wait for a watermark or for another input."""
        return self.is_blocked or any(queue.has_held_records for queue in self.queues)

    def get_last_order_time(self, sources: Iterable[str]) -> int:
        """Return how far the merge groups of all `sources` have come. Others may be far ahead."""
        return min(self._last_order_times[self._groups_by_source[source]] for source in sources)

    def record_metrics(self) -> None:
        for queue, reported in self._reported_positions.items():
            if queue.position > reported:
                self._metrics.increment("read_offsets", queue.source, queue.position - reported)
                self._reported_positions[queue] = queue.position
            if count := queue.cursor.record_count - self._reported_counts[queue]:
                self._metrics.increment("read_records", queue.source, count)
                self._reported_counts[queue] += count

    def refill(self) -> bool:
        """Decode a batch for each queue that has none. Return True if any offset was read."""
        has_read = False
        for queue in self.queues:
            if queue.batch is None:
                offset = queue.cursor.offset
                queue.refill()
                has_read |= queue.cursor.offset != offset
        return has_read

    def process_records(self) -> bool:
        """Process until the time slice expires or a fetch is used up. Return True on progress."""
        has_worked = self.refill()
        time_slice, fetch_count = self._time_slice, self._count_fetches()
        while parts := self._plan_run():
            has_worked = True
            if parts[0][0] in self._async_barriers:
                self._complete_async_records()
                if time_slice.is_expired:
                    break
            processed_before = self.processed_count
            time_slice.begin_run()
            group = self._groups_by_source[parts[0][0].source]
            self._process_run(parts)
            self._last_order_times[group] = self._context.order_time
            time_slice.end_run(self.processed_count - processed_before)
            if self._context.deferred:
                break  # a failure to read on must not come before the deferred work
            self.refill()
            if time_slice.is_expired or self._count_fetches() != fetch_count:
                break
        return has_worked

    def close(self) -> None:
        for queue in self.queues:
            queue.close()

    def _count_fetches(self) -> int:
        return sum([queue.cursor.fetch_count for queue in self.queues])

    def _plan_run(self) -> list[_RunPart]:
        """Return the records that may be processed now, in the order of the queues."""
        for queues in self._merge_groups:
            if parts := self._plan_group_run(queues):
                self.is_blocked = False
                return parts
        self.is_blocked = any(queue.batch for queue in self.queues)
        return []

    def _plan_group_run(self, queues: list[RecordQueue]) -> list[_RunPart]:
        run_length = self._time_slice.run_length
        ready = [(queue, queue.batch) for queue in queues if queue.batch]
        if len(queues) == 1 and not self._leading_queues[queues[0]]:
            return [(q, b, min(q.index + run_length, len(b.records))) for q, b in ready]
        # Each queue offers a prefix of its batch. The run ends with the prefix that ends first,
        # since what follows that prefix may precede the rest of the others.
        parts, ends = [], []
        for rank, (queue, batch) in enumerate(ready):
            times = batch.order_times
            longest = min(queue.index + run_length, len(times))
            limit = self._get_order_time_limit(queue, queues)
            stop = bisect_right(times, limit, queue.index, longest)
            parts.append((queue, batch, stop))
            ends.append((times[min(stop, len(times) - 1)], rank))
        if self._async_barriers and len(ready) > 1:  # one queue per run
            heads = [(b.order_times[q.index], rank) for rank, (q, b) in enumerate(ready)]
            ends.append(second := sorted(heads)[1])
            parts[second[1]] = (*ready[second[1]], ready[second[1]][0].index)
        return _truncate_run(parts, *min(ends)) if ends else []

    def _process_run(self, parts: list[_RunPart]) -> None:
        rows = _merge_rows(parts)
        context, time_slice = self._context, self._time_slice
        outputs, undo = context.outputs, context.undo
        for queue, batch, stop in parts:
            context.prefetcher.prefetch(queue.source, batch, queue.index, stop)
        if context.run_end_actions:  # a result has the headers of the record that made it due
            context.is_run_batched = not any(batch.has_headers for _, batch, _ in parts)
        for order_time, raw, partition, forward, key, value, timestamp, headers in rows:
            context.order_time = order_time
            context.raw = raw
            context.input_partition = partition
            savepoint = len(outputs)
            if undo:
                undo.clear()
            try:
                forward(key, value, timestamp, headers)
            except Exception as error:
                context.roll_back(savepoint, 0)
                failed = self._mark_processed_before(parts, order_time, partition, raw)
                self._reject_head(failed, error)
                return
            if time_slice.is_expired:
                queue = self._mark_processed_before(parts, order_time, partition, raw)
                if context.is_record_deferred:
                    context.roll_back(savepoint, 0)
                    self._reject_head(queue, RecordDeferredError())
                    return
                self.processed_count += 1
                queue.mark_processed(queue.index + 1)
                break
        else:
            self._mark_processed(parts)
        self._emit_batched_results()

    def _mark_processed(self, parts: list[_RunPart]) -> None:
        for queue, _, stop in parts:
            self.processed_count += stop - queue.index
            queue.mark_processed(stop)

    def _mark_processed_before(
        self, parts: list[_RunPart], order_time: int, partition: TopicPartition, raw: RawRecord
    ) -> RecordQueue:
        """Mark the rows before this one as processed, and return its queue."""
        rank = next(rank for rank, part in enumerate(parts) if part[0].partition is partition)
        queue, batch, _ = parts[rank]
        index = bisect_left(batch.order_times, order_time, queue.index)
        while batch.records[index] is not raw:
            index += 1
        parts[rank] = (queue, batch, index)
        self._mark_processed(_truncate_run(parts, order_time, rank))
        return queue

    def _reject_head(self, queue: RecordQueue, error: Exception) -> None:
        """Apply the error policy. If that raises, the failed record stays the queue's head."""
        assert queue.batch is not None
        raw = queue.batch.records[queue.index]
        record = Record(
            raw.key, raw.value, raw.timestamp, raw.headers, *queue.partition, raw.offset
        )
        is_deferred = self._context.prepare_retry(error)
        try:
            deferred_count = len(deferred := self._context.deferred)
            self._emit_batched_results()
            # If earlier results need more pages, this record is processed again after them.
            if is_deferred or len(deferred) > deferred_count:
                queue.discard_batch()
                return
            self._error_handler.handle(error, queue.source, Origin(record))
        except Exception:
            queue.discard_batch()
            raise
        self.processed_count += 1
        queue.skip_rejected_record()

    def _get_order_time_limit(self, queue: RecordQueue, merge_group: list[RecordQueue]) -> int:
        """Return the highest order time that `queue` may process before other queues go on."""
        limit, leading = END_OF_TIME, self._leading_queues[queue]
        for other in merge_group + leading:
            if other.batch is not None:
                if other in leading:
                    limit = min(limit, other.batch.order_times[other.index] - 1)
            elif other in self._awaited:
                limit = min(limit, self._get_watermark_limit(queue, other))
            elif not other.is_repartition and not self._has_seen_all_of(other, queue):
                return _BLOCKED
        return limit

    def _get_watermark_limit(self, queue: RecordQueue, other: RecordQueue) -> int:
        limit = other.watermark.order_time - 1
        if idle_poll := other.watermark.idle_poll:
            # What `other` receives from now on is later than any record that existed at the poll.
            if queue.cursor.fetch_count <= idle_poll.fetch_counts[queue.partition]:
                return END_OF_TIME
            limit = max(limit, idle_poll.order_times.get(queue.partition, NO_TIME) - 1)
        return limit

    def _has_seen_all_of(self, other: RecordQueue, queue: RecordQueue) -> bool:
        """Return True if `other` has no unread record that was written before `queue`'s fetch.

        An open transaction counts as unread. The high watermark to reach is fixed per fetch,
        since a busy transactional producer always has a transaction open.
        """
        if not other.cursor.is_caught_up:
            return False
        fetch_count, high_watermark = self._high_watermarks.get((queue, other), (-1, 0))
        if fetch_count != queue.cursor.fetch_count:
            high_watermark = other.cursor.reader.high_watermark
            self._high_watermarks[queue, other] = (queue.cursor.fetch_count, high_watermark)
        return other.cursor.offset >= high_watermark


def _merge_rows(parts: list[_RunPart]) -> Iterator[Row]:
    """Return the rows by order time, and at equal times in the order of `parts`."""
    runs = [batch.get_rows(queue.index, stop) for queue, batch, stop in parts]
    if len(runs) == 1:
        return runs[0]
    # Sorting each row's iterator instead of the row lets `zip` reuse one tuple.
    order_times: list[int] = []
    iterators: list[Iterator[Row]] = []
    for run, (queue, batch, stop) in zip(runs, parts, strict=True):
        order_times += batch.order_times[queue.index : stop]
        iterators += [run] * (stop - queue.index)
    indexes = sorted(range(len(iterators)), key=order_times.__getitem__)
    return map(next, [iterators[index] for index in indexes])


def _truncate_run(parts: list[_RunPart], order_time: int, last_rank: int) -> list[_RunPart]:
    """Keep the records below `order_time`, and those at it in the parts up to `last_rank`."""
    truncated = []
    for rank, (queue, batch, stop) in enumerate(parts):
        bisect = bisect_right if rank <= last_rank else bisect_left
        stop = bisect(batch.order_times, order_time, queue.index, stop)
        if stop > queue.index:
            truncated.append((queue, batch, stop))
    return truncated

"""One partition of one sub-topology."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.errors import OffsetError, ProcessingError, StreamsError, UnavailableError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.offset_metadata import (
    Barrier,
    ChangelogPosition,
    OffsetMetadata,
    encode_metadata,
    get_clock_key,
)
from pystreams.runtime.restoration.changelog_positions import build_changelog_positions
from pystreams.runtime.restoration.state_manager import StorePartition
from pystreams.runtime.task.backfill import Backfill
from pystreams.runtime.task.binding import bind_operators
from pystreams.runtime.task.clock_hold import find_clock_hold
from pystreams.runtime.task.epoch_history import EpochHistory
from pystreams.runtime.task.error_handler import RecordErrorHandler
from pystreams.runtime.task.mirror_backfill import MirrorBackfill
from pystreams.runtime.task.order_time import SinkOrderTime
from pystreams.runtime.task.outlier_probe import create_outlier_probe
from pystreams.runtime.task.partition_group import PartitionGroup
from pystreams.runtime.task.processor_context import Action, InternalProcessorContext
from pystreams.runtime.task.record_batch import RecordDecoder
from pystreams.runtime.task.record_queue import RecordQueue
from pystreams.runtime.task.reorder_buffer import ReorderBuffer
from pystreams.runtime.task.spill_store import SpillStore
from pystreams.runtime.task.start_positions import StartPosition
from pystreams.runtime.task.time_slice import TimeSlice
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes.base import UnknownKeySchemaError
from pystreams.state.buffered import BufferedStore
from pystreams.state.undo import UndoLog
from pystreams.topology.end_of_input import END_OF_INPUT_TIME, EndOfInputStep
from pystreams.topology.layout import TaskId
from pystreams.topology.projection import find_source_fields
from pystreams.topology.timing import STREAM_CLOCK
from pystreams.transport.protocol import OffsetAndMetadata, Outage

log = logging.getLogger(__name__)


class UncommittedWork(NamedTuple):
    """What a task hands to the committer after a time slice."""

    outputs: list[Outgoing]  # since the last hand-over
    store_bytes: int  # estimated size of all store changes since the last `seal`
    is_commit_requested: bool


class SealedWork(NamedTuple):
    """A task's part of one commit, apart from the outputs that it has already handed over."""

    offsets: dict[TopicPartition, OffsetAndMetadata]
    store_changes: dict[TopicPartition, Mapping[bytes, bytes | None]]  # by changelog partition
    post_commit_actions: tuple[Action, ...]


class ClockAdvance(NamedTuple):
    """The clock goes to `time`, but not past both `max_time` and its own highest timestamp."""

    clock_name: str
    time: int
    max_time: int
    respects_hold: bool = False  # nor past the task's unemitted results


class StreamTask:
    """Only the task thread calls it."""

    def __init__(
        self,
        worker: WorkerContext,
        task_id: TaskId,
        sources: Mapping[TopicPartition, str],
        positions: Mapping[TopicPartition, StartPosition],
        *,
        store_partitions: Mapping[TopicPartition, StorePartition],
        global_stores: Mapping[str, BufferedStore],
        shared_objects: dict[str, Any],
    ) -> None:
        """`sources` maps each input partition to its source node. `store_partitions` is keyed by
        changelog partition."""
        sub_topology = worker.plan.sub_topologies[task_id.sub_topology]
        self._worker = worker
        self.id = task_id
        self.store_partitions = store_partitions
        self.planned_clocks = worker.timing.clocks[task_id.sub_topology]
        self._time_slice = TimeSlice()
        error_handler = RecordErrorHandler(
            worker,
            None if sub_topology.is_global else lambda record: context.outputs.append(record),
            lambda: self.inputs.processed_count,
        )
        undo_log: UndoLog = []
        for changelog, store_partition in store_partitions.items():
            store_partition.open_for_writing(worker, changelog.topic, undo_log)
        context: InternalProcessorContext = InternalProcessorContext(
            worker,
            sub_topology,
            task_id.partition,
            undo_log=undo_log,
            own_stores={each.store.name: each.store for each in store_partitions.values()},
            global_stores=global_stores,
            shared_objects=shared_objects,
            handle_error=error_handler.handle,
            interrupt_input=self._time_slice.expire,
        )
        self._context = context
        self.clocks = context.clocks
        committed = [positions[partition].metadata for partition in sources]
        self._sink_order_times = {
            node.name: SinkOrderTime(
                max(
                    each.sink_order_times.get(get_clock_key(node.name), NO_TIME)
                    for each in committed
                )
            )
            for node in sub_topology.nodes
            if node.name in worker.timing.stamped_sinks
        }
        self._restore_clocks(committed)
        self._epoch_histories = {
            partition: EpochHistory(start.metadata.epoch_ends, start.leader_epoch, start.offset)
            for partition, start in positions.items()
            if partition in sources
        }
        self._backfill = Backfill(worker, sources, dict(zip(sources, committed, strict=True)))
        self._mirrors = MirrorBackfill(worker, committed)
        entry_points = bind_operators(
            worker, sub_topology, context, self._sink_order_times, self._backfill, self._mirrors
        )
        spill_store = context.get_shared("/spill", lambda: SpillStore(worker.state_directory))
        fields = context.get_shared(
            f"/fields {sub_topology.number}",
            lambda: find_source_fields(
                worker.plan, sub_topology, is_probed=context.skips_bad_records
            ),
        )
        queues = [
            RecordQueue(
                worker,
                partition,
                source,
                positions[partition],
                RecordDecoder(
                    worker, partition, source, entry_points[source], fields[source], len(sources)
                ),
                ReorderBuffer(spill_store, worker.timing.writer_counts[source])
                if source in worker.timing.reordered
                else None,
                create_outlier_probe(worker, context, source, len(sources)),
            )
            for partition, source in sources.items()
        ]
        by_topic = {queue.partition.topic: queue for queue in queues}
        for topic, requeue_topic in worker.layout.requeues.items():
            if requeue_topic in by_topic:
                by_topic[topic].wait_for(by_topic[requeue_topic])
        self.inputs: PartitionGroup = PartitionGroup(
            worker,
            queues,
            context,
            self._time_slice,
            error_handler,
            self._run_pre_commit_actions,
            self._emit_batched_results,
        )
        self._are_clocks_catching_up = False
        self._update_clock_bounds()
        self._has_merged_clocks = any(each.has_merged_clocks for each in committed)
        for name, clock in self.clocks.items():
            if not (self.planned_clocks[name].follows_watermark or self._has_merged_clocks):
                clock.time = max(clock.time, clock.seen)
        # Downstream tasks wait for a commit in the current format.
        self._needs_commit = any(
            not positions[partition].is_committed
            or positions[partition].metadata.has_format_1_records
            for partition in sources
        )
        self._relayed_queues = [q for q in queues if q.source in worker.timing.relayed]
        self._relayed_progress: object = []
        self.last_slice_start_time = NO_TIME  # the order time at which the last slice began
        self._clock_advances: deque[ClockAdvance] = deque()
        self._barrier: Barrier | None = None
        self._retry_at = 0.0
        self.outage: Outage | None = None  # of a service that it needs; any thread may read it
        self.awaited_schema: UnknownKeySchemaError | None = None
        self._awaiting_at: list[int] = []  # the input positions when it was last awaited
        self._expiring_stores = [
            s for s in context.stores.values() if s.spec.ttl or s.spec.retention is not None
        ]
        context.defer(self._start)

    @property
    def is_runnable(self) -> bool:
        """Whether its next time slice can be expected to process the records that are ready."""
        return not (self.inputs.is_blocked or self.awaited_schema) and monotonic() >= self._retry_at

    @property
    def is_lagging(self) -> bool:
        return self.inputs.is_lagging

    @property
    def is_advancing_clocks(self) -> bool:
        return bool(self._clock_advances)

    @property
    def next_wall_clock_punctuation(self) -> int:
        return self._context.wall_clock_punctuations.next_due_time.value

    @property
    def has_shutdown_work(self) -> bool:
        return bool(self._context.deferred and self._context.stop_actions)

    def run_time_slice(self, *, takes_input: bool = True, is_ahead: bool = False) -> bool:
        """Work until the time slice expires or a fetch is used up. Return True if there was work.
        A task that `is_ahead` processes no records, but its wall-clock work goes on."""
        now = monotonic()
        if now < self._retry_at:
            return False
        self._time_slice.begin(now + self._worker.intervals.time_slice)
        self.awaited_schema = None
        try:
            has_worked = self._do_work(takes_input, is_ahead)
        except UnknownKeySchemaError as error:
            self._await_schema(error)
            return False
        except UnavailableError as error:
            self._needs_commit = True
            self._schedule_retry(error)
            return False
        except ProcessingError, OffsetError:
            self._needs_commit = True
            raise
        if has_worked:
            self._needs_commit = True
            self.outage = None
            self.inputs.record_metrics()
        return has_worked

    def may_emit_by(self, clock_name: str, time: int) -> bool:
        """Return True if advancing the clock to `time` may emit results."""
        clock = self.clocks[clock_name]
        if clock_name == STREAM_CLOCK:
            due_time = self._context.stream_time_punctuations.next_due_time.value
            return clock.seen > NO_TIME and due_time <= time
        if self.planned_clocks[clock_name].spec.has_timers:
            return clock.get_due_time() <= time
        return self.planned_clocks[clock_name].spec.may_emit(clock.seen, clock.time)

    def advance_clocks(self, advances: Iterable[ClockAdvance]) -> None:
        """Advance the clocks in the given order before taking more input. Each advances only after
        the results that became due on the previous one have been emitted."""
        self._clock_advances.extend(advances)

    def run_end_of_input_step(self, step: EndOfInputStep) -> None:
        if step.kind == "processor":
            self._context.end_input(step.name)
        elif step.name in self.clocks:
            self.advance_clocks([ClockAdvance(step.name, END_OF_INPUT_TIME, END_OF_INPUT_TIME)])

    def set_barrier(self, barrier: Barrier) -> None:
        """Have the next commit carry `barrier`."""
        self._needs_commit |= barrier != self._barrier
        self._barrier = barrier

    def take_uncommitted_work(self) -> UncommittedWork | None:
        """Return None if the task has nothing new for a commit."""
        dirty = [each.store for each in self.store_partitions.values() if each.store.is_dirty]
        relayed = [
            (q.get_progress(), q.watermark.has_format_1_records) for q in self._relayed_queues
        ]
        if not (self._needs_commit or dirty or relayed != self._relayed_progress):
            return None
        self._relayed_progress = relayed
        store_bytes = sum(store.dirty_bytes for store in dirty)
        self._needs_commit = False
        context = self._context
        return UncommittedWork(context.take_outputs(), store_bytes, context.take_commit_request())

    def prepare_commit(self) -> bool:
        """Complete the records that are in progress in async steps, since a commit must not split
        a record. Return False if an outage prevents that."""
        if not self._context.pre_commit_actions:
            return True
        if monotonic() < self._retry_at:
            return False
        try:
            self._run_pre_commit_actions()
        except UnavailableError as error:
            self._schedule_retry(error)
            return False
        return True

    def seal(self) -> SealedWork:
        """Freeze the store changes for a commit. Processing continues into new buffers."""
        store_changes: dict[TopicPartition, Mapping[bytes, bytes | None]] = {
            changelog: changes
            for changelog, each in self.store_partitions.items()
            if (changes := each.store.seal())
        }
        actions = self._context.take_post_commit_actions()
        changelogs = build_changelog_positions(self._worker, self.store_partitions, store_changes)
        return SealedWork(self._build_offsets(changelogs), store_changes, actions)

    def complete_commit(self, post_commit_actions: Iterable[Action]) -> None:
        for action in post_commit_actions:
            self._context.defer(action, holds_time=False)

    def begin_shutdown(self) -> None:
        self._context.deferred.extend(self._context.stop_actions)

    def close(self, *, clean: bool) -> None:
        """Discard uncommitted work. `clean` is False only when a test simulates a crash."""
        self.inputs.close()
        for action in self._context.close_actions if clean and self._context.has_started else ():
            try:
                action()
            except Exception:
                log.exception("a processor failed to close")
        for store_partition in self.store_partitions.values():
            store_partition.store.discard()

    def _restore_clocks(self, committed: list[OffsetMetadata]) -> None:
        for name, clock in self.clocks.items():
            saved = (metadata.clocks.get(get_clock_key(name)) for metadata in committed)
            clock.seen, clock.time = max(filter(None, saved), default=(NO_TIME, NO_TIME))

    def _update_clock_bounds(self) -> None:
        """Records of format 1 are not reordered, so clocks follow the watermark until those end
        and every clock has reached its highest timestamp. Before that, a record could advance a
        store's clock but not its operator's, and windows would expire unemitted."""
        clocks = [
            self.clocks[name]
            for name, planned in self.planned_clocks.items()
            if planned.is_behind_repartition and not planned.bounded
        ]
        has_format_1_records = any(q.watermark.has_format_1_records for q in self.inputs.queues)
        self._are_clocks_catching_up = has_format_1_records or any(c.time < c.seen for c in clocks)
        for clock in clocks:
            clock.bounded = self._are_clocks_catching_up

    def _build_offsets(
        self, changelogs: dict[str, ChangelogPosition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        clocks = {get_clock_key(name): (c.seen, c.time) for name, c in self.clocks.items()}
        due_times = {
            get_clock_key(name): due_time
            for name, clock in self.clocks.items()
            if (due_time := clock.get_due_time()) < END_OF_TIME
        }
        sink_times = {get_clock_key(name): s.time for name, s in self._sink_order_times.items()}
        self._has_merged_clocks &= any(c.time < c.seen for c in self.clocks.values())
        is_flushed = not (self._context.holds_watermark or self._clock_advances)
        offsets: dict[TopicPartition, OffsetAndMetadata] = {}
        for queue in self.inputs.queues:
            order_time, timestamp = queue.get_progress() if is_flushed else (NO_TIME, NO_TIME)
            metadata = OffsetMetadata(
                max_timestamp=queue.max_timestamp,
                watermark=queue.watermark.timestamp,
                progress=timestamp,
                is_flushed=is_flushed,
                clocks=clocks,
                due_times=due_times,
                order_time=None if order_time == timestamp else order_time,
                sink_order_times=sink_times,
                processed_ranges=queue.processed_ranges.get_ranges_above(queue.position),
                has_format_1_records=queue.watermark.has_format_1_records,
                has_merged_clocks=self._has_merged_clocks,
                barrier=self._barrier,
                mirror_cursors=self._mirrors.get_cursors(),
                changelogs={} if offsets else changelogs,
                epoch_ends=self._epoch_histories[queue.partition].advance(
                    queue.position, queue.cursor.reader.get_leader_epoch
                ),
            )
            self._backfill.update_metadata(queue.partition, queue.position, metadata)
            offsets[queue.partition] = OffsetAndMetadata(
                queue.position,
                encode_metadata(metadata),
                queue.cursor.reader.get_leader_epoch(queue.position),
            )
        return offsets

    def _do_work(self, takes_input: bool, is_ahead: bool) -> bool:
        context = self._context
        if context.deferred:
            self._run_outside_record(context.deferred[0])
            context.deferred.popleft()
            return True
        if self._clock_advances:
            if self._advance_clock(*self._clock_advances[0]):
                self._clock_advances.popleft()
            return True
        if not takes_input:
            return False
        if self._are_clocks_catching_up:
            self._update_clock_bounds()
        has_worked = False
        if not is_ahead:
            self.last_slice_start_time = self.inputs.head_time or NO_TIME
            has_worked = self.inputs.process_records()
        if self.next_wall_clock_punctuation <= (now := context.wall_clock()):
            self._run_outside_record(lambda: context.wall_clock_punctuations.punctuate(now))
            has_worked = True
        if self._expiring_stores and not context.deferred:
            self._run_outside_record(self._expire_stores)
        return has_worked or bool(context.deferred)

    def _run_outside_record[T](self, action: Callable[[], T]) -> T:
        context = self._context
        context.undo.clear()
        context.is_between_records = True
        try:
            return context.run_atomically(action)
        finally:
            context.is_between_records = False

    def _start(self) -> None:
        for action in self._context.start_actions:
            try:
                action()
            except StreamsError:
                raise
            except Exception as error:
                raise ProcessingError(f"{action.__qualname__} failed: {error!r}") from error
        self._context.has_started = True
        self._emit_due_results()

    def _run_pre_commit_actions(self) -> None:
        for action in self._context.pre_commit_actions:
            while self._run_outside_record(action):
                self._needs_commit, self.outage = True, None

    def _advance_clock(self, name: str, time: int, max_time: int, respects_hold: bool) -> bool:
        """Return False if it must be called again."""
        self._run_pre_commit_actions()
        clock = self.clocks[name]
        time = min(time, max(max_time, clock.seen))
        if respects_hold:
            time = min(time, find_clock_hold(name, self.planned_clocks, self.clocks).time)
        if time > clock.time:
            sources = self.planned_clocks[name].sources
            self._context.order_time = self.inputs.get_last_order_time(sources)
            if self._run_outside_record(lambda: clock.release_readers(time)):
                return False
            clock.time = time
            self._context.defer(self._emit_due_results)
        return True

    def _emit_due_results(self) -> None:
        context = self._context
        for action in context.time_actions:
            action()
        if STREAM_CLOCK in context.clocks:
            context.stream_time_punctuations.punctuate(context.get_stream_time())

    def _emit_batched_results(self) -> None:
        context = self._context
        if not context.is_run_batched:
            return
        context.is_run_batched = False
        try:
            for action in context.run_end_actions:
                self._run_outside_record(action)
        except Exception:
            context.defer(self._emit_due_results)
            raise

    def _expire_stores(self) -> None:
        unfinished = [store for store in self._expiring_stores if store.expire()]
        if unfinished:
            self._context.defer(self._continue_expiry, holds_time=False)

    def _continue_expiry(self) -> None:
        if len(self._context.deferred) == 1:  # results that are due must be emitted first
            self._expire_stores()

    def _await_schema(self, error: UnknownKeySchemaError) -> None:
        """Unlike an outage, this also ends in a local run: when the other topic gets a record."""
        positions = [self.inputs.processed_count, *(q.position for q in self.inputs.queues)]
        self._needs_commit |= positions != self._awaiting_at or bool(self._context.outputs)
        self.awaited_schema, self._awaiting_at = error, positions
        if self._worker.intervals.retry_backoff:
            self._schedule_retry(error)

    def _schedule_retry(self, error: UnavailableError) -> None:
        """Re-raise `error` once the outage has lasted for outage_timeout."""
        now, backoff = monotonic(), self._worker.intervals.retry_backoff
        self.outage = Outage(self.outage.began_at if self.outage else now, str(error))
        timeout = self._worker.config.outage_timeout.total_seconds()
        if now - self.outage.began_at > timeout or not backoff or self.inputs.is_unreachable:
            raise error
        log.warning("processing is paused, and will be retried: %s", error)
        self._retry_at = now + backoff

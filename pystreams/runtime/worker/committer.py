"""The commit protocol. Disk holds only committed state; everything else waits in memory."""

from collections.abc import Collection, Mapping
from time import monotonic
from typing import NamedTuple

from pystreams.record import TopicPartition
from pystreams.runtime.restoration.state_manager import StorePartition
from pystreams.runtime.task.processor_context import Action
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.topics.copartition_validator import CopartitionValidator
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import (
    CommitFailedError,
    Generation,
    GenerationSupplier,
    Job,
    OffsetAndMetadata,
    RecordAccumulator,
    TransactionalProducer,
)

# Processing pauses, and a commit is due, once uncommitted output and store changes exceed this.
_MAX_BUFFER_BYTES = 24 << 20
# A quota or a slow link can make a large transaction time out. So the buffer starts small, doubles
# with each full buffer that commits quickly, and halves when the brokers throttle.
_SLOW_START_BUFFER_BYTES, _FAST_COMMIT_SECONDS = 128 << 10, 1
# Waiting for async calls before a commit stalls the input, so commits are spaced to amortize it.
_INTERVAL_PER_PREPARE_SECOND = 10


class _InFlightCommit(NamedTuple):
    job: Job[dict[TopicPartition, int]]
    offsets: Mapping[TopicPartition, OffsetAndMetadata]
    store_partitions: Mapping[TopicPartition, tuple[StorePartition, int]]  # with the sealed bytes
    post_commit_actions: Mapping[StreamTask, tuple[Action, ...]]
    was_buffer_full: bool
    sealed_at: int


class TaskCommitter:
    """One commit is in flight at a time, while processing continues into new buffers."""

    def __init__(
        self,
        worker: WorkerContext,
        producer: TransactionalProducer,
        copartition_validator: CopartitionValidator,
        get_generation: GenerationSupplier,
    ) -> None:
        self._get_generation = get_generation
        self._worker = worker
        self._producer = producer
        self._copartition_validator = copartition_validator
        self._only_topics = _find_only_output_topics(worker)
        self._interval = worker.config.commit_interval.total_seconds()
        self._max_buffer_bytes = _SLOW_START_BUFFER_BYTES
        self._outputs = worker.transport.create_accumulator()
        self._pending: dict[StreamTask, int] = {}  # tasks to commit, with their store bytes
        self._output_bytes = self._store_bytes = 0
        self._is_requested = False
        self._began_at = self._prepare_seconds = self._retry_at = 0.0
        self._in_flight: _InFlightCommit | None = None
        self.committed_offsets: dict[TopicPartition, int] = {}

    @property
    def is_buffer_full(self) -> bool:
        # Output counts double, since all of it must be sent within the transaction timeout.
        return 2 * self._output_bytes + self._store_bytes > self._max_buffer_bytes

    @property
    def has_work(self) -> bool:
        return bool(self._pending) or self._in_flight is not None

    def has_work_of(self, task: StreamTask) -> bool:
        in_flight = self._in_flight.post_commit_actions if self._in_flight else ()
        return task in self._pending or task in in_flight

    def request_commit(self) -> None:
        self._is_requested |= bool(self._pending)

    def collect_work(self, task: StreamTask) -> None:
        work = task.take_uncommitted_work()
        if work is None:
            return
        self._store_bytes += work.store_bytes - self._pending.get(task, 0)
        self._pending[task] = work.store_bytes
        self._is_requested |= work.is_commit_requested
        if work.outputs:
            now = self._worker.wall_clock()
            sub_topology = task.id.sub_topology
            only_topic = self._only_topics[sub_topology]
            self._worker.metrics.record_outputs(sub_topology, work.outputs, now, only_topic)
            self._outputs.add(work.outputs)
            self._output_bytes = self._outputs.size

    def get_seconds_until_due(self, *, is_input_drained: bool) -> float | None:
        """Return None while there is nothing to commit, or a commit is in flight."""
        if not self._pending or self._in_flight:
            return None
        if (backoff := self._retry_at - monotonic()) > 0:
            return backoff
        if self._is_requested or self.is_buffer_full:
            return 0
        min_interval = self._worker.intervals.min_commit_interval
        interval = max(self._interval, _INTERVAL_PER_PREPARE_SECOND * self._prepare_seconds)
        if is_input_drained or not min_interval:
            interval = min(min_interval, self._interval)
        return max(self._began_at + interval - monotonic(), 0)

    def begin_commit(self, generation: Generation) -> None:
        """Do nothing while an outage keeps a task from completing its records in progress."""
        worker, now = self._worker, self._worker.wall_clock()
        due_at = monotonic()
        for task in list(self._pending):
            is_prepared = task.prepare_commit()
            self.collect_work(task)
            if not is_prepared:
                self._retry_at = monotonic() + worker.intervals.max_wait
                return
        self._began_at = monotonic()
        self._prepare_seconds = self._began_at - due_at
        # 1. Results of a join that is not co-partitioned must never become visible.
        for task in self._pending:
            for queue in task.inputs.queues:
                self._copartition_validator.record_position(queue.partition, queue.position)
        self._copartition_validator.validate_if_due(worker.topics.existing)

        # 2. Seal the buffers. Changelog records carry the wall-clock time, by which the broker
        #    rolls and compacts segments.
        offsets: dict[TopicPartition, OffsetAndMetadata] = {}
        store_partitions, actions, changelogs = {}, {}, worker.transport.create_accumulator()
        min_end_offsets = {}
        for task in self._pending:
            sealed = task.seal()
            offsets |= sealed.offsets
            actions[task] = sealed.post_commit_actions
            for changelog, changes in sealed.store_changes.items():
                size_before = changelogs.size
                changelogs.add_entries(changelog, now, changes)
                sealed_bytes = changelogs.size - size_before
                store_partition = task.store_partitions[changelog]
                store_partitions[changelog] = (store_partition, sealed_bytes)
                checkpoint = store_partition.checkpoint.offsets.get(changelog.partition, 0)
                min_end_offsets[changelog] = checkpoint + len(changes)
        changelogs.add(worker.offset_backup.build_records(offsets, now))
        was_full = self.is_buffer_full
        outputs, self._outputs = self._outputs, worker.transport.create_accumulator()
        self._pending, self._is_requested = {}, False
        self._output_bytes = self._store_bytes = 0
        job = worker.transport.start(
            self._transact(outputs, changelogs, min_end_offsets, offsets, generation)
        )
        self._in_flight = _InFlightCommit(job, offsets, store_partitions, actions, was_full, now)

    async def _transact(
        self,
        outputs: RecordAccumulator,
        changelogs: RecordAccumulator,
        min_end_offsets: Mapping[TopicPartition, int],
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        generation: Generation,
    ) -> dict[TopicPartition, int]:
        # 3. The transaction opens only now, so user code cannot time it out. Without
        #    transactions, the order of sends keeps state from ever being ahead of its output.
        if self._worker.config.exactly_once:
            end_offsets = await self._producer.send(outputs, changelogs)
        else:
            await self._producer.send(outputs)
            if changelogs.size:  # a zombie must not overwrite its successor's entries
                await self._producer.commit({}, generation, self._get_generation)
            end_offsets = await self._producer.send(changelogs)
        for changelog, min_end_offset in min_end_offsets.items():
            if end_offsets[changelog] < min_end_offset:  # a commit would hide the truncation
                raise CommitFailedError(f"{changelog} reuses offsets below the store's checkpoint")
        # 4. Every commit carries offsets and their generation, which fences a zombie.
        await self._producer.commit(offsets, generation, self._get_generation)
        return end_offsets

    def complete_commit(self) -> bool:
        """Return True if the commit in flight has ended. Raise `CommitFailedError` if it failed."""
        commit = self._in_flight
        if commit is None or not commit.job.done():
            return False
        self._in_flight = None
        end_offsets = commit.job.result()
        # 5. The sealed changes are now committed state, which is flushed to RocksDB later.
        marker_count = int(self._worker.config.exactly_once)
        for changelog, (store_partition, sealed_bytes) in commit.store_partitions.items():
            offsets = {changelog.partition: end_offsets[changelog] + marker_count}
            leader_epoch = self._producer.get_leader_epoch(changelog)
            store_partition.checkpoint.leader_epochs[changelog.partition] = leader_epoch
            checkpoint = store_partition.advance_checkpoint(offsets, commit.sealed_at)
            store_partition.store.confirm(checkpoint, sealed_bytes)
        for partition, committed in commit.offsets.items():
            self.committed_offsets[partition] = committed.offset
        for task, actions in commit.post_commit_actions.items():
            task.complete_commit(actions)
        seconds = monotonic() - self._began_at
        self._worker.metrics.record_commit(seconds)
        if self._producer.is_throttled:
            self._max_buffer_bytes = max(self._max_buffer_bytes // 2, _SLOW_START_BUFFER_BYTES)
        elif commit.was_buffer_full and seconds < _FAST_COMMIT_SECONDS:
            self._max_buffer_bytes = min(2 * self._max_buffer_bytes, _MAX_BUFFER_BYTES)
        return True

    def flush(self, tasks: Collection[StreamTask], generation: Generation) -> None:
        """Block until everything is committed. The transport's deadlines apply."""
        for task in tasks:
            self.collect_work(task)
        while self.has_work:
            if self._in_flight is None:
                self.begin_commit(generation)
            if not self.complete_commit():
                self._worker.transport.wait(self._worker.intervals.max_wait)

    def close(self) -> None:
        if self._in_flight is not None:
            self._in_flight.job.cancel()


def _find_only_output_topics(worker: WorkerContext) -> list[str | None]:
    """For each sub-topology, return the topic that it writes, or None if there may be several."""
    only_topics = []
    for sub_topology in worker.plan.sub_topologies:
        topics = set(worker.layout.get_sink_topics(sub_topology).values())
        is_single = len(topics) == 1 and not worker.config.may_dead_letter
        only_topics.append(topics.pop() if is_single else None)
    return only_topics

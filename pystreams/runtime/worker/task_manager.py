"""The lifecycle of a worker's tasks: assigned, restoring, then running or on standby."""

import logging
from collections.abc import Collection, Mapping
from time import monotonic
from typing import Any, NamedTuple

from pystreams.errors import OffsetError
from pystreams.record import TopicPartition
from pystreams.runtime.restoration.changelog_positions import (
    build_truncation_error,
    find_truncated_changelogs,
)
from pystreams.runtime.restoration.changelog_reader import ChangelogReader, RestoreProgress
from pystreams.runtime.restoration.state_manager import (
    StateManager,
    StorePartition,
    StorePartitionId,
)
from pystreams.runtime.snapshot import InputPosition, TaskSnapshot
from pystreams.runtime.task.start_positions import StartPosition, fetch_start_positions
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.topics.pending_change import refuse_pending_change
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.buffered import BufferedStore
from pystreams.topology.layout import TaskId
from pystreams.transport.protocol import Job, OffsetAndMetadata

log = logging.getLogger(__name__)

_PROGRESS_LOG_INTERVAL_SECONDS = 10


class _InitialOffsets(NamedTuple):
    input_positions: Mapping[TopicPartition, StartPosition]
    changelog_starts: Mapping[TopicPartition, int]
    changelog_ends: Mapping[TopicPartition, int]
    diverged_changelogs: Collection[TopicPartition]  # from the local state


class TaskManager:
    """`snapshot`, `get_input_positions` and `get_restore_progress` are safe from any thread, since
    the collections behind them are copy-on-write."""

    def __init__(
        self,
        worker: WorkerContext,
        state_manager: StateManager,
        global_stores: Mapping[str, BufferedStore],
        shared_objects: dict[str, Any],
    ) -> None:
        self._worker = worker
        self._state_manager = state_manager
        self._global_stores = global_stores
        self._shared_objects = shared_objects
        self.running: dict[TaskId, StreamTask] = {}
        self.active: set[TaskId] = set()
        self.standby: set[TaskId] = set()
        self._readers: dict[TopicPartition, ChangelogReader] = {}
        self._completed_restores: dict[TopicPartition, RestoreProgress] = {}
        self._offsets_job: Job[_InitialOffsets] | None = None
        self._initial_offsets: _InitialOffsets | None = None
        self._logged_at = monotonic()
        self.has_invalid_offsets = False  # a committed offset is not in its log
        self._publish_snapshot()

    @property
    def is_restoring(self) -> bool:
        return len(self.running) < len(self.active)

    @property
    def store_partitions_in_use(self) -> set[StorePartitionId]:
        layout, task_ids = self._worker.layout, self.active | self.standby
        own = {(store, task.partition) for task in task_ids for store in layout.get_stores(task)}
        return own | {(store, 0) for store in self._global_stores}

    def get_input_positions(self) -> dict[TaskId, list[InputPosition]]:
        return {
            task_id: [InputPosition(q.source, q.partition, q.position) for q in task.inputs.queues]
            for task_id, task in self.running.items()
        }

    def get_restore_progress(self) -> list[RestoreProgress]:
        ongoing = {changelog: reader.progress for changelog, reader in self._readers.items()}
        return list({**self._completed_restores, **ongoing}.values())

    def assign(self, active: set[TaskId], standby: set[TaskId], *, keep_running: bool) -> None:
        """Tasks that do not keep running lose their uncommitted work."""
        kept = {id: task for id, task in self.running.items() if keep_running and id in active}
        self.active, self.standby = active, standby
        self._close_all_except(kept, clean=True)
        if starting := active - kept.keys() | standby:
            checkpoints = {
                changelog: position
                for task_id in starting
                for changelog, store in self._get_changelogs(task_id).items()
                if (
                    position := self._state_manager.get_changelog_position(store, task_id.partition)
                )
            }
            job = self._fetch_offsets(starting, checkpoints)
            self._offsets_job = self._worker.transport.start(job)

    def restore(self, *, may_start: bool) -> bool:
        """Replay some changelog records, and start the tasks that are fully restored."""
        if self._offsets_job is not None and self._offsets_job.done():
            job, self._offsets_job = self._offsets_job, None
            try:
                self._open_changelog_readers(job.result())
            except OffsetError:
                self.has_invalid_offsets = True
                raise
        if self._initial_offsets is None:
            return False
        has_worked = self._replay_changelogs()
        if may_start and self.is_restoring and self._initial_offsets:
            restored = [
                task_id
                for task_id in sorted(self.active - self.running.keys())
                if all(self._readers[c].is_done for c in self._get_changelogs(task_id))
            ]
            for task_id in restored:
                self._start_task(task_id, self._initial_offsets)
            if restored:
                self._publish_snapshot()
                has_worked = True
        return has_worked

    def is_caught_up(self, task_id: TaskId) -> bool:
        """Return True if a standby or restoring task has read its changelogs to the end."""
        readers = map(self._readers.get, self._get_changelogs(task_id))
        return all(reader and reader.is_done and reader.is_caught_up for reader in readers)

    def close(self, *, clean: bool) -> None:
        self._close_all_except({}, clean=clean)

    def _publish_snapshot(self) -> None:
        active_stores = {(name, 0): store for name, store in self._global_stores.items()}
        for task_id, task in self.running.items():
            for each in task.store_partitions.values():
                active_stores[each.store.name, task_id.partition] = each.store
        standby_stores = {
            (reader.store_partition.store.name, changelog.partition): reader.store_partition.store
            for changelog, reader in self._readers.items()
            if reader.is_done
        }
        self.snapshot = TaskSnapshot(
            frozenset(self.active), frozenset(self.standby), active_stores, standby_stores
        )

    def _close_all_except(self, kept: dict[TaskId, StreamTask], *, clean: bool) -> None:
        closing = [task for task_id, task in self.running.items() if task_id not in kept]
        readers, self._readers, self.running = self._readers, {}, kept
        self._publish_snapshot()
        for task in closing:
            task.close(clean=clean)
        if self._offsets_job is not None:
            self._offsets_job.cancel()
        for reader in readers.values():
            reader.close()
        self._offsets_job = self._initial_offsets = None
        self._completed_restores = {
            changelog: self._completed_restores[changelog]
            for task in kept.values()
            for changelog in task.store_partitions
        }

    async def _fetch_offsets(
        self, task_ids: set[TaskId], checkpoints: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> _InitialOffsets:
        worker = self._worker
        layout, transport = worker.layout, worker.transport
        sources = {p: s for id in task_ids & self.active for p, s in layout.get_inputs(id).items()}
        if sources:  # this worker may have waited in the join for a state change that was killed
            await refuse_pending_change(transport, layout.meta_topic)
        # Input offsets first: that waits for the last owner's commit, so the changelogs include it.
        positions = await fetch_start_positions(worker, sources) if sources else {}
        changelogs = [changelog for id in task_ids for changelog in self._get_changelogs(id)]
        if not changelogs:
            return _InitialOffsets(positions, {}, {}, ())
        # delete.retention.ms decides whether local state is stale, and may have changed.
        await worker.topics.load_configs({changelog.topic for changelog in changelogs})
        starts = await transport.list_offsets(changelogs, "start")
        ends = await transport.list_offsets(changelogs, "end")
        metadata = {
            id: [positions[p].metadata for p in layout.get_inputs(id)]
            for id in task_ids & self.active
        }
        truncated = await find_truncated_changelogs(worker, metadata, ends)
        for changelog, task_id in truncated.items():
            if not worker.config.offset_reset:
                raise build_truncation_error(changelog)
            log.error("%s was truncated; continuing without the lost state changes", changelog)
            for partition in layout.get_inputs(task_id):  # the first commit accepts the loss
                positions[partition] = positions[partition]._replace(is_committed=False)
        return _InitialOffsets(
            positions, starts, ends, await transport.find_truncations(checkpoints)
        )

    def _open_changelog_readers(self, offsets: _InitialOffsets) -> None:
        self._initial_offsets = offsets
        starts, ends = offsets.changelog_starts, offsets.changelog_ends
        self._readers = {
            changelog: ChangelogReader(
                self._worker,
                store_partition,
                changelog,
                starts[changelog],
                ends[changelog],
                has_diverged=changelog in offsets.diverged_changelogs,
            )
            for task_id in self.active - self.running.keys() | self.standby
            for changelog, store_partition in self._open_store_partitions(task_id).items()
        }
        self._publish_snapshot()

    def _replay_changelogs(self) -> bool:
        has_worked = False
        try:
            for reader in self._readers.values():
                was_done = reader.is_done
                if reader.restore_batch():
                    has_worked = True
                    self._state_manager.limit_memory()
                    if reader.is_done and not was_done:
                        self._publish_snapshot()
        except OffsetError as error:
            log.warning("%s; restarting the restore", error)
            self.assign(self.active, self.standby, keep_running=True)
            return True
        if self.is_restoring and monotonic() - self._logged_at > _PROGRESS_LOG_INTERVAL_SECONDS:
            self._logged_at = monotonic()
            remaining = sum(each.end - each.position for each in self.get_restore_progress())
            log.info("restoring: %d changelog offsets remaining", remaining)
        return has_worked

    def _start_task(self, task_id: TaskId, offsets: _InitialOffsets) -> None:
        store_partitions = self._open_store_partitions(task_id)
        for changelog in store_partitions:
            reader = self._readers[changelog]
            reader.close()
            self._completed_restores = {**self._completed_restores, changelog: reader.progress}
        self._readers = {c: r for c, r in self._readers.items() if c not in store_partitions}
        sources = self._worker.layout.get_inputs(task_id)
        task_class = StreamTask
        if not self._worker.plan.external_sinks.keys().isdisjoint(sources.values()):
            from pystreams.runtime.task.sink_task import SinkTask

            task_class = SinkTask
        task = task_class(
            self._worker,
            task_id,
            sources,
            offsets.input_positions,
            store_partitions=store_partitions,
            global_stores=self._global_stores,
            shared_objects=self._shared_objects,
        )
        self.running = {**self.running, task_id: task}

    def _get_changelogs(self, task_id: TaskId) -> dict[TopicPartition, str]:
        return self._worker.layout.get_changelog_partitions(task_id)

    def _open_store_partitions(self, task_id: TaskId) -> dict[TopicPartition, StorePartition]:
        worker = self._worker
        return {
            changelog: self._state_manager.open(
                worker, store, task_id.partition, worker.topics.get_identity(changelog.topic)
            )
            for changelog, store in self._get_changelogs(task_id).items()
        }

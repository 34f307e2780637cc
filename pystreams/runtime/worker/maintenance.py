"""A worker's periodic jobs: purging repartition topics, persisting state, watching topics."""

import logging
from collections.abc import Mapping
from time import monotonic

from pystreams.durations import to_millis
from pystreams.errors import StreamsError
from pystreams.record import TopicPartition
from pystreams.runtime.intervals import Periodic
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.topics.internal_topic_manager import InternalTopicManager
from pystreams.runtime.worker.task_manager import TaskManager
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import Job, TopicInfo

log = logging.getLogger(__name__)


class PeriodicMaintenance:
    def __init__(
        self,
        worker: WorkerContext,
        topic_manager: InternalTopicManager,
        state_manager: StateManager,
        task_manager: TaskManager,
    ) -> None:
        self._worker = worker
        self._topic_manager = topic_manager
        self._state_manager = state_manager
        self._task_manager = task_manager
        self._purge_timer = Periodic(worker.intervals.purge)
        self._persist_timer = Periodic(worker.intervals.persist)
        self._topic_check_timer = Periodic(worker.intervals.topic_check)
        self._purged_offsets: dict[TopicPartition, int] = {}
        self._purge_job: Job[None] | None = None
        self._topics_job: Job[dict[str, TopicInfo]] | None = None

    def run_due_jobs(
        self, committed_offsets: Mapping[TopicPartition, int], *, has_assignment: bool
    ) -> None:
        now, worker = monotonic(), self._worker
        if self._purge_timer.is_due(now):
            self.purge_repartition_topics(committed_offsets)
        if self._persist_timer.is_due(now):
            if has_assignment:  # until then, any state on disk may be needed
                delay = worker.config.state_cleanup_delay.total_seconds()
                self._state_manager.remove_unused(self._task_manager.store_partitions_in_use, delay)
            self._refresh_idle_checkpoints()
            self._state_manager.begin_persist()
        self._state_manager.continue_persist()
        if self._topic_check_timer.is_due(now) and self._topics_job is None:
            self._topics_job = worker.transport.start(self._topic_manager.fetch_current_topics())

    def is_layout_outdated(self) -> bool:
        """Return True if a completed topic check found changed source topics."""
        if self._topics_job is None or not self._topics_job.done():
            return False
        job, self._topics_job = self._topics_job, None
        return self._topic_manager.is_layout_outdated(job.result())

    def purge_repartition_topics(self, committed_offsets: Mapping[TopicPartition, int]) -> None:
        """Delete the repartition records below the committed offsets."""
        layout = self._worker.layout
        topics = {*layout.repartitions.values(), *layout.requeues.values()}
        purgeable = {
            partition: offset
            for partition, offset in committed_offsets.items()
            if partition.topic in topics and offset > self._purged_offsets.get(partition, 0)
        }
        if purgeable and (self._purge_job is None or self._purge_job.done()):
            self._purge_job = self._worker.transport.start(self._delete_records(purgeable))

    def close(self) -> None:
        for job in filter(None, (self._purge_job, self._topics_job)):
            job.cancel()

    def _refresh_idle_checkpoints(self) -> None:
        """Keep a store without writes from becoming stale while this worker owns it."""
        worker = self._worker
        # Tasks may have moved during an outage, or while the process was suspended, which shows
        # as a high age.
        owned_at = worker.wall_clock() - to_millis(worker.config.outage_timeout, "outage_timeout")
        for task in self._task_manager.running.values():
            for changelog, each in task.store_partitions.items():
                retention = worker.topics.get_tombstone_retention(changelog.topic)
                if retention / 8 < each.get_age(owned_at) < retention / 2:
                    each.store.replay([], each.advance_checkpoint({}, owned_at))

    async def _delete_records(self, before: dict[TopicPartition, int]) -> None:
        try:
            await self._worker.transport.delete_records(before)
        except StreamsError as error:
            log.warning("could not purge repartition topics, and will try again: %s", error)
        else:
            self._purged_offsets.update(before)

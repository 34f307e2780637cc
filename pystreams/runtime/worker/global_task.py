"""Global stores: every worker fills its own from all partitions of a topic."""

from time import monotonic
from typing import Any

from pystreams.errors import OffsetError
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import OffsetMetadata
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.restoration.store_layouts import needs_rewrite
from pystreams.runtime.task.start_positions import StartPosition
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.topics.meta_topic import build_hanging_transaction_error
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import TaskId
from pystreams.topology.plan import SubTopology
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata


class GlobalStateUpdateTask:
    """The source topic is the store's changelog, so this task commits only to the local store."""

    def __init__(
        self,
        worker: WorkerContext,
        sub_topology: SubTopology,
        state_manager: StateManager,
        shared_objects: dict[str, Any],
    ) -> None:
        """Blocks while it fetches the topic's offsets."""
        (source,), (name,) = sub_topology.sources, sub_topology.stores
        transport, now = worker.transport, worker.wall_clock()
        partitions = worker.layout.get_source_partitions(source)
        topic = partitions[0].topic
        identity = f"{worker.topics.get_identity(topic)} {worker.plan.graph.stores[name].signature}"
        if needs_rewrite(worker.plan.graph.stores[name]):
            identity += " in format 2"  # either version rebuilds what the other has loaded
        self._worker = worker
        self._store_partition = store_partition = state_manager.open(worker, name, 0, identity)
        self.store = store_partition.store
        start_offsets = transport.run(transport.list_offsets(partitions, "start"))
        self._end_offsets = transport.run(transport.list_offsets(partitions, "end"))

        def get_offset(partition: TopicPartition) -> int:
            offsets = store_partition.checkpoint.offsets
            return offsets.get(partition.partition, start_offsets[partition])

        def get_leader_epoch(partition: TopicPartition) -> int:
            return store_partition.checkpoint.leader_epochs.get(
                partition.partition, NO_LEADER_EPOCH
            )

        positions = {
            p: OffsetAndMetadata(get_offset(p), "", get_leader_epoch(p)) for p in partitions
        }
        retention = worker.topics.get_tombstone_retention(topic)
        self._max_age = max(retention, worker.intervals.max_global_staleness * 1000)
        unread_ranges = [(get_offset(p), self._end_offsets[p]) for p in partitions]
        if (
            store_partition.checkpoint.identity != identity
            or any(get_offset(p) < start_offsets[p] for p in partitions)
            or store_partition.is_stale(unread_ranges, retention, now)
            or transport.run(transport.find_truncations(positions))
        ):
            store_partition.reset(identity, now)
        self._task = StreamTask(
            worker,
            TaskId(sub_topology.number, 0),
            dict.fromkeys(partitions, source),
            {
                p: StartPosition(get_offset(p), OffsetMetadata(), True, get_leader_epoch(p))
                for p in partitions
            },
            store_partitions={partitions[0]: store_partition},
            global_stores={},
            shared_objects=shared_objects,
        )
        self._progressed_at = monotonic()
        self.is_loaded = False

    @property
    def is_behind(self) -> bool:
        inputs = self._task.inputs
        return inputs.is_lagging or inputs.head_time is not None

    def run_time_slice(self) -> bool:
        """Return True if there was work. Raise `OffsetError` if the store must be rebuilt."""
        task, store_partition, now = self._task, self._store_partition, self._worker.wall_clock()
        if self.is_loaded and store_partition.get_age(now) > self._max_age:
            raise OffsetError(
                f"global store {self.store.name!r} is older than its topic's tombstones"
            )
        has_worked = task.run_time_slice()
        if not self.is_behind:
            store_partition.mark_complete(now)
        queues = task.inputs.queues
        if task.take_uncommitted_work():
            self._progressed_at = monotonic()
            offsets = {queue.partition.partition: queue.position for queue in queues}
            store_partition.checkpoint.leader_epochs = {
                queue.partition.partition: queue.cursor.reader.get_leader_epoch(queue.position)
                for queue in queues
            }
            self.store.seal()
            self.store.confirm(store_partition.advance_checkpoint(offsets))
        if not self.is_loaded:
            loading = [q for q in queues if q.position < self._end_offsets[q.partition]]
            timeout = self._worker.config.outage_timeout.total_seconds()
            if not loading:
                self.is_loaded = True
                store_partition.mark_complete(now)
            elif monotonic() - self._progressed_at > timeout:
                raise build_hanging_transaction_error(loading[0].partition, loading[0].position)
        return has_worked

    def close(self, *, clean: bool) -> None:
        self._task.close(clean=clean)

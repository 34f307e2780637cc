"""The `Transport` implementation for a `MemoryCluster`. No method suspends or blocks."""

from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from operator import itemgetter
from typing import Any

from pystreams.record import Outgoing, TopicPartition
from pystreams.transport.memory.cluster import Log, MemoryCluster
from pystreams.transport.protocol import (
    NO_LEADER_EPOCH,
    Assignor,
    CommitFailedError,
    FetchedRecords,
    Generation,
    GenerationSupplier,
    NewTopic,
    OffsetAndMetadata,
    OffsetSpec,
    RecordAccumulator,
    TopicInfo,
    TransactionScope,
)

_get_partition, _get_value = itemgetter(0), itemgetter(3)


class MemoryTransport:
    def __init__(self, cluster: MemoryCluster) -> None:
        self._cluster = cluster

    def start[T](self, job: Coroutine[Any, Any, T]) -> _FinishedJob[T]:
        return _FinishedJob(job)

    def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        return _FinishedJob(job).result()

    def wait(self, seconds: float) -> None:
        """A no-op: there is no other thread to wait for."""

    def get_outage(self) -> None:
        return None

    def wake(self) -> None:
        """A no-op: `wait` never blocks."""

    def close(self) -> None:
        """A no-op: there are no resources to release."""

    def open_reader(
        self,
        partition: TopicPartition,
        offset: int,
        leader_epoch: int = NO_LEADER_EPOCH,
        *,
        allows_follower: bool = False,
    ) -> _PartitionReader:
        return _PartitionReader(self._cluster.log(partition), offset, self._cluster.chunk_records)

    def create_accumulator(self) -> _RecordAccumulator:
        return _RecordAccumulator()

    def create_membership(self, group: str, instance_id: str | None = None) -> _Membership:
        return _Membership(self._cluster, group, instance_id)

    async def create_producer(
        self, transactional_id: str | None, get_scope: Callable[[], TransactionScope] | None = None
    ) -> _Producer:
        return _Producer(self._cluster, transactional_id)

    async def get_cluster_id(self) -> str:
        return self._cluster.id

    async def describe_topics(self, names: Collection[str] | None = None) -> dict[str, TopicInfo]:
        return {
            name: TopicInfo(topic.partitions, topic.id)
            for name, topic in self._cluster.topics.items()
            if names is None or name in names
        }

    async def create_topics(self, topics: Collection[NewTopic]) -> None:
        for topic in topics:
            if topic.name not in self._cluster.topics:
                self._cluster.create_topic(topic.name, topic.partitions, topic.config)

    async def create_partitions(self, partition_counts: Mapping[str, int]) -> None:
        for name, count in partition_counts.items():
            self._cluster.create_topic(name, count)

    async def delete_topics(self, names: Collection[str]) -> None:
        for name in names:
            self._cluster.delete_topic(name)

    async def describe_topic_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        topics = self._cluster.topics
        return {name: dict(topics[name].config) for name in names if name in topics}

    async def alter_topic_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        for name, config in configs.items():
            self._cluster.topics[name].config.update(config)

    async def list_offsets(
        self, partitions: Collection[TopicPartition], spec: OffsetSpec
    ) -> dict[TopicPartition, int]:
        logs = map(self._cluster.log, partitions)
        return {log.partition: log.start if spec == "start" else log.end for log in logs}

    async def find_offsets_by_time(
        self, partitions: Collection[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        return {
            log.partition: record.offset
            for log in map(self._cluster.log, partitions)
            if (record := next((r for r in log.records if r.timestamp >= timestamp), None))
        }

    async def find_truncations(
        self, positions: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> dict[TopicPartition, int]:
        return {}  # an in-memory log has no leader changes

    async def fetch_records(self, partition: TopicPartition, offset: int) -> FetchedRecords:
        return self._cluster.log(partition).read(offset, self._cluster.chunk_records)

    async def fetch_committed_offsets(
        self, group: str, partitions: Collection[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        offsets = self._cluster.group(group).offsets
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    async def list_group_members(self, group: str) -> list[str]:
        member = self._cluster.group(group).member
        return [member] if member else []

    async def delete_group(self, group: str) -> None:
        self._cluster.group(group).offsets.clear()

    async def delete_records(self, before: Mapping[TopicPartition, int]) -> None:
        for partition, offset in before.items():
            self._cluster.log(partition).purge(offset)


class _FinishedJob[T]:
    def __init__(self, job: Coroutine[Any, Any, T]) -> None:
        self._error: Exception | None = None
        try:
            job.send(None)
        except StopIteration as stop:
            self._result: T = stop.value
        except Exception as error:
            self._error = error
        else:
            job.close()
            raise RuntimeError("a job awaited something other than the transport")

    def done(self) -> bool:
        return True

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._result

    def cancel(self) -> None:
        """A no-op: the job has completed."""


class _PartitionReader:
    def __init__(self, log: Log, offset: int, chunk_records: int) -> None:
        self._log = log
        self._chunk_records = chunk_records
        self._offset = offset

    def poll(self) -> FetchedRecords | None:
        if self._offset == self._log.end:
            return None
        fetched = self._log.read(self._offset, self._chunk_records)
        self._offset = fetched.next_offset
        return fetched

    @property
    def is_caught_up(self) -> bool:
        return self._offset == self._log.end

    @property
    def high_watermark(self) -> int:
        return self._log.end

    @property
    def last_stable_offset(self) -> int:
        return self._log.end  # a transaction's records are appended when it commits

    def get_leader_epoch(self, offset: int) -> int:
        return NO_LEADER_EPOCH

    def close(self) -> None:
        """A no-op: there are no resources to release."""


class _RecordAccumulator:
    def __init__(self) -> None:
        self.records: list[Outgoing] = []
        self.size = 0

    def add(self, records: Sequence[Outgoing]) -> None:
        self.records += records
        self.size += len(records) + sum(map(len, filter(None, map(_get_value, records))))

    def add_entries(
        self, partition: TopicPartition, timestamp: int, entries: Mapping[bytes, bytes | None]
    ) -> None:
        self.add([(partition, timestamp, key, value, []) for key, value in entries.items()])


class _Producer:
    is_throttled = False
    _uncommitted: list[Outgoing]  # until the commit
    _ends: dict[TopicPartition, int]

    def __init__(self, cluster: MemoryCluster, transactional_id: str | None) -> None:
        self._cluster = cluster
        self._id = transactional_id
        self._start_new_epoch()

    def get_leader_epoch(self, partition: TopicPartition) -> int:
        return NO_LEADER_EPOCH

    async def send(self, *accumulators: RecordAccumulator) -> dict[TopicPartition, int]:
        self._check_epoch()
        records: list[Outgoing] = []
        for accumulator in accumulators:
            assert isinstance(accumulator, _RecordAccumulator)
            records += accumulator.records
        self._failed, failed_before = True, self._failed
        added = Counter(map(_get_partition, records))
        ends = {p: self._ends.get(p, self._cluster.log(p).end) + n for p, n in added.items()}
        self._failed = failed_before
        if self._id is None:
            self._cluster.append(records)
        else:
            self._uncommitted += records
            self._ends.update(ends)
        return ends

    async def commit(
        self,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        generation: Generation,
        get_generation: GenerationSupplier | None = None,
    ) -> None:
        self._check_epoch()
        group = self._cluster.group(generation.group)
        if self._failed:
            raise CommitFailedError("a send failed")
        if (group.generation, group.member) != (generation.number, generation.member_id):
            raise CommitFailedError("the group has a newer generation")
        self._cluster.append(self._uncommitted)
        for partition in self._ends:
            self._cluster.log(partition).end += 1  # the commit marker takes an offset
        self._uncommitted, self._ends = [], {}
        group.offsets.update(offsets)

    async def reset(self) -> None:
        self._start_new_epoch()

    def _start_new_epoch(self) -> None:
        self._uncommitted, self._ends = [], {}
        self._failed = False
        if self._id is not None:
            epochs = self._cluster.producer_epochs
            self._epoch = epochs[self._id] = epochs.get(self._id, 0) + 1

    def _check_epoch(self) -> None:
        if self._id is not None and self._cluster.producer_epochs[self._id] != self._epoch:
            raise CommitFailedError("a newer producer has the same transactional id")


class _Membership:
    def __init__(self, cluster: MemoryCluster, group: str, instance_id: str | None) -> None:
        self._name = group
        self._group = cluster.group(group)
        self._id = "-".join(filter(None, (instance_id, cluster.create_unique_name())))
        self._instance_id = instance_id
        self.heartbeat_listener: Callable[[], None] | None = None  # there are no heartbeats

    @property
    def must_rejoin(self) -> bool:
        return self._group.member != self._id

    async def join(self, topics: Collection[str], data: bytes, assign: Assignor) -> Generation:
        self._group.generation += 1
        self._group.member = self._id
        assignment = assign({self._id: data})[self._id]
        return Generation(
            self._name, self._group.generation, self._id, self._instance_id, assignment.data
        )

    async def remove_member(self, member_id: str) -> None:
        if self._group.member == member_id:
            self._group.member = None

    async def leave(self, *, is_final: bool = False) -> None:
        await self.remove_member(self._id)

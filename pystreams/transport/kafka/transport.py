"""The `Transport` implementation for Kafka."""

from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any

from pystreams.config import DEFAULT_MAX_BATCH_BYTES
from pystreams.record import TopicPartition
from pystreams.security import Security
from pystreams.transport.kafka import admin, groups, offsets, single_fetch
from pystreams.transport.kafka.accumulator import KafkaRecordAccumulator
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.compression import CODECS
from pystreams.transport.kafka.coordinator import GROUP, Coordinator
from pystreams.transport.kafka.fetcher import Fetcher
from pystreams.transport.kafka.io_thread import IoThread
from pystreams.transport.kafka.membership import KafkaMembership
from pystreams.transport.kafka.producer import KafkaProducer
from pystreams.transport.kafka.settings import Settings, parse_servers
from pystreams.transport.protocol import (
    NO_LEADER_EPOCH,
    FetchedRecords,
    Job,
    Membership,
    NewTopic,
    OffsetAndMetadata,
    OffsetSpec,
    Outage,
    PartitionReader,
    RecordAccumulator,
    TopicInfo,
    TransactionalProducer,
    TransactionScope,
)


class KafkaTransport:
    """Starts one I/O thread, and connects on first use. Times are in seconds.

    The first connection must succeed within `connect_timeout`; later failures are retried for
    `outage_timeout`. Batch sizes follow the limits that `describe_topic_configs` last returned.
    """

    def __init__(
        self,
        bootstrap_servers: str,
        *,
        client_id: str = "pystreams",
        client_rack: str | None = None,
        security: Security | None = None,
        compression: str | None = None,
        replication_factor: int = -1,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
        connect_timeout: float = 15,
        outage_timeout: float = 300,
        session_timeout: float = 10,
        rebalance_timeout: float = 300,
        transaction_timeout: float = 10,
    ) -> None:
        self._settings = Settings(
            bootstrap=parse_servers(bootstrap_servers),
            client_id=client_id,
            client_rack=client_rack,
            security=security,
            compression=compression,
            replication_factor=replication_factor,
            max_batch_bytes=max_batch_bytes,
            connect_timeout=connect_timeout,
            outage_timeout=outage_timeout,
            session_timeout=session_timeout,
            rebalance_timeout=rebalance_timeout,
            transaction_timeout=transaction_timeout,
        )
        self._cluster = Cluster(self._settings)
        self._groups: dict[str, Coordinator] = {}
        self._io = IoThread(on_close=self._cluster.pool.close)
        self._fetcher = Fetcher(self._cluster, self._io)

    def start[T](self, job: Coroutine[Any, Any, T]) -> Job[T]:
        return self._io.start(job)

    def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        return self._io.run(job)

    def wait(self, seconds: float) -> None:
        self._io.wait(seconds)

    def wake(self) -> None:
        self._io.wake()

    def get_outage(self) -> Outage | None:
        return self._cluster.get_outage()

    def close(self) -> None:
        self._io.close()

    def open_reader(
        self,
        partition: TopicPartition,
        offset: int,
        leader_epoch: int = NO_LEADER_EPOCH,
        *,
        allows_follower: bool = False,
    ) -> PartitionReader:
        return self._fetcher.open_reader(partition, offset, leader_epoch, allows_follower)

    def create_accumulator(self) -> RecordAccumulator:
        codec = CODECS[self._settings.compression]
        return KafkaRecordAccumulator(codec, self._cluster.topic_configs)

    def create_membership(self, group: str, instance_id: str | None = None) -> Membership:
        coordinator = self._get_coordinator(group)
        return KafkaMembership(coordinator, instance_id, self._settings, self._io.wake)

    async def create_producer(
        self, transactional_id: str | None, get_scope: Callable[[], TransactionScope] | None = None
    ) -> TransactionalProducer:
        producer = KafkaProducer(self._cluster, transactional_id)
        await producer.start(get_scope)
        return producer

    async def get_cluster_id(self) -> str:
        response = await self._cluster.retry(
            "describe the cluster", lambda: self._cluster.fetch_metadata([])
        )
        return str(response.cluster_id)

    async def describe_topics(self, names: Collection[str] | None = None) -> dict[str, TopicInfo]:
        return await admin.describe_topics(self._cluster, names)

    async def create_topics(self, topics: Collection[NewTopic]) -> None:
        await admin.create_topics(self._cluster, topics)

    async def create_partitions(self, partition_counts: Mapping[str, int]) -> None:
        await admin.create_partitions(self._cluster, partition_counts)

    async def delete_topics(self, names: Collection[str]) -> None:
        await admin.delete_topics(self._cluster, names)

    async def describe_topic_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        return await admin.describe_configs(self._cluster, names)

    async def alter_topic_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        await admin.alter_configs(self._cluster, configs)

    async def list_offsets(
        self, partitions: Collection[TopicPartition], spec: OffsetSpec
    ) -> dict[TopicPartition, int]:
        return await offsets.list_offsets(self._cluster, partitions, spec)

    async def find_offsets_by_time(
        self, partitions: Collection[TopicPartition], timestamp: int
    ) -> dict[TopicPartition, int]:
        return await offsets.find_offsets_by_time(self._cluster, partitions, timestamp)

    async def find_truncations(
        self, positions: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> dict[TopicPartition, int]:
        return await offsets.find_truncations(self._cluster, positions)

    async def fetch_records(self, partition: TopicPartition, offset: int) -> FetchedRecords:
        return await single_fetch.fetch_records(self._cluster, partition, offset)

    async def fetch_committed_offsets(
        self, group: str, partitions: Collection[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        return await groups.fetch_committed_offsets(
            self._get_coordinator(group), partitions, stable
        )

    async def list_group_members(self, group: str) -> list[str]:
        return await groups.list_members(self._get_coordinator(group))

    async def delete_group(self, group: str) -> None:
        await groups.delete_group(self._get_coordinator(group))

    async def delete_records(self, before: Mapping[TopicPartition, int]) -> None:
        await admin.delete_records(self._cluster, before)

    def _get_coordinator(self, group: str) -> Coordinator:
        return self._groups.setdefault(group, Coordinator(self._cluster, GROUP, group))

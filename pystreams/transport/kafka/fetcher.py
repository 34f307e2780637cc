"""Assigns each reader to the `BrokerFetcher` of its partition's leader, or of a follower."""

import asyncio
from collections import defaultdict

from pystreams.errors import OffsetError
from pystreams.record import TopicPartition
from pystreams.transport.kafka.broker_fetcher import BrokerFetcher
from pystreams.transport.kafka.cluster import Cluster, Leader
from pystreams.transport.kafka.error_codes import RetriableError
from pystreams.transport.kafka.fetch import EmptyFetchError
from pystreams.transport.kafka.follower import find_follower
from pystreams.transport.kafka.io_thread import IoThread, create_closed_error
from pystreams.transport.kafka.offsets import find_truncations_on_broker
from pystreams.transport.kafka.partition_reader import KafkaPartitionReader, PrefetchBudget
from pystreams.transport.kafka.retries import RetryBackoff
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.single_fetch import verify_gap
from pystreams.transport.protocol import FetchedRecords, OffsetAndMetadata

# How long a reader stays with one replica before it asks the leader again.
REPLICA_LEASE_SECONDS = 30


class Fetcher:
    def __init__(self, cluster: Cluster, io: IoThread) -> None:
        self._cluster = cluster
        self._io = io
        self._reader_tasks: dict[KafkaPartitionReader, asyncio.Task[None]] = {}
        self._budget = PrefetchBudget(self._reader_tasks)
        self._broker_fetchers: defaultdict[tuple[Address, bool], list[BrokerFetcher]]
        self._broker_fetchers = defaultdict(list)

    def open_reader(
        self, partition: TopicPartition, offset: int, leader_epoch: int, allows_follower: bool
    ) -> KafkaPartitionReader:
        """Called on the task thread."""
        reader = KafkaPartitionReader(
            partition,
            offset,
            leader_epoch,
            self._budget,
            on_capacity=lambda: self._io.call(self._wake_fetcher, reader),
            on_close=lambda: self._io.call(self._remove_reader, reader),
        )
        allows_follower &= self._cluster.settings.client_rack is not None
        if not self._io.call(lambda each: self._add_reader(each, allows_follower), reader):
            raise create_closed_error()
        return reader

    def _add_reader(self, reader: KafkaPartitionReader, allows_follower: bool) -> None:
        def record_failure(task: asyncio.Task[None]) -> None:
            # A reader whose task has ended must never appear idle.
            reader.is_at_end = False
            reader.failure = create_closed_error() if task.cancelled() else task.exception()
            self._io.wake()

        self._reader_tasks[reader] = asyncio.create_task(self._run_reader(reader, allows_follower))
        self._reader_tasks[reader].add_done_callback(record_failure)

    def _remove_reader(self, reader: KafkaPartitionReader) -> None:
        self._reader_tasks.pop(reader).cancel()

    def _wake_fetcher(self, reader: KafkaPartitionReader) -> None:
        for fetchers in self._broker_fetchers.values():
            for fetcher in fetchers:
                if reader.partition in fetcher:
                    fetcher.wake()

    async def _run_reader(self, reader: KafkaPartitionReader, allows_follower: bool) -> None:
        backoff = self._cluster.create_backoff(f"read {reader.partition}", is_reported=True)
        try:
            await self._fetch_with_retries(reader, allows_follower, backoff)
        finally:
            backoff.reset()

    async def _fetch_with_retries(
        self, reader: KafkaPartitionReader, allows_follower: bool, backoff: RetryBackoff
    ) -> None:
        cluster, partition = self._cluster, reader.partition
        topic_id = None
        while True:
            try:
                leader = await cluster.get_leader(partition)
                topic_id = topic_id or leader.topic_id
                if leader.topic_id != topic_id:
                    raise OffsetError(
                        f"Offset {reader.position} is not in {partition}: "
                        "the topic was deleted and created again."
                    )
                await self._validate_position(reader, leader)
                if allows_follower and await self._read_from_follower(reader, leader, backoff):
                    continue
                lease_seconds = REPLICA_LEASE_SECONDS if allows_follower else None
                await self._read(reader, leader.address, leader, backoff, lease_seconds)
            except RetriableError as error:
                reader.is_at_end = False
                if isinstance(error, EmptyFetchError) and await verify_gap(
                    cluster, partition, reader.position, backoff
                ):
                    reader.append(FetchedRecords((), error.last_stable_offset), 0)
                    backoff.reset()
                    self._io.wake()
                else:
                    cluster.invalidate_leaders([partition])
                    await backoff.sleep(error)

    async def _read_from_follower(
        self, reader: KafkaPartitionReader, leader: Leader, backoff: RetryBackoff
    ) -> bool:
        """Return True if a follower has served a whole lease. The leader serves the lease after
        a follower's error, since only it can tell whether the offset is out of range."""
        address = await find_follower(self._cluster, reader.partition, leader, reader.position)
        if address is None:
            return False
        try:
            await self._read(reader, address, leader, backoff, REPLICA_LEASE_SECONDS)
        except RetriableError, OffsetError:
            reader.is_at_end = False
            return False
        return True

    async def _read(
        self,
        reader: KafkaPartitionReader,
        address: Address,
        leader: Leader,
        backoff: RetryBackoff,
        seconds: float | None,
    ) -> None:
        fetcher = self._get_broker_fetcher(address, reader.partition, address != leader.address)
        try:
            async with asyncio.timeout(seconds) as lease:
                await fetcher.fetch_until_error(reader, leader.epoch, backoff)
        except TimeoutError:
            if not lease.expired():
                raise

    async def _validate_position(self, reader: KafkaPartitionReader, leader: Leader) -> None:
        """Fetch requests carry `leader.epoch`, so each leader change leads back here."""
        partition, offset = reader.partition, reader.position
        positions = {partition: OffsetAndMetadata(offset, "", reader.get_leader_epoch(offset))}
        epochs = {partition: leader.epoch}
        if await find_truncations_on_broker(self._cluster, leader.address, epochs, positions):
            raise OffsetError(
                f"The log of {partition} was truncated below offset {offset}, "
                "as by an unclean leader election."
            )

    def _get_broker_fetcher(
        self, address: Address, partition: TopicPartition, is_follower: bool
    ) -> BrokerFetcher:
        """A request can list a partition only once, so its second reader needs a second fetcher."""
        fetchers = self._broker_fetchers[address, is_follower]
        if all(partition in fetcher for fetcher in fetchers):
            fetchers.append(
                BrokerFetcher(
                    self._cluster, address, self._budget, self._io.wake, is_follower=is_follower
                )
            )
        return next(fetcher for fetcher in fetchers if partition not in fetcher)

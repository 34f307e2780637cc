"""Sends records and commits offsets, with or without a transaction."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, cast

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis, groups
from pystreams.transport.kafka.accumulator import KafkaRecordAccumulator, check_batch_size
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.coordinator import GROUP, TRANSACTION, Coordinator
from pystreams.transport.kafka.error_codes import (
    FENCING_CODES,
    BrokerError,
    ErrorCode,
    check_error_code,
)
from pystreams.transport.kafka.marker_monitor import MarkerMonitor
from pystreams.transport.kafka.marker_repair import MarkerRepair, MarkerTargets
from pystreams.transport.kafka.membership import get_member_fields
from pystreams.transport.kafka.retries import gather_all
from pystreams.transport.kafka.sender import BatchQueues, BatchSender
from pystreams.transport.kafka.transaction import Transaction
from pystreams.transport.kafka.wire import group_by_topic
from pystreams.transport.protocol import (
    NO_LEADER_EPOCH,
    CommitFailedError,
    Generation,
    GenerationSupplier,
    OffsetAndMetadata,
    RecordAccumulator,
    TransactionScope,
)

_JOIN_POLL_SECONDS = 0.002


class KafkaProducer:
    """Call `start` before any other method."""

    _sender: BatchSender
    _marker_repair: MarkerRepair  # only with a transactional id

    def __init__(self, cluster: Cluster, transactional_id: str | None) -> None:
        self._cluster = cluster
        self._coordinator: Coordinator | None = None
        if transactional_id is not None:
            self._coordinator = Coordinator(cluster, TRANSACTION, transactional_id)
            self._marker_repair = MarkerRepair(cluster, self._coordinator)
        self._group: Coordinator | None = None  # of the last commit
        self._transaction: Transaction | None = None
        self._unconfirmed: MarkerTargets | None = None  # may lack the last transaction's markers
        self._lock = asyncio.Lock()
        self._has_failed = True

    async def start(self, get_scope: Callable[[], TransactionScope] | None) -> None:
        if self._coordinator is None or get_scope is None:
            await self.reset()
            return
        monitor = MarkerMonitor(self._cluster, self._coordinator.key, get_scope)
        self._unconfirmed = await monitor.get_targets()  # for an earlier process with this id
        # Started first: `reset` can wait for offsets that a dead worker's lost marker blocks.
        self._monitor_task = asyncio.create_task(monitor.run())
        try:
            await self.reset()
        except BaseException:
            self._monitor_task.cancel()
            raise

    @property
    def is_throttled(self) -> bool:
        return self._sender.is_throttled

    def get_leader_epoch(self, partition: TopicPartition) -> int:
        if self._coordinator is None:
            return NO_LEADER_EPOCH
        return self._marker_repair.get_latest_leader_epoch(partition)

    async def send(self, *accumulators: RecordAccumulator) -> dict[TopicPartition, int]:
        async with self._guard_operation():
            queues: BatchQueues = {}
            for accumulator in accumulators:
                batches_by_partition = cast(KafkaRecordAccumulator, accumulator).close_batches()
                for partition, batches in batches_by_partition.items():
                    for batch in batches:
                        check_batch_size(partition, batch)
                    queues.setdefault(partition, deque()).extend(batches)
            if not queues:
                return {}
            # Waiting inside the transaction would count against its timeout.
            if throttle_seconds := self._cluster.pool.get_throttle_seconds(apis.PRODUCE):
                await asyncio.sleep(throttle_seconds)
            transaction = await self._add_to_transaction(lambda t: t.add_partitions(queues))
            send_by = math.inf
            if transaction:
                # A timeout would send all records again. The next transaction waits longer instead.
                send_by = transaction.started_at + self._cluster.settings.transaction_timeout / 4
                epochs = await self._marker_repair.get_earlier_leader_epochs(queues)
                transaction.leader_epochs |= epochs
            ends: dict[TopicPartition, int] = {}
            steps = [self._sender.send_batches(queues, ends, send_by)]
            if transaction and self._group:
                steps.append(transaction.add_group(self._group.key))  # saves `commit` a round trip
            await gather_all(*steps)
            return ends

    async def commit(
        self,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        generation: Generation,
        get_generation: GenerationSupplier | None = None,
    ) -> None:
        async with self._guard_operation():
            if generation.number < 0 or not generation.member_id:
                # With these values the broker skips its membership check.
                raise CommitFailedError("Cannot commit without being a member of the group.")
            if self._group is None or self._group.key != generation.group:
                self._group = Coordinator(self._cluster, GROUP, generation.group)
            while True:
                try:
                    if offsets:
                        await self._commit_offsets(self._group, offsets, generation)
                    else:
                        await _check_generation(self._group, generation)
                    break
                except BrokerError as error:
                    # The group coordinator's refusal leaves the transaction open.
                    if error.code != ErrorCode.ILLEGAL_GENERATION or get_generation is None:
                        raise
                    successor = await self._wait_for_join(get_generation)
                    if successor is None or successor == generation:
                        raise
                    generation = successor
            if transaction := self._transaction:
                await transaction.commit()
                self._close_transaction(transaction)
                await self._confirm_markers(transaction)

    async def reset(self) -> None:
        async with self._lock:
            self._has_failed = True
            await self._start_new_epoch()
            self._has_failed = False

    async def _wait_for_join(self, get_generation: GenerationSupplier) -> Generation | None:
        deadline = time.monotonic() + self._cluster.settings.transaction_timeout
        while (generation := get_generation()) is None and time.monotonic() < deadline:
            await asyncio.sleep(_JOIN_POLL_SECONDS)
        return generation

    @asynccontextmanager
    async def _guard_operation(self) -> AsyncIterator[None]:
        """After any failure or cancellation, reject all operations until `reset`."""
        async with self._lock:
            if self._has_failed:
                raise CommitFailedError("An earlier send or commit failed; reset the producer.")
            self._has_failed = True
            try:
                yield
            except BrokerError as error:
                if error.code in FENCING_CODES:
                    raise CommitFailedError(str(error)) from error
                raise
            self._has_failed = False

    async def _add_to_transaction(
        self, add: Callable[[Transaction], Awaitable[None]]
    ) -> Transaction | None:
        """Call `add` with the open transaction, or a new one. Return None without transactions."""
        coordinator = self._coordinator
        if coordinator is None:
            return None
        if self._transaction:
            await add(self._transaction)
            return self._transaction
        # A delayed request of the last transaction must not end this one, or set its offsets.
        if not any(c and c.has_unanswered_request for c in (coordinator, self._group)):
            try:
                return await self._begin_transaction(coordinator, add)
            except BrokerError as error:
                # While it was idle, the id expired or a `MarkerMonitor` fenced it.
                if error.code not in FENCING_CODES:
                    raise
        await self._start_new_epoch()
        return await self._begin_transaction(coordinator, add)

    async def _begin_transaction(
        self, coordinator: Coordinator, add: Callable[[Transaction], Awaitable[None]]
    ) -> Transaction:
        self._transaction = Transaction(coordinator, self._sender.producer_id, self._sender.epoch)
        await add(self._transaction)
        return self._transaction

    def _close_transaction(self, transaction: Transaction) -> None:
        self._transaction = None
        self._unconfirmed = MarkerTargets(
            transaction.leader_epochs, self._group, transaction.offset_partitions
        )

    async def _confirm_markers(self, transaction: Transaction) -> None:
        """The coordinator responds to EndTxn before it writes the markers."""
        repair = self._marker_repair
        if await repair.describe_transaction() and (
            await repair.has_leader_changed(transaction.leader_epochs)
            or await groups.find_pending_offsets(self._group, transaction.offset_partitions)
        ):
            await self._start_new_epoch()
        self._unconfirmed = None

    async def _start_new_epoch(self) -> None:
        """End the last transaction on all of its partitions, then bump the producer epoch."""
        if transaction := self._transaction:
            try:
                if transaction.is_committing:
                    await transaction.commit()
            except BrokerError as error:
                if error.code not in FENCING_CODES:
                    raise
            self._close_transaction(transaction)
        if self._unconfirmed:
            await self._marker_repair.complete_last_transaction(self._unconfirmed)
        self._unconfirmed = None
        await self._init_producer_id()

    async def _init_producer_id(self) -> None:
        coordinator = self._coordinator
        transactional_id = coordinator.key if coordinator else None
        request = apis.INIT_PRODUCER_ID(
            transactional_id=transactional_id,
            timeout_ms=self._cluster.settings.transaction_timeout_ms,
        )

        async def send_to_any_broker() -> Any:
            response = await self._cluster.send_to_any_broker(request)
            check_error_code(response.error, "get a producer id")
            return response

        if coordinator:
            action = f"start transactions as {transactional_id!r}"
            response = await coordinator.send_request(action, request)
            coordinator.has_unanswered_request = False
            if self._group:
                self._group.has_unanswered_request = False
        else:
            response = await self._cluster.retry("get a producer id", send_to_any_broker)
        self._sender = BatchSender(
            self._cluster, transactional_id, response.producer_id, response.epoch
        )

    async def _commit_offsets(
        self,
        group: Coordinator,
        offsets: Mapping[TopicPartition, OffsetAndMetadata],
        generation: Generation,
    ) -> None:
        topics = group_by_topic(
            (partition, offset, leader_epoch, metadata)
            for partition, (offset, metadata, leader_epoch) in sorted(offsets.items())
        )
        member_fields = get_member_fields(generation)
        if transaction := await self._add_to_transaction(lambda t: t.add_group(group.key)):
            transaction.offset_partitions = offsets
            request = apis.TXN_OFFSET_COMMIT(**transaction.fields, **member_fields, topics=topics)
        else:
            request = apis.OFFSET_COMMIT(**member_fields, topics=topics)
        await group.send_partition_request(f"commit the offsets of group {group.key!r}", request)


async def _check_generation(group: Coordinator, generation: Generation) -> None:
    """Validate `generation` with a heartbeat, for a commit that has no offsets to carry it."""
    action = f"commit for group {group.key!r}"

    def parse_response(response: Any) -> None:
        if response.error != ErrorCode.REBALANCE_IN_PROGRESS:
            check_error_code(response.error, action)

    request = apis.HEARTBEAT(**get_member_fields(generation))
    await group.send_request(action, request, parse_response)

"""Repairs the transaction markers that a broker lost for one transactional id.

Kafka 4.3 and 4.4 drop the marker of a partition that has no leader when a transaction ends
(KAFKA-20734). The records then block read_committed readers until the producer's next marker on
that partition, which applies its own outcome to them. The repair writes markers of the same
producer id to the blocked partitions, with the original outcome. Three rules make it safe from any
process, and after a crash at any step:

1. The owner of an id starts no transaction until the markers of the last one are confirmed, so
   only the last outcome that the coordinator reports can be affected.
2. A repair first fences the owner with InitProducerId. That erases the outcome, so the same request
   stores it in the last digit of the transaction timeout. No records are written in that epoch.
3. Commit markers are sent directly to the partition leaders, so an interrupted repair leaves no
   transaction that the coordinator would abort. Abort markers come from an empty transaction. So do
   commit markers if the cluster denies WriteTxnMarkers, which is why the timeout is long.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from pystreams.errors import AccessError, MissingTopicError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import admin, apis, groups
from pystreams.transport.kafka.cluster import Cluster, build_metadata_request, get_existing_topics
from pystreams.transport.kafka.coordinator import Coordinator
from pystreams.transport.kafka.error_codes import (
    FENCING_CODES,
    BrokerError,
    ErrorCode,
    RetriableError,
    UnsupportedApiError,
    check_error_code,
)
from pystreams.transport.kafka.marker_writer import write_commit_markers
from pystreams.transport.kafka.offsets import list_offsets
from pystreams.transport.kafka.transaction import Transaction
from pystreams.transport.kafka.wire import iter_partitions
from pystreams.transport.protocol import NO_LEADER_EPOCH

log = logging.getLogger(__name__)

REPAIR_TIMEOUT_MS = 600_000  # below the default transaction.max.timeout.ms of 15 minutes
# InitProducerId aborts an ongoing transaction, whatever epoch it expects. The repair of a commit
# waits for this long, until the requests of processes that started the same repair have arrived.
FENCING_DELAY_SECONDS = 1.0
BLOCKED_SECONDS = 1.0  # an ordinary transaction ends sooner
_POLL_INTERVAL_SECONDS = 0.05
_ACTION = "confirm the markers of the last transaction"


class TransactionOutcome(IntEnum):
    """The value is the last digit of a repair's timeout_ms. Other timeouts end in 0."""

    COMMIT = 1
    ABORT = 2


_OUTCOMES = {"CompleteCommit": TransactionOutcome.COMMIT, "CompleteAbort": TransactionOutcome.ABORT}


class TransactionDescription(NamedTuple):
    producer_id: int
    epoch: int
    started_at: int
    outcome: TransactionOutcome | None  # None if it is open, or the epoch has had no transaction
    is_open: bool  # False for a repair
    is_repair: bool


class MarkerTargets(NamedTuple):
    partitions: Collection[TopicPartition]  # written to
    group: Coordinator | None
    offset_partitions: Collection[TopicPartition]  # whose offsets are committed to `group`

    def __bool__(self) -> bool:
        return bool(self.partitions or self.offset_partitions)


async def find_blocked(
    cluster: Cluster, targets: MarkerTargets
) -> tuple[dict[TopicPartition, int], Collection[TopicPartition]]:
    """Find the targets where a transaction that is open now stays open for `BLOCKED_SECONDS`.

    Return the last stable offsets of those partitions, and the partitions with pending offsets.
    """
    existing = await admin.describe_topics(cluster, {p.topic for p in targets.partitions})
    ends = await list_offsets(
        cluster, [p for p in targets.partitions if p.topic in existing], "end"
    )
    blocked, pending = ends, targets.offset_partitions
    deadline = time.monotonic() + BLOCKED_SECONDS
    while True:
        stable = await list_offsets(cluster, blocked, "stable")
        blocked = {p: offset for p, offset in stable.items() if offset < ends[p]}
        pending = await groups.find_pending_offsets(targets.group, pending)
        if not (blocked or pending) or time.monotonic() > deadline:
            return blocked, pending
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


class MarkerRepair:
    """Reads leaders from the coordinator's broker, whose metadata decides if a marker is sent."""

    def __init__(self, cluster: Cluster, coordinator: Coordinator) -> None:
        self._cluster = cluster
        self._coordinator = coordinator
        self._known_epochs: dict[TopicPartition, int] = {}
        self._is_supported = True

    async def get_earlier_leader_epochs(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Return leader epochs from any time before now."""
        await self._fetch_leader_epochs({p for p in partitions if p not in self._known_epochs})
        return {partition: self._known_epochs.get(partition, -1) for partition in partitions}

    def get_latest_leader_epoch(self, partition: TopicPartition) -> int:
        """Each commit refreshes it, unless the broker has no DescribeTransactions."""
        epochs = self._known_epochs if self._is_supported else {}
        return epochs.get(partition, NO_LEADER_EPOCH)

    async def has_leader_changed(self, earlier_epochs: Mapping[TopicPartition, int]) -> bool:
        """A partition cannot lose its leader and keep its leader epoch."""
        epochs = await self._fetch_leader_epochs(earlier_epochs)
        return not epochs.items() <= earlier_epochs.items()

    async def describe_transaction(self) -> TransactionDescription | None:
        """Wait while the coordinator writes markers. Return None if it does not know the id, or
        has no DescribeTransactions, which all affected brokers have."""

        def parse_response(response: Any) -> TransactionDescription | None:
            (row,) = response.transactions
            if row.error == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND:
                return None
            check_error_code(row.error, f"describe transactional id {self._coordinator.key!r}")
            if row.state.startswith("Prepare"):
                raise RetriableError("markers are pending", ErrorCode.CONCURRENT_TRANSACTIONS)
            digit = row.timeout_ms % 10
            is_repair = digit in TransactionOutcome
            outcome = TransactionOutcome(digit) if is_repair else _OUTCOMES.get(row.state)
            if outcome == TransactionOutcome.COMMIT and row.state == "CompleteAbort":
                log.error(
                    "The broker aborted the marker repair of transactional_id=%s. Records of its "
                    "last committed transaction may be lost.",
                    row.id,
                )
            is_open = row.state == "Ongoing" and not is_repair
            return TransactionDescription(
                row.producer_id, row.epoch, row.started_at, outcome, is_open, is_repair
            )

        request = apis.DESCRIBE_TRANSACTIONS(ids=[self._coordinator.key])
        description: TransactionDescription | None = None
        if self._is_supported:
            try:
                description = await self._coordinator.send_request(_ACTION, request, parse_response)
            except UnsupportedApiError:
                self._is_supported = False
        return description

    async def complete_last_transaction(self, targets: MarkerTargets) -> None:
        """Abort the transaction if it is open, and return when `targets` have its markers.

        Only the owner of the id may call this.
        """
        backoff = self._cluster.create_backoff(_ACTION)
        while (description := await self.describe_transaction()) and description.is_open:
            await self._fence_owner(description, TransactionOutcome.ABORT)
            await backoff.sleep(RetriableError("the transaction is still open"))
        if description is None or description.outcome is None:
            return
        blocked, pending = await find_blocked(self._cluster, targets)
        while blocked or pending:
            await self.repeat_outcome(MarkerTargets(blocked, targets.group, pending))
            # Partitions can stay blocked by other applications; the group's offsets cannot.
            blocked, pending = await find_blocked(
                self._cluster, MarkerTargets((), targets.group, pending)
            )
            if pending:
                await backoff.sleep(RetriableError("the group has pending offsets"))

    async def repeat_outcome(self, targets: MarkerTargets) -> None:
        """Write the markers of the last transaction to `targets` again.

        This has no effect on the transactions of other ids, nor if the owner has started another.
        """

        async def attempt() -> None:
            description = await self.describe_transaction()
            if description is None or description.outcome is None:
                return
            if not description.is_repair:
                await self._fence_owner(description, description.outcome)
                raise RetriableError("the producer epoch has changed")
            is_commit = description.outcome == TransactionOutcome.COMMIT
            try:
                if not (is_commit and await self._write_commit_markers(description, targets)):
                    await self._run_empty_transaction(description, targets)
            except BrokerError as error:
                if error.code in FENCING_CODES:
                    raise RetriableError("the producer epoch has changed") from error
                raise
            log.info(
                "Repeated the last %s marker of transactional_id=%s on %d blocked partitions.",
                "commit" if is_commit else "abort",
                self._coordinator.key,
                len(targets.partitions) + bool(targets.offset_partitions),
            )

        await self._cluster.retry(_ACTION, attempt)

    async def _fence_owner(
        self, description: TransactionDescription, outcome: TransactionOutcome
    ) -> None:
        """Make one attempt: the id must be described again before another."""
        fallback_ms = self._cluster.settings.transaction_timeout_ms - 10
        for timeout_ms in (REPAIR_TIMEOUT_MS, fallback_ms):
            request = apis.BUMP_PRODUCER_EPOCH(
                transactional_id=self._coordinator.key,
                timeout_ms=timeout_ms + outcome,
                producer_id=description.producer_id,
                epoch=description.epoch,
            )
            with suppress(RetriableError):
                code = await self._coordinator.send_request_once(
                    _ACTION, request, lambda response: response.error
                )
                if code == ErrorCode.INVALID_TRANSACTION_TIMEOUT and timeout_ms != fallback_ms:
                    continue
                if code not in FENCING_CODES:
                    check_error_code(code, f"fence transactional id {self._coordinator.key!r}")
            return

    async def _write_commit_markers(
        self, description: TransactionDescription, targets: MarkerTargets
    ) -> bool:
        """Return False if the cluster does not let this client write markers."""
        transactional_id = self._coordinator.key
        partitions = await self._fetch_leader_epochs(targets.partitions)
        producer = description.producer_id, description.epoch
        group = targets.group.key if targets.group else None
        try:
            await write_commit_markers(self._cluster, transactional_id, producer, partitions, group)
        except (AccessError, MissingTopicError, UnsupportedApiError) as error:
            log.warning(
                "Repeating the last commit of transactional_id=%s in a transaction, which the "
                "broker aborts if no worker completes it within %d s. %s",
                transactional_id,
                REPAIR_TIMEOUT_MS // 1000,
                error,
            )
            return False
        return True

    async def _run_empty_transaction(
        self, description: TransactionDescription, targets: MarkerTargets
    ) -> None:
        is_commit = description.outcome == TransactionOutcome.COMMIT
        if is_commit:
            await asyncio.sleep(FENCING_DELAY_SECONDS)
        epochs = await self._fetch_leader_epochs(targets.partitions)
        transaction = Transaction(self._coordinator, description.producer_id, description.epoch)
        for topic in {partition.topic for partition in epochs}:
            with suppress(AccessError, MissingTopicError):  # it cannot hold this id's records
                await transaction.add_partitions([p for p in epochs if p.topic == topic])
        if targets.group:
            await transaction.add_group(targets.group.key)
        if transaction.is_empty:
            return
        await (transaction.commit() if is_commit else transaction.abort())
        await self.describe_transaction()
        if await self.has_leader_changed(epochs):
            raise RetriableError("partition leaders keep changing")

    async def _fetch_leader_epochs(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Wait until all `partitions` have leaders. Deleted partitions are omitted."""
        if not partitions:
            return {}

        def parse_response(response: Any) -> dict[TopicPartition, int]:
            get_existing_topics(response)  # raises any error except that of a missing topic
            rows = {p: row for p, row in iter_partitions(response) if p in partitions}
            for partition, row in rows.items():
                if row.leader < 0:
                    code = ErrorCode.LEADER_NOT_AVAILABLE
                    raise RetriableError(f"{partition} has no leader", code)
            return {partition: row.leader_epoch for partition, row in rows.items()}

        request = build_metadata_request({partition.topic for partition in partitions})
        epochs: dict[TopicPartition, int] = await self._coordinator.send_request(
            _ACTION, request, parse_response
        )
        self._known_epochs |= epochs
        return epochs

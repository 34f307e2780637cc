"""Finds and repairs the markers that a broker lost for an application's dead workers."""

import asyncio
import logging
from collections.abc import Callable, Collection

from pystreams.errors import StreamsError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import admin, apis
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.coordinator import GROUP, TRANSACTION, Coordinator
from pystreams.transport.kafka.error_codes import UnsupportedApiError, check_error_code
from pystreams.transport.kafka.marker_repair import MarkerRepair, MarkerTargets, find_blocked
from pystreams.transport.kafka.retries import gather_all
from pystreams.transport.protocol import TransactionScope

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 5.0
_CHECK_INTERVAL_SECONDS_PER_PARTITION = 0.01


class MarkerMonitor:
    """Watches the last stable offsets of the application's outputs, and its group's offsets.

    Finding the producer that blocks a partition needs the Read ACL, which outputs may lack. The
    monitor therefore repeats the last outcome of every idle id, which is harmless for the others:
    a live owner only gets a new epoch.
    """

    def __init__(
        self, cluster: Cluster, own_id: str, get_scope: Callable[[], TransactionScope]
    ) -> None:
        self._cluster = cluster
        self._own_id = own_id
        self._get_scope = get_scope
        self._group = Coordinator(cluster, GROUP, get_scope().group)
        # Last stable offsets at which a repair has run. What still blocks there is not ours.
        self._repaired_offsets: dict[TopicPartition, int] = {}

    async def get_targets(self) -> MarkerTargets:
        scope = self._get_scope()
        outputs = await self._list_partitions(scope.output_topics)
        return MarkerTargets(outputs, self._group, await self._list_partitions(scope.input_topics))

    async def run(self) -> None:
        while True:
            partition_count = 0
            try:
                targets = await self.get_targets()
                partition_count = len(targets.partitions)
                await self._check_targets(targets)
            except UnsupportedApiError:
                return  # all affected brokers have ListTransactions
            except StreamsError as error:
                log.warning("The check for lost transaction markers will be retried: %s", error)
            interval = partition_count * _CHECK_INTERVAL_SECONDS_PER_PARTITION
            await asyncio.sleep(max(CHECK_INTERVAL_SECONDS, interval))

    async def _check_targets(self, targets: MarkerTargets) -> None:
        cluster = self._cluster
        first_offsets, pending = await find_blocked(cluster, targets)
        first_offsets = dict(first_offsets.items() - self._repaired_offsets.items())
        if not (first_offsets or pending):
            return
        repairs = {
            id: MarkerRepair(cluster, Coordinator(cluster, TRANSACTION, id))
            for id in await cluster.retry("list transactions", self._list_transactional_ids)
        }
        before = {id: await repair.describe_transaction() for id, repair in repairs.items()}
        offsets, pending = await find_blocked(
            cluster, MarkerTargets(first_offsets, self._group, pending)
        )
        blocked = dict(offsets.items() & first_offsets.items())
        if not (blocked or pending):
            return

        idle_repairs = []
        for id, repair in repairs.items():
            earlier, current = before[id], await repair.describe_transaction()
            # An owner that has started another transaction has confirmed the earlier markers.
            if (
                earlier
                and current
                and (current.is_repair or current.started_at == earlier.started_at)
            ):
                if current.is_open:
                    return  # probably the cause; its owner or its timeout will end it
                if current.outcome and id != self._own_id:
                    idle_repairs.append(repair)
        targets = MarkerTargets(blocked, self._group, pending)
        await gather_all(*(repair.repeat_outcome(targets) for repair in idle_repairs))
        self._repaired_offsets |= blocked

    async def _list_partitions(self, topics: Collection[str] | None) -> list[TopicPartition]:
        return [
            TopicPartition(name, index)
            for name, info in (await admin.describe_topics(self._cluster, topics)).items()
            for index in range(info.partitions)
        ]

    async def _list_transactional_ids(self) -> set[str]:
        await self._cluster.fetch_metadata([])
        pattern, ids = self._get_scope().transactional_id_pattern, set[str]()
        request = apis.LIST_TRANSACTIONS(states=[], producer_ids=[])
        for address in list(self._cluster.brokers.values()):
            response = await self._cluster.pool.send_request(address, request)
            check_error_code(response.error, "list transactions")
            ids.update(row.id for row in response.transactions if pattern.fullmatch(row.id))
        return ids

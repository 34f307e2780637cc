"""One open transaction, and its requests to the transaction coordinator."""

import time
from collections.abc import Collection

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.coordinator import Coordinator
from pystreams.transport.kafka.wire import group_indexes_by_topic


class Transaction:
    def __init__(self, coordinator: Coordinator, producer_id: int, epoch: int) -> None:
        self.fields = {
            "transactional_id": coordinator.key,
            "producer_id": producer_id,
            "epoch": epoch,
        }
        self.leader_epochs: dict[TopicPartition, int] = {}  # from before any record was sent
        self.offset_partitions: Collection[TopicPartition] = ()  # sent, possibly unacknowledged
        self.is_committing = False
        self.started_at = time.monotonic()
        self._coordinator = coordinator
        self._partitions: set[TopicPartition] = set()
        self._groups: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not (self._partitions or self._groups)

    async def add_partitions(self, partitions: Collection[TopicPartition]) -> None:
        if new := set(partitions) - self._partitions:
            request = apis.ADD_PARTITIONS_TO_TXN(**self.fields, topics=group_indexes_by_topic(new))
            await self._coordinator.send_partition_request("write in a transaction", request)
            self._partitions |= new

    async def add_group(self, group: str) -> None:
        if group not in self._groups:
            request = apis.ADD_OFFSETS_TO_TXN(**self.fields, group=group)
            await self._coordinator.send_request(f"add group {group!r} to the transaction", request)
            self._groups.add(group)

    async def commit(self) -> None:
        self.is_committing = True
        request = apis.END_TXN(**self.fields, commit=True)
        await self._coordinator.send_request("commit the transaction", request)

    async def abort(self) -> None:
        request = apis.END_TXN(**self.fields, commit=False)
        await self._coordinator.send_request("abort the transaction", request)

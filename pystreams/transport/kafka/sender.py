"""Idempotent delivery of batches, with one producer id and epoch."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from aiokafka.protocol.types import Int32

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.accumulator import Batch
from pystreams.transport.kafka.cluster import Cluster, Leader
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError, check_error_code
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import Request, group_by_topic, iter_partitions

REQUEST_BYTES = 8 << 20
_ACKS_ALL = -1

type BatchQueues = dict[TopicPartition, deque[Batch]]


class BatchSender:
    """A partition has one batch in flight, so a retry can neither reorder nor leave a gap.

    After a failed delivery the sequence numbers are unknown, and a new epoch is required.
    """

    def __init__(
        self, cluster: Cluster, transactional_id: str | None, producer_id: int, epoch: int
    ) -> None:
        self.producer_id = producer_id
        self.epoch = epoch
        self.sequences: dict[TopicPartition, int] = {}
        self.is_throttled = False  # during the latest `send_batches`
        self._transactional_id = transactional_id
        self._cluster = cluster

    async def send_batches(
        self, queues: BatchQueues, ends: dict[TopicPartition, int], send_by: float
    ) -> None:
        """Drain `queues`, and store in `ends` the offset after each partition's last record.

        Throttling delays no request beyond the monotonic time `send_by`.
        """

        async def send_to_broker(address: Address, leaders: dict[TopicPartition, Leader]) -> None:
            while batches := dict(_select_batches(queues, leaders)):
                await self._send_request(address, batches, queues, ends, send_by)

        self.is_throttled = False
        await self._cluster.run_on_leaders("write records", queues, send_to_broker)

    async def _send_request(
        self,
        address: Address,
        batches: Mapping[TopicPartition, Batch],
        queues: BatchQueues,
        ends: dict[TopicPartition, int],
        send_by: float,
    ) -> None:
        request = self._build_request(batches)
        response = await self._cluster.pool.send_request(address, request, send_by=send_by)
        self.is_throttled |= response.throttle_ms > 0
        retriable_error = None
        for partition, row in iter_partitions(response):
            queue = queues[partition]
            if row.error in (ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.RECORD_LIST_TOO_LARGE):
                queue.extendleft(reversed(queue.popleft().split(partition)))
                continue
            if row.error:
                try:
                    check_error_code(row.error, f"write to {partition}", _get_error_message(row))
                except RetriableError as error:
                    retriable_error = RetriableError(f"{partition}: {error}", error.code)
                    continue
            record_count = queue.popleft().record_count
            self.sequences[partition] = (self.sequences.get(partition, 0) + record_count) % 2**31
            ends[partition] = row.offset + record_count
            if not queue:
                del queues[partition]
        if retriable_error:
            raise retriable_error

    def _build_request(self, batches: Mapping[TopicPartition, Batch]) -> Request:
        is_transactional = self._transactional_id is not None
        for partition, batch in batches.items():
            sequence = self.sequences.get(partition, 0)
            batch.set_producer_state(self.producer_id, self.epoch, sequence, is_transactional)
        start = apis.PRODUCE(
            transactional_id=self._transactional_id,
            acks=_ACKS_ALL,
            timeout_ms=self._cluster.settings.broker_timeout_ms,
        )
        # A schema would copy the batches once for each level of nesting.
        topics = group_by_topic((partition, batch.data) for partition, batch in batches.items())
        parts = [*start.body, Int32.encode(len(topics))]
        for topic, entries in topics:
            parts += apis.Text.encode(topic), Int32.encode(len(entries))
            for index, data in entries:
                parts += Int32.encode(index), Int32.encode(len(data)), data
        return Request(apis.PRODUCE, parts)


def _select_batches(
    queues: BatchQueues, leaders: Mapping[TopicPartition, Leader]
) -> Iterator[tuple[TopicPartition, Batch]]:
    size = 0
    for partition in leaders:
        if partition in queues and size < REQUEST_BYTES:
            size += len(queues[partition][0].data)
            yield partition, queues[partition][0]


def _get_error_message(row: Any) -> str | None:
    """Responses have error messages from version 8."""
    record_errors = getattr(row, "record_errors", None)
    return record_errors[0].message if record_errors else getattr(row, "message", None)

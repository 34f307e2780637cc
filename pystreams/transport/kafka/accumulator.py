"""Accumulates records directly in wire-format batches."""

import struct
from collections.abc import Mapping, Sequence
from itertools import count, repeat, takewhile
from typing import Any, NamedTuple

from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from google_crc32c import value as crc32c

from pystreams.errors import RecordTooLargeError
from pystreams.record import Outgoing, TopicPartition

BATCH_BYTES = 512 << 10
# Brokers close the connection on a request above socket.request.max.bytes (100 MiB).
_MAX_BATCH_BYTES = 90 << 20
_MAX_RUN = 1024

# Byte offsets in the batch header. The CRC covers everything from the attributes onward.
_CRC_OFFSET, _ATTRIBUTES_OFFSET, _PRODUCER_ID_OFFSET = 17, 21, 43
_TRANSACTIONAL = 0x10


class Batch(NamedTuple):
    data: bytearray
    record_count: int

    def set_producer_state(
        self, producer_id: int, epoch: int, sequence: int, transactional: bool
    ) -> None:
        data = self.data
        data[_ATTRIBUTES_OFFSET + 1] &= ~_TRANSACTIONAL
        data[_ATTRIBUTES_OFFSET + 1] |= _TRANSACTIONAL if transactional else 0
        struct.pack_into(">qhi", data, _PRODUCER_ID_OFFSET, producer_id, epoch, sequence)
        struct.pack_into(">I", data, _CRC_OFFSET, compute_checksum(memoryview(data)))

    def split(self, partition: TopicPartition) -> list[Batch]:
        """Split a batch that the broker rejected as too large."""
        if self.record_count == 1:
            raise create_too_large_error(partition, self)
        decoded = DefaultRecordBatch(bytes(self.data))
        limits = {partition.topic: {"max.message.bytes": str(len(self.data) // 2)}}
        accumulator = KafkaRecordAccumulator(decoded.compression_type, limits)
        accumulator.add([(partition, r.timestamp, r.key, r.value, r.headers) for r in decoded])
        return accumulator.close_batches()[partition]


class _OpenBatch:
    __slots__ = ("builder", "count")

    def __init__(self, codec: int, size: int) -> None:
        self.builder: Any = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, size)
        self.count = 0


class KafkaRecordAccumulator:
    def __init__(self, codec: int, topic_configs: Mapping[str, Mapping[str, str]]) -> None:
        self._codec = codec
        self._topic_configs = topic_configs
        self._open_batches: dict[TopicPartition, _OpenBatch] = {}
        self._batches: dict[TopicPartition, list[Batch]] = {}
        self._finished_bytes = 0

    def add(self, records: Sequence[Outgoing]) -> None:
        open_batches = self._open_batches
        for partition, timestamp, key, value, headers in records:
            try:
                open_batch = open_batches[partition]
            except KeyError:
                self._open_batch((partition, timestamp, key, value, headers))
                continue
            if open_batch.builder.append(open_batch.count, timestamp, key, value, headers) is None:
                self._close_batch(partition)
                self._open_batch((partition, timestamp, key, value, headers))
            else:
                open_batch.count += 1

    def add_entries(
        self, partition: TopicPartition, timestamp: int, entries: Mapping[bytes, bytes | None]
    ) -> None:
        keys, values, index = list(entries), list(entries.values()), 0
        while index < len(keys):
            self.add([(partition, timestamp, keys[index], values[index], [])])
            batch, index = self._open_batches[partition], index + 1
            columns = keys[index : index + _MAX_RUN], values[index : index + _MAX_RUN]
            results = map(
                batch.builder.append, count(batch.count), repeat(timestamp), *columns, repeat([])
            )
            appended_count = len(list(takewhile(bool, results)))  # None: the batch is full
            batch.count += appended_count
            index += appended_count

    @property
    def size(self) -> int:
        open_bytes: int = sum(
            [open_batch.builder.size() for open_batch in list(self._open_batches.values())]
        )
        return self._finished_bytes + open_bytes

    def close_batches(self) -> dict[TopicPartition, list[Batch]]:
        """Close the open batches, and return all batches by partition."""
        for partition in list(self._open_batches):
            self._close_batch(partition)
        return self._batches

    def _open_batch(self, record: Outgoing) -> None:
        partition, timestamp, *rest = record
        limit = int(self._topic_configs.get(partition.topic, {}).get("max.message.bytes", 1 << 20))
        # Producer-side or broker-side compression can enlarge a batch.
        size = min(BATCH_BYTES, limit * 3 // 4)
        # The builder interprets a first timestamp of -1 as an empty batch.
        open_batch = _OpenBatch(self._codec, 0 if timestamp == -1 else size)
        open_batch.builder.append(0, timestamp, *rest)  # the first record is accepted at any size
        open_batch.count = 1
        self._open_batches[partition] = open_batch

    def _close_batch(self, partition: TopicPartition) -> None:
        open_batch = self._open_batches.pop(partition)
        self._finished_bytes += open_batch.builder.size()
        self._batches.setdefault(partition, []).append(
            Batch(open_batch.builder.build(), open_batch.count)
        )


def compute_checksum(batch: memoryview) -> int:
    """Compute CRC-32C with the CPU instruction, which aiokafka does not use."""
    return int(crc32c(batch[_ATTRIBUTES_OFFSET:]))


def check_batch_size(partition: TopicPartition, batch: Batch) -> None:
    if len(batch.data) > _MAX_BATCH_BYTES:
        raise create_too_large_error(partition, batch)


def create_too_large_error(partition: TopicPartition, batch: Batch) -> RecordTooLargeError:
    return RecordTooLargeError(
        f"A record that takes {len(batch.data):,} bytes is too large for {partition}. "
        "Write smaller records, or raise the topic's max.message.bytes."
    )

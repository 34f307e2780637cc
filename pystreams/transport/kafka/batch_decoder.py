"""Decodes the record batches of a fetch response into committed records."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from typing import Any, NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from pystreams.errors import UnreadableBatchError
from pystreams.record import TopicPartition
from pystreams.transport.kafka.accumulator import compute_checksum
from pystreams.transport.kafka.compression import SizeLimitError, decompress
from pystreams.transport.protocol import FetchedRecords, RawRecord

_ABORT_MARKER_TYPE = b"\0\0"  # the end of a marker's key
# At byte 8 of a batch: the size of the batch from byte 12 on, and the leader epoch.
_LENGTH_AND_EPOCH = struct.Struct(">ii")
_LENGTH_OFFSET, _LOG_OVERHEAD = 8, 12
_CODEC_OFFSET, _CODEC_MASK, _HEADER_BYTES = 22, 0x07, 61
_SKIP_REMEDY = "To skip its records, move the group's offset past the batch."


class DecodedBatches(NamedTuple):
    records: FetchedRecords
    epoch_ends: dict[int, int]  # by leader epoch, the offset after its last batch


def decode_batches(
    partition: TopicPartition,
    offset: int,
    data: bytes,
    aborted: Iterable[tuple[int, int]],
    max_batch_bytes: int,
) -> DecodedBatches:
    """Parse the batch headers. Records are decompressed and decoded when they are iterated.

    `aborted` holds the producer id and first offset of each aborted transaction in `data`.
    `max_batch_bytes` limits the decompressed size of a compressed batch.
    """
    upcoming = sorted(((first, producer) for producer, first in aborted), reverse=True)
    aborting: set[int] = set()
    committed: deque[tuple[Any, memoryview]] = deque()
    epoch_ends = {}
    position, rest = offset, memoryview(data)
    try:
        batch: Any
        for batch in iter(MemoryRecords(data).next_batch, None):
            if not isinstance(batch, DefaultRecordBatch):
                raise CorruptRecordException("its format is older than Kafka 0.11")
            length, leader_epoch = _LENGTH_AND_EPOCH.unpack_from(rest, _LENGTH_OFFSET)
            raw, rest = rest[: _LOG_OVERHEAD + length], rest[_LOG_OVERHEAD + length :]
            if batch.crc != compute_checksum(raw):
                raise CorruptRecordException("its checksum is wrong")
            epoch_ends[leader_epoch] = position = max(position, batch.next_offset)
            if not batch.is_transactional:
                if not batch.is_control_batch:
                    committed.append((batch, raw))
                continue
            while upcoming and upcoming[-1][0] < batch.next_offset:
                aborting.add(upcoming.pop()[1])
            if batch.is_control_batch:
                # Compaction can leave a control batch without a marker.
                if batch.producer_id in aborting and any(
                    marker.key[2:4] == _ABORT_MARKER_TYPE for marker in batch
                ):
                    aborting.remove(batch.producer_id)
            elif batch.producer_id not in aborting:
                committed.append((batch, raw))
    except CorruptRecordException as error:
        if position == offset:  # otherwise return the valid batches; the next fetch raises
            raise _create_error(partition, offset, error.args[0]) from None
    records = _iter_records(partition, offset, committed, max_batch_bytes)
    return DecodedBatches(FetchedRecords(records, position), epoch_ends)


def _iter_records(
    partition: TopicPartition,
    offset: int,
    batches: deque[tuple[Any, memoryview]],
    max_batch_bytes: int,
) -> Iterator[RawRecord]:
    while batches:
        batch, raw = batches.popleft()  # only one batch is held decompressed
        try:
            if batch.compression_type:
                batch = _decompress_batch(raw, max_batch_bytes)
            if batch.base_offset < offset:
                yield from dropwhile(lambda record: record.offset < offset, batch)
            else:
                yield from batch
        except SizeLimitError:
            reason = f"it decompresses to more than max_batch_bytes={max_batch_bytes}"
            remedy = "Increase max_batch_bytes to read it."
            raise _create_error(partition, batch.base_offset, reason, remedy) from None
        except UnicodeDecodeError:
            raise _create_error(
                partition, batch.base_offset, "a header name is not UTF-8"
            ) from None
        except Exception as error:
            raise _create_error(partition, batch.base_offset, "it does not decode") from error


def _decompress_batch(raw: memoryview, max_bytes: int) -> Any:
    """Return the equivalent uncompressed batch. aiokafka's own decompression has no limit."""
    header = bytearray(raw[:_HEADER_BYTES])
    parts = decompress(header[_CODEC_OFFSET] & _CODEC_MASK, raw[_HEADER_BYTES:], max_bytes)
    header[_CODEC_OFFSET] &= ~_CODEC_MASK
    return DefaultRecordBatch(b"".join((header, *parts)))


def _create_error(
    partition: TopicPartition, offset: int, reason: str, remedy: str = _SKIP_REMEDY
) -> UnreadableBatchError:
    return UnreadableBatchError(
        f"Cannot read the record batch at offset {offset} of {partition}: {reason}. {remedy}",
        topic=partition.topic,
        partition=partition.partition,
        offset=offset,
    )

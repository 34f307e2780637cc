"""A temporary topic with every record that a migration or a state change will write.

It is complete before the first of them is applied, so a crash never leaves a conversion to be
continued from a mixture of formats: the next attempt applies the log again.
"""

import uuid
from collections.abc import Iterable, Iterator

import msgspec

from pystreams.errors import UpgradeError
from pystreams.record import Headers, Outgoing, TopicPartition
from pystreams.runtime.topics.manifest import RedoLogRange
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.runtime.topics.redo_log_topic import define_redo_log_topic
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import RESET_HINT

MAX_BATCH_BYTES = 4 << 20
MAX_BATCH_RECORDS = 16_384

# A record's key is: attempt, topic, partition, timestamp, key, headers. Its value is the value.
_encode_envelope = msgspec.msgpack.Encoder().encode
_decode_envelope = msgspec.msgpack.Decoder(tuple[str, str, int, int, bytes | None, Headers]).decode


def batch_records(records: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record[2] or b"") + len(record[3] or b"")
        if size >= MAX_BATCH_BYTES or len(batch) >= MAX_BATCH_RECORDS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class RedoLog:
    """Its methods block. Other attempts, even a zombie's, may write to the topic as well."""

    def __init__(self, worker: WorkerContext, topic: str) -> None:
        self._worker, self._transport = worker, worker.transport
        self.topic, self._partition = topic, TopicPartition(topic, 0)
        self.written = RedoLogRange(uuid.uuid4().hex[:8])

    def append(self, records: Iterable[Outgoing]) -> Iterator[None]:
        """Yield after each batch."""
        transport, partition, written = self._transport, self._partition, self.written
        for batch in batch_records(records):
            if not written.record_count:
                self._create_topic()
            now, accumulator = self._worker.wall_clock(), transport.create_accumulator()
            accumulator.add(
                [
                    (partition, now, _encode_envelope((written.attempt, *to, time, k, h)), v, [])
                    for to, time, k, v, h in batch
                ]
            )
            written.end = transport.run(self._producer.send(accumulator))[partition]
            written.record_count += len(batch)
            yield

    def read(self, written: RedoLogRange) -> Iterator[Outgoing]:
        transport, partition, count = self._transport, self._partition, 0
        if written.record_count and transport.run(transport.describe_topics([partition.topic])):
            for record in scan_partition(transport, partition, written.start, written.end):
                attempt, topic, number, timestamp, key, headers = _decode_envelope(
                    record.key or b""
                )
                if attempt == written.attempt:
                    count += 1
                    yield TopicPartition(topic, number), timestamp, key, record.value, headers
        if count != written.record_count:
            raise UpgradeError(
                f"topic {partition.topic!r} has {count:,} of the {written.record_count:,} records "
                f"of an unfinished migration: it was deleted or truncated. {RESET_HINT}"
            )

    def _create_topic(self) -> None:
        transport, partition = self._transport, self._partition
        topic = define_redo_log_topic(self.topic, self._worker.topics.configs.values())
        transport.run(transport.create_topics([topic]))
        transport.run(transport.describe_topic_configs([topic.name]))  # for the size of batches
        self.written.start = transport.run(transport.list_offsets([partition], "end"))[partition]
        self._producer = transport.run(transport.create_producer(None))

"""The app's `-meta` topic. Partition 0 holds the manifest, partition 1 a backup of its offsets."""

import time
from collections.abc import Iterator, Mapping

from pystreams.errors import UnavailableError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.topics.metadata_cache import TopicMetadataCache
from pystreams.transport.protocol import (
    NO_LEADER_EPOCH,
    FetchedRecords,
    NewTopic,
    OffsetAndMetadata,
    RawRecord,
    Transport,
)

MANIFEST_PARTITION, OFFSETS_PARTITION = 0, 1
_STALL_TIMEOUT_SECONDS = 300


def define_meta_topic(name: str) -> NewTopic:
    # Short segments let compaction keep it small enough to read whole.
    config = {"cleanup.policy": "compact", "segment.ms": "600000"}
    return NewTopic(name, 2, config)


async def read_compacted(transport: Transport, partition: TopicPartition) -> dict[bytes, bytes]:
    """Return the latest value of each key, once every transaction that is open now has ended."""
    end = (await transport.list_offsets([partition], "end"))[partition]
    offset = (await transport.list_offsets([partition], "start"))[partition]
    values = {}
    while offset < end:
        fetched = await _fetch_next(transport, partition, offset)
        values.update({r.key: r.value for r in fetched.records if r.key and r.value})
        offset = fetched.next_offset
    return values


def scan_partition(
    transport: Transport, partition: TopicPartition, offset: int, end: int
) -> Iterator[RawRecord]:
    """Yield the committed records from `offset` until `end` is reached. Blocks for each fetch."""
    while offset < end:
        fetched = transport.run(_fetch_next(transport, partition, offset))
        yield from fetched.records
        offset = fetched.next_offset


def fetch_record(transport: Transport, partition: TopicPartition, offset: int) -> RawRecord | None:
    """Return the committed record at `offset`, if there is one. Blocks."""
    start = transport.run(transport.list_offsets([partition], "start"))[partition]
    end = transport.run(transport.list_offsets([partition], "stable"))[partition]
    if not start <= offset < end:
        return None
    record = next(scan_partition(transport, partition, offset, offset + 1), None)
    return record if record and record.offset == offset else None


async def _fetch_next(
    transport: Transport, partition: TopicPartition, offset: int
) -> FetchedRecords:
    deadline = time.monotonic() + _STALL_TIMEOUT_SECONDS
    while (fetched := await transport.fetch_records(partition, offset)).next_offset == offset:
        if time.monotonic() > deadline:
            raise build_hanging_transaction_error(partition, offset)
    return fetched


def build_hanging_transaction_error(partition: TopicPartition, offset: int) -> UnavailableError:
    return UnavailableError(
        f"reading {partition} is stuck at offset {offset}, behind a transaction that does not "
        "end. Find its producer with `kafka-transactions.sh find-hanging`. If a broker has logged "
        '"Couldn\'t find leader endpoint for partitions", its marker was lost and it may have been '
        "committed: do not abort it, but run the pystreams application that wrote it, which "
        "repairs the marker. Abort it only if you know that it was not committed"
    )


class OffsetBackup:
    """Brokers expire the offsets of a group that has stopped for a week, but not its changelogs.
    Each commit therefore copies its offsets here, so that input is never replayed onto state."""

    def __init__(self, meta_topic: str, topics: TopicMetadataCache) -> None:
        self._partition = TopicPartition(meta_topic, OFFSETS_PARTITION)
        self._topics = topics

    def build_records(
        self, offsets: Mapping[TopicPartition, OffsetAndMetadata], now: int
    ) -> list[Outgoing]:
        return [
            (self._partition, now, self._build_key(partition), _encode_position(position), [])
            for partition, position in offsets.items()
        ]

    async def read(
        self, transport: Transport, partitions: list[TopicPartition]
    ) -> tuple[dict[TopicPartition, OffsetAndMetadata], set[str]]:
        """Return the backups of `partitions`, and the topics whose backups predate their id."""
        backups = await read_compacted(transport, self._partition)
        current = await transport.describe_topics({partition.topic for partition in partitions})
        found, recreated = {}, set()
        for key, value in backups.items():
            topic, topic_id, index = key.decode().split()
            if topic in current and topic_id != current[topic].id:
                recreated.add(topic)
            else:
                found[TopicPartition(topic, int(index))] = _decode_position(value)
        return {p: found[p] for p in partitions if p in found}, recreated

    def _build_key(self, partition: TopicPartition) -> bytes:
        # With the topic id in the key, a recreated topic has no backup.
        topic_id = self._topics.existing[partition.topic].id
        return f"{partition.topic} {topic_id} {partition.partition}".encode()


def _encode_position(position: OffsetAndMetadata) -> bytes:
    return f"{position.offset}@{position.leader_epoch} {position.metadata}".encode()


def _decode_position(value: bytes) -> OffsetAndMetadata:
    position, _, metadata = value.decode().partition(" ")
    offset, _, leader_epoch = position.partition("@")  # format 1 has no leader epoch
    return OffsetAndMetadata(int(offset), metadata, int(leader_epoch or NO_LEADER_EPOCH))

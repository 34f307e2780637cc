"""The in-memory broker: partition logs and consumer groups."""

import itertools
import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from pystreams.errors import MissingTopicError, OffsetError
from pystreams.record import Headers, Outgoing, TopicPartition
from pystreams.transport.protocol import FetchedRecords, OffsetAndMetadata

_MIN_COMPACTION_RECORDS = 4096
_DEFAULT_CONFIG = {
    "cleanup.policy": "delete",
    "max.message.bytes": "1048588",
    "delete.retention.ms": "86400000",
}
_get_offset = attrgetter("offset")


class StoredRecord(msgspec.Struct, gc=False):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    sequence: int  # the order of writing, across partitions


class Log:
    def __init__(self, partition: TopicPartition, compacted: bool) -> None:
        self.partition = partition
        self.records: list[StoredRecord] = []
        self.start = self.end = 0
        self.compact_at = _MIN_COMPACTION_RECORDS if compacted else -1

    def read(self, offset: int, limit: int) -> FetchedRecords:
        if not self.start <= offset <= self.end:
            raise OffsetError(f"offset {offset} is out of range for {self.partition}")
        first = bisect_left(self.records, offset, key=_get_offset)
        records = self.records[first : first + limit]
        is_last = first + limit >= len(self.records)
        return FetchedRecords(records, self.end if is_last else records[-1].offset + 1)

    def list_records_from(self, offset: int) -> list[StoredRecord]:
        return self.records[bisect_left(self.records, offset, key=_get_offset) :]

    def purge(self, before: int) -> None:
        del self.records[: bisect_left(self.records, before, key=_get_offset)]
        self.start = max(self.start, min(before, self.end))

    def compact(self) -> None:
        latest = {record.key: record for record in self.records}
        self.records = sorted(latest.values(), key=_get_offset)
        self.compact_at = max(_MIN_COMPACTION_RECORDS, 2 * len(self.records))


@dataclass
class Topic:
    id: str
    partitions: int
    config: dict[str, str]


@dataclass
class Group:
    """It has one member at a time: the latest to join."""

    generation: int = 0
    member: str | None = None
    offsets: dict[TopicPartition, OffsetAndMetadata] = field(default_factory=dict)


class MemoryCluster:
    def __init__(self) -> None:
        self.id = os.urandom(8).hex()
        self.topics: dict[str, Topic] = {}
        self.groups: dict[str, Group] = {}
        self.producer_epochs: dict[str, int] = {}
        self.chunk_records = 256  # per fetch; small, so that tasks alternate on a backlog
        self._logs: dict[TopicPartition, Log] = {}
        self._counter = itertools.count()

    def create_unique_name(self) -> str:
        return f"{self.id}-{next(self._counter)}"

    def group(self, name: str) -> Group:
        return self.groups.get(name) or self.groups.setdefault(name, Group())

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str] = {}) -> None:
        """Create the topic, or add partitions to it."""
        topic = self.topics.setdefault(
            name, Topic(self.create_unique_name(), 0, _DEFAULT_CONFIG | {**config})
        )
        for number in range(topic.partitions, partitions):
            partition = TopicPartition(name, number)
            self._logs[partition] = Log(partition, "compact" in topic.config["cleanup.policy"])
        topic.partitions = max(topic.partitions, partitions)

    def delete_topic(self, name: str) -> None:
        topic = self.topics.pop(name, None)
        for number in range(topic.partitions if topic else 0):
            del self._logs[TopicPartition(name, number)]
            for group in self.groups.values():
                group.offsets.pop(TopicPartition(name, number), None)

    def log(self, partition: TopicPartition) -> Log:
        try:
            return self._logs[partition]
        except KeyError:
            raise MissingTopicError(f"{partition} does not exist") from None

    def append(self, records: Iterable[Outgoing]) -> None:
        logs, counter = self._logs, self._counter
        for partition, timestamp, key, value, headers in records:
            log = logs[partition]
            log.records.append(
                StoredRecord(partition[1], log.end, timestamp, key, value, headers, next(counter))
            )
            log.end += 1
            if len(log.records) == log.compact_at:
                log.compact()

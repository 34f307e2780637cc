"""How far `dlq replay` has read a dead-letter topic."""

import time
from collections.abc import Collection, Mapping

from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.topics.meta_topic import OffsetBackup, define_meta_topic
from pystreams.runtime.topics.metadata_cache import TopicMetadataCache
from pystreams.transport.protocol import OffsetAndMetadata, Transport


class ReplayPosition:
    """A group's offsets. Brokers expire those, so a compacted topic has a copy. Methods block."""

    def __init__(self, transport: Transport, topic: str) -> None:
        self.group = f"pystreams-replay-{topic}"
        self._transport, self._meta_topic = transport, f"{self.group}-meta"
        existing = transport.run(transport.describe_topics([topic, self._meta_topic]))
        self._has_backup = self._meta_topic in existing
        topics = TopicMetadataCache(transport, transport.run(transport.get_cluster_id()), existing)
        self._backup = OffsetBackup(self._meta_topic, topics)

    def create_backup_topic(self) -> None:
        if not self._has_backup:
            topic = define_meta_topic(self._meta_topic)
            self._transport.run(self._transport.create_topics([topic]))
            self._has_backup = True

    def fetch_offsets(
        self, partitions: Collection[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, int]:
        """Return the next offset of each partition that has been replayed before."""
        transport = self._transport
        committed = transport.run(
            transport.fetch_committed_offsets(self.group, partitions, stable=stable)
        )
        if self._has_backup and (expired := [p for p in partitions if p not in committed]):
            committed |= transport.run(self._backup.read(transport, expired))[0]
        return {partition: position.offset for partition, position in committed.items()}

    def build_backup_records(
        self, offsets: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> list[Outgoing]:
        return self._backup.build_records(offsets, time.time_ns() // 1_000_000)

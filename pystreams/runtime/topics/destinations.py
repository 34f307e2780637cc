"""The partitions, size limit and partitioner of each topic that tasks write to."""

from pystreams.operators.base import Destination
from pystreams.operators.source_sink import get_max_record_bytes
from pystreams.partitioning import resolve_partitioner
from pystreams.record import TopicPartition
from pystreams.runtime.topics.copartition_validator import CopartitionValidator
from pystreams.runtime.topics.metadata_cache import TopicMetadataCache
from pystreams.transport.protocol import Transport


class DestinationCache:
    def __init__(
        self, transport: Transport, topics: TopicMetadataCache, validator: CopartitionValidator
    ) -> None:
        self._transport = transport
        self._topics = topics
        self._validator = validator
        self._destinations: dict[str, Destination] = {}

    def get(self, topic: str) -> Destination:
        """Block on the first call for a topic that the plan does not name."""
        if topic not in self._destinations:
            if topic not in self._topics.configs:
                self._transport.run(self._topics.load_output_topic(topic))
            partition_count = self._topics.existing[topic].partitions
            partitioner = self._validator.partitioners.get(topic)
            self._destinations[topic] = Destination(
                topic,
                [TopicPartition(topic, number) for number in range(partition_count)],
                get_max_record_bytes(self._topics.configs[topic]),
                resolve_partitioner(partitioner) if partitioner else None,
                self._validator.copartitioned_with.get(topic),
                topic in self._validator.lookup_only_topics,
                topic in self._validator.canonical_topics,
            )
        return self._destinations[topic]

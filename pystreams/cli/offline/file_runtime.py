"""The local runtime, for input that ends and need not be kept."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pystreams.record import TopicPartition
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.topology.topology import Topology
from pystreams.transport.memory.cluster import Log, StoredRecord


class FileRuntime(LocalRuntime):
    def __init__(self, topology: Topology, partitions: Mapping[str, int], **settings: Any) -> None:
        graph = topology.graph.copy()
        for name, source in graph.get_sources().items():  # files are read whole
            graph.nodes[name] = replace(
                graph.nodes[name], operator=replace(source, start_from=None)
            )
        super().__init__(Topology(graph), partitions, read_system_clock, **settings)
        self.cluster.chunk_records = 4096  # async calls overlap only within a chunk

    def get_logs(self, topic: str) -> list[Log]:
        count = self.cluster.topics[topic].partitions
        return [self.cluster.log(TopicPartition(topic, number)) for number in range(count)]

    def take_output(
        self, start_offsets: dict[TopicPartition, int]
    ) -> list[tuple[str, StoredRecord]]:
        """Return the output records from `start_offsets` on, in write order, and purge all topics.
        Call it after `drain`, when no record is left to read."""
        records = [
            (topic, record)
            for topic in self.output_topics
            for log in self.get_logs(topic)
            for record in log.list_records_from(start_offsets.get(log.partition, 0))
        ]
        records.sort(key=lambda entry: entry[1].sequence)
        for topic in self.cluster.topics:
            for log in self.get_logs(topic):
                log.purge(log.end)
        return records

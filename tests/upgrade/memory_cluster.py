"""The counterpart of `ApplicationCluster` on the memory transport."""

import json
import time

from pystreams.partitioning import resolve_partitioner
from pystreams.record import TopicPartition
from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.transport.memory import MemoryCluster
from pystreams.transport.protocol import OffsetAndMetadata
from tests.upgrade import scenario


class MemoryApplicationCluster:
    application_id = "app"

    def __init__(self, directory):
        self.directory = directory
        self.broker = MemoryCluster()
        self.now = time.time_ns() // 1_000_000

    def run(self, topology, instance="state", **settings):
        """Process all input, then stop cleanly."""
        state_dir = self.directory / instance
        runtime = LocalRuntime(topology, 1, lambda: self.now, state_dir=state_dir, **settings)
        runtime.cluster = self.broker
        try:
            runtime.drain()
            runtime.finish()
        finally:
            runtime.stop()  # releases the state directory's lock

    def create_topics(self, topics):
        for name, (partition_count, settings) in topics.items():
            self.broker.create_topic(name, partition_count, settings)

    def get_identifiers(self):
        return {name: t.id for name, t in self.broker.topics.items()} | {"cluster": self.broker.id}

    def set_group_offsets(self, offsets):
        committed = {TopicPartition(*p): OffsetAndMetadata(*entry) for p, entry in offsets.items()}
        self.broker.group(self.application_id).offsets.update(committed)

    def produce(self, records):
        for topic, number, key, value, timestamp, headers in records:
            if number < 0:
                number = resolve_partitioner(None)(key, self.broker.topics[topic].partitions)
            self.broker.append([(TopicPartition(topic, number), timestamp, key, value, headers)])

    def list_logs(self, topic):
        numbers = range(self.broker.topics[topic].partitions)
        return [self.broker.log(TopicPartition(topic, number)) for number in numbers]

    def read(self, topic):
        """Return the records of all partitions in the order in which they were written."""
        records = (record for log in self.list_logs(topic) for record in log.records)
        return sorted(records, key=lambda record: record.sequence)

    def read_output(self):
        return scenario.summarize_output(
            (r.key, r.value, r.timestamp) for r in self.read("app.output")
        )

    def read_manifest(self):
        return json.loads(self.list_logs("app-meta")[0].records[-1].value)

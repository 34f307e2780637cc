"""The test client for clusters whose group coordinator may be down."""

from pystreams.record import TopicPartition
from pystreams.transport.kafka import KafkaTransport
from tests.cluster.client import Client
from tests.helpers import DEADLINE


class OutageTolerantClient(Client):
    """Polls groups with `KafkaTransport`, because librdkafka's admin client can abort the process
    when a request to a coordinator times out. Records are still read with librdkafka."""

    def __init__(self, servers):
        super().__init__(servers)
        self._transport = KafkaTransport(servers, outage_timeout=DEADLINE)
        self._partitions = []

    def close(self):
        self._transport.close()

    def list_topics(self, prefix=""):
        topics = super().list_topics()
        self._partitions = [TopicPartition(name, i) for name in topics for i in topics[name]]
        return {name: topics[name] for name in topics if name.startswith(prefix)}

    def get_committed_offsets(self, group):
        """Cover the topics of the last `list_topics` whose names start with `group`."""
        partitions = [each for each in self._partitions if each.topic.startswith(group)]
        job = self._transport.fetch_committed_offsets(group, partitions, stable=False)
        return {partition: each.offset for partition, each in self._transport.run(job).items()}

    def list_members(self, group):
        return self._transport.run(self._transport.list_group_members(group))

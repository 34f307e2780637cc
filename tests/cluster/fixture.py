"""One application's topics and instances."""

from collections import defaultdict

from pystreams import StreamsBuilder
from tests.cluster.client import Client
from tests.cluster.process import AppProcess
from tests.cluster.thread import AppThread


class ClusterFixture:
    """A topology is a function of a builder and `name`; it reads `source` and writes `sink`."""

    def __init__(self, servers, name, directory, stack):
        self.client = Client(servers)
        self.name = name
        self.source, self.other, self.sink = f"{name}.in", f"{name}.other", f"{name}.out"
        self.directory = directory
        self._stack = stack

    def close(self):
        """Stop the apps now rather than after the test."""
        self._stack.close()

    def create(self, *more, partitions=2):
        self.client.create(self.source, self.sink, *more, partitions=partitions)

    def send(self, records, **options):
        self.client.send(self.source, records, **options)

    def build(self, topology):
        builder = StreamsBuilder()
        topology(builder, self.name)
        return builder.build()

    def build_settings(self, instance="a", **settings):
        defaults = {"bootstrap_servers": self.client.servers}
        return defaults | {"state_dir": self.directory / instance} | settings

    def start(self, topology, instance="a", **settings):
        settings = self.build_settings(instance, application_id=self.name, **settings)
        return self._stack.enter_context(AppThread(self.build(topology), **settings))

    def spawn(self, topology, instance="a", **settings):
        process = AppProcess(topology, self.name, **self.build_settings(instance, **settings))
        return self._stack.enter_context(process)

    def await_processed(self, *apps):
        self.client.await_processed(self.name, [self.source], *apps)

    def sum_committed_offsets(self):
        """How far the source is committed, summed over its partitions."""
        offsets = self.client.get_committed_offsets(self.name)
        return sum(offset for (topic, _), offset in offsets.items() if topic == self.source)

    def list_partition_counts(self):
        """How many partitions the group has given each member."""
        members = self.client.list_members(self.name)
        return [len(member.assignment.topic_partitions) for member in members]

    def read_output(self):
        return [(each.key, each.value) for each in self.client.read(self.sink)]

    def await_output(self, count, *apps):
        self.client.read_at_least(count, self.sink, *apps)
        return self.read_output()

    def read_counts(self):
        """Each key's last count, having checked that none was skipped or repeated."""
        updates = defaultdict(list)
        for key, count in self.read_output():
            updates[key].append(count)
        for key, counts in updates.items():
            assert counts == list(range(1, len(counts) + 1)), key
        return {key: counts[-1] for key, counts in updates.items()}

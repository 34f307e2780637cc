"""Successive versions of an app on one cluster in memory, where nothing has to be waited for."""

import time

from pystreams import StreamsBuilder
from pystreams.record import TopicPartition
from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.serdes import Json, String
from pystreams.transport.memory import MemoryCluster


class MemoryFixture:
    """The app is called "app"; it reads "app.in" and writes "app.out"."""

    def __init__(self, directory):
        self.directory = directory
        self.now = time.time_ns() // 1_000_000
        self.replace_cluster()

    def replace_cluster(self):
        self.cluster = MemoryCluster()
        for topic in ("app.in", "app.other", "app.out"):
            self.cluster.create_topic(topic, 1)
        self._read = {}

    def log(self, topic):
        return self.cluster.log(TopicPartition(topic, 0))

    def start(self, topology, instance="a", **settings):
        builder = StreamsBuilder()
        topology(builder, "app")
        state_dir = self.directory / instance
        app = LocalRuntime(builder.build(), 1, lambda: self.now, state_dir=state_dir, **settings)
        app.cluster = self.cluster
        return app

    def run(self, topology, records=(), instance="a", **settings):
        """Start, process the (key, value) records each in its own commit, and stop. Return the
        new output."""
        app = self.start(topology, instance, **settings)
        try:
            app.drain()
            for key, value in records:
                app.create_writer("app.in", None, None)(key, value, self.now, [], 0)
                app.drain()
        finally:
            app.stop()
        return [(r.key, r.value) for r in app.read("app.out", self._read, String(), Json())]

"""An application on the memory transport, with the commands that change its state."""

from contextlib import contextmanager

from pystreams import StreamsBuilder
from pystreams.runtime.changes.rescale import plan_rescale
from pystreams.runtime.changes.session import ChangeSession
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.serdes import Json, String
from pystreams.transport.memory import MemoryTransport

SOURCES = ("in", "other")


class MemoryApp:
    """`topology(builder)` reads "in", and perhaps "other", and writes "out"."""

    def __init__(self, topology, partition_count, cluster=None, **settings):
        builder = StreamsBuilder()
        topology(builder)
        counts = dict.fromkeys(SOURCES, partition_count)
        self.runtime = LocalRuntime(builder.build(), counts, read_system_clock, **settings)
        self.cluster = self.runtime.cluster = cluster or self.runtime.cluster
        self._read_offsets = {}

    def send(self, records):
        """Each is (topic, key, value, timestamp)."""
        for topic, key, value, timestamp in records:
            if any(source.reads(topic) for source in self.runtime.plan.sources.values()):
                self.runtime.create_writer(topic, None, None)(key, value, timestamp, [], None)

    def run(self, *, closes_windows=False):
        self.runtime.drain()
        if closes_windows:
            self.runtime.end_input()
        self.stop()

    def run_iterations(self, count):
        """Stop in the middle of the input, with unread records in the repartition topics."""
        self.cluster.chunk_records = 4
        self.runtime.drain(process=False)
        for _ in range(count):
            self.runtime._worker.run_once()
        self.stop()

    def stop(self):
        self.runtime.finish()
        self.cluster.group("app").member = None

    def add_partitions(self, count, topics=SOURCES):
        for topic in topics:
            self.cluster.create_topic(topic, count)

    def read_output(self):
        records = self.runtime.read("out", self._read_offsets, String(), Json())
        return [(record.key, record.value) for record in records]

    @contextmanager
    def open_session(self):
        runtime = self.runtime
        with ChangeSession(runtime.plan, runtime.config, MemoryTransport(self.cluster)) as session:
            session.lock()
            yield session

    def change(self, plan_change):
        """Do what a command does, and return its change, if it had one to plan."""
        with self.open_session() as session:
            if pending := session.read_pending():
                session.finish(pending)
            if change := plan_change(session):
                session.apply("test", change)
            return change

    def rescale(self):
        return self.change(plan_rescale)

    def get_log_sizes(self):
        return {p: log.end for p, log in self.cluster._logs.items()}

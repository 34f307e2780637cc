"""The runtime on the memory transport: for the test driver, and for runs with no broker."""

import heapq
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from pystreams.config import Config, DeadLetter, ErrorPolicy
from pystreams.error_context import ErrorContext
from pystreams.errors import ConfigError, ProcessingError, TopologyError, UnavailableError
from pystreams.names import is_legal
from pystreams.operators.source_sink import RoutingSink, Sink, Source
from pystreams.partitioning import resolve_partitioner
from pystreams.record import Headers, Record, TopicPartition
from pystreams.runtime.intervals import DETERMINISTIC_INTERVALS
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.process.interpreter import reduce_gc_frequency
from pystreams.runtime.queries.store_provider import QueryableStoreProvider
from pystreams.runtime.snapshot import WorkerSnapshot
from pystreams.runtime.worker.stream_worker import StreamWorker
from pystreams.serdes import Bytes, Serde
from pystreams.serdes.base import get_codec
from pystreams.serdes.binding import bind_codec
from pystreams.topology.arguments import validate_name, validate_partition_count
from pystreams.topology.end_of_input import list_end_of_input_steps
from pystreams.topology.graph import Graph
from pystreams.topology.plan import Plan
from pystreams.topology.topology import Topology
from pystreams.transport.memory import MemoryCluster, MemoryTransport

# Key, value, timestamp, headers, and a partition or None.
Write = Callable[[Any, Any, int, Headers, int | None], None]


class LocalRuntime:
    """Topics exist on demand. Records wait in them until `drain` is called."""

    def __init__(
        self,
        topology: Topology,
        partitions: int | Mapping[str, int],
        wall_clock: Callable[[], int],
        **settings: Any,
    ) -> None:
        self.plan = Plan(self._auto_create_routed_topics(topology.graph))
        self._routed_topics: dict[str, dict[str, RoutingSink]] = {}  # their sinks, by node name
        self.config = Config.of(
            **{"application_id": "app", "bootstrap_servers": "memory", **settings}
        )
        self.config = replace(self.config, stop_at=None, close_windows=False)  # the caller stops it
        self._dead_letter_topics = dict.fromkeys(filter(None, [self.config.dead_letter_topic]))
        if callable(on_error := self.config.on_error):
            self.config = replace(self.config, on_error=partial(self._choose_policy, on_error))
        self.metrics = Metrics()
        self._wall_clock = wall_clock
        self._partition_counts = partitions if isinstance(partitions, Mapping) else {}
        self._default_count = 1 if isinstance(partitions, Mapping) else partitions
        self.cluster = MemoryCluster()
        self._sources = [source for source in self.plan.sources.values() if not source.internal]
        self._sinks = [sink for sink in self.plan.sinks.values() if not sink.internal]
        named = [t for s in self._sources if isinstance(s.topics, tuple) for t in s.topics]
        for topic in (*self._partition_counts, *named, *self.output_topics):
            self.cluster.create_topic(topic, self._get_partition_count(topic))
        self._input_topics = {*self._partition_counts, *named}
        self._worker: StreamWorker | None = None

    @property
    def output_topics(self) -> list[str]:
        """Those that the topology names, and those that it has chosen so far."""
        fixed = [sink.topic for sink in self._sinks]
        return list(dict.fromkeys([*fixed, *self._dead_letter_topics, *self._routed_topics]))

    def create_writer(
        self, topic: str, key_serde: Serde | None, value_serde: Serde | None
    ) -> Write:
        source = self._find_source(topic)
        if source is None:
            labels = [source.label for source in self._sources]
            raise TopologyError(f"the topology does not read topic {topic!r}: it reads {labels}")
        if topic not in self.cluster.topics:  # it matches a pattern
            self.cluster.create_topic(
                validate_name(topic, "a topic"), self._get_partition_count(topic)
            )
            self.stop()
        self._input_topics.add(topic)
        keys = bind_codec(key_serde or source.key_serde, topic, is_key=True)
        encode_value = bind_codec(value_serde or source.value_serde, topic, is_key=False).encode
        partitions = self._list_partitions(topic)
        count, spread = len(partitions), itertools.cycle(range(len(partitions)))
        choose, get_partition_key = (
            resolve_partitioner(source.partitioner),
            keys.get_partition_key or bytes,
        )

        def write(
            key: Any, value: Any, timestamp: int, headers: Headers, number: int | None
        ) -> None:
            raw_key = None if key is None else keys.encode(key)
            raw_value = None if value is None else encode_value(value)
            if number is None:
                number = (
                    next(spread) if raw_key is None else choose(get_partition_key(raw_key), count)
                )
            elif not 0 <= number < count:
                raise ConfigError(f"topic {topic!r} has partitions 0 to {count - 1}, not {number}")
            self.cluster.append([(partitions[number], timestamp, raw_key, raw_value, headers)])

        return write

    def read(
        self, topic: str, offsets: dict[int, int], key_serde: Serde, value_serde: Serde
    ) -> list[Record[Any, Any]]:
        """The topic's records from `offsets` on, in the order written. Moves `offsets` on."""
        decode_key = get_codec(key_serde, topic, is_key=True).decode
        decode_value = get_codec(value_serde, topic, is_key=False).decode
        logs = [self.cluster.log(partition) for partition in self._list_partitions(topic)]
        unread = (log.list_records_from(offsets.get(number, 0)) for number, log in enumerate(logs))
        records = [
            Record(
                None if raw.key is None else decode_key(raw.key),
                None if raw.value is None else decode_value(raw.value),
                raw.timestamp,
                list(raw.headers),
                topic,
                raw.partition,
                raw.offset,
            )
            for raw in heapq.merge(*unread, key=attrgetter("sequence"))
        ]
        offsets.update({number: log.end for number, log in enumerate(logs)})
        return records

    def list_sinks(self, topic: str) -> list[Sink | RoutingSink]:
        """Return the sinks that name `topic`, and those that have chosen it so far."""
        fixed = [sink for sink in self._sinks if sink.topic == topic]
        return [*fixed, *self._routed_topics.get(topic, {}).values()]

    def get_output_serdes(self, topic: str) -> tuple[Serde, Serde]:
        known = next(iter(self.list_sinks(topic)), None)
        if known is None and topic in self._dead_letter_topics:
            return Bytes(), Bytes()
        operators = (node.operator for node in self.plan.order)
        routed = next((sink for sink in operators if isinstance(sink, RoutingSink)), None)
        end: Sink | RoutingSink | Source | None = known or routed or self._find_source(topic)
        if end is None and callable(self.config.on_error):  # it may yet name this topic
            return Bytes(), Bytes()
        if end is None:
            raise TopologyError(
                f"the topology does not write topic {topic!r}: it writes {self.output_topics}"
            )
        return end.key_serde, end.value_serde

    def drain(self, *, process: bool = True) -> None:
        """Run until nothing is left to do. Without `process`, only start and restore."""
        if self._worker is None:
            if not all(any(map(source.reads, self._input_topics)) for source in self._sources):
                return  # a pattern has no topic yet
            self._worker = self._start()
        try:
            with reduce_gc_frequency():
                while self._worker.run_once(paused=not process):
                    pass
        except ProcessingError, UnavailableError:
            # The worker stays at the record that failed, unless that stopped a commit.
            if self._worker.loop and self._worker.loop.committer.has_work:
                self.stop()
            raise
        except BaseException:
            self.stop()
            raise

    def get_snapshot(self) -> WorkerSnapshot | None:
        return self._worker.get_snapshot() if self._worker else None

    def get_store_provider(self) -> QueryableStoreProvider:
        application_id = self.config.application_id
        return QueryableStoreProvider(
            self.plan, application_id, self._wall_clock, self.get_snapshot
        )

    def store(self, name: str) -> Any:
        return self.get_store_provider().open_store(name)

    def end_input(self) -> None:
        """Flush processors and close windows."""
        for step in list_end_of_input_steps(self.plan):
            assert self._worker and self._worker.loop
            for task in self._worker.loop.task_manager.running.values():
                task.run_end_of_input_step(step)
            self.drain()

    def finish(self) -> None:
        """Stop as a clean shutdown does, which completes open files."""
        try:
            if self._worker is not None:
                tasks = (
                    [*self._worker.loop.task_manager.running.values()] if self._worker.loop else []
                )
                errors = [task.awaited_schema for task in tasks if task.awaited_schema]
                self._worker.shut_down()
                if errors:  # some input was never processed
                    raise errors[0]
        finally:
            self.stop()

    def stop(self) -> None:
        """The next `drain` starts a new worker."""
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def crash(self) -> None:
        """Stop without closing the processors, and lose the local state."""
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close(clean=False)

    def _start(self) -> StreamWorker:
        transport = MemoryTransport(self.cluster)
        worker = StreamWorker(
            self.plan,
            self.config,
            transport,
            DETERMINISTIC_INTERVALS,
            self._wall_clock,
            self.metrics,
        )
        try:
            worker.start(None if self.config.state_dir is None else 0)
        except BaseException:
            worker.close()
            raise
        return worker

    def _auto_create_routed_topics(self, graph: Graph) -> Graph:
        def create_chosen(name: str, sink: RoutingSink, key: Any, value: Any) -> str:
            topic = sink.chooser(key, value)
            if is_legal(topic) and name not in self._routed_topics.get(topic, ()):
                self.cluster.create_topic(topic, self._get_partition_count(topic))
                self._routed_topics.setdefault(topic, {})[name] = sink
            return topic

        graph = graph.copy()
        for name, node in graph.nodes.items():
            if isinstance(sink := node.operator, RoutingSink):
                creating = replace(sink, chooser=partial(create_chosen, name, sink))
                graph.nodes[name] = replace(node, operator=creating)
        return graph

    def _choose_policy(
        self, on_error: Callable[[ErrorContext], ErrorPolicy], context: ErrorContext
    ) -> ErrorPolicy:
        policy = on_error(context)
        if isinstance(policy, DeadLetter) and policy.topic not in self._dead_letter_topics:
            self.cluster.create_topic(policy.topic, self._get_partition_count(policy.topic))
            self._dead_letter_topics[policy.topic] = None
        return policy

    def _find_source(self, topic: str) -> Source | None:
        return next((source for source in self._sources if source.reads(topic)), None)

    def _get_partition_count(self, topic: str) -> int:
        source = self._find_source(topic)
        count = self._partition_counts.get(
            topic, (source and source.partitions) or self._default_count
        )
        return validate_partition_count(count) or 1

    def _list_partitions(self, topic: str) -> list[TopicPartition]:
        found = self.cluster.topics.get(topic)
        return [TopicPartition(topic, number) for number in range(found.partitions if found else 0)]

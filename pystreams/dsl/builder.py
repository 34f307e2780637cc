"""`StreamsBuilder`, where a topology starts."""

import re
from dataclasses import replace
from typing import Any

from pystreams.config import StartFrom
from pystreams.dsl.cycles import remove_cycles
from pystreams.dsl.stream import KStream
from pystreams.dsl.stream_node import GraphBuilder, Store, StreamNode, resolve_store_spec
from pystreams.dsl.table import GlobalKTable, KTable, create_table
from pystreams.operators.source_sink import Source, TimestampExtractor
from pystreams.operators.tables import ToTable
from pystreams.partitioning import Partitioner
from pystreams.serdes import Serde
from pystreams.serdes.binding import is_same_serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import Topics, create_source
from pystreams.topology.copartitioning import validate_declared_copartitioning
from pystreams.topology.graph import Graph, Node
from pystreams.topology.plan import Plan
from pystreams.topology.topology import Topology, add_global


class StreamsBuilder:
    """Builds a `Topology` from streams and tables.

    `partitions` and `partitioner` on a source declare how its topic is partitioned. Both serve the
    co-partitioning check, which otherwise asks the broker and samples keys.
    """

    def __init__(self) -> None:
        self._graph_builder = GraphBuilder()

    def stream[K = str, V = Any](
        self,
        topics: Topics,
        *,
        key_serde: Serde[K] | None = None,
        value_serde: Serde[V] | None = None,
        timestamp_extractor: TimestampExtractor | None = None,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        start_from: StartFrom | None = None,
        name: str | None = None,
    ) -> KStream[K, V]:
        """Read topics as a stream of records.

        Args:
            topics: A name, several names, or a compiled pattern that matches whole names.
            key_serde: The keys' serde; `String()` by default.
            value_serde: The values' serde; `Json()` by default.
            timestamp_extractor: Takes a `Record` and returns its event time, as epoch milliseconds
                or a `datetime` with a time zone. By default, the Kafka timestamp is used.
            partitions: Declares the topic's partition count.
            partitioner: Declares the `Partitioner` of the topic's producers.
            start_from: Overrides the app's `start_from` setting for these topics.
            name: The operator's name.

        Examples:
            >>> builder.stream(["web", "shop"], value_serde=serdes.String()).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("web").pipe("ada", "login")
            ...     driver.input("shop").pipe("ada", "order")
            [out]: ada, login
            [out]: ada, order
        """
        source = create_source(
            topics,
            key_serde,
            value_serde,
            timestamp_extractor,
            partitions,
            partitioner,
            start_from=start_from,
        )
        return KStream(self._read(source, name))

    def table[K = str, V = Any](
        self,
        topic: str,
        *,
        store: Store[K, V] = None,
        key_serde: Serde[K] | None = None,
        value_serde: Serde[V] | None = None,
        timestamp_extractor: TimestampExtractor | None = None,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        name: str | None = None,
    ) -> KTable[K, V]:
        """Read a topic as a table of each key's latest value. A null value deletes the row.

        Args:
            topic: The topic's name.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            key_serde: The keys' serde; by default the store's, or `String()`.
            value_serde: The values' serde; by default the store's, or `Json()`.
            timestamp_extractor: Takes a `Record` and returns its event time, as epoch milliseconds
                or a `datetime` with a time zone. By default, the Kafka timestamp is used.
            partitions: Declares the topic's partition count.
            partitioner: Declares the `Partitioner` of the topic's producers.
            name: The operator's name.

        Examples:
            >>> prices = builder.table("prices", store="latest")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            ...     driver.input("prices").pipe("tea", 4)
            ...     print(driver.store("latest").get("tea"))
            4
        """
        spec = resolve_store_spec(store, "table", "key_value", "versioned")
        keys, values = key_serde or spec.key_serde, value_serde or spec.value_serde
        source = create_source(topic, keys, values, timestamp_extractor, partitions, partitioner)
        stream_node = self._read(source, name and f"{name}-source")
        return create_table(stream_node, store, name, "KTABLE-SOURCE", f"the rows of {topic}")

    def global_table[K = str, V = Any](
        self,
        topic: str,
        *,
        store: Store[K, V] = None,
        key_serde: Serde[K] | None = None,
        value_serde: Serde[V] | None = None,
        timestamp_extractor: TimestampExtractor | None = None,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        name: str | None = None,
    ) -> GlobalKTable[K, V]:
        """Read a topic as a table that every instance holds whole, and loads before it processes
        any input.

        Args:
            topic: The topic's name.
            store: The store's name, or a spec from `stores.key_value` without a `ttl`.
            key_serde: The keys' serde; by default the store's, or `String()`.
            value_serde: The values' serde; by default the store's, or `Json()`.
            timestamp_extractor: Takes a `Record` and returns its event time, as epoch milliseconds
                or a `datetime` with a time zone. By default, the Kafka timestamp is used.
            partitions: Declares the topic's partition count.
            partitioner: Declares the `Partitioner` of the topic's producers.
            name: The operator's name.

        Examples:
            >>> prices = builder.global_table("prices")
            >>> builder.stream("orders").join(
            ...     prices, lambda item, price: price, key=lambda customer, item: item
            ... ).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            ...     driver.input("orders").pipe("ada", "tea")
            [out]: ada, 3
        """
        spec = resolve_store_spec(store, name or f"{topic}-global", "key_value")
        keys, values = key_serde or spec.key_serde, value_serde or spec.value_serde
        source = create_source(
            topic, keys, values, timestamp_extractor, partitions, partitioner, is_global=True
        )
        graph_builder = self._graph_builder
        node = Node(graph_builder.name("KSTREAM-SOURCE", name and f"{name}-source"), source)
        add_global(
            graph_builder.graph,
            spec,
            node,
            graph_builder.name("KTABLE-SOURCE", name),
            ToTable(spec.name),
        )
        return GlobalKTable(graph_builder, spec.name)

    def add_state_store(self, spec: StoreSpec) -> None:
        """Add a store for the processors that name it in `stores=`.

        Args:
            spec: A spec from `pystreams.stores`.

        Raises:
            TopologyError: If the name is taken, a window or session store has no `retention`, or a
                window store has no `size`.

        Examples:
            >>> class Remember(Processor):
            ...     def process(self, record):
            ...         self.context.store("seen").put(record.key, record.value)
            >>> builder.add_state_store(stores.key_value("seen"))
            >>> _ = builder.stream("in").process(Remember, stores="seen")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     print(list(driver.store("seen").all()))
            [('a', 1)]
        """
        self._graph_builder.graph.add_store(spec)

    def build(self) -> Topology:
        """Return the topology, for `KafkaStreams` or `TopologyTestDriver`. Does no I/O.

        Raises:
            CoPartitioningError: If the declarations of a join's sides conflict.
            TopologyError: If the topology cannot run as written.

        Examples:
            >>> builder.stream("in", name="read").to("out", name="write")
            >>> print(builder.build().describe().strip())
            Topologies:
               Sub-topology: 0
                Source: read (topics: [in])
                  --> write
                Sink: write (topic: out)
                  <-- read
        """
        graph = remove_cycles(self._graph_builder)
        plan = Plan(graph)
        validate_declared_copartitioning(plan)
        _keep_null_keys(graph, plan)
        return Topology(graph)

    def _read(self, source: Source, name: str | None) -> StreamNode:
        known = self._graph_builder.graph.get_sources().items()
        node = next((node for node, other in known if _is_same_source(source, other)), None)
        node = node or self._graph_builder.add("KSTREAM-SOURCE", name, source)
        first = source.topics[0] if isinstance(source.topics, tuple) else source.topics.pattern
        origin = re.sub(r"[^A-Za-z0-9._-]", "_", first)
        serdes = (source.key_serde, source.value_serde)
        return StreamNode(self._graph_builder, node, *serdes, frozenset({node}), origin)


def _is_same_source(one: Source, other: Source) -> bool:
    return (
        is_same_serde(one.key_serde, other.key_serde)
        and is_same_serde(one.value_serde, other.value_serde)
        and replace(one, key_serde=other.key_serde, value_serde=other.value_serde) == other
    )


def _keep_null_keys(graph: Graph, plan: Plan) -> None:
    """A repartition drops records without a key, unless a left or outer join will want them."""
    null_key_sources = {
        source
        for node in plan.order
        if node.operator.keeps_null_keys
        for source in plan.reached_by[node.name]
    }
    for source in null_key_sources.union(*(plan.upstream[source] for source in null_key_sources)):
        for writer in plan.writers.get(source, ()):
            sink = replace(plan.sinks[writer], drops_null_keys=False)
            graph.nodes[writer] = replace(graph.nodes[writer], operator=sink)

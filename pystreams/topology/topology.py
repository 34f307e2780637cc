"""`Topology`: what `StreamsBuilder.build` returns, and the Processor API's builder."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators.base import Operator
from pystreams.operators.processor import Processor, RunProcessor
from pystreams.operators.source_sink import RoutingSink, Sink, Source, TimestampExtractor
from pystreams.operators.tables import ToTable
from pystreams.partitioning import Partitioner
from pystreams.serdes import Serde
from pystreams.serdes.binding import is_same_serde
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE, StoreSpec
from pystreams.topology.arguments import (
    Topics,
    create_source,
    validate_name,
    validate_partitioner,
    validate_serde,
)
from pystreams.topology.describe import describe
from pystreams.topology.graph import Graph, Node
from pystreams.topology.plan import Plan
from pystreams.topology.processors import create_processor_operator

Names = str | Iterable[str]


class Topology:
    """A graph of sources, processors and sinks, from `StreamsBuilder.build()` or `Topology()`.

    Each `add_` method returns the topology, and raises `TopologyError` for a duplicate or unknown
    name.

    Examples:
        >>> class Double(Processor):
        ...     def process(self, record):
        ...         self.context.forward(record.key, 2 * record.value)
        >>> topology = (
        ...     Topology()
        ...     .add_source("source", "in")
        ...     .add_processor("double", Double, "source")
        ...     .add_sink("sink", "out", "double")
        ... )
        >>> with TopologyTestDriver(topology) as driver:
        ...     driver.input("in").pipe("a", 2)
        ...     print(driver.output("out").read()[0].value)
        4
    """

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()

    def add_source(
        self,
        name: str,
        topics: Topics,
        *,
        key_serde: Serde | None = None,
        value_serde: Serde | None = None,
        timestamp_extractor: TimestampExtractor | None = None,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
    ) -> Self:
        """Add a node that reads topics.

        Args:
            name: The node's name, unique in the topology.
            topics: A name, several names, or a compiled pattern that matches whole names.
            key_serde: The keys' serde; `String()` by default.
            value_serde: The values' serde; `Json()` by default.
            timestamp_extractor: Takes a `Record` and returns its event time.
            partitions: Declares the topic's partition count.
            partitioner: Declares the `Partitioner` of the topic's producers.
        """
        source = create_source(
            topics, key_serde, value_serde, timestamp_extractor, partitions, partitioner
        )
        self.graph.add(Node(name, source))
        return self

    def add_processor(
        self,
        name: str,
        factory: Callable[[], Processor],
        parents: Names,
        *,
        stores: Names = (),
        timer_key_serde: Serde | None = None,
    ) -> Self:
        """Add a node that runs a `Processor`.

        Args:
            name: The node's name, unique in the topology.
            factory: Returns a new `Processor`; usually its class.
            parents: The name of a source or processor that has been added, or several names.
            stores: The names of its stores.
            timer_key_serde: The serde with which its timers' keys are stored. By default it is the
                sources' key serde, or JSON behind another processor.
        """
        parents = self._validate_parents(name, parents)
        keys = validate_serde(timer_key_serde) or self._find_common_key_serde(parents)
        operator = create_processor_operator(self.graph, factory, name, keys)
        self.graph.add(
            Node(name, operator, parents, (*to_name_tuple(stores), *operator.own_stores))
        )
        return self

    def add_sink(
        self,
        name: str,
        topic: str | Callable[[Any, Any], str],
        parents: Names,
        *,
        key_serde: Serde | None = None,
        value_serde: Serde | None = None,
        partitioner: Partitioner | None = None,
    ) -> Self:
        """Add a node that writes to a topic, which must exist.

        Args:
            name: The node's name, unique in the topology.
            topic: A name, or a function of `(key, value)` that returns one.
            parents: The name of a source or processor that has been added, or several names.
            key_serde: The keys' serde; `String()` by default.
            value_serde: The values' serde; `Json()` by default.
            partitioner: A `Partitioner`; `"murmur2"` by default.
        """
        sink = create_sink(topic, key_serde, value_serde, partitioner)
        self.graph.add(Node(name, sink, self._validate_parents(name, parents)))
        return self

    def add_state_store(self, spec: StoreSpec, processors: Names = ()) -> Self:
        """Add a store for processors.

        Args:
            spec: A spec from `pystreams.stores`.
            processors: The names of processors to connect it to, besides those that name it in
                `stores=`.
        """
        self.graph.add_store(spec)
        for name in to_name_tuple(processors):
            node = self.graph.nodes.get(name)
            if node is None or not isinstance(node.operator, RunProcessor):
                raise TopologyError(f"store {spec.name!r} names {name!r}, which is no processor")
            self.graph.nodes[name] = replace(node, stores=(*node.stores, spec.name))
        return self

    def add_global_store(
        self,
        spec: StoreSpec,
        topic: str,
        factory: Callable[[], Processor] | None = None,
        *,
        key_serde: Serde | None = None,
        value_serde: Serde | None = None,
        timestamp_extractor: TimestampExtractor | None = None,
    ) -> Self:
        """Add a store that every instance fills from all of a topic, and any processor can read.

        Args:
            spec: A spec from `stores.key_value`, without a `ttl`.
            topic: The topic's name.
            factory: Returns a `Processor` that writes the store. Without it, each record becomes
                its key's value.
            key_serde: The topic's key serde; by default the store's.
            value_serde: The topic's value serde; by default the store's.
            timestamp_extractor: Takes a `Record` and returns its event time.
        """
        writer: Operator = ToTable(spec.name)
        if factory is not None:
            writer = RunProcessor(validate_callable(factory, "a processor's factory"))
        keys, values = key_serde or spec.key_serde, value_serde or spec.value_serde
        source = create_source(topic, keys, values, timestamp_extractor, is_global=True)
        add_global(self.graph, spec, Node(f"{spec.name}-source", source), spec.name, writer)
        return self

    def describe(self) -> str:
        """Return the sub-topologies and their nodes as text, in Kafka Streams' layout."""
        return describe(Plan(self.graph))

    def _find_common_key_serde(self, nodes: tuple[str, ...]) -> Serde | None:
        sources = self.graph.get_sources()
        if not all(node in sources for node in nodes):
            return None
        first, *others = (sources[node].key_serde for node in nodes)
        return first if all(is_same_serde(first, other) for other in others) else None

    def _validate_parents(self, name: str, parents: Names) -> tuple[str, ...]:
        names = to_name_tuple(parents)
        if not names:
            raise TopologyError(f"{name!r} needs at least one parent")
        for parent in filter(None, map(self.graph.nodes.get, names)):
            if isinstance(parent.operator, (Sink, RoutingSink)) or parent.operator.emits_updates:
                raise TopologyError(
                    f"{parent.name!r} is a sink or a table, so cannot feed {name!r}"
                )
        return names


def to_name_tuple(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def create_sink(
    topic: str | Callable[[Any, Any], str],
    key_serde: Serde | None,
    value_serde: Serde | None,
    partitioner: Partitioner | None,
) -> Operator:
    keys = validate_serde(key_serde) or DEFAULT_KEY_SERDE
    values = validate_serde(value_serde) or DEFAULT_VALUE_SERDE
    validate_partitioner(partitioner)
    if callable(topic):
        chooser = validate_callable(topic, "a topic function", "key", "value")
        return RoutingSink(chooser, keys, values, partitioner)
    return Sink(validate_name(topic, "a topic"), keys, values, partitioner)


def add_global(graph: Graph, spec: StoreSpec, source: Node, name: str, writer: Operator) -> None:
    if spec.kind != "key_value" or spec.ttl:
        raise TopologyError(f"global store {spec.name!r} must be a key-value store without a ttl")
    if isinstance(writer, ToTable) and isinstance(read := source.operator, Source):
        keys, values = spec.key_serde or read.key_serde, spec.value_serde or read.value_serde
        spec = replace(
            spec, key_serde=keys, value_serde=values, purpose=f"the rows of {read.label}"
        )
    graph.add_store(spec)
    graph.global_stores[spec.name] = graph.add(
        Node(name, writer, (graph.add(source),), (spec.name,))
    )

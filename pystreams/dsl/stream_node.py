"""What the DSL knows of a stream or table, and the graph that it is building."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pystreams.errors import TopologyError
from pystreams.operators.base import Operator
from pystreams.operators.source_sink import Sink, Source
from pystreams.partitioning import Partitioner
from pystreams.serdes import Serde
from pystreams.serdes.base import get_format
from pystreams.serdes.binding import is_same_serde
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE, Kind, StoreSpec
from pystreams.topology.arguments import validate_name, validate_serde
from pystreams.topology.graph import CoPartitioning, Graph, Node, Side

type Store[K = Any, V = Any] = str | StoreSpec[K, V] | None
"""A `store=` argument: a name, a spec from `pystreams.stores`, or None for the default."""

_MAX_DEFAULT_NAME_LENGTH = 100


class StreamInput(NamedTuple):
    """An edge into a join or aggregate, where `remove_cycles` may insert a repartition."""

    stream_node: StreamNode
    consumer: str  # the node that it feeds
    base: str  # of that repartition topic's name
    rule_index: int  # in `Graph.co_partitionings`


class GraphBuilder:
    """A graph under construction, and the names used in it."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._topics_by_base: dict[str, list[str]] = {}
        self.stream_inputs: list[StreamInput] = []

    def copy(self) -> GraphBuilder:
        copy = GraphBuilder()
        copy.graph, copy.stream_inputs = self.graph.copy(), list(self.stream_inputs)
        copy._topics_by_base = {base: list(topics) for base, topics in self._topics_by_base.items()}
        return copy

    def register_stream_input(self, stream_node: StreamNode, consumer: str, base: str) -> None:
        """`stream_node` is a result of the latest call of `copartition`."""
        rule_index = len(self.graph.co_partitionings) - 1
        self.stream_inputs.append(StreamInput(stream_node, consumer, base, rule_index))

    def add(
        self,
        prefix: str,
        name: str | None,
        operator: Operator,
        parents: Sequence[str] = (),
        stores: Sequence[str] = (),
    ) -> str:
        unique_stores = tuple(dict.fromkeys(stores))
        return self.graph.add(
            Node(self.name(prefix, name), operator, tuple(parents), unique_stores)
        )

    def name(self, prefix: str, name: str | None) -> str:
        return f"{prefix}-{len(self.graph.nodes):010d}" if name is None else name

    def name_internal_topic(self, base: str) -> str:
        topics = self._topics_by_base.setdefault(base, [])
        suffix = f"-{len(topics) + 1}" if topics else ""
        topics.append(f"{validate_name(base, 'a topic')}{suffix}-repartition")
        self.graph.default_name_counts.update(dict.fromkeys(topics, len(topics)))
        return topics[-1]

    def add_topic(self, source: Source, sink: Sink, writers: Sequence[str]) -> str:
        """Connect the writers, through an internal topic, to a new source node."""
        self.add("", f"{sink.topic}-sink", sink, writers)
        return self.add("", f"{sink.topic}-source", source)


@dataclass(frozen=True)
class StreamNode:
    """The records that leave one node. A serde of None is the default."""

    graph_builder: GraphBuilder
    node: str
    key_serde: Serde | None
    value_serde: Serde | None
    sources: frozenset[str]  # the source nodes whose partitioning it has
    origin: str  # the nearest topic or store upstream; default names come from it
    is_rekeyed: bool = False
    ordered: bool = True  # for the repartition that comes next, if one does

    @property
    def keys(self) -> Serde:
        return self.key_serde or DEFAULT_KEY_SERDE

    @property
    def values(self) -> Serde:
        return self.value_serde or DEFAULT_VALUE_SERDE

    def add_child(
        self,
        prefix: str,
        name: str | None,
        operator: Operator,
        stores: Sequence[str] = (),
        **changes: Any,
    ) -> StreamNode:
        validate_serde(changes.get("value_serde"))
        node = self.graph_builder.add(prefix, name, operator, [self.node], stores)
        return replace(self, node=node, **changes)

    def with_new_key(self, key_serde: Serde | None) -> StreamNode:
        return replace(self, key_serde=validate_serde(key_serde), is_rekeyed=True)

    def with_ordering(self, ordered: bool) -> StreamNode:
        if not isinstance(ordered, bool):
            raise TopologyError(f"ordered must be True or False, not {ordered!r}")
        return replace(self, ordered=ordered)

    def add_repartition(
        self,
        base: str,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        *,
        drops_null_keys: bool = True,
        bind_broadcast: Callable[..., Any] | None = None,
    ) -> StreamNode:
        topic = self.graph_builder.name_internal_topic(base)
        source = Source(
            (topic,),
            self.keys,
            self.values,
            None,
            partitions,
            partitioner,
            True,
            ordered=self.ordered,
        )
        sink = Sink(
            topic, self.keys, self.values, partitioner, True, drops_null_keys, bind_broadcast
        )
        node = self.graph_builder.add_topic(source, sink, [self.node])
        return replace(self, node=node, sources=frozenset({node}), is_rekeyed=False, ordered=True)


def merge_nodes(stream_nodes: Sequence[StreamNode]) -> StreamNode:
    """Return the properties that all of `stream_nodes` share. The caller sets `node`."""
    first = stream_nodes[0]
    if any(stream_node.graph_builder is not first.graph_builder for stream_node in stream_nodes):
        raise TopologyError("streams of different builders cannot be merged")
    same_keys = all(is_same_serde(stream_node.keys, first.keys) for stream_node in stream_nodes)
    same_values = all(
        is_same_serde(stream_node.values, first.values) for stream_node in stream_nodes
    )
    # Keys that were written in different ways were also placed in different ways.
    is_co_partitioned = same_keys or all(
        get_format(stream_node.keys) == "text" for stream_node in stream_nodes
    )
    return replace(
        first,
        key_serde=first.key_serde if same_keys else None,
        value_serde=first.value_serde if same_values else None,
        sources=frozenset[str]().union(*(stream_node.sources for stream_node in stream_nodes)),
        is_rekeyed=any(stream_node.is_rekeyed for stream_node in stream_nodes)
        or not is_co_partitioned,
    )


def copartition(stream_nodes: Sequence[StreamNode], bases: Sequence[str]) -> list[StreamNode]:
    """Repartition the re-keyed nodes to match the others, and register all of them for the
    co-partitioning check. `bases` are the base names of any repartition topics."""
    graph_builder = stream_nodes[0].graph_builder
    if any(stream_node.graph_builder is not graph_builder for stream_node in stream_nodes):
        raise TopologyError("streams and tables of different builders cannot be combined")
    fixed_serdes = [stream_node.keys for stream_node in stream_nodes if not stream_node.is_rekeyed]
    key_serde = next(
        iter(fixed_serdes or filter(None, (stream_node.key_serde for stream_node in stream_nodes))),
        None,
    )
    ready = [
        replace(stream_node, key_serde=key_serde).add_repartition(base)
        if stream_node.is_rekeyed
        else stream_node
        for stream_node, base in zip(stream_nodes, bases, strict=True)
    ]
    sides = tuple(Side(stream_node.sources, stream_node.keys) for stream_node in ready)
    graph_builder.graph.co_partitionings.append(CoPartitioning(sides))
    sources = frozenset[str]().union(*(stream_node.sources for stream_node in ready))
    return [replace(stream_node, sources=sources, ordered=True) for stream_node in ready]


def get_default_name(*parts: str) -> str:
    name = "-".join(parts)
    if len(name) <= _MAX_DEFAULT_NAME_LENGTH:
        return name
    digest = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
    return f"{digest}-{name[-(_MAX_DEFAULT_NAME_LENGTH - 9) :]}"


def resolve_store_spec(store: Store, fallback_name: str, *kinds: Kind) -> StoreSpec:
    """The `store=` argument as a spec of one of these kinds, the first by default."""
    if not isinstance(store, StoreSpec):
        return StoreSpec(fallback_name if store is None else store, kinds[0])
    if store.kind not in kinds:
        expected = " or ".join(f"stores.{kind}" for kind in kinds)
        raise TopologyError(f"store {store.name!r} is a {store.kind} store; here use {expected}")
    return store


def apply_store_key_serde(stream_node: StreamNode, spec: StoreSpec) -> StreamNode:
    """Return `stream_node` with `spec.key_serde`. Raise if its keys already have another format."""
    if spec.key_serde is None:
        return stream_node
    if not stream_node.is_rekeyed and get_format(spec.key_serde) != get_format(stream_node.keys):
        raise TopologyError(
            f"store {spec.name!r} has the key serde {spec.key_serde!r}, but its keys arrive as "
            f"{stream_node.keys!r}: omit the store's, or pass the same one where the key is made"
        )
    return replace(stream_node, key_serde=spec.key_serde)

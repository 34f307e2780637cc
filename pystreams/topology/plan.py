"""Splits a graph into sub-topologies, and traces which sources reach each node."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

from pystreams.errors import TopologyError
from pystreams.operators.source_sink import Sink, Source
from pystreams.sinks.operators import ExternalSink
from pystreams.topology.components import find_components
from pystreams.topology.graph import Graph, Node

# Operators call each other, so a chain must fit the interpreter's stack.
MAX_CHAIN_LENGTH = 250


@dataclass(frozen=True, eq=False)
class SubTopology:
    """Nodes linked by edges or shared stores. It runs as one task per partition."""

    number: int
    nodes: tuple[Node, ...]  # parents before children
    sources: dict[str, Source]
    stores: tuple[str, ...]  # those that it owns
    is_global: bool


class Plan:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = graph.copy()
        self.sources = graph.get_sources()
        self.children = graph.get_children()
        sorter = TopologicalSorter({name: node.parents for name, node in graph.nodes.items()})
        self.order = [graph.nodes[name] for name in sorter.static_order()]
        self._check_stores()
        # The source nodes whose records reach each node, within its sub-topology.
        self.reached_by = self._trace_sources()
        self.sub_topologies = self._split_sub_topologies()
        self.sub_topology_by_node = {
            node.name: sub for sub in self.sub_topologies for node in sub.nodes
        }
        self.sinks = {n.name: n.operator for n in self.order if isinstance(n.operator, Sink)}
        # By the source node of its internal topic: a sink's node name and operator.
        self.external_sinks = {
            node.parents[0]: (node.name, node.operator)
            for node in self.order
            if isinstance(node.operator, ExternalSink)
        }
        # For each source of an internal topic: the sinks that write it, and their sources.
        self.writers = {
            name: [
                n for n, sink in self.sinks.items() if sink.internal and source.reads(sink.topic)
            ]
            for name, source in self.sources.items()
            if source.internal
        }
        self.writer_sources = {
            name: frozenset().union(*(self.reached_by[writer] for writer in writers))
            for name, writers in self.writers.items()
        }

    @property
    def partitioned(self) -> list[SubTopology]:
        return [sub for sub in self.sub_topologies if not sub.is_global]

    @property
    def logged_stores(self) -> list[str]:
        return [store for sub in self.partitioned for store in sub.stores]

    @cached_property
    def upstream(self) -> dict[str, frozenset[str]]:
        """For each source, all sources whose records can lead to its own."""
        upstream: dict[str, frozenset[str]] = dict.fromkeys(self.sources, frozenset())
        for name in TopologicalSorter(self.writer_sources).static_order():
            writer_sources = self.writer_sources.get(name, frozenset())
            upstream[name] = writer_sources.union(
                *(upstream[writer_source] for writer_source in writer_sources)
            )
        return upstream

    def list_descendants(self, name: str) -> list[Node]:
        """The nodes below this one, within its sub-topology."""
        reached = {name}
        for node in self.order:
            if reached.intersection(node.parents):
                reached.add(node.name)
        return [node for node in self.order if node.name in reached and node.name != name]

    def _check_stores(self) -> None:
        used = {store: node.name for node in self.order for store in node.stores}
        for store in used.keys() - self.graph.stores.keys():
            raise TopologyError(
                f"{used[store]!r} uses an unknown store {store!r}: add it with add_state_store"
            )
        for store in self.graph.stores.keys() - used.keys():
            raise TopologyError(f"no processor uses store {store!r}: name it in stores=[...]")

    def _trace_sources(self) -> dict[str, frozenset[str]]:
        reached_by: dict[str, frozenset[str]] = {}
        depth: dict[str, int] = {}
        for node in self.order:
            own = [node.name] if node.name in self.sources else []
            reached_by[node.name] = frozenset(own).union(*(reached_by[p] for p in node.parents))
            if node.takes_late and not node.parents:
                raise TopologyError("late_records() needs a count, reduce or aggregate beside it")
            depth[node.name] = 1 + max((depth[parent] for parent in node.parents), default=0)
            if depth[node.name] > MAX_CHAIN_LENGTH:
                raise TopologyError(
                    f"{node.name!r} ends a chain of over {MAX_CHAIN_LENGTH} operators: "
                    "combine some, or cut the chain with repartition()"
                )
        return reached_by

    def _split_sub_topologies(self) -> list[SubTopology]:
        graph = self.graph
        users: dict[str, list[str]] = {}
        for node in self.order:
            for store in node.stores:
                if graph.global_stores.get(store, node.name) == node.name:
                    users.setdefault(store, []).append(node.name)
        edges = [(node.name, *node.parents) for node in self.order]
        subs = []
        for number, names in enumerate(
            find_components(list(graph.nodes), [*edges, *users.values()])
        ):
            members = set(names)
            sources = {name: self.sources[name] for name in names if name in self.sources}
            is_global = any(source.is_global for source in sources.values())
            if is_global and len(names) > 2:
                raise TopologyError(f"the nodes of a global store cannot have children: {names}")
            nodes = tuple(node for node in self.order if node.name in members)
            stores = tuple(store for store in graph.stores if users[store][0] in members)
            subs.append(SubTopology(number, nodes, sources, stores, is_global))
        return subs

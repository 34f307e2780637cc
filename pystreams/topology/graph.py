"""Nodes, edges and stores."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pystreams.errors import TopologyError
from pystreams.operators.base import Operator
from pystreams.operators.source_sink import Source
from pystreams.serdes import Serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_name


@dataclass(frozen=True)
class Node:
    name: str
    operator: Operator
    parents: tuple[str, ...] = ()
    stores: tuple[str, ...] = ()
    takes_late: bool = False  # its parents' late records, not their results


class Side(NamedTuple):
    """One input of a join or aggregate."""

    sources: frozenset[str]  # the source nodes whose partitioning it has
    key_serde: Serde


class CoPartitioning(NamedTuple):
    """The requirement that equal keys of these sides meet in one task."""

    sides: tuple[Side, ...]
    counts_only: bool = False  # the records say which partition they belong in


@dataclass
class Graph:
    nodes: dict[str, Node] = field(default_factory=dict)
    stores: dict[str, StoreSpec] = field(default_factory=dict)
    global_stores: dict[str, str] = field(default_factory=dict)  # to the node that writes it
    co_partitionings: list[CoPartitioning] = field(default_factory=list)
    # Internal topics that share a default name, and how many do: their order tells them apart.
    default_name_counts: dict[str, int] = field(default_factory=dict)

    def add(self, node: Node) -> str:
        if validate_name(node.name, "an operator") in self.nodes:
            raise TopologyError(f"two operators are named {node.name!r}: rename one")
        for parent in node.parents:
            if parent not in self.nodes:
                raise TopologyError(f"{node.name!r} has an unknown parent {parent!r}: add it first")
        if isinstance(node.operator, Source) and not node.operator.internal:
            self._refuse_overlap(node.operator)
        self.nodes[node.name] = node
        return node.name

    def add_store(self, spec: StoreSpec) -> str:
        if not isinstance(spec, StoreSpec):
            raise TopologyError(f"{spec!r} is no store spec: make one with pystreams.stores")
        if spec.name in self.stores:
            raise TopologyError(
                f"two stores would be named {spec.name!r}: give each its own name, "
                "with store= (or name= on a join, suppress or processor)"
            )
        if spec.kind in ("window", "session") and spec.retention is None:
            raise TopologyError(f"store {spec.name!r} needs retention=")
        if spec.kind == "window" and spec.size is None:
            raise TopologyError(f"store {spec.name!r} needs size=")
        self.stores[spec.name] = spec
        return spec.name

    def get_sources(self) -> dict[str, Source]:
        return {n.name: n.operator for n in self.nodes.values() if isinstance(n.operator, Source)}

    def get_children(self) -> dict[str, list[Node]]:
        children: dict[str, list[Node]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                children[parent].append(node)
        return children

    def copy(self) -> Graph:
        return Graph(
            dict(self.nodes),
            dict(self.stores),
            dict(self.global_stores),
            list(self.co_partitionings),
            dict(self.default_name_counts),
        )

    def _refuse_overlap(self, new: Source) -> None:
        for old in self.get_sources().values():
            if (
                not old.internal
                and old.is_global == new.is_global
                and _have_common_topics(old, new)
            ):
                raise TopologyError(
                    f"two sources would read the same topic ({old.label} and {new.label}): "
                    "read it once, and use that stream twice"
                )


def _have_common_topics(one: Source, other: Source) -> bool:
    if isinstance(one.topics, tuple):
        return any(map(other.reads, one.topics))
    return (
        _have_common_topics(other, one)
        if isinstance(other.topics, tuple)
        else one.topics == other.topics
    )

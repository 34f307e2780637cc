"""Finds the work that can be done once for a whole run of records, without a visible effect."""

from pystreams.operators.source_sink import RoutingSink, Sink, Source
from pystreams.serdes.primitives import SCALAR_SERDES
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def find_key_sources(plan: Plan, node: Node) -> set[str]:
    """Return the sources whose records reach the node with the key bytes that a store would use."""
    sources, ancestors = set(), set(node.parents)
    for other in reversed(plan.sub_topology_by_node[node.name].nodes):
        if other.name in ancestors:
            operator = other.operator
            if isinstance(operator, Source) and isinstance(operator.key_serde, SCALAR_SERDES):
                sources.add(other.name)
            elif operator.keeps_keys:
                ancestors.update(other.parents)
    return set() if node.takes_late else sources


def can_batch_results(plan: Plan, node: Node) -> bool:
    """Return True if the node's input comes through pure operators, and its results go through
    pure operators to users' topics that nothing else in the task writes."""
    nodes = plan.sub_topology_by_node[node.name].nodes
    ancestors = set(node.parents)
    for other in reversed(nodes):
        if other.name in ancestors:
            if not other.operator.is_pure:
                return False
            ancestors.update(other.parents)
    others = [other for other in nodes if other is not node]
    if any(isinstance(o.operator, RoutingSink) or {*o.stores} & {*node.stores} for o in others):
        return False
    topics = [other.operator.topic for other in others if isinstance(other.operator, Sink)]

    def is_isolated(descendant: Node) -> bool:
        operator = descendant.operator
        if isinstance(operator, Sink):
            return not operator.internal and topics.count(operator.topic) == 1
        return operator.is_pure

    return all(len(d.parents) == 1 and is_isolated(d) for d in plan.list_descendants(node.name))

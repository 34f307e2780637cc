"""Finds the tables in which a node's results are looked up."""

from pystreams.operators.delayed_join import get_lookup_join
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def find_downstream_lookup_stores(plan: Plan, node: Node) -> tuple[str, ...]:
    """Return the stores that the stream-table joins below `node` read, within its task."""
    joins = (get_lookup_join(below.operator) for below in plan.list_descendants(node.name))
    return tuple(store for join in joins if join for store in join.table.stores)

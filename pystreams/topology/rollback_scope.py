"""Finds the state that an input record changes before an async step's call has returned."""

from pystreams.operators.lookup_joins import LookupJoin
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def find_stores_written_with(plan: Plan, async_node: Node) -> list[str]:
    """Return the stores that a record writes on its way to `async_node`, or on other branches.
    If the call failed after the record had been completed, they could not be rolled back."""
    nodes = plan.sub_topology_by_node[async_node.name].nodes
    upstream = set(async_node.parents)
    for node in reversed(nodes):
        if node.name in upstream and not node.operator.isolates_results:
            upstream.update(node.parents)
    # An operator that isolates its results begins a new unit of rollback for each of them.
    reached = {node.name for node in nodes if node.name in upstream and not node.parents}
    forwarding = set(reached)
    for node in nodes:
        if node is not async_node and forwarding.intersection(node.parents):
            reached.add(node.name)
        if node.name in (upstream if node.operator.isolates_results else reached):
            forwarding.add(node.name)
    writers = (n for n in nodes if n.name in reached and not isinstance(n.operator, LookupJoin))
    return sorted(
        {store for node in writers for store in node.stores} - {*plan.graph.global_stores}
    )


def is_overtaken(plan: Plan, step: Node) -> bool:
    """Return True if the step's input records reach state by another path than its results do,
    so that what that state sees would depend on when the step forwards them."""
    nodes = plan.sub_topology_by_node[step.name].nodes
    bypassing = set(plan.reached_by[step.name])
    for node in nodes:
        if node is not step and bypassing.intersection(node.parents):
            bypassing.add(node.name)
    bypassed_stores = {store for node in nodes if node.name in bypassing for store in node.stores}
    bypassed_stores -= plan.graph.global_stores.keys()
    return any(
        bypassed_stores.intersection(node.stores)
        or (node.name in bypassing and node.name in plan.sinks and plan.sinks[node.name].internal)
        for node in plan.list_descendants(step.name)
    )

"""Finds the fields of a source's JSON values that operators read. The rest need no decoding."""

from pystreams.operators.aggregates import Presence
from pystreams.operators.source_sink import Sink
from pystreams.read_fields import Fields, merge_fields
from pystreams.serdes.binding import is_same_serde
from pystreams.state.spec import DEFAULT_VALUE_SERDE
from pystreams.topology.encoded_values import describe_output, find_encoded_input
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan, SubTopology


def find_source_fields(
    plan: Plan, sub_topology: SubTopology, *, is_probed: bool
) -> dict[str, Fields]:
    """Return the fields by source. If input `is_probed` for bad records, its decoded values also
    reach the operators behind a repartition."""
    nodes = sub_topology.nodes
    outputs = {node.name: describe_output(plan, node) for node in nodes}
    fields: dict[str, Fields] = {}  # of its input, that a node and its descendants read

    def find_own_fields(node: Node) -> Fields:
        operator = node.operator
        if not isinstance(operator, Sink):
            return operator.find_read_fields(plan.graph.stores)
        copies_bytes = operator.copies_source_bytes(find_encoded_input(plan, node, outputs))
        is_unread = isinstance(operator.value_serde, Presence) or (copies_bytes and not is_probed)
        return frozenset() if is_unread else None

    for node in reversed(nodes):
        children = plan.children[node.name]
        receivers = [c for c in children if c.takes_late or node.operator.forwards_values]
        fields[node.name] = merge_fields(
            find_own_fields(node), *(fields[c.name] for c in receivers)
        )
    return {
        name: fields[name] if is_same_serde(source.value_serde, DEFAULT_VALUE_SERDE) else None
        for name, source in sub_topology.sources.items()
    }

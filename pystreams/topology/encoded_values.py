"""Finds the values that are already encoded as JSON, so that their bytes can be reused."""

from collections.abc import Mapping

from pystreams.operators.base import EncodedValue
from pystreams.operators.source_sink import Source
from pystreams.serdes import Bytes, Json
from pystreams.serdes.base import get_format
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def describe_output(plan: Plan, node: Node) -> EncodedValue:
    operator = node.operator
    # An extractor sees the value first, and might change it.
    if isinstance(operator, Source) and not operator.timestamp_extractor:
        # A type fills in defaults and drops unknown fields, so its value is not what was read.
        serde = operator.value_serde
        if isinstance(serde, Json) and serde.type is None:
            return EncodedValue(serde, is_from_source=True)
    store = operator.result_store
    return EncodedValue(plan.graph.stores[store].values if store else Bytes())


def find_encoded_input(
    plan: Plan, node: Node, outputs: Mapping[str, EncodedValue]
) -> EncodedValue | None:
    """Look upstream, past the operators that cannot change a value."""
    if len(node.parents) != 1 or node.takes_late:
        return None
    parent = plan.graph.nodes[node.parents[0]]
    if parent.operator.keeps_value_bytes:
        return find_encoded_input(plan, parent, outputs)
    output = outputs.get(parent.name)
    serde = output and output.serde
    return output if isinstance(serde, Json) and get_format(serde) and serde.version == 1 else None

"""A plan as text, in the layout of Kafka Streams' `describe()`."""

from pystreams.operators.source_sink import RoutingSink, Sink, Source
from pystreams.sinks.operators import ExternalSink
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def describe(plan: Plan) -> str:
    subtree_size: dict[str, int] = {}
    for node in reversed(plan.order):
        subtree_size[node.name] = 1 + sum(
            subtree_size[child.name] for child in plan.children[node.name]
        )
    lines = []
    for sub in plan.sub_topologies:
        note = " for global store (will not generate tasks)" if sub.is_global else ""
        lines.append(f"  Sub-topology: {sub.number}{note}")
        for node in sorted(sub.nodes, key=lambda node: (-subtree_size[node.name], node.name)):
            lines.extend(_describe_node(plan, node))
        if not sub.is_global:
            lines.append("")
    return "Topologies:\n " + "".join(f"{line}\n" for line in lines)


def _describe_node(plan: Plan, node: Node) -> list[str]:
    operator = node.operator
    children = f"      --> {', '.join(child.name for child in plan.children[node.name]) or 'none'}"
    parents = f"      <-- {', '.join(node.parents)}"
    if isinstance(operator, Source):
        topics = f"[{operator.label}]" if isinstance(operator.topics, tuple) else operator.label
        return [f"    Source: {node.name} (topics: {topics})", children]
    if isinstance(operator, Sink):
        return [f"    Sink: {node.name} (topic: {operator.topic})", parents]
    if isinstance(operator, ExternalSink):
        return [f"    Sink: {node.name} (to: {operator.label})", parents]
    if isinstance(operator, RoutingSink):
        chooser = getattr(operator.chooser, "__name__", type(operator.chooser).__name__)
        return [f"    Sink: {node.name} (extractor class: {chooser})", parents]
    return [f"    Processor: {node.name} (stores: [{', '.join(node.stores)}])", children, parents]

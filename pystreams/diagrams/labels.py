"""The node labels and topic links that all diagram formats show."""

from typing import Literal

from pystreams.operators.source_sink import RoutingSink, Sink, Source
from pystreams.sinks.operators import ExternalSink
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan, SubTopology

NodeKind = Literal["source", "processor", "stateful", "sink"]


def find_topic_links(plan: Plan) -> list[tuple[str, str]]:
    """Return a (sink, source) pair of node names for each source that reads a sink's topic."""
    return [
        (sink_name, source_name)
        for sink_name, sink in plan.sinks.items()
        for source_name, source in plan.sources.items()
        if source.internal == sink.internal
        and isinstance(source.topics, tuple)
        and source.reads(sink.topic)
    ]


def get_title(sub: SubTopology) -> str:
    return f"Sub-topology {sub.number}" + (" (global)" if sub.is_global else "")


def get_node_kind(node: Node) -> NodeKind:
    if isinstance(node.operator, Source):
        return "source"
    if isinstance(node.operator, Sink | RoutingSink | ExternalSink):
        return "sink"
    return "stateful" if node.stores else "processor"


def get_label_lines(node: Node) -> list[str]:
    match node.operator:
        case Source(label=label):
            return [node.name, f"from {label}"]
        case Sink(topic=destination) | ExternalSink(label=destination):
            return [node.name, f"to {destination}"]
        case RoutingSink():
            return [node.name, "to a topic chosen per record"]
    return [node.name, *(f"store {store}" for store in node.stores)]

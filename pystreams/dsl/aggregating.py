"""The graph that all aggregates share: repartition if need be, then fold into one store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pystreams.dsl.stream_node import Store, StreamNode, apply_store_key_serde, copartition
from pystreams.functions import validate_callable
from pystreams.operators.aggregates import Adder, Aggregator, create_reducer
from pystreams.operators.base import Operator
from pystreams.operators.tables import MergeTables
from pystreams.serdes import Serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_serde


class Group(NamedTuple):
    stream_node: StreamNode
    topic: str | None  # the name given for its repartition


class AggregateOptions(NamedTuple):
    kind: str
    store: Store
    value_serde: Serde | None
    name: str | None


def create_aggregator(initializer: Callable[[], Any], adder: Adder) -> Aggregator:
    validate_callable(initializer, "an initializer")
    return Aggregator(
        initializer, validate_callable(adder, "an adder", "key", "value", "aggregate")
    )


def create_checked_reducer(
    reducer: Callable[[Any, Any], Any], subtractor: Callable[[Any, Any], Any] | None = None
) -> Aggregator:
    return create_reducer(validate_callable(reducer, "a reducer", "aggregate", "value"), subtractor)


def add_aggregate(
    inputs: Sequence[tuple[Group, Aggregator]],
    operator_for: Callable[[Aggregator], Operator],
    spec: StoreSpec,
    options: AggregateOptions,
) -> tuple[StreamNode, StoreSpec, list[StreamNode]]:
    """Give the result, its store, and what leaves each input's node."""
    is_single_input = len(inputs) == 1
    stream_nodes = copartition(
        [apply_store_key_serde(group.stream_node, spec) for group, _ in inputs],
        [
            group.topic
            or (spec.name if is_single_input else f"{spec.name}-{group.stream_node.origin}")
            for group, _ in inputs
        ],
    )
    values = spec.value_serde or validate_serde(options.value_serde)
    spec = replace(spec, key_serde=stream_nodes[0].keys, value_serde=values)
    graph_builder = stream_nodes[0].graph_builder
    graph_builder.graph.add_store(spec)
    prefix = _PREFIXES.get(options.kind, "KSTREAM-AGGREGATE")
    aggregate_nodes = [
        stream_node.add_child(
            prefix,
            options.name if is_single_input else None,
            operator_for(aggregator.for_keys(spec.keys)),
            [spec.name],
        )
        for stream_node, (_, aggregator) in zip(stream_nodes, inputs, strict=True)
    ]
    if not options.kind.startswith("group-"):  # the input of those is a table
        for index, stream_node in enumerate(stream_nodes):
            base = spec.name if is_single_input else f"{spec.name}-{index}"
            graph_builder.register_stream_input(stream_node, aggregate_nodes[index].node, base)
    if is_single_input:
        return aggregate_nodes[0], spec, aggregate_nodes
    parents = [stream_node.node for stream_node in aggregate_nodes]
    merge = graph_builder.add("COGROUPKSTREAM-MERGE", options.name, MergeTables(), parents)
    return replace(aggregate_nodes[0], node=merge), spec, aggregate_nodes


_PREFIXES = {
    "reduce": "KSTREAM-REDUCE",
    "cogroup": "COGROUPKSTREAM-AGGREGATE",
    "group-agg": "KTABLE-AGGREGATE",
    "group-count": "KTABLE-AGGREGATE",
    "group-aggregate": "KTABLE-AGGREGATE",
    "group-reduce": "KTABLE-REDUCE",
}

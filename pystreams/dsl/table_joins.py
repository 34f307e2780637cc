"""The graphs of joins between tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pystreams.dsl import table
from pystreams.dsl.stream_node import Store, copartition, get_default_name
from pystreams.dsl.table_node import TableNode
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators import foreign_key
from pystreams.operators.base import Operator
from pystreams.operators.source_sink import Sink, Source
from pystreams.operators.table_joins import TableJoinSide
from pystreams.operators.tables import Materialized, MergeTables
from pystreams.operators.value_getters import (
    JoinedValueGetter,
    Joiner,
    StoreValueGetter,
    swap_arguments,
)
from pystreams.serdes import Bytes, Serde
from pystreams.serdes.base import get_format
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_serde
from pystreams.topology.graph import CoPartitioning, Side


class Options(NamedTuple):
    kind: Literal["inner", "left", "outer"]
    joiner: Joiner
    foreign_key: Callable[[Any], Any] | None
    store: Store
    value_serde: Serde | None
    name: str | None


def join(left: TableNode, other: object, options: Options) -> TableNode:
    validate_callable(options.joiner, "a joiner", "left", "right")
    if not isinstance(other, table.KTable):
        raise TopologyError(
            f"a table cannot be joined to a {type(other).__name__}: call to_stream() on it first"
        )
    if options.foreign_key is None:
        return _join_on_key(left, other._table_node, options)
    validate_callable(options.foreign_key, "foreign_key=", "value")
    return _join_on_foreign_key(left, other._table_node, options.foreign_key, options)


def _join_on_key(left: TableNode, right: TableNode, options: Options) -> TableNode:
    joiner, name = options.joiner, options.name
    base = name or get_default_name(
        left.stream_node.origin, options.kind, "join", right.stream_node.origin
    )
    left, right = (
        left.materialize_final_results(f"{base}-left"),
        right.materialize_final_results(f"{base}-right"),
    )
    needs_left, needs_right = options.kind != "outer", options.kind == "inner"
    # One record can then change both sides, and only a store knows what the result was before.
    has_common_input = _have_common_input(left, right)
    left_node, right_node = copartition([left.stream_node, right.stream_node], [base, base])
    spec = None
    if has_common_input or options.store is not None:
        spec = left.add_result_store(options.store, base, options.value_serde, "a join's rows")
    result_stores = (spec.name,) if spec else ()
    results = StoreValueGetter(spec.name) if spec and has_common_input else None
    this = TableJoinSide(right.view, left_node.keys, joiner, needs_left, needs_right, results)
    other = TableJoinSide(
        left.view, right_node.keys, swap_arguments(joiner), needs_right, needs_left, results
    )
    side_nodes = [
        left_node.add_child(
            "KTABLE-JOINTHIS", name and f"{name}-join-this", this, right.view.stores
        ).node,
        right_node.add_child(
            "KTABLE-JOINOTHER", name and f"{name}-join-other", other, left.view.stores
        ).node,
    ]
    merge: Operator = Materialized(MergeTables(), spec.name) if spec else MergeTables()
    stream_node = replace(
        left_node,
        node=left_node.graph_builder.add("KTABLE-MERGE", name, merge, side_nodes, result_stores),
    )
    windowing = left.windowing if right.windowing else None
    if spec:
        return TableNode.from_store(stream_node, spec, windowing)
    stream_node = replace(stream_node, value_serde=validate_serde(options.value_serde), origin=base)
    view = JoinedValueGetter(left.view, right.view, joiner, needs_left, needs_right)
    return TableNode(stream_node, view, windowing=windowing)


def _have_common_input(left: TableNode, right: TableNode) -> bool:
    nodes = left.stream_node.graph_builder.graph.nodes

    def find_ancestors(name: str) -> set[str]:
        found, pending = set(), {name}
        while pending:
            found |= pending
            pending = {p for name in pending if name in nodes for p in nodes[name].parents} - found
        return found

    return bool(find_ancestors(left.stream_node.node) & find_ancestors(right.stream_node.node))


def _join_on_foreign_key(
    left: TableNode, right: TableNode, reference: Callable[[Any], Any], options: Options
) -> TableNode:
    left.refuse_ttl("would keep its subscription and its result")
    graph_builder = left.stream_node.graph_builder
    fallback = get_default_name(
        left.stream_node.origin, "fk", options.kind, "join", right.stream_node.origin
    )
    spec = left.add_result_store(
        options.store, options.name or fallback, options.value_serde, "a foreign-key join's rows"
    )
    base = spec.name
    left, right = (
        left.materialize_final_results(f"{base}-left"),
        right.materialize_final_results(f"{base}-right"),
    )
    purpose = f"subscriptions to {get_format(right.stream_node.values) or 'custom'} rows"
    subscriptions = StoreSpec(
        f"{base}-subscriptions", "buffer", right.stream_node.keys, purpose=purpose
    )
    graph_builder.graph.add_store(subscriptions)
    history = StoreSpec(
        f"{base}-history", "buffer", left.stream_node.keys, purpose="left rows that await answers"
    )
    graph_builder.graph.add_store(history)
    shared = foreign_key.ForeignKeyJoin(
        left.view,
        right.view,
        left.stream_node.keys,
        left.stream_node.values,
        right.stream_node.keys,
        right.stream_node.values,
        reference,
        options.joiner,
        options.kind == "left",
        subscriptions.name,
        history.name,
        StoreValueGetter(spec.name),
    )
    requests = left.stream_node.add_child(
        "KTABLE-FK-JOIN-SUBSCRIBE",
        None,
        foreign_key.SendRequests(shared),
        [history.name],
        value_serde=Bytes(),
    )
    # A left row without a foreign key is answered too, by whichever task gets the request.
    requests = requests.with_new_key(right.stream_node.keys).add_repartition(
        f"{base}-requests", drops_null_keys=False, bind_broadcast=shared.bind_broadcast
    )
    copartition([requests, right.stream_node], ["", ""])
    serve = foreign_key.ServeRequests(shared)
    notify = foreign_key.NotifySubscribers(shared)
    answering = [
        requests.add_child(
            "KTABLE-FK-JOIN-SERVE", None, serve, (*right.view.stores, subscriptions.name)
        ),
        right.stream_node.add_child("KTABLE-FK-JOIN-NOTIFY", None, notify, [subscriptions.name]),
    ]
    topic = graph_builder.name_internal_topic(f"{base}-answers")
    answers = graph_builder.add_topic(
        Source((topic,), Bytes(), Bytes(), internal=True),
        Sink(topic, Bytes(), Bytes(), foreign_key.get_address_partition, internal=True),
        [stream_node.node for stream_node in answering],
    )
    sides = (
        Side(left.stream_node.sources, left.stream_node.keys),
        Side(frozenset({answers}), Bytes()),
    )
    graph_builder.graph.co_partitionings.append(CoPartitioning(sides, counts_only=True))
    resolve = Materialized(foreign_key.ResolveAnswers(shared), spec.name)
    stream_node = replace(left.stream_node, node=answers).add_child(
        "KTABLE-FK-JOIN-OUTPUT", options.name, resolve, (*left.view.stores, history.name, spec.name)
    )
    return TableNode.from_store(stream_node, spec, left.windowing)

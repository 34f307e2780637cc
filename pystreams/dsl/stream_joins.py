"""The graph of each kind of join that a stream can make."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from pystreams.dsl import stream, table
from pystreams.dsl.stream_node import StreamNode, copartition, get_default_name
from pystreams.dsl.table_node import TableNode
from pystreams.durations import to_millis
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators.delayed_join import DelayedJoin
from pystreams.operators.lookup_joins import GlobalJoin, LookupJoin
from pystreams.operators.stateless import PassThrough
from pystreams.operators.stream_joins import JoinSide, StreamJoinSide
from pystreams.operators.value_getters import Joiner, swap_arguments
from pystreams.serdes import Serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_serde
from pystreams.windows import JoinWindows


class Options(NamedTuple):
    kind: Literal["inner", "left", "outer"]
    joiner: Joiner
    windows: JoinWindows | None
    grace: timedelta | None
    key: Callable[[Any, Any], Any] | None
    value_serde: Serde | None
    name: str | None


def join(stream_node: StreamNode, other: object, options: Options) -> StreamNode:
    validate_callable(options.joiner, "a joiner", "left", "right")
    if isinstance(other, stream.KStream):
        _check_options(options, "windows", "a stream")
        joined = _join_stream(stream_node, other._stream_node, options)
    elif options.kind == "outer":
        raise TopologyError("a stream can only be outer-joined to a stream: use left_join")
    elif isinstance(other, table.KTable):
        _check_options(options, "grace", "a table")
        joined = _join_table(stream_node, other._table_node, options)
    elif isinstance(other, table.GlobalKTable):
        _check_options(options, "key", "a global table")
        joined = _join_global_table(stream_node, other, options)
    else:
        raise TopologyError(f"a stream cannot be joined to a {type(other).__name__}")
    return replace(joined, value_serde=validate_serde(options.value_serde))


def _check_options(options: Options, allowed: str, other: str) -> None:
    for option in ("windows", "grace", "key"):
        if option != allowed and getattr(options, option) is not None:
            raise TopologyError(f"{option}= does not apply to a join with {other}")


def _join_stream(left: StreamNode, right: StreamNode, options: Options) -> StreamNode:
    windows, joiner, name = options.windows, options.joiner, options.name
    if not isinstance(windows, JoinWindows):
        raise TopologyError(
            "a join of two streams needs windows=JoinWindows(before, after, grace=)"
        )
    base = name or get_default_name(left.origin, options.kind, "join", right.origin)
    names = (f"{base}-left", f"{base}-right")
    stream_nodes = copartition([left, right], names)
    for stream_node, store in zip(stream_nodes, names, strict=True):
        spec = StoreSpec(
            store,
            "join",
            stream_node.keys,
            stream_node.values,
            retention=windows.retention,
            size=windows.before + windows.after + 1,
            purpose=f"one side of a join ({options.kind}) with {windows}",
        )
        stream_node.graph_builder.graph.add_store(spec)
    sides = (
        JoinSide(names[0], joiner, windows.before, windows.after, options.kind != "inner"),
        JoinSide(
            names[1], swap_arguments(joiner), windows.after, windows.before, options.kind == "outer"
        ),
    )
    this, other = (StreamJoinSide(*sides, windows.grace, takes) for takes in (True, False))
    side_nodes = [
        stream_nodes[0]
        .add_child("KSTREAM-JOINTHIS", name and f"{name}-this-join", this, names)
        .node,
        stream_nodes[1]
        .add_child("KSTREAM-JOINOTHER", name and f"{name}-other-join", other, names)
        .node,
    ]
    for stream_node, side_node, store in zip(stream_nodes, side_nodes, names, strict=True):
        left.graph_builder.register_stream_input(stream_node, side_node, store)
    merge = left.graph_builder.add("KSTREAM-MERGE", name, PassThrough(), side_nodes)
    return replace(stream_nodes[0], node=merge, origin=base)


def _join_table(stream_node: StreamNode, table_node: TableNode, options: Options) -> StreamNode:
    base = options.name or get_default_name(
        stream_node.origin, "join", table_node.stream_node.origin
    )
    stream_node, _ = copartition([stream_node, table_node.stream_node], [base, base])
    joined = _add_lookup(stream_node, table_node, base, options)
    stream_node.graph_builder.register_stream_input(stream_node, joined.node, base)
    return joined


def _add_lookup(
    stream_node: StreamNode, table_node: TableNode, base: str, options: Options
) -> StreamNode:
    is_left = options.kind == "left"
    prefix = "KSTREAM-LEFTJOIN" if is_left else "KSTREAM-JOIN"
    lookup = LookupJoin(table_node.view, stream_node.keys, options.joiner, is_left)
    if options.grace is None:
        return stream_node.add_child(prefix, options.name, lookup, table_node.view.stores)
    grace = to_millis(options.grace, "grace")
    if table_node.history is None:
        raise TopologyError("grace= needs a versioned table: pass store=stores.versioned(...)")
    if grace > table_node.history:
        raise TopologyError("grace= must not be longer than the versioned table's history")
    purpose = "records that wait for a join"
    spec = StoreSpec(
        f"{base}-buffer", "buffer", stream_node.keys, stream_node.values, purpose=purpose
    )
    buffer = stream_node.graph_builder.graph.add_store(spec)
    delayed = DelayedJoin(lookup, buffer, grace)
    return stream_node.add_child(prefix, options.name, delayed, (*table_node.view.stores, buffer))


def _join_global_table(
    stream_node: StreamNode, other: table.GlobalKTable[Any, Any], options: Options
) -> StreamNode:
    if other._graph_builder is not stream_node.graph_builder:
        raise TopologyError("streams and tables of different builders cannot be combined")
    table_key = validate_callable(options.key or (lambda key, value: key), "key=", "key", "value")
    operator = GlobalJoin(other.store_name, table_key, options.joiner, options.kind == "left")
    return stream_node.add_child("KSTREAM-LEFTJOIN", options.name, operator)

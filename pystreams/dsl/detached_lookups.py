"""Removes the cycles in which a stream looks up a table that helped to produce the stream.

The table cannot wait for that stream, so it runs ahead and keeps its earlier rows. The stream waits
for the table, and finds the rows of its own time.
"""

from collections.abc import Collection
from dataclasses import replace

from pystreams.operators.delayed_join import DelayedJoin, get_lookup_join
from pystreams.operators.processor import RunProcessor
from pystreams.operators.value_getters import rename_stores
from pystreams.serdes import Bytes
from pystreams.state.spec import StoreSpec
from pystreams.state.table_history import TABLE_HISTORY_PURPOSE, TABLE_HISTORY_SUFFIX
from pystreams.topology.graph import Graph, Node


def find_detachable_lookups(graph: Graph) -> list[str]:
    return [
        node.name
        for node in graph.nodes.values()
        if (join := get_lookup_join(node.operator))
        and all(graph.stores[s].kind in ("key_value", "versioned") for s in join.table.stores)
    ]


def detach_lookups(graph: Graph, names: Collection[str]) -> Graph:
    """Return a copy of the graph in which the tables of these joins do not wait for them."""
    graph = graph.copy()
    histories: dict[str, str] = {}
    for node in map(graph.nodes.__getitem__, names):
        join = get_lookup_join(node.operator)
        assert join is not None
        # A versioned store has its earlier rows already.
        tables = (store for store in join.table.stores if graph.stores[store].kind == "key_value")
        histories |= {store: store + TABLE_HISTORY_SUFFIX for store in tables}
        join = replace(join, table=rename_stores(join.table, histories), is_detached=True)
        graph.nodes[node.name] = replace(
            node,
            operator=replace(node.operator, join=join)
            if isinstance(node.operator, DelayedJoin)
            else join,
            stores=tuple(histories.get(store, store) for store in node.stores),
        )
    for store, history in histories.items():
        graph.add_store(_create_history_spec(graph.stores[store], history))
        for node in list(graph.nodes.values()):
            if _may_write(node, store):
                graph.nodes[node.name] = replace(node, stores=(*node.stores, history))
    return graph


def _may_write(node: Node, store: str) -> bool:
    if isinstance(node.operator, RunProcessor):
        return store in node.stores
    return getattr(node.operator, "store", None) == store


def _create_history_spec(table: StoreSpec, name: str) -> StoreSpec:
    return StoreSpec(
        name,
        "buffer",
        table.keys,
        Bytes(),
        table.in_memory,
        retention=0,
        purpose=TABLE_HISTORY_PURPOSE,
        renamed_from=table.renamed_from and table.renamed_from + TABLE_HISTORY_SUFFIX,
        changelog_config=table.changelog_config,
    )

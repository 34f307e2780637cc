"""Where tables get their rows, for upgrades that add a table or a store that derives from one."""

from collections.abc import Collection

from pystreams.operators.asynchronous import AsyncStep
from pystreams.operators.processor import RunProcessor
from pystreams.operators.regroup import Regroup
from pystreams.operators.tables import ToStream, ToTable
from pystreams.operators.windowing import WindowedAggregate
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan


def find_source_tables(plan: Plan, source: str) -> dict[str, set[str]]:
    """Return the stores of the tables that a user's topic feeds through stateless operators alone,
    each with the nodes from the source to that table."""
    if source in plan.writers or plan.sources[source].is_global:
        return {}
    paths, tables = {source: {source}}, {}
    for node in plan.list_descendants(source):
        if parent_paths := [paths[parent] for parent in node.parents if parent in paths]:
            path = {node.name}.union(*parent_paths)
            if isinstance(node.operator, ToTable):
                tables[node.operator.store] = path
            elif not (node.stores or isinstance(node.operator, AsyncStep | RunProcessor)):
                paths[node.name] = path
    return tables


def find_backfill_nodes(plan: Plan, source: str, stores: Collection[str]) -> set[str]:
    """Return the nodes that rebuild these tables of `source`, and the tables derived from them."""
    tables = find_source_tables(plan, source)
    nodes = set[str]().union(*(tables[store] for store in stores))
    derived = {name for name in nodes if isinstance(plan.graph.nodes[name].operator, ToTable)}
    for node in plan.list_descendants(source):
        # A clock could release buffered results that do not come from the backfill.
        is_table_node = not (_ends_table(plan, node) or node.operator.clock)
        if is_table_node and derived.intersection(node.parents):
            derived.add(node.name)
    return nodes | derived


def find_parent_tables(plan: Plan) -> dict[str, set[str]]:
    """For each store of a table, return the stores of the unwindowed tables that it derives from.
    It is correct only if it has seen all of their updates."""
    upstream = _find_upstream_tables(plan)
    return {store: upstream[node.name] for node in plan.order if (store := _get_own_store(node))}


def find_regrouped_windows(plan: Plan) -> dict[str, dict[str, bool]]:
    """For each store behind a `group_by` of windowed aggregates, return their stores, each with
    whether it emits only final results."""
    upstream, nodes = _find_upstream_nodes(plan), plan.graph.nodes
    windows_by_regroup = {
        node.name: {
            operator.store: operator.final_only
            for name in upstream[node.name]
            if isinstance(operator := nodes[name].operator, WindowedAggregate)
        }
        for node in plan.order
        if isinstance(node.operator, Regroup)
    }
    found: dict[str, dict[str, bool]] = {}
    for node in plan.order:
        for regroup in upstream[node.name] & windows_by_regroup.keys():
            if store := _get_own_store(node):
                found.setdefault(store, {}).update(windows_by_regroup[regroup])
    return found


def _find_upstream_tables(plan: Plan) -> dict[str, set[str]]:
    nodes, specs = plan.graph.nodes, plan.graph.stores
    stores = {
        name: store
        for name, node in nodes.items()
        if (store := _get_own_store(node)) and specs[store].kind in ("key_value", "versioned")
    }
    return {
        name: {stores[each] for each in upstream & stores.keys()}
        for name, upstream in _find_upstream_nodes(plan).items()
    }


def _find_upstream_nodes(plan: Plan) -> dict[str, set[str]]:
    """Return each node's ancestors, through repartitions, but not past a table's `to_stream`."""
    upstream: dict[str, set[str]] = {}

    def find_upstream(name: str) -> set[str]:
        if name not in upstream:
            node = plan.graph.nodes[name]
            parents = (
                [] if _ends_table(plan, node) else [*node.parents, *plan.writers.get(name, ())]
            )
            upstream[name] = set(parents).union(*map(find_upstream, parents))
        return upstream[name]

    for node in plan.order:  # parents first, which keeps the recursion shallow
        find_upstream(node.name)
    return upstream


def _get_own_store(node: Node) -> str | None:
    """Windowed aggregates and `suppress`, which have clocks, hold rows only for a while."""
    operator = node.operator
    store: str | None = getattr(operator, "store", None)
    return store if operator.emits_updates and not operator.clock else None


def _ends_table(plan: Plan, node: Node) -> bool:
    """`KTable.repartition` passes through a stream, but its result is the same table."""
    if not isinstance(node.operator, ToStream):
        return False
    children = {child.name for child in plan.children[node.name]}
    readers = [source for source, writers in plan.writers.items() if {*writers} == children]
    consumers = [child for source in readers for child in plan.children[source]]
    return not (consumers and all(isinstance(each.operator, ToTable) for each in consumers))

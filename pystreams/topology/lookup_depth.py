"""Orders a task's sources so that a table's record precedes the lookups at the same time."""

from pystreams.operators.delayed_join import get_lookup_join
from pystreams.topology.plan import Plan


def compute_lookup_depths(plan: Plan) -> dict[str, int]:
    """A source is deeper than each source that changes a table which its records look up."""
    edges = {
        (writer, reader)
        for join in plan.order
        if get_lookup_join(join.operator)
        for table in plan.order
        if table.operator.emits_updates and not set(table.stores).isdisjoint(join.stores)
        for writer in plan.reached_by[table.name]
        for reader in plan.reached_by[join.name]
        if writer != reader
    }
    depths, sorted_edges = dict.fromkeys(plan.sources, 0), sorted(edges)
    for _ in plan.sources:  # enough for the longest chain; sources in a cycle have no right order
        for writer, reader in sorted_edges:
            depths[reader] = max(depths[reader], depths[writer] + 1)
    return depths

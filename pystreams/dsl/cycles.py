"""Removes cycles between sub-topologies.

A task cannot wait for a topic that it helps to write, so in a cycle a backlog and a live run give
different results. A repartition before a join or aggregate moves that operator to another task.
Where that is not enough, a stream-table join is detached from its table.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from pystreams.dsl.detached_lookups import detach_lookups, find_detachable_lookups
from pystreams.dsl.stream_node import GraphBuilder, StreamInput
from pystreams.topology.graph import Graph, Side
from pystreams.topology.merge_groups import MergeGroups, find_foreign_key_joins
from pystreams.topology.plan import Plan

log = logging.getLogger(__name__)


def remove_cycles(graph_builder: GraphBuilder) -> Graph:
    """Return a copy of the graph with a minimal set of changes."""
    if not _find_cyclic_sources(graph_builder.graph):
        return graph_builder.graph.copy()
    upstream_nodes = _find_nodes_upstream_of_cycles(graph_builder.graph)
    graph = _apply_minimal(
        [each for each in graph_builder.stream_inputs if each.consumer in upstream_nodes],
        partial(_insert_repartitions, graph_builder),
        lambda changed, stream_input: changed.nodes[stream_input.consumer].parents,
    )
    reached_by = Plan(graph).reached_by
    graph = _apply_minimal(
        [join for join in find_detachable_lookups(graph) if join in upstream_nodes],
        partial(detach_lookups, graph),
        lambda _, join: reached_by[join],
    )
    _log_unordered_inputs(graph)
    return graph


def _log_unordered_inputs(graph: Graph) -> None:
    for name in sorted(MergeGroups(Plan(graph)).unordered_nodes):
        if len(graph.nodes[name].parents) > 1:
            log.warning(
                "%s merges a stream with its own repartitioned output, so their order is "
                "unspecified. Call repartition() on the side that has none.",
                name,
            )
    for source in sorted(_find_cyclic_sources(graph)):
        log.warning(
            "Repartition %r is in a cycle, so the order of its records relative to their task's "
            "other input is unspecified. Where the two are joined or merged, call repartition() "
            "on the side that has none.",
            graph.get_sources()[source].label,
        )


def _apply_minimal[T](
    candidates: list[T],
    apply: Callable[[list[T]], Graph],
    get_sources: Callable[[Graph, T], Iterable[str]],
) -> Graph:
    """Apply only the candidates that are needed, and whose sources are then in no cycle."""

    def select_acyclic(changes: list[T]) -> tuple[list[T], set[str]]:
        cyclic = _find_cyclic_sources(graph := apply(changes))
        acyclic = [each for each in changes if cyclic.isdisjoint(get_sources(graph, each))]
        return select_acyclic(acyclic) if len(acyclic) < len(changes) else (changes, cyclic)

    # One cycle may need several changes, so start with all and drop each that has no effect.
    selected, cyclic = select_acyclic(candidates)
    for candidate in selected.copy():
        others = [each for each in selected if each is not candidate]
        remaining, remaining_cyclic = select_acyclic(others)
        if remaining_cyclic <= cyclic:
            selected = remaining
    return apply(selected)


def _find_cyclic_sources(graph: Graph) -> set[str]:
    plan = Plan(graph)
    groups = MergeGroups(plan)
    # A foreign-key join gives the same final rows in a cycle, so it justifies no further topic.
    exempt = {s for join in find_foreign_key_joins(plan) for s in (join.requests, join.answers)}
    ordered = (name for name in plan.writers.keys() - exempt if plan.sources[name].ordered)
    return set(filter(groups.is_in_cycle, ordered))


def _find_nodes_upstream_of_cycles(graph: Graph) -> set[str]:
    """Only changes at these can remove a cycle. Trying a change costs a plan of the whole graph."""
    plan = Plan(graph)
    sources = set[str]().union(*MergeGroups(plan).find_upstream_groups(_find_cyclic_sources(graph)))
    return {node.name for node in plan.order if plan.reached_by[node.name] & sources}


def _insert_repartitions(graph_builder: GraphBuilder, inputs: Sequence[StreamInput]) -> Graph:
    graph_builder = graph_builder.copy()
    graph = graph_builder.graph
    for stream_node, consumer, base, rule_index in inputs:
        stream_node = replace(stream_node, graph_builder=graph_builder)
        source = stream_node.add_repartition(f"{base}-input").node
        graph.nodes[consumer] = replace(graph.nodes[consumer], parents=(source,))
        # The topic is partitioned like the stream, so existing state stays in its partitions.
        rule = graph.co_partitionings[rule_index]
        side = Side(frozenset({source}), stream_node.keys)
        graph.co_partitionings[rule_index] = rule._replace(sides=(*rule.sides, side))
        # Node order breaks ties between sources: use the position of an explicit repartition().
        names = list(graph.nodes)
        index = names.index(consumer)
        graph.nodes = {n: graph.nodes[n] for n in (*names[:index], *names[-2:], *names[index:-2])}
    return graph

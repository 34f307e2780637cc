"""Which sources of a task are merged by time.

Normally all of them are. A foreign-key join's answers return to the task that sent the requests,
so waiting for them would cost a round trip per record. Instead, the sources of the left table form
a group of their own and run ahead, and the join keeps the left rows' earlier values. The
table of a detached lookup runs ahead too, and the lookup's group waits for it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pystreams.operators.delayed_join import get_lookup_join
from pystreams.operators.foreign_key import ForeignKeyJoin, ServeRequests
from pystreams.topology.components import find_components
from pystreams.topology.plan import Plan

type MergeGroup = frozenset[str]


class ForeignKeyTopics(NamedTuple):
    """Requests, answers and subscriptions hold the partition of their left row."""

    join: ForeignKeyJoin
    requests: str  # source nodes
    answers: str


def find_foreign_key_joins(plan: Plan) -> list[ForeignKeyTopics]:
    readers = {writer: source for source, writers in plan.writers.items() for writer in writers}
    return [
        ForeignKeyTopics(node.operator.join, node.parents[0], readers[child.name])
        for node in plan.order
        if isinstance(node.operator, ServeRequests)
        for child in plan.list_descendants(node.name)
    ]


class MergeGroups:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # The joins whose requests and answers are processed in order time.
        self.ordered_joins = find_foreign_key_joins(plan)
        self._detached_reads = {
            (node.name, store)
            for node in plan.order
            if (join := get_lookup_join(node.operator)) and join.is_detached
            for store in join.table.stores
        }
        self.unordered_nodes = self._find_unordered_nodes()
        while True:
            users = self._find_store_users(self.ordered_joins)
            self.by_source = self._split_sources(users)
            # By group: the sources of other groups that it must not overtake.
            self.leading_sources = self._find_leading_sources(users)
            acyclic = [
                each
                for each in self.ordered_joins
                if not (self.is_in_cycle(each.requests) or self.is_in_cycle(each.answers))
            ]
            if len(acyclic) == len(self.ordered_joins):
                return
            self.ordered_joins = acyclic

    def is_in_cycle(self, source: str) -> bool:
        """Return True if this source's group helps, however indirectly, to write its topic."""
        return self.by_source[source] in self.find_upstream_groups([source])

    def find_upstream_groups(self, sources: Collection[str]) -> set[MergeGroup]:
        found, pending = set[MergeGroup](), [*sources]
        while pending:
            source = pending.pop()
            upstream_sources = self.leading_sources[self.by_source[source]].union(
                self._plan.writer_sources.get(source, ())
            )
            for group in {
                self.by_source[upstream_source] for upstream_source in upstream_sources
            } - found:
                found.add(group)
                pending.extend(group)
        return found

    def _find_unordered_nodes(self) -> set[str]:
        """Return the nodes that merge a detached lookup's stream with one that it came from, and
        lead to no state. Their order cannot be kept, so they must not put the lookup in a cycle."""
        plan, found = self._plan, set[str]()
        internal_sinks = {sink for sinks in plan.writers.values() for sink in sinks}
        for join in {join for join, _ in self._detached_reads}:
            own = plan.reached_by[join]
            upstream = set[str]().union(*(plan.upstream[source] for source in own)) - own
            for node in plan.sub_topology_by_node[join].nodes:
                if plan.reached_by[node.name] & own and plan.reached_by[node.name] & upstream:
                    below = [node, *plan.list_descendants(node.name)]
                    if not any(each.stores or each.name in internal_sinks for each in below):
                        found.add(node.name)
        return found

    def _find_store_users(self, joins: list[ForeignKeyTopics]) -> dict[str, list[str]]:
        """Return, by store, the sources that must be merged because they use it."""
        plan = self._plan
        detached = self._detached_reads | {
            (node.name, store)
            for each in joins
            for node in plan.children[each.answers]
            for store in (*each.join.left.stores, each.join.left_history)
        }
        users: dict[str, list[str]] = {store: [] for store in plan.logged_stores}
        for node in plan.order:
            for store in users.keys() & node.stores:
                if (node.name, store) not in detached:
                    users[store] += plan.reached_by[node.name]
        return users

    def _split_sources(self, users: Mapping[str, list[str]]) -> dict[str, MergeGroup]:
        reached_by = self._plan.reached_by
        links = [
            *(reached_by[n] for n in reached_by.keys() - self.unordered_nodes),
            *users.values(),
        ]
        groups = map(frozenset, find_components(list(self._plan.sources), links))
        return {source: group for group in groups for source in group}

    def _find_leading_sources(self, users: Mapping[str, list[str]]) -> dict[MergeGroup, set[str]]:
        leading = {group: set[str]() for group in self.by_source.values()}
        for join, store in self._detached_reads:
            group = self.by_source[min(self._plan.reached_by[join])]
            leading[group] |= set(users[store]) - group
        return leading

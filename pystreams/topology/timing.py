"""A plan's event-time analysis: its clocks, and which inputs are reordered or waited for."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pystreams.errors import TopologyError
from pystreams.operators.aggregates import Presence
from pystreams.operators.asynchronous import AsyncStep
from pystreams.operators.base import ClockSpec
from pystreams.operators.batch import BatchStep
from pystreams.operators.processor import RunProcessor
from pystreams.operators.table_joins import TableJoinSide
from pystreams.operators.tables import ToTable
from pystreams.state.table_history import TABLE_HISTORY_PURPOSE
from pystreams.topology.clock_holds import DelayedResultPaths
from pystreams.topology.lookup_depth import compute_lookup_depths
from pystreams.topology.merge_groups import MergeGroups
from pystreams.topology.plan import Plan, SubTopology
from pystreams.topology.table_lineage import find_source_tables

STREAM_CLOCK = "/stream"

# A task's clocks are committed with its offsets, where brokers allow 4 KiB.
MAX_CLOCKS = 80


def store_clock(store: str) -> str:
    return f"{store}/store"


@dataclass(frozen=True)
class PlannedClock:
    spec: ClockSpec
    sources: frozenset[str]  # those whose records it must not overtake
    sinks: frozenset[str]  # those that its due results can reach
    is_behind_repartition: bool
    # Its records may arrive out of timestamp order, so only the watermark advances it.
    bounded: bool = False
    upstream_clocks: frozenset[str] = frozenset()  # of its task, whose due results can reach it
    is_behind_processor: bool = False  # which may have changed its records' timestamps
    is_held: bool = False  # it waits for the results of `upstream_clocks`; see clock_holds.py
    is_in_order_time: bool = False  # which no delayed result holds back, unlike timestamps

    @property
    def follows_watermark(self) -> bool:
        return self.is_behind_repartition or self.bounded


class Timing:
    """All sets hold the names of source nodes, unless their name says otherwise."""

    def __init__(
        self,
        plan: Plan,
        task_counts: Mapping[int, int] | None = None,
        idle_timeout: int | None = None,
    ) -> None:
        """`task_counts` is by sub-topology number, and defaults to 1. `idle_timeout`, in
        milliseconds, applies to the clocks that emit results and have no timeout of their own."""
        self._plan = plan
        self._idle_timeout = idle_timeout
        task_counts = task_counts or {}
        self.is_partitioned = any(count > 1 for count in task_counts.values())
        self._nodes_behind_processors = _find_nodes_behind_processors(plan)
        self._versioned = {
            store_clock(name)
            for name, spec in plan.graph.stores.items()
            if spec.kind == "versioned"
        }
        self.clocks = {
            sub.number: self._plan_clocks(sub, task_counts.get(sub.number, 1))
            for sub in plan.sub_topologies
        }
        self.merge_groups = groups = MergeGroups(plan)
        self.history_stores = {each.join.left_history for each in groups.ordered_joins}
        # A merge group cannot wait for a topic that it helps to write.
        acyclic = {name for name in plan.writers if not groups.is_in_cycle(name)}
        # Repartition sources whose records are processed in order time.
        self.ordered = {name for name in acyclic if self._needs_order(name)}
        self.stamped_sinks = {sink for name in self.ordered for sink in plan.writers[name]}
        self.writer_counts = {
            name: sum(task_counts.get(plan.sub_topology_by_node[sink].number, 1) for sink in sinks)
            for name, sinks in plan.writers.items()
        }
        # The ordered sources that need a reorder buffer.
        self.reordered = {name for name in self.ordered if self.writer_counts[name] > 1}
        self.aligned_sub_topologies = {
            plan.sub_topology_by_node[sink].number
            for name in self.reordered
            for sink in plan.writers[name]
        }
        # Repartition sources that other sources of their task wait for.
        leading = set[str]().union(*groups.leading_sources.values())
        self.awaited = {n for n in acyclic if n in leading or len(groups.by_source[n]) > 1}
        # Sources whose watermark waits for upstream results that are not due yet. With one task
        # per sub-topology, only lookups need that: the versions of a result's time must be kept.
        self.held_by_results = {
            name
            for clocks in self.clocks.values()
            for clock_name in clocks.keys() & self._versioned
            for source in clocks[clock_name].sources
            for name in (source, *plan.upstream[source])
        } | (plan.writers.keys() if self.is_partitioned else set())
        # A partition's next record may be far later than the one that would release a join with
        # grace on a single partition. Versions must not expire before the watermark releases it.
        for clocks in self.clocks.values():
            for name, clock in clocks.items():
                is_bounded = not all(
                    self._has_ordered_timestamps(source, clock.spec) for source in clock.sources
                )
                is_bounded |= len({groups.by_source[source] for source in clock.sources}) > 1
                is_bounded |= (
                    name in self._versioned and clock.is_behind_repartition and self.is_partitioned
                )
                clocks[name] = replace(clock, bounded=is_bounded or clock.is_held)
        # Sources of the clocks that a watermark can advance.
        self.clocked_sources = {
            source
            for clocks in self.clocks.values()
            for clock in clocks.values()
            if clock.follows_watermark or clock.spec.idle_timeout
            for source in clock.sources
        }
        needed = (self.clocked_sources | self.awaited | self.reordered) & plan.writers.keys()
        # Repartition sources whose watermark other tasks depend on, so that it must be committed.
        self.relayed = {s for name in needed for s in plan.upstream[name] if s in plan.writers}
        # Repartition sources whose upstream progress is polled.
        self.watched = needed | self.relayed
        self.async_barriers = self._find_async_barriers()
        self.table_sources = {
            source
            for node in plan.order
            if isinstance(node.operator, ToTable)
            for source in plan.reached_by[node.name]
        }
        self.source_tables = {name: [*find_source_tables(plan, name)] for name in plan.sources}
        self.lookup_depths = compute_lookup_depths(plan)
        # Sources that change a table, by way of an aggregate too.
        self.change_tables = {
            source
            for node in plan.order
            if node.operator.emits_updates
            for source in plan.reached_by[node.name]
        }

    def get_clocks_between(self, upstream_source: str, source: str) -> list[ClockSpec]:
        """Return the clocks that decide when records of `upstream_source` reach `source`."""
        plan = self._plan
        return [
            clock.spec
            for clock in self.clocks[plan.sub_topology_by_node[upstream_source].number].values()
            if upstream_source in clock.sources
            and not clock.sinks.isdisjoint(plan.writers[source])
            # A clock that waits for the source cannot be waited for in turn.
            and not any(source == own or source in plan.upstream[own] for own in clock.sources)
        ]

    def _needs_order(self, name: str) -> bool:
        plan = self._plan
        source, sub = plan.sources[name], plan.sub_topology_by_node[name]
        # A count emits 1, 2, 3 in any order. That is all that matters if it is only written out.
        is_plain_count = (
            isinstance(source.value_serde, Presence)
            and len(sub.sources) == len(sub.stores) == 1
            and not self.clocks[sub.number]
            and not any(plan.sinks[n.name].internal for n in sub.nodes if n.name in plan.sinks)
        )
        return source.ordered and not is_plain_count

    def _has_ordered_timestamps(self, source: str, reader: ClockSpec) -> bool:
        """Return True if in-order input reaches this source as it would on one partition."""
        plan = self._plan
        chain = {source, *plan.upstream[source]} & plan.writers.keys()
        # Results that fall due have old timestamps, and each partition emits them at its own pace.
        # Any processor may have a punctuator that emits such results. Timers ignore that: they
        # drop no late record, and must fire before the key's next record resets them.
        has_delayed_results = any(
            spec.holds_back is not None or (spec.name == STREAM_CLOCK and not reader.has_timers)
            for name in chain
            for upstream_source in plan.writer_sources[name]
            for spec in self.get_clocks_between(upstream_source, name)
        )
        must_wait = has_delayed_results and (self.is_partitioned or reader.name in self._versioned)
        return chain <= self.ordered and not must_wait

    def _find_async_barriers(self) -> set[str]:
        """Return the sources whose records must not overtake the calls of an async step, since
        they reach a node or store that the step's results reach too."""
        plan, barriers = self._plan, set[str]()
        for step in plan.order:
            if isinstance(step.operator, AsyncStep | BatchStep):
                below = plan.list_descendants(step.name)
                stores = {
                    s for node in below for s in node.stores
                } - plan.graph.global_stores.keys()
                shared = [*below, *(n for n in plan.order if stores.intersection(n.stores))]
                sources = {source for node in shared for source in plan.reached_by[node.name]}
                barriers |= sources - plan.reached_by[step.name]
        return barriers

    def _plan_clocks(self, sub: SubTopology, task_count: int) -> dict[str, PlannedClock]:
        """Return the clocks in the order in which they advance."""
        plan = self._plan
        clocks: dict[str, PlannedClock] = {}
        behind_processor = set[str]()
        nodes_by_clock = defaultdict[str, set[str]](set)

        def add(spec: ClockSpec, sources: frozenset[str], emitter: str | None = None) -> None:
            below = plan.list_descendants(emitter) if emitter else []
            sinks = frozenset(node.name for node in below if node.name in plan.sinks)
            if emitter in self._nodes_behind_processors:
                behind_processor.add(spec.name)
            if known := clocks.pop(spec.name, None):  # it advances after all that feeds it
                sources, sinks = sources | known.sources, sinks | known.sinks
            if spec.idle_timeout is None and not sub.is_global:
                if spec.name == STREAM_CLOCK:
                    spec = spec._replace(idle_timeout=self._idle_timeout)
                elif spec.emits_when_due and spec.holds_back is not None:
                    max_idle_advance = spec.holds_back + 1
                    spec = spec._replace(
                        idle_timeout=self._idle_timeout, max_idle_advance=max_idle_advance
                    )
            is_behind_repartition = not sources.isdisjoint(plan.writers)
            clocks[spec.name] = PlannedClock(spec, sources, sinks, is_behind_repartition)

        for node in sub.nodes:
            sources = plan.reached_by[node.name]
            if spec := node.operator.clock:
                add(spec, sources, node.name)
                nodes_by_clock[spec.name].add(node.name)
            if isinstance(node.operator, RunProcessor):
                add(ClockSpec(STREAM_CLOCK), frozenset(sub.sources), node.name)
        for node in sub.nodes:  # last, since operators may still need what these expire
            for store in node.stores:
                if plan.graph.stores[store].retention is not None:
                    add(ClockSpec(store_clock(store)), plan.reached_by[node.name])
                    nodes_by_clock[store_clock(store)].add(node.name)
        if len(clocks) > MAX_CLOCKS:
            raise TopologyError(
                f"sub-topology {sub.number} has over {MAX_CLOCKS // 2} windows and joins: "
                "cut it in two with repartition()"
            )
        paths = DelayedResultPaths(sub)
        # On one partition windows close as in Java, but a join still keeps the rows that it needs.
        joins = (node for node in sub.nodes if isinstance(node.operator, TableJoinSide))
        joined = {store_clock(store) for node in joins for store in node.stores} - self._versioned
        specs = map(plan.graph.stores.__getitem__, sub.stores)
        histories = {store_clock(s.name) for s in specs if s.purpose == TABLE_HISTORY_PURPOSE}
        for name, clock in clocks.items():
            if name in histories:
                clocks[name] = replace(clock, is_in_order_time=True)
                continue
            inputs = paths.find_inputs(
                nodes_by_clock[name], is_versioned_store=name in self._versioned
            )
            clocks[name] = replace(
                clock,
                upstream_clocks=inputs.upstream_clocks,
                is_behind_processor=name in behind_processor,
                is_held=inputs.can_overtake and (task_count > 1 or name in joined),
            )
        return clocks


def _find_nodes_behind_processors(plan: Plan) -> set[str]:
    """Return the nodes that a processor's output can reach, through repartitions too."""
    readers = {sink: source for source, sinks in plan.writers.items() for sink in sinks}
    found = set[str]()
    pending = [node.name for node in plan.order if isinstance(node.operator, RunProcessor)]
    while pending:
        name = pending.pop()
        receivers = {readers[name]} if name in readers else {c.name for c in plan.children[name]}
        pending += receivers - found
        found |= receivers
    return found

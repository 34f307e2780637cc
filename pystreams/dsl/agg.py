"""The stores, serdes and operator of one `agg(...)`."""

from dataclasses import replace
from typing import Any

from pystreams.aggregations import Aggregation
from pystreams.aggregations.serdes import ResultSerde, StateSerde
from pystreams.dsl import table
from pystreams.dsl.aggregating import AggregateOptions
from pystreams.errors import TopologyError
from pystreams.operators.agg.aligned import AlignedAgg
from pystreams.operators.agg.members import PURPOSE_PREFIX, get_members_store_name
from pystreams.operators.agg.regrouped import TableAgg
from pystreams.operators.agg.rows import StreamAgg
from pystreams.operators.agg.sessions import SessionAgg
from pystreams.operators.agg.sliding import SlidingAgg
from pystreams.operators.aggregates import Aggregator
from pystreams.operators.base import Operator
from pystreams.serdes import Serde
from pystreams.state.spec import StoreSpec
from pystreams.windows import AlignedWindows, SessionWindows, SlidingWindows, Windows


class AggPlan:
    """Pass `options` and `create_operator` to the DSL's aggregate, and its result to `finish`."""

    def __init__(
        self,
        aggregations: dict[str, Aggregation],
        store: Any,
        name: Any,
        values: Serde,
        windows: Windows | None = None,
        final_only: bool = False,
        idle_timeout: int | None = None,
        *,
        is_regrouped: bool = False,
    ) -> None:
        # "store" and "name" are likely names for results too.
        if isinstance(store, Aggregation):
            aggregations, store = {"store": store, **aggregations}, None
        if isinstance(name, Aggregation):
            aggregations, name = {"name": name, **aggregations}, None
        _validate_aggregations(aggregations)
        self._windows, self._is_regrouped = windows, is_regrouped
        self._final_only, self._idle_timeout = final_only, idle_timeout
        is_retracting = is_regrouped or isinstance(windows, SlidingWindows)
        has_sets = any(each.function == "count_distinct" for each in aggregations.values())
        self._has_members = is_retracting or has_sets
        self._result_serde: Serde = ResultSerde(aggregations, values)
        if isinstance(store, StoreSpec):
            self._validate_store(store)
            self._result_serde = store.value_serde or self._result_serde
            store = replace(store, value_serde=None)
        # Updates need every window's state anyway, and sets cannot be merged cheaply.
        overlaps = isinstance(windows, AlignedWindows) and windows.advance < windows.size
        has_panes = overlaps and final_only and not has_sets
        states = StateSerde(aggregations, values, is_retracting=is_retracting, has_panes=has_panes)
        self.options = AggregateOptions("group-agg" if is_regrouped else "agg", store, states, name)

    def create_operator(self, store: str, aggregator: Aggregator) -> Operator:
        """The operators take their functions from the store's serde, not from `aggregator`."""
        self._store = store
        windows, rest = self._windows, (aggregator, self._final_only, self._idle_timeout)
        if isinstance(windows, AlignedWindows):
            return AlignedAgg(store, windows, *rest)
        if isinstance(windows, SessionWindows):
            return SessionAgg(store, windows, *rest)
        if isinstance(windows, SlidingWindows):
            return SlidingAgg(store, windows, *rest)
        return TableAgg(store) if self._is_regrouped else StreamAgg(store)

    def finish(self, result: table.KTable[Any, Any]) -> table.KTable[Any, Any]:
        """Add the store of members, and give the table the serde of its results."""
        table_node = result._table_node
        stream_node = replace(table_node.stream_node, value_serde=self._result_serde)
        if self._has_members:
            graph = stream_node.graph_builder.graph
            spec, node = graph.stores[self._store], graph.nodes[stream_node.node]
            # Its open windows are not stored, so a change of `emit` could not emit them.
            is_final_sliding = self._final_only and isinstance(self._windows, SlidingWindows)
            suffix = " with final results" if is_final_sliding else ""
            members = StoreSpec(
                get_members_store_name(spec.name),
                "buffer",
                spec.key_serde,
                in_memory=spec.in_memory,
                changelog_config=spec.changelog_config,
                purpose=PURPOSE_PREFIX + spec.purpose + suffix,
            )
            graph.nodes[node.name] = replace(node, stores=(*node.stores, graph.add_store(members)))
        return table.KTable(replace(table_node, stream_node=stream_node))

    def _validate_store(self, store: StoreSpec) -> None:
        if store.kind == "versioned":
            raise TopologyError(
                f"store {store.name!r} is versioned, which agg() does not support: keep versions "
                "of its results with to_stream().to_table(store=...)"
            )
        if store.ttl and self._has_members:
            raise TopologyError(
                f"store {store.name!r} has a ttl, but the state of count_distinct and of regrouped "
                "tables cannot expire with a row: use windows, or approx_count_distinct"
            )


def _validate_aggregations(aggregations: dict[str, Aggregation]) -> None:
    if not aggregations:
        raise TopologyError("agg() needs an aggregation, such as total=aggregations.sum('price')")
    for name, aggregation in aggregations.items():
        if not isinstance(aggregation, Aggregation):
            raise TopologyError(
                f"agg({name}=...) takes the result of a function of pystreams.aggregations, "
                f"such as aggregations.count(), not {aggregation!r}"
            )

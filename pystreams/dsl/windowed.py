"""Aggregates over windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from pystreams.aggregations import Aggregation
from pystreams.calendar_windows import CalendarWindows
from pystreams.dsl import stream, table
from pystreams.dsl.aggregating import (
    AggregateOptions,
    Group,
    add_aggregate,
    create_aggregator,
    create_checked_reducer,
)
from pystreams.dsl.stream_node import (
    Store,
    StreamNode,
    get_default_name,
    merge_nodes,
    resolve_store_spec,
)
from pystreams.dsl.table_node import TableNode, Windowing
from pystreams.durations import to_millis
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators.aggregates import COUNT, Adder, Aggregator
from pystreams.operators.base import Operator
from pystreams.operators.hopping import HoppingAggregate
from pystreams.operators.sessions import SessionAggregate
from pystreams.operators.sliding import SlidingAggregate
from pystreams.operators.stateless import PassThrough
from pystreams.record import Windowed
from pystreams.serdes import Serde, SessionWindowed, TimeWindowed
from pystreams.state.spec import StoreSpec
from pystreams.topology.graph import Node
from pystreams.windows import AlignedWindows, SessionWindows, SlidingWindows, Windows

if TYPE_CHECKING:
    from pystreams.dsl.agg import AggPlan


class WindowedBy:
    """The arguments of `windowed_by`, and the aggregates that follow from them."""

    def __init__(self, windows: Windows, emit: str, idle_timeout: timedelta | None) -> None:
        if not isinstance(windows, Windows):
            raise TopologyError(
                f"windowed_by takes tumbling, hopping, sliding or session windows, "
                f"or CalendarWindows, not {windows}"
            )
        if emit not in ("update", "final"):
            raise TopologyError(f"emit must be 'update' or 'final', not {emit!r}")
        self._windows = windows
        self._final_only = emit == "final"
        self._idle_timeout = (
            None if idle_timeout is None else to_millis(idle_timeout, "idle_timeout", at_least=1)
        )

    def with_merger(self, aggregator: Aggregator, merger: Adder | None) -> Aggregator:
        if isinstance(self._windows, SessionWindows) != (merger is not None):
            raise TopologyError(
                "merger=(key, one, other) is needed for sessions, and only for them"
            )
        return aggregator._replace(
            merger=merger and validate_callable(merger, "a merger", "key", "one", "other")
        )

    def plan_agg(
        self, aggregations: dict[str, Aggregation], store: object, name: object, values: Serde
    ) -> AggPlan:
        from pystreams.dsl.agg import AggPlan

        windowing = self._windows, self._final_only, self._idle_timeout
        return AggPlan(aggregations, store, name, values, *windowing)

    def aggregate(
        self,
        inputs: Sequence[tuple[Group, Aggregator]],
        options: AggregateOptions,
        plan: AggPlan | None = None,
    ) -> tuple[table.KTable[Windowed, Any], list[StreamNode]]:
        windows = self._windows
        spec = self._create_spec(inputs[0][0].stream_node.origin, options)
        create_operator = plan.create_operator if plan else self._create_operator
        stream_node, spec, aggregate_nodes = add_aggregate(
            inputs, partial(create_operator, spec.name), spec, options
        )
        keys: Serde = SessionWindowed(stream_node.keys)
        if isinstance(windows, CalendarWindows):
            keys = TimeWindowed(stream_node.keys, windows)
        elif not isinstance(windows, SessionWindows):
            keys = TimeWindowed(stream_node.keys, timedelta(milliseconds=windows.size))
        windowing = Windowing(windows, spec, self._idle_timeout, self._final_only)
        return table.KTable(
            TableNode.from_store(replace(stream_node, key_serde=keys), spec, windowing)
        ), aggregate_nodes

    def _create_spec(self, origin: str, options: AggregateOptions) -> StoreSpec:
        windows = self._windows
        fallback = options.name or get_default_name(origin, windows.kind, options.kind)
        size = None if isinstance(windows, SessionWindows) else windows.size
        spec = resolve_store_spec(options.store, fallback, "window" if size else "session")
        if (spec.retention or windows.retention) < windows.retention:
            raise TopologyError(f"store {spec.name!r} needs a retention of {windows.retention} ms")
        if spec.size not in (None, size):
            raise TopologyError(f"store {spec.name!r} has another size than its {windows}")
        aligned = windows if isinstance(windows, AlignedWindows) else None
        return replace(
            spec,
            retention=spec.retention or windows.retention,
            size=size,
            advance=aligned.advance if aligned else None,
            shifted_windows=aligned if aligned and aligned.is_shifted else None,
            purpose=f"a {options.kind} over {windows}",
        )

    def _create_operator(self, store: str, aggregator: Aggregator) -> Operator:
        windows, rest = self._windows, (aggregator, self._final_only, self._idle_timeout)
        if isinstance(windows, AlignedWindows):
            return HoppingAggregate(store, windows, *rest)
        if isinstance(windows, SlidingWindows):
            return SlidingAggregate(store, windows, *rest)
        return SessionAggregate(store, windows, *rest)


class _Windowed[K, V]:
    """Results are keyed by `Windowed(key, start, end)`."""

    def __init__(self, groups: Sequence[Group], by: WindowedBy) -> None:
        self._groups = groups
        self._by = by
        self._aggregate_nodes: list[
            StreamNode
        ] = []  # the first aggregate's nodes, which report late records
        self._late: StreamNode | None = None

    def late_records(self, *, name: str | None = None) -> stream.KStream[K, V]:
        """Return the records that arrived after all of their windows had closed. The windows must
        also have an aggregate.

        Args:
            name: The operator's name.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
            >>> counts = windowed.count()
            >>> windowed.late_records().print("late")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=1000)
            ...     driver.input("in").pipe("a", 7, timestamp=999)
            [late]: a, 7
        """
        if self._late is None:
            stream_node = merge_nodes([group.stream_node for group in self._groups])
            node = Node(
                stream_node.graph_builder.name("KSTREAM-LATE", name), PassThrough(), takes_late=True
            )
            self._late = replace(stream_node, node=stream_node.graph_builder.graph.add(node))
            self._connect_late()
        return stream.KStream(self._late)

    def _aggregate(
        self,
        aggregators: Sequence[Aggregator],
        options: AggregateOptions,
        plan: AggPlan | None = None,
    ) -> table.KTable[Windowed[K], Any]:
        inputs = list(zip(self._groups, aggregators, strict=True))
        result, aggregate_nodes = self._by.aggregate(inputs, options, plan)
        self._aggregate_nodes = self._aggregate_nodes or aggregate_nodes
        self._connect_late()
        return result

    def _connect_late(self) -> None:
        if self._late:
            nodes, parents = (
                self._late.graph_builder.graph.nodes,
                tuple(f.node for f in self._aggregate_nodes),
            )
            nodes[self._late.node] = replace(nodes[self._late.node], parents=parents)


class WindowedKStream[K, V](_Windowed[K, V]):
    """A stream grouped by key and window, from `KGroupedStream.windowed_by`.

    Results are keyed by `Windowed(key, start, end)`. Each aggregate raises `TopologyError` if its
    store's `size` or `retention` does not fit the windows.
    """

    def count(
        self,
        *,
        store: Store[Any, int] = None,
        value_serde: Serde[int] | None = None,
        name: str | None = None,
    ) -> table.KTable[Windowed[K], int]:
        """Count the records of each key and window.

        Args:
            store: The store's name, or a spec from `stores.window` or `stores.session`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> sessions = SessionWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> windowed = builder.stream("in").group_by_key().windowed_by(sessions, emit="final")
            >>> windowed.count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=0)
            ...     driver.input("in").pipe("a", 7, timestamp=800)
            ...     driver.input("in").pipe("a", 9, timestamp=5000)
            [out]: Windowed(key='a', start=0, end=800), 2
        """
        return self._aggregate([COUNT], AggregateOptions("count", store, value_serde, name))

    def reduce(
        self, reducer: Callable[[V, V], V], *, store: Store[Any, V] = None, name: str | None = None
    ) -> table.KTable[Windowed[K], V]:
        """Combine the values of each key and window into one of the same type.

        Args:
            reducer: Called as `reducer(aggregate, value)`; returns the new aggregate. It also
                merges sessions.
            store: The store's name, or a spec from `stores.window` or `stores.session`.
            name: The operator's name, and the store's by default.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
            >>> windowed.reduce(lambda a, b: a + b).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=0)
            ...     driver.input("in").pipe("a", 7, timestamp=500)
            [out]: Windowed(key='a', start=0, end=1000), 5
            [out]: Windowed(key='a', start=0, end=1000), 12
        """
        options = AggregateOptions("reduce", store, self._groups[0].stream_node.value_serde, name)
        return self._aggregate([create_checked_reducer(reducer)], options)

    def aggregate[A](
        self,
        initializer: Callable[[], A],
        adder: Callable[[K, V, A], A],
        *,
        merger: Callable[[K, A, A], A] | None = None,
        store: Store[Any, A] = None,
        value_serde: Serde[A] | None = None,
        name: str | None = None,
    ) -> table.KTable[Windowed[K], A]:
        """Fold the values of each key and window into an aggregate of any type.

        Args:
            initializer: Called without arguments; returns the empty aggregate.
            adder: Called as `adder(key, value, aggregate)`; returns the new aggregate.
            merger: Required for sessions, and invalid otherwise: `merger(key, one, other)` returns
                the aggregate of two merged sessions.
            store: The store's name, or a spec from `stores.window` or `stores.session`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> sessions = SessionWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> builder.stream("in").group_by_key().windowed_by(sessions).aggregate(
            ...     list, lambda key, n, ns: [*ns, n], merger=lambda key, one, other: one + other
            ... ).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=0)
            ...     driver.input("in").pipe("a", 7, timestamp=800)
            [out]: Windowed(key='a', start=0, end=0), [5]
            [out]: Windowed(key='a', start=0, end=0), None
            [out]: Windowed(key='a', start=0, end=800), [5, 7]
        """
        aggregator = self._by.with_merger(create_aggregator(initializer, adder), merger)
        return self._aggregate(
            [aggregator], AggregateOptions("aggregate", store, value_serde, name)
        )

    def agg(
        self,
        *,
        store: Store[Any, Any] | Aggregation = None,
        name: str | Aggregation | None = None,
        **aggregations: Aggregation,
    ) -> table.KTable[Windowed[K], dict[str, Any]]:
        """Compute several aggregations in one pass. Each row is a dict of their results. Records
        with a null value are skipped.

        Args:
            store: The store's name, or a spec from `stores.window` or `stores.session`.
            name: The operator's name, and the store's by default.
            **aggregations: Functions of `pystreams.aggregations`, by result name.

        Raises:
            TopologyError: If no aggregation is given.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> windowed = builder.stream("in").group_by_key().windowed_by(windows)
            >>> windowed.agg(bids=ag.count(), top=ag.max("price")).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", {"price": 5}, timestamp=0)
            [out]: Windowed(key='a', start=0, end=1000), {'bids': 1, 'top': 5}
        """
        plan = self._by.plan_agg(aggregations, store, name, self._groups[0].stream_node.values)
        return plan.finish(self._aggregate([COUNT], plan.options, plan))


class WindowedCogroupedKStream[K](_Windowed[K, Any]):
    """Cogrouped streams, grouped by key and window, from `CogroupedKStream.windowed_by`.

    Results are keyed by `Windowed(key, start, end)`.
    """

    def __init__(self, members: Sequence[tuple[Group, Adder]], by: WindowedBy) -> None:
        super().__init__([group for group, _ in members], by)
        self._adders = [adder for _, adder in members]

    def aggregate[A](
        self,
        initializer: Callable[[], A],
        *,
        merger: Callable[[K, A, A], A] | None = None,
        store: Store[Any, A] = None,
        value_serde: Serde[A] | None = None,
        name: str | None = None,
    ) -> table.KTable[Windowed[K], A]:
        """Fold the values of all the streams into one aggregate for each key and window.

        Args:
            initializer: Called without arguments; returns the empty aggregate.
            merger: Required for sessions, and invalid otherwise: `merger(key, one, other)` returns
                the aggregate of two merged sessions.
            store: The store's name, or a spec from `stores.window` or `stores.session`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Raises:
            TopologyError: If the store's `size` or `retention` does not fit the windows.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> cogrouped = builder.stream("in").group_by_key().cogroup(lambda key, n, ns: [*ns, n])
            >>> cogrouped.windowed_by(windows).aggregate(list).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=0)
            [out]: Windowed(key='a', start=0, end=1000), [5]
        """
        aggregators = [
            self._by.with_merger(create_aggregator(initializer, each), merger)
            for each in self._adders
        ]
        return self._aggregate(aggregators, AggregateOptions("cogroup", store, value_serde, name))

"""Grouped streams and tables, and their aggregates over all time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from pystreams.aggregations import Aggregation
from pystreams.dsl import table, windowed
from pystreams.dsl.aggregating import (
    AggregateOptions,
    Group,
    add_aggregate,
    create_aggregator,
    create_checked_reducer,
)
from pystreams.dsl.stream_node import Store, StreamNode, get_default_name, resolve_store_spec
from pystreams.dsl.table_node import TableNode
from pystreams.functions import validate_callable
from pystreams.operators.aggregates import (
    COUNT,
    Aggregate,
    Aggregator,
    Presence,
)
from pystreams.operators.base import Operator
from pystreams.operators.regroup import create_table_aggregate
from pystreams.serdes import Serde
from pystreams.windows import Windows

Emit = Literal["update", "final"]


class KGroupedStream[K, V]:
    """A stream grouped by key, from `KStream.group_by` or `group_by_key`.

    Its aggregates skip records with a null key or value. An aggregate of None deletes the row.
    """

    def __init__(self, stream_node: StreamNode, name: str | None) -> None:
        self._group = Group(stream_node, name)

    def count(
        self,
        *,
        store: Store[K, int] = None,
        value_serde: Serde[int] | None = None,
        name: str | None = None,
    ) -> table.KTable[K, int]:
        """Count each key's records.

        Args:
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> builder.stream("in").group_by_key().count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5)
            ...     driver.input("in").pipe("a", 7)
            [out]: a, 1
            [out]: a, 2
        """
        stream_node, topic = self._group
        group = Group(replace(stream_node, value_serde=Presence()), topic)
        return _add_unwindowed_aggregate(
            [(group, COUNT)], AggregateOptions("count", store, value_serde, name)
        )

    def reduce(
        self, reducer: Callable[[V, V], V], *, store: Store[K, V] = None, name: str | None = None
    ) -> table.KTable[K, V]:
        """Combine each key's values into one of the same type. The first value is the initial
        aggregate.

        Args:
            reducer: Called as `reducer(aggregate, value)`; returns the new aggregate.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            name: The operator's name, and the store's by default.

        Examples:
            >>> grouped = builder.stream("in").group_by_key()
            >>> grouped.reduce(lambda a, b: a + b).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5)
            ...     driver.input("in").pipe("a", 7)
            [out]: a, 5
            [out]: a, 12
        """
        options = AggregateOptions("reduce", store, self._group.stream_node.value_serde, name)
        return _add_unwindowed_aggregate([(self._group, create_checked_reducer(reducer))], options)

    def aggregate[A](
        self,
        initializer: Callable[[], A],
        adder: Callable[[K, V, A], A],
        *,
        store: Store[K, A] = None,
        value_serde: Serde[A] | None = None,
        name: str | None = None,
    ) -> table.KTable[K, A]:
        """Fold each key's values into an aggregate of any type.

        Args:
            initializer: Called without arguments; returns the empty aggregate.
            adder: Called as `adder(key, value, aggregate)`; returns the new aggregate.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> builder.stream("in").group_by_key().aggregate(
            ...     list, lambda key, value, values: [*values, value]
            ... ).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5)
            ...     driver.input("in").pipe("a", 7)
            [out]: a, [5]
            [out]: a, [5, 7]
        """
        options = AggregateOptions("aggregate", store, value_serde, name)
        return _add_unwindowed_aggregate(
            [(self._group, create_aggregator(initializer, adder))], options
        )

    def agg(
        self,
        *,
        store: Store[K, Any] | Aggregation = None,
        name: str | Aggregation | None = None,
        **aggregations: Aggregation,
    ) -> table.KTable[K, dict[str, Any]]:
        """Compute several aggregations in one pass. Each row is a dict of their results.

        Args:
            store: The store's name, or a spec from `stores.key_value`.
            name: The operator's name, and the store's by default.
            **aggregations: Functions of `pystreams.aggregations`, by result name.

        Raises:
            TopologyError: If no aggregation is given, or the store is versioned, or has a `ttl`
                with `count_distinct`.

        Examples:
            >>> orders = builder.stream("in").group_by_key()
            >>> orders.agg(orders=ag.count(), spent=ag.sum("total")).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", {"total": 5})
            ...     driver.input("in").pipe("ada", {"total": 7})
            [out]: ada, {'orders': 1, 'spent': 5}
            [out]: ada, {'orders': 2, 'spent': 12}
        """
        from pystreams.dsl.agg import AggPlan

        plan = AggPlan(aggregations, store, name, self._group.stream_node.values)
        return plan.finish(
            _add_unwindowed_aggregate([(self._group, COUNT)], plan.options, plan.create_operator)
        )

    def cogroup(self, adder: Callable[[K, V, Any], Any]) -> CogroupedKStream[K]:
        """Begin one aggregate over several streams, each with its own adder.

        Args:
            adder: Called as `adder(key, value, aggregate)`; returns the new aggregate.

        Examples:
            >>> deposits = builder.stream("in").group_by_key().cogroup(lambda key, n, acc: acc + n)
            >>> deposits.aggregate(lambda: 100).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", 5)
            [out]: ada, 105
        """
        return CogroupedKStream[K](()).cogroup(self, adder)

    def windowed_by(
        self, windows: Windows, *, emit: Emit = "update", idle_timeout: timedelta | None = None
    ) -> windowed.WindowedKStream[K, V]:
        """Group by window as well as by key.

        Args:
            windows: Tumbling, hopping, calendar, sliding or session windows.
            emit: `"update"` emits every change; `"final"` one result per window, when it closes.
            idle_timeout: After this long without input, the clock advances with the wall clock, so
                that windows close. Overrides the app's setting.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
            >>> windowed.count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=0)
            ...     driver.input("in").pipe("a", 7, timestamp=999)
            ...     driver.input("in").pipe("a", 9, timestamp=1000)
            [out]: Windowed(key='a', start=0, end=1000), 2
        """
        return windowed.WindowedKStream(
            [self._group], windowed.WindowedBy(windows, emit, idle_timeout)
        )


class CogroupedKStream[K]:
    """Grouped streams that update one aggregate, from `KGroupedStream.cogroup`."""

    def __init__(self, members: tuple[tuple[Group, Callable[[Any, Any, Any], Any]], ...]) -> None:
        self._members = members

    def cogroup[V](
        self, grouped: KGroupedStream[K, V], adder: Callable[[K, V, Any], Any]
    ) -> CogroupedKStream[K]:
        """Add another stream to the aggregate.

        Args:
            grouped: A grouped stream, co-partitioned with the others.
            adder: Called as `adder(key, value, aggregate)`; returns the new aggregate.

        Examples:
            >>> credits = builder.stream("credits").group_by_key()
            >>> debits = builder.stream("debits").group_by_key()
            >>> both = credits.cogroup(lambda key, n, total: total + n)
            >>> both = both.cogroup(debits, lambda key, n, total: total - n)
            >>> both.aggregate(lambda: 0).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("credits").pipe("ada", 5)
            ...     driver.input("debits").pipe("ada", 2)
            [out]: ada, 5
            [out]: ada, 3
        """
        validate_callable(adder, "an adder", "key", "value", "aggregate")
        return CogroupedKStream((*self._members, (grouped._group, adder)))

    def aggregate[A](
        self,
        initializer: Callable[[], A],
        *,
        store: Store[K, A] = None,
        value_serde: Serde[A] | None = None,
        name: str | None = None,
    ) -> table.KTable[K, A]:
        """Fold the values of all the streams into one aggregate for each key.

        Args:
            initializer: Called without arguments; returns the empty aggregate.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> cogrouped = builder.stream("in").group_by_key().cogroup(lambda key, n, ns: [*ns, n])
            >>> cogrouped.aggregate(list).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5)
            [out]: a, [5]
        """
        inputs = [(group, create_aggregator(initializer, adder)) for group, adder in self._members]
        return _add_unwindowed_aggregate(
            inputs, AggregateOptions("cogroup", store, value_serde, name)
        )

    def windowed_by(
        self, windows: Windows, *, emit: Emit = "update", idle_timeout: timedelta | None = None
    ) -> windowed.WindowedCogroupedKStream[K]:
        """Group by window as well as by key.

        Args:
            windows: Tumbling, hopping, calendar, sliding or session windows.
            emit: `"update"` emits every change; `"final"` one result per window, when it closes.
            idle_timeout: After this long without input, the clock advances with the wall clock, so
                that windows close. Overrides the app's setting.

        Examples:
            >>> windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            >>> cogrouped = builder.stream("in").group_by_key().cogroup(lambda key, n, acc: acc + n)
            >>> cogrouped.windowed_by(windows).aggregate(lambda: 0).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 5, timestamp=1500)
            [out]: Windowed(key='a', start=1000, end=2000), 5
        """
        by = windowed.WindowedBy(windows, emit, idle_timeout)
        return windowed.WindowedCogroupedKStream(self._members, by)


class KGroupedTable[K, V]:
    """A table grouped by a new key, from `KTable.group_by`.

    When a row changes, its old value is subtracted from its group and the new one is added.
    """

    def __init__(
        self, changes: StreamNode, value_serde: Serde, name: str | None, row_keys: Serde
    ) -> None:
        self._group = Group(changes, name)
        self._value_serde, self._row_keys = value_serde, row_keys

    def count(
        self,
        *,
        store: Store[K, int] = None,
        value_serde: Serde[int] | None = None,
        name: str | None = None,
    ) -> table.KTable[K, int]:
        """Count each group's rows. A group that loses its last row has the count 0.

        Args:
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> teams = builder.table("in").group_by(lambda player, team: (team, player))
            >>> teams.count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "red")
            ...     driver.input("in").pipe("ada", None)
            [out]: red, 1
            [out]: red, 0
        """
        return self._aggregate(COUNT, AggregateOptions("group-count", store, value_serde, name))

    def reduce(
        self,
        reducer: Callable[[V, V], V],
        subtractor: Callable[[V, V], V],
        *,
        store: Store[K, V] = None,
        name: str | None = None,
    ) -> table.KTable[K, V]:
        """Combine each group's values into one of the same type.

        Args:
            reducer: Called as `reducer(aggregate, value)`; returns the new aggregate.
            subtractor: Called as `subtractor(aggregate, old_value)`; returns the new aggregate.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            name: The operator's name, and the store's by default.

        Examples:
            >>> stock = builder.table("in").group_by(lambda item, n: ("all", n))
            >>> stock.reduce(lambda a, b: a + b, lambda a, b: a - b).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("tea", 5)
            ...     driver.input("in").pipe("tea", 2)
            [out]: all, 5
            [out]: all, 2
        """
        options = AggregateOptions("group-reduce", store, self._value_serde, name)
        validate_callable(subtractor, "a subtractor", "aggregate", "value")
        return self._aggregate(create_checked_reducer(reducer, subtractor), options)

    def aggregate[A](
        self,
        initializer: Callable[[], A],
        adder: Callable[[K, V, A], A],
        subtractor: Callable[[K, V, A], A],
        *,
        store: Store[K, A] = None,
        value_serde: Serde[A] | None = None,
        name: str | None = None,
    ) -> table.KTable[K, A]:
        """Fold each group's values into an aggregate of any type.

        Args:
            initializer: Called without arguments; returns the empty aggregate.
            adder: Called as `adder(key, value, aggregate)`; returns the new aggregate.
            subtractor: Called as `subtractor(key, old_value, aggregate)`; returns the new
                aggregate.
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            value_serde: The results' serde.
            name: The operator's name, and the store's by default.

        Examples:
            >>> builder.table("in").group_by(lambda player, team: (team, player)).aggregate(
            ...     list,
            ...     lambda team, player, players: [*players, player],
            ...     lambda team, player, players: [p for p in players if p != player],
            ... ).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "red")
            ...     driver.input("in").pipe("ada", None)
            [out]: red, ['ada']
            [out]: red, []
        """
        validate_callable(subtractor, "a subtractor", "key", "value", "aggregate")
        aggregator = create_aggregator(initializer, adder)._replace(subtractor=subtractor)
        return self._aggregate(
            aggregator, AggregateOptions("group-aggregate", store, value_serde, name)
        )

    def agg(
        self,
        *,
        store: Store[K, Any] | Aggregation = None,
        name: str | Aggregation | None = None,
        **aggregations: Aggregation,
    ) -> table.KTable[K, dict[str, Any]]:
        """Compute several aggregations in one pass. Each row is a dict of their results. Old values
        are retracted, and a group without rows is deleted.

        Args:
            store: The store's name, or a spec from `stores.key_value`.
            name: The operator's name, and the store's by default.
            **aggregations: Functions of `pystreams.aggregations`, by result name.

        Raises:
            TopologyError: If no aggregation is given, or the store is versioned or has a `ttl`.

        Examples:
            >>> products = builder.table("in").group_by(lambda item, product: ("all", product))
            >>> products.agg(lowest=ag.min("price")).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("tea", {"price": 3})
            ...     driver.input("in").pipe("tea", {"price": 4})
            [out]: all, {'lowest': 3}
            [out]: all, {'lowest': 4}
        """
        from pystreams.dsl.agg import AggPlan
        from pystreams.operators.agg.regrouped import RowChangeSerde

        plan = AggPlan(aggregations, store, name, self._value_serde, is_regrouped=True)
        changes, topic = self._group
        serde = RowChangeSerde(self._row_keys, self._value_serde)
        group = Group(replace(changes, value_serde=serde), topic)
        return plan.finish(
            _add_unwindowed_aggregate([(group, COUNT)], plan.options, plan.create_operator)
        )

    def _aggregate(self, aggregator: Aggregator, options: AggregateOptions) -> table.KTable[K, Any]:
        return _add_unwindowed_aggregate(
            [(self._group, aggregator)], options, create_table_aggregate
        )


def _add_unwindowed_aggregate(
    inputs: Sequence[tuple[Group, Aggregator]],
    options: AggregateOptions,
    operator: Callable[[str, Aggregator], Operator] = Aggregate,
) -> table.KTable[Any, Any]:
    fallback = options.name or get_default_name(inputs[0][0].stream_node.origin, options.kind)
    spec = resolve_store_spec(options.store, fallback, "key_value", "versioned")
    spec = replace(spec, purpose=f"a {options.kind}")
    stream_node, spec, _ = add_aggregate(inputs, partial(operator, spec.name), spec, options)
    return table.KTable(TableNode.from_store(stream_node, spec))

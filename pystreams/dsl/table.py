"""`KTable` and `GlobalKTable`."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from pystreams.dsl import grouped, sinks, stream, table_joins
from pystreams.dsl.stream_node import (
    GraphBuilder,
    Store,
    StreamNode,
    apply_store_key_serde,
    copartition,
    get_default_name,
    resolve_store_spec,
)
from pystreams.dsl.table_node import TableNode
from pystreams.durations import to_millis
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators.copying import copy_value
from pystreams.operators.regroup import ChangeSerde, Regroup
from pystreams.operators.suppress import Suppress, SuppressedValueGetter
from pystreams.operators.tables import DeriveTable, Materialized, ToStream, ToTable
from pystreams.operators.unchanged import SuppressUnchanged
from pystreams.operators.value_getters import DerivedValueGetter
from pystreams.partitioning import Partitioner
from pystreams.serdes import Serde
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE, StoreSpec
from pystreams.topology.arguments import validate_serde


def create_table(
    stream_node: StreamNode,
    store: Store,
    name: str | None,
    prefix: str,
    purpose: str = "a table's rows",
) -> KTable[Any, Any]:
    spec = resolve_store_spec(
        store, name or get_default_name(stream_node.origin, "table"), "key_value", "versioned"
    )
    stream_node = replace(
        apply_store_key_serde(stream_node, spec),
        value_serde=spec.value_serde or stream_node.value_serde,
    )
    (stream_node,) = copartition([stream_node], [spec.name])
    spec = replace(
        spec, key_serde=stream_node.keys, value_serde=stream_node.values, purpose=purpose
    )
    stream_node.graph_builder.graph.add_store(spec)
    return KTable(
        TableNode.from_store(
            stream_node.add_child(prefix, name, ToTable(spec.name), [spec.name]), spec
        )
    )


class KTable[K, V]:
    """The latest value of each key. Functions never see a deleted row, and a result of None is one.

    Without `store=`, a derived table is not kept: its function runs again on old values and on
    lookups, so it must give the same result each time.
    """

    def __init__(self, table_node: TableNode) -> None:
        self._table_node = table_node

    def filter(
        self,
        predicate: Callable[[K, V], object],
        *,
        store: Store[Any, V] = None,
        name: str | None = None,
    ) -> KTable[K, V]:
        """Keep the rows for which `predicate` is true. A row that stops matching is deleted.

        Args:
            predicate: Called as `predicate(key, value)`.
            store: A name or spec, to materialize the result.
            name: The operator's name.

        Examples:
            >>> builder.table("in").filter(lambda key, value: value > 1).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 2)
            ...     driver.input("in").pipe("a", 1)
            [out]: a, 2
            [out]: a, None
        """
        validate_callable(predicate, "filter's predicate", "key", "value")
        # A versioned table needs every tombstone: each is a version. After a ttl, the old value
        # that would show one to be idle is gone.
        operator = DeriveTable(
            lambda key, value: value if predicate(key, copy_value(value)) else None,
            drops_redundant_tombstones=self._table_node.history is None
            and not self._table_node.store_with_ttl,
        )
        return self._derive(
            "KTABLE-FILTER", name, operator, store, self._table_node.stream_node.value_serde
        )

    def filter_not(
        self,
        predicate: Callable[[K, V], object],
        *,
        store: Store[Any, V] = None,
        name: str | None = None,
    ) -> KTable[K, V]:
        """Keep the rows for which `predicate` is false. A row that starts to match is deleted.

        Args:
            predicate: Called as `predicate(key, value)`.
            store: A name or spec, to materialize the result.
            name: The operator's name.

        Examples:
            >>> builder.table("in").filter_not(lambda key, n: n > 1).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("a", 2)
            [out]: a, 1
            [out]: a, None
        """
        validate_callable(predicate, "filter_not's predicate", "key", "value")
        return self.filter(lambda key, value: not predicate(key, value), store=store, name=name)

    def map_values[V2](
        self,
        mapper: Callable[[V], V2],
        *,
        store: Store[Any, V2] = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KTable[K, V2]:
        """Replace each row's value.

        Args:
            mapper: Called as `mapper(value)`; returns the new value, or None to delete the row.
            store: A name or spec, to materialize the result.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.table("in").map_values(lambda value: value * 10).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [out]: a, 10
        """
        validate_callable(mapper, "map_values' mapper", "value")
        operator = DeriveTable(lambda key, value: mapper(value))
        return self._derive("KTABLE-MAPVALUES", name, operator, store, value_serde)

    def map_values_with_key[V2](
        self,
        mapper: Callable[[K, V], V2],
        *,
        store: Store[Any, V2] = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KTable[K, V2]:
        """Replace each row's value with a function of its key and value.

        Args:
            mapper: Called as `mapper(key, value)`; returns the new value, or None to delete the
                row.
            store: A name or spec, to materialize the result.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> table = builder.table("in")
            >>> table.map_values_with_key(lambda key, n: key * n).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 3)
            [out]: a, aaa
        """
        operator = DeriveTable(
            validate_callable(mapper, "map_values_with_key's mapper", "key", "value")
        )
        return self._derive("KTABLE-MAPVALUES", name, operator, store, value_serde)

    def to_stream(self, *, name: str | None = None) -> stream.KStream[K, V]:
        """Return every update as a record. A deleted row, or a session that was merged into
        another, has the value None.

        Args:
            name: The operator's name.

        Examples:
            >>> builder.table("in").to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("a", None)
            [out]: a, 1
            [out]: a, None
        """
        return stream.KStream(
            self._table_node.stream_node.add_child("KTABLE-TOSTREAM", name, ToStream())
        )

    def to_sql(
        self, url: str, table: str, *, key_columns: list[str], name: str | None = None
    ) -> None:
        """Mirror the rows to a PostgreSQL or SQLite table, exactly once, with upserts and deletes.

        Args:
            url: The database's SQLAlchemy URL.
            table: An existing table, as `name` or `schema.name`, with a unique index on
                `key_columns`.
            key_columns: One column for a scalar key, or the fields of a dict or dataclass key. A
                `Windowed` key adds `window_start` and `window_end`.
            name: The name of the operator, and the base of its internal topic's.

        Raises:
            ConfigError: If `url` is invalid, or the `sql` extra or the driver is missing.
            TopologyError: If the table's store has a `ttl`.

        Examples:
            >>> import sqlite3
            >>> database = sqlite3.connect("shop.db")
            >>> _ = database.execute("CREATE TABLE prices (item text PRIMARY KEY, price int)")
            >>> builder.table("in").to_sql("sqlite:///shop.db", "prices", key_columns=["item"])
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("tea", 3)
            ...     driver.input("in").pipe("tea", 4)
            >>> database.execute("SELECT * FROM prices").fetchall()
            [('tea', 4)]
            >>> database.close()
        """
        self._table_node.refuse_ttl("would stay in the SQL table")
        sinks.add_sql_mirror(self._table_node, url, table, name, key_columns)

    def repartition(
        self,
        *,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        store: Store[Any, V] = None,
        name: str | None = None,
    ) -> KTable[K, V]:
        """Copy the rows through an internal topic into a new store, to co-partition them for a
        join.

        Args:
            partitions: The topic's partition count. By default it matches what the result is joined
                to.
            partitioner: The topic's `Partitioner`, which has the same default.
            store: The new store's name or spec. By default it is versioned if this table is.
            name: The operator's name.

        Examples:
            >>> prices = builder.table("prices", partitions=2).repartition()
            >>> orders = builder.stream("orders", partitions=3)
            >>> orders.join(prices, lambda n, price: n * price).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            ...     driver.input("orders").pipe("tea", 2)
            [out]: tea, 6
        """
        table_node = self._table_node
        if store is None:
            store = StoreSpec(
                name or get_default_name(table_node.stream_node.origin, "moved"), "key_value"
            )
            if table_node.history is not None:
                store = replace(store, kind="versioned", retention=table_node.history)
        base = store if isinstance(store, str) else store.name
        moved = self.to_stream().repartition(
            partitions=partitions, partitioner=partitioner, name=base
        )
        return moved.to_table(store=store, name=name)

    def group_by[K2, V2](
        self,
        mapper: Callable[[K, V], tuple[K2, V2]],
        *,
        key_serde: Serde[K2] | None = None,
        value_serde: Serde[V2] | None = None,
        ordered: bool = True,
        name: str | None = None,
    ) -> grouped.KGroupedTable[K2, V2]:
        """Group the rows by a new key, for an aggregate. This repartitions their changes.

        Args:
            mapper: Called as `mapper(key, value)`; returns the new `(key, value)`.
            key_serde: The new keys' serde.
            value_serde: The new values' serde.
            ordered: If False, repartitioned records are not reordered by event time.
            name: The name of the operator, and the base of the repartition topic's.

        Raises:
            TopologyError: If the table's store has a `ttl`.

        Examples:
            >>> by_city = builder.table("cities").group_by(lambda user, city: (city, user))
            >>> counts = by_city.count(store="residents")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("cities").pipe("ada", "Oslo")
            ...     driver.input("cities").pipe("ada", "Rome")
            ...     print(dict(driver.store("residents").all()))
            {'Oslo': 0, 'Rome': 1}
        """
        validate_callable(mapper, "a table's group_by mapper", "key", "value")
        stream_node = self._table_node.stream_node
        self._table_node.refuse_ttl("cannot be subtracted from its group")
        values = validate_serde(value_serde) or DEFAULT_VALUE_SERDE
        row_keys = stream_node.keys
        operator = Regroup(mapper, validate_serde(key_serde) or DEFAULT_KEY_SERDE)
        stream_node = stream_node.add_child(
            "KTABLE-SELECT", name, operator, value_serde=ChangeSerde(values)
        )
        return grouped.KGroupedTable(
            stream_node.with_new_key(key_serde).with_ordering(ordered), values, name, row_keys
        )

    def suppress(
        self, until: Literal["window_closes", "unchanged"] | timedelta, *, name: str | None = None
    ) -> KTable[K, V]:
        """Emit fewer updates of each row.

        Args:
            until: `"window_closes"` emits a row's last update when its window closes. A `timedelta`
                emits it that much event time after the first update that was held. `"unchanged"`
                drops the updates that leave the value equal, and needs no store.
            name: The name of the operator and of its store.

        Raises:
            TopologyError: If the table is versioned, or is not windowed and `until` is
                `"window_closes"`.

        Examples:
            >>> builder.table("in").suppress(timedelta(seconds=1)).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1, timestamp=0)
            ...     driver.input("in").pipe("a", 2, timestamp=500)
            ...     driver.input("in").pipe("b", 1, timestamp=1000)
            [out]: a, 2
        """
        table_node, stream_node, windowing = (
            self._table_node,
            self._table_node.stream_node,
            self._table_node.windowing,
        )
        if table_node.history is not None:
            raise TopologyError("a versioned table cannot be suppressed: each update is a version")
        if until == "unchanged":
            stream_node = stream_node.add_child("KTABLE-SUPPRESS", name, SuppressUnchanged())
            return KTable(replace(table_node, stream_node=stream_node))
        if until != "window_closes":
            windows, limit = None, to_millis(until, "until, unless 'window_closes' or 'unchanged',")
        elif windowing:
            windows, limit = windowing.windows, windowing.windows.closes_after
            table_node = replace(table_node, windowing=replace(windowing, is_final=True))
        else:
            raise TopologyError("until='window_closes' needs a windowed table: pass a timedelta")
        purpose = f"updates held until {'their window closes' if windows else 'a time limit'}"
        store = name or get_default_name(stream_node.origin, "suppress")
        stream_node.graph_builder.graph.add_store(
            StoreSpec(store, "buffer", stream_node.keys, stream_node.values, purpose=purpose)
        )
        operator = Suppress(store, limit, windows, windowing.idle_timeout if windowing else None)
        stream_node = stream_node.add_child("KTABLE-SUPPRESS", name, operator, [store])
        return KTable(
            replace(
                table_node,
                stream_node=stream_node,
                view=SuppressedValueGetter(table_node.view, store),
            )
        )

    def join[V2, R](
        self,
        other: KTable[Any, V2],
        joiner: Callable[[V, V2], R],
        *,
        foreign_key: Callable[[V], Any] | None = None,
        store: Store[Any, R] = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KTable[K, R]:
        """Join the rows that both tables have, on the key or on a foreign key. An update of either
        table updates the result, which has this table's keys.

        Args:
            other: A table. It must be co-partitioned, unless `foreign_key` is given.
            joiner: Called as `joiner(value, other_value)`; returns the new value.
            foreign_key: Called as `foreign_key(value)`; returns the key of a row in `other`.
            store: A name or spec, to materialize the result.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `other` is not a `KTable`, or `foreign_key` is given and this table's
                store has a `ttl`.

        Examples:
            >>> prices = builder.table("prices")
            >>> builder.table("orders").join(
            ...     prices, lambda item, price: price, foreign_key=lambda item: item
            ... ).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            ...     driver.input("orders").pipe("o1", "tea")
            ...     driver.input("prices").pipe("tea", 4)
            [out]: o1, 3
            [out]: o1, 4
        """
        options = table_joins.Options("inner", joiner, foreign_key, store, value_serde, name)
        return KTable(table_joins.join(self._table_node, other, options))

    def left_join[V2, R](
        self,
        other: KTable[Any, V2],
        joiner: Callable[[V, V2 | None], R],
        *,
        foreign_key: Callable[[V], Any] | None = None,
        store: Store[Any, R] = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KTable[K, R]:
        """Join as `join` does, and join a row without a match in `other` to None.

        Args:
            other: A table. It must be co-partitioned, unless `foreign_key` is given.
            joiner: Called as `joiner(value, other_value or None)`; returns the new value.
            foreign_key: Called as `foreign_key(value)`; returns the key of a row in `other`.
            store: A name or spec, to materialize the result.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `other` is not a `KTable`, or `foreign_key` is given and this table's
                store has a `ttl`.

        Examples:
            >>> stock, prices = builder.table("stock"), builder.table("prices")
            >>> stock.left_join(prices, lambda n, price: [n, price]).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("stock").pipe("tea", 10)
            ...     driver.input("prices").pipe("tea", 3)
            [out]: tea, [10, None]
            [out]: tea, [10, 3]
        """
        options = table_joins.Options("left", joiner, foreign_key, store, value_serde, name)
        return KTable(table_joins.join(self._table_node, other, options))

    def outer_join[V2, R](
        self,
        other: KTable[K, V2],
        joiner: Callable[[V | None, V2 | None], R],
        *,
        store: Store[Any, R] = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KTable[K, R]:
        """Join on the key, with a row for each key that either table has.

        Args:
            other: A co-partitioned table.
            joiner: Called as `joiner(left or None, right or None)`; returns the new value.
            store: A name or spec, to materialize the result.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `other` is not a `KTable`.

        Examples:
            >>> stock, prices = builder.table("stock"), builder.table("prices")
            >>> stock.outer_join(prices, lambda n, price: [n, price]).to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            [out]: tea, [None, 3]
        """
        options = table_joins.Options("outer", joiner, None, store, value_serde, name)
        return KTable(table_joins.join(self._table_node, other, options))

    def _derive(
        self,
        prefix: str,
        name: str | None,
        operator: DeriveTable,
        store: Store,
        value_serde: Serde | None,
    ) -> KTable[K, Any]:
        table_node = self._table_node
        if store is None:
            stream_node = table_node.stream_node.add_child(
                prefix, name, operator, value_serde=value_serde
            )
            return KTable(
                replace(
                    table_node,
                    stream_node=stream_node,
                    view=DerivedValueGetter(table_node.view, operator.derive),
                )
            )
        spec = table_node.add_result_store(store, "", value_serde, "a derived table's rows")
        stream_node = table_node.stream_node.add_child(
            prefix, name, Materialized(operator, spec.name), [spec.name]
        )
        return KTable(TableNode.from_store(stream_node, spec, table_node.windowing))


class GlobalKTable[K, V]:
    """A table that every instance holds whole. Streams join to it on any key.

    Attributes:
        store_name: The name of its store, for queries and processors.
    """

    def __init__(self, graph_builder: GraphBuilder, store_name: str) -> None:
        self._graph_builder = graph_builder
        self.store_name = store_name

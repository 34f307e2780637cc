"""`KStream`."""

import builtins
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, Unpack

from pystreams.dsl import grouped, parquet, sinks, stream_joins, table
from pystreams.dsl.stream_node import Store, StreamNode, copartition, get_default_name, merge_nodes
from pystreams.durations import to_millis
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators import asynchronous, stateless
from pystreams.operators.batch import MAX_BATCH_SIZE, BatchStep
from pystreams.operators.deduplicate import DEDUPLICATE_STORE_PURPOSE, Deduplicate
from pystreams.operators.processor import Processor
from pystreams.operators.record_metadata import MapValuesWithRecord, SetHeaders
from pystreams.partitioning import Partitioner
from pystreams.record import Record
from pystreams.serdes import Bytes, Serde
from pystreams.serdes.base import SinkSerde
from pystreams.sinks.base import Sink
from pystreams.sinks.parquet.options import Options, ParquetOptions, Url
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_partition_count, validate_partitioner
from pystreams.topology.processors import create_processor_operator
from pystreams.topology.topology import Names, create_sink, to_name_tuple
from pystreams.windows import JoinWindows


class KStream[K, V]:
    """A sequence of records. Operators return a new stream, and a stream may be used many times.

    Null keys and values reach functions as None. After an operator that can change the key, the
    next join or aggregate repartitions the stream.
    """

    def __init__(self, stream_node: StreamNode) -> None:
        self._stream_node = stream_node

    def filter(
        self, predicate: Callable[[K, V], object], *, name: str | None = None
    ) -> KStream[K, V]:
        """Keep the records for which `predicate` is true.

        Args:
            predicate: Called as `predicate(key, value)`.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").filter(lambda key, value: value > 1).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("b", 2)
            [out]: b, 2
        """
        operator = stateless.Filter(
            validate_callable(predicate, "filter's predicate", "key", "value")
        )
        return KStream(self._stream_node.add_child("KSTREAM-FILTER", name, operator))

    def filter_not(
        self, predicate: Callable[[K, V], object], *, name: str | None = None
    ) -> KStream[K, V]:
        """Drop the records for which `predicate` is true.

        Args:
            predicate: Called as `predicate(key, value)`.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").filter_not(lambda key, value: value > 1).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("b", 2)
            [out]: a, 1
        """
        validate_callable(predicate, "filter_not's predicate", "key", "value")
        return self.filter(lambda key, value: not predicate(key, value), name=name)

    def map[K2, V2](
        self,
        mapper: Callable[[K, V], tuple[K2, V2]],
        *,
        key_serde: Serde[K2] | None = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K2, V2]:
        """Replace each record's key and value.

        Args:
            mapper: Called as `mapper(key, value)`; returns `(key, value)`.
            key_serde: The new keys' serde.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").map(lambda key, value: (key.upper(), value + 1)).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [out]: A, 2
        """
        operator = stateless.Map(validate_callable(mapper, "map's mapper", "key", "value"))
        stream_node = self._stream_node.add_child(
            "KSTREAM-MAP", name, operator, value_serde=value_serde
        )
        return KStream(stream_node.with_new_key(key_serde))

    def flat_map[K2, V2](
        self,
        mapper: Callable[[K, V], Iterable[tuple[K2, V2]]],
        *,
        key_serde: Serde[K2] | None = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K2, V2]:
        """Replace each record with any number of records.

        Args:
            mapper: Called as `mapper(key, value)`; returns an iterable of `(key, value)`.
            key_serde: The new keys' serde.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").flat_map(lambda key, cart: cart.items()).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", {"tea": 2, "jam": 1})
            [out]: tea, 2
            [out]: jam, 1
        """
        operator = stateless.FlatMap(validate_callable(mapper, "flat_map's mapper", "key", "value"))
        stream_node = self._stream_node.add_child(
            "KSTREAM-FLATMAP", name, operator, value_serde=value_serde
        )
        return KStream(stream_node.with_new_key(key_serde))

    def map_values[V2](
        self,
        mapper: Callable[[V], V2],
        *,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Replace each record's value.

        Args:
            mapper: Called as `mapper(value)`; returns the new value.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").map_values(lambda value: value * 10).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [out]: a, 10
        """
        operator = stateless.MapValues(validate_callable(mapper, "map_values' mapper", "value"))
        return KStream(
            self._stream_node.add_child(
                "KSTREAM-MAPVALUES", name, operator, value_serde=value_serde
            )
        )

    def map_values_with_key[V2](
        self,
        mapper: Callable[[K, V], V2],
        *,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Replace each record's value with a function of its key and value.

        Args:
            mapper: Called as `mapper(key, value)`; returns the new value.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").map_values_with_key(lambda key, n: key * n).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 3)
            [out]: a, aaa
        """
        validate_callable(mapper, "map_values_with_key's mapper", "key", "value")
        operator = stateless.MapValuesWithKey(mapper)
        return KStream(
            self._stream_node.add_child(
                "KSTREAM-MAPVALUES", name, operator, value_serde=value_serde
            )
        )

    def map_values_with_record[V2](
        self,
        mapper: Callable[[Record[K, V]], V2],
        *,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Replace each record's value with a function of the whole `Record`, which has the
        timestamp, the headers and the position that its task read.

        Args:
            mapper: Called as `mapper(record)`; returns the new value.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").map_values_with_record(
            ...     lambda record: (record.topic, record.offset, record.timestamp)
            ... ).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1, timestamp=500)
            [out]: a, ('in', 0, 500)
        """
        validate_callable(mapper, "map_values_with_record's mapper", "record")
        return KStream(
            self._stream_node.add_child(
                "KSTREAM-MAPVALUES", name, MapValuesWithRecord(mapper), value_serde=value_serde
            )
        )

    def set_headers(
        self,
        mapper: Callable[
            [Record[K, V]], Iterable[tuple[str, bytes | None]] | Mapping[str, bytes | None]
        ],
        *,
        name: str | None = None,
    ) -> KStream[K, V]:
        """Replace all of each record's headers.

        Args:
            mapper: Called as `mapper(record)`; returns `(str, bytes or None)` pairs, or a dict.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").set_headers(lambda record: {"source": b"web"}).to("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     print(driver.output("out").read()[0].headers)
            [('source', b'web')]
        """
        operator = SetHeaders(validate_callable(mapper, "set_headers' mapper", "record"))
        return KStream(self._stream_node.add_child("KSTREAM-SETHEADERS", name, operator))

    def map_values_batch[V2](
        self,
        mapper: Callable[[list[V]], Iterable[V2]],
        *,
        max_size: int = 1024,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Replace values a list at a time, as for numpy or a model. It never waits for a list to
        fill.

        Args:
            mapper: Takes a list of values, and returns one result for each, in order. If it raises,
                it is called on each half of the list to find the bad values.
            max_size: The maximum length of a list, from 1 to 1,000,000.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").map_values_batch(lambda ns: [-n for n in ns]).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [out]: a, -1
        """
        validate_callable(mapper, "map_values_batch's mapper", "values")
        if type(max_size) is not int or not 1 <= max_size <= MAX_BATCH_SIZE:
            raise TopologyError(f"max_size must be 1 to {MAX_BATCH_SIZE:,}, not {max_size!r}")
        step = BatchStep(mapper, max_size)
        return KStream(
            self._stream_node.add_child(
                "KSTREAM-MAPVALUES-BATCH", name, step, value_serde=value_serde
            )
        )

    def deduplicate(
        self,
        *,
        within: timedelta,
        id: Callable[[K, V], object] | None = None,
        name: str | None = None,
    ) -> KStream[K, V]:
        """Drop a record if one with the same key and id has recently passed. Records with a null
        key or id always pass.

        Args:
            within: The maximum distance in event time, before or after the record that passed.
            id: Called as `id(key, value)`; returns anything that JSON can encode. Without it, only
                keys are compared.
            name: The name of the operator and of its store.

        Examples:
            >>> builder.stream("in").deduplicate(within=timedelta(seconds=1)).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1, timestamp=0)
            ...     driver.input("in").pipe("a", 2, timestamp=1000)
            ...     driver.input("in").pipe("a", 3, timestamp=1001)
            [out]: a, 1
            [out]: a, 3
        """
        within_ms = to_millis(within, "within")
        if id is not None:
            validate_callable(id, "deduplicate's id", "key", "value")
        store = name or get_default_name(self._stream_node.origin, "deduplicate")
        (stream_node,) = copartition([self._stream_node], [store])
        stream_node.graph_builder.graph.add_store(
            StoreSpec(store, "buffer", stream_node.keys, Bytes(), purpose=DEDUPLICATE_STORE_PURPOSE)
        )
        operator = Deduplicate(store, within_ms, id)
        return KStream(stream_node.add_child("KSTREAM-DEDUPLICATE", name, operator, [store]))

    def flat_map_values[V2](
        self,
        mapper: Callable[[V], Iterable[V2]],
        *,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Replace each record with any number of records that have its key.

        Args:
            mapper: Called as `mapper(value)`; returns an iterable of values.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").flat_map_values(str.split).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", "to be")
            [out]: a, to
            [out]: a, be
        """
        operator = stateless.FlatMapValues(
            validate_callable(mapper, "flat_map_values' mapper", "value")
        )
        stream_node = self._stream_node.add_child(
            "KSTREAM-FLATMAPVALUES", name, operator, value_serde=value_serde
        )
        return KStream(stream_node)

    def select_key[K2](
        self,
        mapper: Callable[[K, V], K2],
        *,
        key_serde: Serde[K2] | None = None,
        name: str | None = None,
    ) -> KStream[K2, V]:
        """Replace each record's key.

        Args:
            mapper: Called as `mapper(key, value)`; returns the new key.
            key_serde: The new keys' serde.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").select_key(lambda key, order: order["item"]).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", {"item": "tea"})
            [out]: tea, {'item': 'tea'}
        """
        operator = stateless.SelectKey(validate_callable(mapper, "a key mapper", "key", "value"))
        return KStream(
            self._stream_node.add_child("KSTREAM-KEY-SELECT", name, operator).with_new_key(
                key_serde
            )
        )

    def peek(self, action: Callable[[K, V], object], *, name: str | None = None) -> KStream[K, V]:
        """Call `action` for each record, and pass the record on. Side effects are outside the
        transaction: after a crash they may happen again.

        Args:
            action: Called as `action(key, value)`.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").peek(lambda key, value: print("saw", key)).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            saw a
            [out]: a, 1
        """
        operator = stateless.Peek(validate_callable(action, "peek's action", "key", "value"))
        return KStream(self._stream_node.add_child("KSTREAM-PEEK", name, operator))

    def foreach(self, action: Callable[[K, V], object], *, name: str | None = None) -> None:
        """Call `action` for each record, and end the stream. After a crash, calls may be repeated.

        Args:
            action: Called as `action(key, value)`.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").foreach(lambda key, value: print(key, "is", value))
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            a is 1
        """
        operator = stateless.Peek(validate_callable(action, "foreach's action", "key", "value"))
        self._stream_node.add_child("KSTREAM-FOREACH", name, operator)

    def print(self, label: str | None = None, *, name: str | None = None) -> None:
        """Print each record to standard output as `[label]: key, value`, and end the stream.

        Args:
            label: By default, the name of the preceding operator.
            name: The operator's name.

        Examples:
            >>> builder.stream("in", name="source").print()
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [source]: a, 1
        """
        tag = label or self._stream_node.node
        operator = stateless.Peek(lambda key, value: builtins.print(f"[{tag}]: {key}, {value}"))
        self._stream_node.add_child("KSTREAM-PRINTER", name, operator)

    def merge(self, *others: KStream[K, V], name: str | None = None) -> KStream[K, V]:
        """Return the records of all the streams. The result keeps the serdes that they all share.

        Args:
            *others: Streams of the same builder.
            name: The operator's name.

        Examples:
            >>> builder.stream("web").merge(builder.stream("shop")).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("web").pipe("a", 1)
            ...     driver.input("shop").pipe("b", 2)
            [out]: a, 1
            [out]: b, 2
        """
        stream_nodes = [self._stream_node, *(other._stream_node for other in others)]
        stream_node, parents = merge_nodes(stream_nodes), [each.node for each in stream_nodes]
        node = stream_node.graph_builder.add(
            "KSTREAM-MERGE", name, stateless.PassThrough(), parents
        )
        return KStream(replace(stream_node, node=node))

    def split(
        self,
        branches: Mapping[str, Callable[[K, V], object]],
        *,
        default: str | None = None,
        name: str | None = None,
    ) -> dict[str, KStream[K, V]]:
        """Send each record to the first branch whose predicate is true, and return the branches by
        name.

        Args:
            branches: A `predicate(key, value)` for each branch name.
            default: The name of a branch for the other records. Without it, they are dropped.
            name: The operator's name.

        Raises:
            TopologyError: If `default` is also in `branches`.

        Examples:
            >>> sizes = builder.stream("in").split({"big": lambda key, n: n > 9}, default="small")
            >>> sizes["big"].print("big")
            >>> sizes["small"].print("small")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 10)
            ...     driver.input("in").pipe("b", 1)
            [big]: a, 10
            [small]: b, 1
        """
        tests: dict[str, Callable[[K, V], object]] = {
            branch: validate_callable(test, f"branch {branch!r}", "key", "value")
            for branch, test in branches.items()
        }
        if default in tests:
            raise TopologyError(f"the default branch and another are both named {default!r}")
        if default is not None:
            tests[default] = lambda key, value: True
        split = self._stream_node.add_child(
            "KSTREAM-BRANCH", name, stateless.Split(tuple(tests.values()))
        )
        return {
            branch: KStream(split.add_child("", f"{split.node}-{number}", stateless.PassThrough()))
            for number, branch in enumerate(tests, 1)
        }

    def repartition(
        self,
        *,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        ordered: bool = True,
        name: str | None = None,
    ) -> KStream[K, V]:
        """Pass the stream through an internal topic that is partitioned by key. Records with a null
        key are dropped, unless a left or outer join follows.

        Args:
            partitions: The topic's partition count. By default it matches what the result is joined
                to.
            partitioner: The topic's `Partitioner`, which has the same default.
            ordered: If False, records are processed as they arrive instead of in event-time order.
            name: Names the topic, `<application_id>-<name>-repartition`.

        Examples:
            >>> builder.stream("in").repartition(partitions=4).map_values_with_record(
            ...     lambda record: record.partition
            ... ).print("partition")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("c", 1)
            [partition]: a, 0
            [partition]: c, 2
        """
        base = name or get_default_name(self._stream_node.origin)
        how = (validate_partition_count(partitions), validate_partitioner(partitioner))
        return KStream(self._stream_node.with_ordering(ordered).add_repartition(base, *how))

    def to(
        self,
        topic: str | Callable[[K, V], str],
        *,
        key_serde: SinkSerde[K] | None = None,
        value_serde: SinkSerde[V] | None = None,
        partitioner: Partitioner | None = None,
        name: str | None = None,
    ) -> None:
        """Write each record to a topic, which must exist.

        Args:
            topic: A name, or a function of `(key, value)` that returns one.
            key_serde: Overrides the stream's key serde.
            value_serde: Overrides the stream's value serde.
            partitioner: A `Partitioner`; `"murmur2"` by default.
            name: The operator's name.

        Examples:
            >>> builder.stream("in").to(lambda key, value: f"out-{key}")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("eu", 1)
            ...     print([record.value for record in driver.output("out-eu").read()])
            [1]
        """
        stream_node = self._stream_node
        sink = create_sink(
            topic, key_serde or stream_node.keys, value_serde or stream_node.values, partitioner
        )
        stream_node.add_child("KSTREAM-SINK", name, sink)

    def to_parquet(
        self,
        url: Url,
        *,
        schema: Any = None,
        value_serde: Serde | None = None,
        topic: str | None = None,
        store: str | None = None,
        name: str | None = None,
        **options: Unpack[ParquetOptions],
    ) -> None:
        """Write each value, exactly once, as a row of a Parquet file.

        Args:
            url: A directory, or `s3://bucket/prefix`.
            schema: A dataclass, an Avro schema or its file. Required unless the values' serde is
                `Avro`, a primitive, or `Json` with a dataclass.
            value_serde: Overrides the stream's value serde as the source of the schema.
            topic: The `<topic>` in file paths; by default the nearest topic or store upstream.
            store: The name of the store that holds open files. The default depends on `url`.
            name: The operator's name.
            **options: When a file is finished: `max_rows`, `max_bytes`, `max_age`,
                `max_open_files`, `schema_compatibility`. Its directory: `partition_by`,
                `partition_by_time`, `time_field`, `time_clock`, `time_step`, `time_zone`. Others:
                `compression`, `tombstones`, `memory_budget`, `s3`. docs/parquet.md explains each.

        Raises:
            ConfigError: If the `parquet` extra is missing.
            TopologyError: If the schema is unknown, or another sink has the same `url` and `topic`.

        Examples:
            >>> from pathlib import Path
            >>> builder.stream("in", value_serde=serdes.Long()).to_parquet("lake")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            >>> print(*Path("lake").glob("topics/**/*.parquet"))
            lake/topics/in/partition=0/in+0+0000000000.snappy.parquet
        """
        names = {"topic": topic, "store": store, "name": name}
        checked = Options.of(options)
        parquet.add_sink(
            self._stream_node, url, checked, schema=schema, value_serde=value_serde, **names
        )

    def to_sink(
        self,
        factory: Callable[[], Sink],
        *,
        max_batch_size: int = sinks.DEFAULT_MAX_BATCH_SIZE,
        name: str | None = None,
    ) -> None:
        """Pass the committed records to a `Sink`, through an internal topic.

        Args:
            factory: Returns a new `Sink`. It is called for each partition.
            max_batch_size: The maximum number of records in one `write`.
            name: The name of the operator, and the base of the internal topic's.

        Examples:
            >>> class PrintSink(Sink):
            ...     def write(self, records):
            ...         print([record.value for record in records])
            >>> builder.stream("in").to_sink(PrintSink)
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            [1]
        """
        sinks.add_sink(self._stream_node, factory, max_batch_size, name)

    def to_sql(self, url: str, table: str, *, name: str | None = None) -> None:
        """Append each value, exactly once, as a row of a PostgreSQL or SQLite table.

        Args:
            url: The database's SQLAlchemy URL.
            table: An existing table, as `name` or `schema.name`, with a column for each field.
            name: The name of the operator, and the base of its internal topic's.

        Raises:
            ConfigError: If `url` is invalid, or the `sql` extra or the driver is missing.

        Examples:
            >>> import sqlite3
            >>> database = sqlite3.connect("shop.db")
            >>> _ = database.execute("CREATE TABLE orders (item text, total integer)")
            >>> builder.stream("in").to_sql("sqlite:///shop.db", "orders")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", {"item": "tea", "total": 3})
            >>> database.execute("SELECT * FROM orders").fetchall()
            [('tea', 3)]
            >>> database.close()
        """
        sinks.add_sql_sink(self._stream_node, url, table, name)

    def to_table(self, *, store: Store[K, V] = None, name: str | None = None) -> table.KTable[K, V]:
        """Return a table of each key's latest value. A null value deletes the row.

        Args:
            store: The store's name, or a spec from `stores.key_value` or `stores.versioned`.
            name: The operator's name.

        Examples:
            >>> table = builder.stream("in").to_table(store="latest")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 1)
            ...     driver.input("in").pipe("a", 2)
            ...     print(list(driver.store("latest").all()))
            [('a', 2)]
        """
        return table.create_table(self._stream_node, store, name, "KSTREAM-TOTABLE")

    def group_by[K2](
        self,
        mapper: Callable[[K, V], K2],
        *,
        key_serde: Serde[K2] | None = None,
        ordered: bool = True,
        name: str | None = None,
    ) -> grouped.KGroupedStream[K2, V]:
        """Group the records by a new key, for an aggregate. This repartitions the stream.

        Args:
            mapper: Called as `mapper(key, value)`; returns the new key.
            key_serde: The new keys' serde.
            ordered: If False, repartitioned records are not reordered by event time.
            name: The name of the operator, and the base of the repartition topic's.

        Examples:
            >>> by_item = builder.stream("in").group_by(lambda key, item: item)
            >>> by_item.count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "tea")
            ...     driver.input("in").pipe("bob", "tea")
            [out]: tea, 1
            [out]: tea, 2
        """
        return self.select_key(mapper, key_serde=key_serde, name=name).group_by_key(
            ordered=ordered, name=name
        )

    def group_by_key(
        self, *, ordered: bool = True, name: str | None = None
    ) -> grouped.KGroupedStream[K, V]:
        """Group the records by key, for an aggregate. This repartitions the stream only if an
        operator may have changed the key.

        Args:
            ordered: If False, repartitioned records are not reordered by event time.
            name: The base of the repartition topic's name.

        Examples:
            >>> builder.stream("in").group_by_key().count().to_stream().print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "tea")
            ...     driver.input("in").pipe("ada", "jam")
            [out]: ada, 1
            [out]: ada, 2
        """
        return grouped.KGroupedStream(self._stream_node.with_ordering(ordered), name)

    def join[R, V2](
        self,
        other: KStream[K, V2] | table.KTable[K, V2] | table.GlobalKTable[Any, V2],
        joiner: Callable[[V, V2], R],
        *,
        windows: JoinWindows | None = None,
        grace: timedelta | None = None,
        key: Callable[[K, V], Any] | None = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KStream[K, R]:
        """Join each record to the matching records of a stream, or to the row of a table. Records
        without a match or with a null value are dropped, and a table's update emits nothing.

        Args:
            other: A stream or a table, which must be co-partitioned, or a global table.
            joiner: Called as `joiner(value, other_value)`; returns the new value.
            windows: Required with a stream: how far apart in time two records may be.
            grace: With a versioned table: how long records wait for late rows, up to its `history`.
            key: With a global table: `key(key, value)` returns the row's key; by default the
                record's.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `windows`, `grace` or `key` does not apply to `other`.

        Examples:
            >>> prices = builder.table("prices")
            >>> builder.stream("orders").join(prices, lambda n, price: n * price).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("prices").pipe("tea", 3)
            ...     driver.input("orders").pipe("tea", 2)
            ...     driver.input("orders").pipe("jam", 1)
            [out]: tea, 6
        """
        options = stream_joins.Options("inner", joiner, windows, grace, key, value_serde, name)
        return KStream(stream_joins.join(self._stream_node, other, options))

    def left_join[R, V2](
        self,
        other: KStream[K, V2] | table.KTable[K, V2] | table.GlobalKTable[Any, V2],
        joiner: Callable[[V, V2 | None], R],
        *,
        windows: JoinWindows | None = None,
        grace: timedelta | None = None,
        key: Callable[[K, V], Any] | None = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KStream[K, R]:
        """Join as `join` does, and join a record without a match to None. If `other` is a stream,
        that happens once the record's window has closed.

        Args:
            other: A stream or a table, which must be co-partitioned, or a global table.
            joiner: Called as `joiner(value, other_value or None)`; returns the new value.
            windows: Required with a stream: how far apart in time two records may be.
            grace: With a versioned table: how long records wait for late rows, up to its `history`.
            key: With a global table: `key(key, value)` returns the row's key; by default the
                record's.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `windows`, `grace` or `key` does not apply to `other`.

        Examples:
            >>> prices = builder.table("prices")
            >>> orders = builder.stream("orders")
            >>> orders.left_join(prices, lambda n, price: [n, price]).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("orders").pipe("jam", 1)
            [out]: jam, [1, None]
        """
        options = stream_joins.Options("left", joiner, windows, grace, key, value_serde, name)
        return KStream(stream_joins.join(self._stream_node, other, options))

    def outer_join[V2, R](
        self,
        other: KStream[K, V2],
        joiner: Callable[[V | None, V2 | None], R],
        *,
        windows: JoinWindows | None = None,
        value_serde: Serde[R] | None = None,
        name: str | None = None,
    ) -> KStream[K, R]:
        """Join two streams. A record of either that has no match is joined to None, once its window
        has closed.

        Args:
            other: A co-partitioned stream.
            joiner: Called as `joiner(left or None, right or None)`; returns the new value.
            windows: Required: how far apart in time two records may be.
            value_serde: The new values' serde.
            name: The name of the operator, and the base of its stores' and topics'.

        Raises:
            TopologyError: If `other` is not a stream, or `windows` is missing.

        Examples:
            >>> windows = JoinWindows(timedelta(0), timedelta(seconds=1), grace=timedelta(0))
            >>> builder.stream("orders").outer_join(
            ...     builder.stream("payments"), lambda order, paid: [order, paid], windows=windows
            ... ).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("payments").pipe("a", 5, timestamp=0)
            ...     driver.input("orders").pipe("b", "tea", timestamp=9000)
            ...     driver.input("payments").pipe("b", 3, timestamp=9500)
            [out]: a, [None, 5]
            [out]: b, ['tea', 3]
        """
        options = stream_joins.Options("outer", joiner, windows, None, None, value_serde, name)
        return KStream(stream_joins.join(self._stream_node, other, options))

    def map_values_async[V2](
        self,
        mapper: Callable[[V], Awaitable[V2]],
        *,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
        **options: Unpack[asynchronous.AsyncOptions],
    ) -> KStream[K, V2]:
        """Replace each value with the result of a coroutine. Calls run concurrently, results keep
        the input's order, and a commit waits for them.

        Args:
            mapper: Awaited as `mapper(value)`; returns the new value.
            value_serde: The new values' serde.
            name: The operator's name.
            **options: `concurrency` (16) limits a worker's calls in flight. `timeout` (30 s) limits
                each attempt. `retries` (0) is the number of further attempts after an exception.
                With `ordered_by_key` (False), a call waits for the previous call for its key.

        Examples:
            >>> async def look_up(item):
            ...     return {"tea": 3}[item]
            >>> builder.stream("in").map_values_async(look_up, concurrency=100).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "tea")
            [out]: ada, 3
        """
        validate_callable(mapper, "map_values_async's mapper", "value", awaited=True)
        step = asynchronous.create_async_step(
            lambda key, value: mapper(value), asynchronous.NEW_VALUE, options
        )
        return KStream(
            self._stream_node.add_child(
                "KSTREAM-MAPVALUES-ASYNC", name, step, value_serde=value_serde
            )
        )

    def map_async[K2, V2](
        self,
        mapper: Callable[[K, V], Awaitable[tuple[K2, V2]]],
        *,
        key_serde: Serde[K2] | None = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
        **options: Unpack[asynchronous.AsyncOptions],
    ) -> KStream[K2, V2]:
        """Replace each key and value with the result of a coroutine, keeping the input's order.

        Args:
            mapper: Awaited as `mapper(key, value)`; returns `(key, value)`.
            key_serde: The new keys' serde.
            value_serde: The new values' serde.
            name: The operator's name.
            **options: `concurrency`, `timeout`, `retries`, `ordered_by_key`: see
                `map_values_async`.

        Examples:
            >>> async def swap(key, value):
            ...     return value, key
            >>> builder.stream("in").map_async(swap).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "tea")
            [out]: tea, ada
        """
        validate_callable(mapper, "map_async's mapper", "key", "value", awaited=True)
        step = asynchronous.create_async_step(mapper, asynchronous.NEW_PAIR, options)
        stream_node = self._stream_node.add_child(
            "KSTREAM-MAP-ASYNC", name, step, value_serde=value_serde
        )
        return KStream(stream_node.with_new_key(key_serde))

    def filter_async(
        self,
        predicate: Callable[[K, V], Awaitable[object]],
        *,
        name: str | None = None,
        **options: Unpack[asynchronous.AsyncOptions],
    ) -> KStream[K, V]:
        """Keep the records for which a coroutine returns a true value, in the input's order.

        Args:
            predicate: Awaited as `predicate(key, value)`.
            name: The operator's name.
            **options: `concurrency`, `timeout`, `retries`, `ordered_by_key`: see
                `map_values_async`.

        Examples:
            >>> async def is_allowed(key, value):
            ...     return key != "spam"
            >>> builder.stream("in").filter_async(is_allowed).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("spam", 1)
            ...     driver.input("in").pipe("ada", 2)
            [out]: ada, 2
        """
        validate_callable(predicate, "filter_async's predicate", "key", "value", awaited=True)
        step = asynchronous.create_async_step(predicate, asynchronous.FILTER, options)
        return KStream(self._stream_node.add_child("KSTREAM-FILTER-ASYNC", name, step))

    def foreach_async(
        self,
        action: Callable[[K, V], Awaitable[object]],
        *,
        name: str | None = None,
        **options: Unpack[asynchronous.AsyncOptions],
    ) -> None:
        """Await `action` for each record, and end the stream. After a crash, calls may be repeated.

        Args:
            action: Awaited as `action(key, value)`.
            name: The operator's name.
            **options: `concurrency`, `timeout`, `retries`, `ordered_by_key`: see
                `map_values_async`. Here `ordered_by_key` defaults to True.

        Examples:
            >>> async def notify(key, value):
            ...     print("notified", key)
            >>> builder.stream("in").foreach_async(notify)
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", 1)
            notified ada
        """
        validate_callable(action, "foreach_async's action", "key", "value", awaited=True)
        options.setdefault("ordered_by_key", True)
        step = asynchronous.create_async_step(action, asynchronous.FILTER, options)
        self._stream_node.add_child("KSTREAM-FOREACH-ASYNC", name, step)

    def process[K2, V2](
        self,
        factory: Callable[[], Processor[K, V, K2, V2]],
        *,
        stores: Names = (),
        key_serde: Serde[K2] | None = None,
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K2, V2]:
        """Run a `Processor`, and return what it forwards. Its input is not repartitioned: after a
        change of key, call `repartition()` first.

        Args:
            factory: Returns a new `Processor`; usually its class.
            stores: The names of its stores, from `StreamsBuilder.add_state_store`.
            key_serde: The new keys' serde.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> class Swap(Processor):
            ...     def process(self, record):
            ...         self.context.forward(record.value, record.key)
            >>> builder.stream("in").process(Swap).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("ada", "tea")
            [out]: tea, ada
        """
        stream_node = self._add_processor(factory, stores, value_serde, name, keeps_key=False)
        return KStream(stream_node.with_new_key(key_serde))

    def process_values[V2](
        self,
        factory: Callable[[], Processor[K, V, K, V2]],
        *,
        stores: Names = (),
        value_serde: Serde[V2] | None = None,
        name: str | None = None,
    ) -> KStream[K, V2]:
        """Run a `Processor` that keeps the key, so that no repartition follows. Its input is not
        repartitioned either.

        Args:
            factory: Returns a new `Processor`; usually its class.
            stores: The names of its stores, from `StreamsBuilder.add_state_store`.
            value_serde: The new values' serde.
            name: The operator's name.

        Examples:
            >>> class Double(Processor):
            ...     def process(self, record):
            ...         self.context.forward(record.key, 2 * record.value)
            >>> builder.stream("in").process_values(Double).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("a", 2)
            [out]: a, 4
        """
        return KStream(self._add_processor(factory, stores, value_serde, name, keeps_key=True))

    def _add_processor(
        self,
        factory: Callable[[], Processor],
        stores: Names,
        value_serde: Serde | None,
        name: str | None,
        *,
        keeps_key: bool,
    ) -> StreamNode:
        parent, stores = self._stream_node, to_name_tuple(stores)
        base_name = get_default_name(name or next(iter(stores), parent.origin))
        keys = parent.key_serde if parent.is_rekeyed else parent.keys
        operator = create_processor_operator(
            parent.graph_builder.graph, factory, base_name, keys, keeps_key=keeps_key
        )
        prefix = "KSTREAM-PROCESSVALUES" if keeps_key else "KSTREAM-PROCESSOR"
        stores += operator.own_stores
        return parent.add_child(prefix, name, operator, stores, value_serde=value_serde)

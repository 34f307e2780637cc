"""One small topology for each operator, join and serde, with its input."""

import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from pystreams import (
    CalendarWindows,
    HoppingWindows,
    JoinWindows,
    KTable,
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    aggregations,
    serdes,
    stores,
)

START_MS = 1_704_067_200_000
SECOND, NO_GRACE = timedelta(seconds=1), timedelta(0)
JOIN_WINDOWS = JoinWindows(SECOND, SECOND, grace=NO_GRACE)
DAYS = CalendarWindows("day", time_zone="Europe/Berlin", grace=NO_GRACE)
STATISTICS = {
    "count": aggregations.count(),
    "sum": aggregations.sum("qty"),
    "mean": aggregations.mean("qty"),
    "min": aggregations.min("qty"),
    "max": aggregations.max("qty"),
}

# A topic, a key and a value. They are piped 1 ms apart.
InputRecord = tuple[str, str, Any]


@dataclass
class Order:
    item: str
    qty: int


def generate_orders(count: int, key_count: int = 1000) -> Iterator[InputRecord]:
    rng = random.Random(1)
    for _ in range(count):
        order = {"item": f"k{rng.randrange(1000)}", "qty": rng.randint(1, 8)}
        yield "in", f"k{rng.randrange(key_count)}", order


def generate_hot_key(count: int) -> Iterator[InputRecord]:
    return generate_orders(count, key_count=1)


def generate_new_keys(count: int) -> Iterator[InputRecord]:
    return generate_orders(count, key_count=1 << 40)


def generate_both_sides(count: int, key_count: int = 1000) -> Iterator[InputRecord]:
    for index, (topic, key, order) in enumerate(generate_orders(count, key_count)):
        yield "other" if index % 2 else topic, key, order


def generate_fan_out(count: int) -> Iterator[InputRecord]:
    """Every left row refers to one right row, which is updated at the end."""
    yield "other", "parent", {"qty": 1}
    for index in range(count - 2):
        yield "in", f"k{index}", {"item": "parent"}
    yield "other", "parent", {"qty": 2}


def map_orders(convert: Callable[[dict], Any]) -> Callable[[int], Iterator[InputRecord]]:
    return lambda count: (
        (topic, key, convert(order)) for topic, key, order in generate_orders(count)
    )


class Case(NamedTuple):
    build: Callable[[Any], Any]  # returns the stream or table to write, if there is one
    generate_input: Callable[[int], Iterator[InputRecord]] = generate_orders


def build_topology(case: Case):
    builder = StreamsBuilder()
    if (result := case.build(builder)) is not None:
        (result.to_stream() if isinstance(result, KTable) else result).to("out")
    return builder.build()


class SumProcessor(Processor):
    def init(self):
        self.store = self.context.store("totals")

    def process(self, record):
        total = (self.store.get(record.key) or 0) + record.value["qty"]
        self.store.put(record.key, total)
        self.context.forward(record.key, total)


class SilenceAlert(Processor):
    def process(self, record):
        self.context.set_timer(record.timestamp + 1000)

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, timestamp)


def build_processor(builder, **options):
    builder.add_state_store(stores.key_value("totals", **options))
    return builder.stream("in").process(SumProcessor, stores=["totals"])


async def return_value(value):
    return value


def merge_values(left, right):
    return {**(left or {}), **(right or {})}


def group_stream(builder, topic="in"):
    return builder.stream(topic).group_by_key()


def count_windows(windows, **options):
    return lambda builder: group_stream(builder).windowed_by(windows, **options).count()


def agg_stream(**named):
    return lambda builder: group_stream(builder).agg(**named)


def agg_windows(windows, **options):
    return lambda builder: group_stream(builder).windowed_by(windows, **options).agg(**STATISTICS)


def build_suppress(builder):
    return count_windows(TumblingWindows(10 * SECOND, grace=NO_GRACE))(builder).suppress(
        "window_closes"
    )


def build_cogroup(builder):
    def add(key, order, total):
        return total + order["qty"]

    return (
        group_stream(builder)
        .cogroup(add)
        .cogroup(group_stream(builder, "other"), add)
        .aggregate(int)
    )


def build_join_with_grace(builder):
    table = builder.table("other", store=stores.versioned("rows", history=10 * SECOND))
    return builder.stream("in").join(table, merge_values, grace=SECOND)


def build_foreign_key_join(builder):
    return builder.table("in").join(
        builder.table("other"), merge_values, foreign_key=lambda v: v["item"]
    )


def build_parquet_sink(builder):
    output_directory = tempfile.TemporaryDirectory()  # deleted with the topology that holds it
    orders = builder.stream("in", value_serde=serdes.Json(type=Order))
    orders.peek(lambda key, order, output_directory=output_directory: None).to_parquet(
        output_directory.name
    )


def copy_with_serde(create_serde):
    return lambda builder: builder.stream("in", value_serde=create_serde())


def convert_to_order(order):
    return Order(**order)


def create_avro_serde():
    return serdes.Avro(Order, registry=serdes.InMemoryRegistry())


def create_json_schema_serde():
    return serdes.JsonSchema(type=Order, registry=serdes.InMemoryRegistry())


def create_protobuf_serde():
    from google.protobuf.timestamp_pb2 import Timestamp

    return serdes.Protobuf(Timestamp, registry=serdes.InMemoryRegistry())


def convert_to_message(order):
    from google.protobuf.timestamp_pb2 import Timestamp

    return Timestamp(seconds=order["qty"])


CASES = {
    "filter": Case(lambda b: b.stream("in").filter(lambda key, order: order["qty"] > 1)),
    "map": Case(lambda b: b.stream("in").map(lambda key, order: (order["item"], order))),
    "flat_map_values": Case(lambda b: b.stream("in").flat_map_values(dict.values)),
    "fork": Case(lambda b: (s := b.stream("in")).map_values(len).merge(s.map_values(len))),
    "map_values_async": Case(lambda b: b.stream("in").map_values_async(return_value)),
    "map_values_batch": Case(lambda b: b.stream("in").map_values_batch(list)),
    "map_values_with_record": Case(
        lambda b: b.stream("in").map_values_with_record(lambda record: record.offset)
    ),
    "set_headers": Case(lambda b: b.stream("in").set_headers(lambda record: [("trace", b"1")])),
    "deduplicate": Case(lambda b: b.stream("in").deduplicate(within=SECOND)),
    "deduplicate by id": Case(
        lambda b: b.stream("in").deduplicate(within=SECOND, id=lambda key, order: order["item"])
    ),
    "count": Case(lambda b: group_stream(b).count()),
    "count, new keys": Case(lambda b: group_stream(b).count(), generate_new_keys),
    "group_by and count": Case(lambda b: b.stream("in").group_by(lambda k, v: v["item"]).count()),
    "reduce": Case(lambda b: group_stream(b).reduce(merge_values)),
    "cogroup": Case(build_cogroup, generate_both_sides),
    "table filter": Case(lambda b: b.table("in").filter(lambda key, order: order["qty"] > 1)),
    "suppress unchanged": Case(lambda b: b.table("in").suppress("unchanged")),
    "table group_by": Case(lambda b: b.table("in").group_by(lambda k, v: (v["item"], 1)).count()),
    "stream-table join": Case(
        lambda b: b.stream("in").join(b.table("other"), merge_values), generate_both_sides
    ),
    "global join": Case(
        lambda b: b.stream("in").join(b.global_table("other"), merge_values), generate_both_sides
    ),
    "join with grace": Case(build_join_with_grace, generate_both_sides),
    "join with grace, hot key": Case(
        build_join_with_grace, partial(generate_both_sides, key_count=1)
    ),
    "table-table join": Case(
        lambda b: b.table("in").join(b.table("other"), merge_values), generate_both_sides
    ),
    "foreign-key join": Case(build_foreign_key_join, generate_both_sides),
    "foreign-key join, hot key": Case(
        build_foreign_key_join, partial(generate_both_sides, key_count=1)
    ),
    "foreign-key fan-out": Case(build_foreign_key_join, generate_fan_out),
    "stream-stream join": Case(
        lambda b: b.stream("in").join(b.stream("other"), merge_values, windows=JOIN_WINDOWS),
        generate_both_sides,
    ),
    "outer stream join": Case(
        lambda b: b.stream("in").outer_join(b.stream("other"), merge_values, windows=JOIN_WINDOWS),
        generate_both_sides,
    ),
    "tumbling": Case(count_windows(TumblingWindows(10 * SECOND, grace=NO_GRACE))),
    "tumbling, final": Case(
        count_windows(TumblingWindows(10 * SECOND, grace=NO_GRACE), emit="final")
    ),
    "suppress": Case(build_suppress),
    "suppress for a time": Case(lambda b: group_stream(b).count().suppress(SECOND)),
    "hopping by a fifth": Case(
        count_windows(HoppingWindows(10 * SECOND, 2 * SECOND, grace=NO_GRACE))
    ),
    "sliding": Case(count_windows(SlidingWindows(SECOND, grace=NO_GRACE))),
    "sliding, hot key": Case(
        count_windows(SlidingWindows(SECOND / 100, grace=NO_GRACE)), generate_hot_key
    ),
    "sessions": Case(count_windows(SessionWindows(SECOND, grace=NO_GRACE))),
    "sessions, hot key": Case(
        count_windows(SessionWindows(1800 * SECOND, grace=NO_GRACE)), generate_hot_key
    ),
    "sessions, new keys": Case(
        count_windows(SessionWindows(SECOND, grace=NO_GRACE)), generate_new_keys
    ),
    "calendar days": Case(count_windows(DAYS)),
    "agg of five": Case(agg_stream(**STATISTICS)),
    "agg, top ten": Case(agg_stream(top=aggregations.top_n(10, by="qty"))),
    "agg, distinct": Case(agg_stream(items=aggregations.count_distinct("item"))),
    "agg, approximate distinct": Case(
        lambda b: group_stream(b).agg(items=aggregations.approx_count_distinct("item")),
        generate_hot_key,
    ),
    "agg, quantile": Case(lambda b: group_stream(b).agg(p=aggregations.quantile("qty", 0.99))),
    "agg, calendar days": Case(agg_windows(DAYS)),
    "agg, hopping by a fifth, final": Case(
        agg_windows(HoppingWindows(10 * SECOND, 2 * SECOND, grace=NO_GRACE), emit="final")
    ),
    "agg, sliding, hot key, final": Case(
        agg_windows(SlidingWindows(SECOND, grace=NO_GRACE), emit="final"), generate_hot_key
    ),
    "agg, sessions": Case(agg_windows(SessionWindows(SECOND, grace=NO_GRACE))),
    "agg, table group_by": Case(
        lambda b: b.table("in").group_by(lambda k, v: (v["item"], v)).agg(**STATISTICS)
    ),
    "processor": Case(build_processor),
    "processor with ttl": Case(lambda b: build_processor(b, ttl=60 * SECOND)),
    "timers": Case(lambda b: b.stream("in").process_values(SilenceAlert)),
    "timers, new keys": Case(
        lambda b: b.stream("in").process_values(SilenceAlert), generate_new_keys
    ),
    "Parquet": Case(build_parquet_sink, map_orders(convert_to_order)),
    "String": Case(copy_with_serde(serdes.String), map_orders(str)),
    "Long": Case(copy_with_serde(serdes.Long), map_orders(len)),
    "Json": Case(copy_with_serde(serdes.Json)),
    "Json(type=)": Case(
        copy_with_serde(lambda: serdes.Json(type=Order)), map_orders(convert_to_order)
    ),
    "Avro": Case(copy_with_serde(create_avro_serde), map_orders(convert_to_order)),
    "JsonSchema": Case(copy_with_serde(create_json_schema_serde), map_orders(convert_to_order)),
    "Protobuf": Case(copy_with_serde(create_protobuf_serde), map_orders(convert_to_message)),
}

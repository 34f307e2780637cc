"""Equal keys from a user's topic meet, however they are encoded, or the application raises."""

import json
import random
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from pystreams import JoinWindows, StreamsBuilder, serdes
from pystreams.errors import CoPartitioningError, UnavailableError
from pystreams.testing import TopologyTestDriver
from tests.serdes.samples import avro, record

PARTITIONS = 4
KEY = record("Key", id="long")
PRODUCERS_KEY = {**KEY, "doc": "Equal keys, but another schema id."}
IDS = range(20)  # more than the checker tolerates as strays


@dataclass(frozen=True)
class ShopKey:
    shop: int
    sku: str


# The application's key serde, its key for an id, and another producer's bytes for that key.
ENCODINGS = {
    "whitespace": (
        serdes.Json(),
        lambda id: {"shop": id},
        lambda id: json.dumps({"shop": id}),
    ),
    "field order": (
        serdes.Json(),
        lambda id: {"shop": id, "sku": "tea"},
        lambda id: f'{{"sku":"tea","shop":{id}}}',
    ),
    "typed field order": (
        serdes.Json(type=ShopKey),
        lambda id: ShopKey(id, "tea"),
        lambda id: f'{{"sku":"tea","shop":{id}}}',
    ),
    "number": (serdes.Json(), lambda id: id, lambda id: f"{id}.0"),
    "decimal": (serdes.Json(type=Decimal), Decimal, lambda id: f'"{id}.00"'),
    "uuid": (serdes.Uuid(), lambda id: UUID(int=id), lambda id: UUID(int=id).hex),
}


def read_latest(driver, topic="out"):
    return {each.key: each.value for each in driver.output(topic).read()}


def build_join(encoding, *, repartitions_table=False):
    serde, make_key, _ = ENCODINGS[encoding]
    builder = StreamsBuilder()
    prices = builder.stream("prices", key_serde=serde)
    table = (prices.repartition() if repartitions_table else prices).to_table()
    sales = builder.stream("sales").select_key(lambda key, id: make_key(id), key_serde=serde)
    sales.left_join(table, lambda id, price: [id, price]).to("out")
    return builder.build()


def pipe_prices(driver, encoding, ids):
    for id in ids:
        driver.input("prices", key_serde=serdes.String()).pipe(ENCODINGS[encoding][2](id), id)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("seed", range(3))
def test_join_finds_its_partner_or_raises(encoding, seed):
    ids = random.Random(seed).sample(range(1000), 3)
    with TopologyTestDriver(build_join(encoding), partitions=PARTITIONS) as driver:
        expected = [[id, id] for id in ids]
        try:
            pipe_prices(driver, encoding, ids)
            for id in ids:
                driver.input("sales").pipe("till", id)
        except CoPartitioningError as error:
            assert "repartition()" in str(error)
            assert all(each.value in expected for each in driver.output("out").read())
        else:
            assert [each.value for each in driver.output("out").read()] == expected


@pytest.mark.parametrize("encoding", ["whitespace", "field order", "uuid"])
def test_mismatch_is_found_without_a_common_key(encoding):
    driver = TopologyTestDriver(build_join(encoding), partitions=PARTITIONS)
    with pytest.raises(CoPartitioningError, match="different bytes"), driver:
        pipe_prices(driver, encoding, IDS)
        driver.input("sales").pipe("till", 1000)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_repartitioned_table_is_found(encoding):
    topology = build_join(encoding, repartitions_table=True)
    with TopologyTestDriver(topology, partitions=PARTITIONS) as driver:
        pipe_prices(driver, encoding, IDS)
        for id in IDS:
            driver.input("sales").pipe("till", id)
        assert [each.value for each in driver.output("out").read()] == [[id, id] for id in IDS]


def test_unsorted_fields_join_if_both_sides_order_them_alike():
    builder = StreamsBuilder()
    sales = builder.stream("sales").select_key(lambda key, id: {"z": id, "a": 0})
    sales.join(builder.table("prices", key_serde=serdes.Json()), max).to("out")
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        for id in IDS:
            driver.input("prices").pipe({"z": id, "a": 0}, id)
            driver.input("sales").pipe("till", id)
        assert [each.value for each in driver.output("out").read()] == list(IDS)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("is_table", [False, True])
def test_source_with_two_encodings_of_a_key_raises(encoding, is_table):
    serde, make_key, encode_otherwise = ENCODINGS[encoding]
    builder = StreamsBuilder()
    if is_table:
        builder.table("prices", key_serde=serde)
    else:
        builder.stream("prices", key_serde=serde).group_by_key().count()
    driver = TopologyTestDriver(builder.build(), partitions=PARTITIONS)
    driver.input("prices").pipe(make_key(1), 1, partition=0)
    other_producer = driver.input("prices", key_serde=serdes.String())
    with pytest.raises(CoPartitioningError, match="equal keys of 'prices'"), driver:
        other_producer.pipe(encode_otherwise(1), 1, partition=1)


class ParentTopic:
    """A topic of Avro keys whose schema is not registered until `fill` is called."""

    def __init__(self, schema=None, **options):
        self.key_serde = avro(schema, **options)

    def fill(self, driver, ids=IDS, value="open"):
        producer = avro(PRODUCERS_KEY, registry=self.key_serde.registry)
        for id in ids:
            driver.input("orders", key_serde=producer).pipe({"id": id}, value)


def pipe_lines(driver, ids=IDS):
    for id in ids:
        driver.input("lines").pipe(f"line-{id}", id)


def rekey_lines(builder):
    return builder.stream("lines").select_key(lambda key, id: {"id": id})


@pytest.mark.parametrize("schema", [None, KEY])
@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize("is_backlog", [False, True])
def test_foreign_key_join_accepts_children_before_any_parent(schema, is_left, is_backlog):
    builder, orders = StreamsBuilder(), ParentTopic(schema)
    lines = builder.table("lines")
    (lines.left_join if is_left else lines.join)(
        builder.table("orders", key_serde=orders.key_serde),
        lambda id, order: [id, order],
        foreign_key=lambda id: {"id": id},
    ).to_stream().to("out")
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        pipe_lines(driver)
        driver.input("lines").pipe("line-0", None)
        driver.input("lines").pipe("line-1", 2)
        order_ids = {f"line-{id}": max(id, 2) for id in IDS[1:]}
        unmatched = {"line-0": None} | {line: [id, None] for line, id in order_ids.items()}
        assert read_latest(driver) == (unmatched if is_left else {})
        driver.restart()
        with driver.backlog() if is_backlog else nullcontext():
            orders.fill(driver)
            pipe_lines(driver, [2])
        assert read_latest(driver) == {line: [id, "open"] for line, id in order_ids.items()}
        driver.input("lines").pipe("line-3", None)
        orders.fill(driver, [3], "closed")
        assert read_latest(driver) == {"line-3": None}
    assert orders.key_serde.registry.version("orders-key").version == 1


@pytest.mark.parametrize("schema", [None, KEY])
@pytest.mark.parametrize("is_left", [False, True])
def test_rekeyed_lookup_accepts_children_before_any_parent(schema, is_left):
    builder, orders = StreamsBuilder(), ParentTopic(schema)
    lines = rekey_lines(builder)
    (lines.left_join if is_left else lines.join)(
        builder.table("orders", key_serde=orders.key_serde), lambda id, order: [id, order]
    ).select_key(lambda key, value: "all").to("out")
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        pipe_lines(driver)
        unmatched = [each.value for each in driver.output("out").read()]
        assert unmatched == [[id, None] for id in IDS if is_left]
        orders.fill(driver)
        pipe_lines(driver)
        assert [each.value for each in driver.output("out").read()] == [[id, "open"] for id in IDS]


def build_stateful_join(kind, orders):
    builder = StreamsBuilder()
    lines = rekey_lines(builder)
    if kind == "streams":
        windows = JoinWindows(timedelta(hours=1), timedelta(hours=1), grace=timedelta(0))
        parents = builder.stream("orders", key_serde=orders.key_serde)
        joined = lines.join(parents, lambda id, order: id, windows=windows)
    else:
        children = lines.group_by(lambda key, id: key, key_serde=orders.key_serde).reduce(max)
        parents = builder.table("orders", key_serde=orders.key_serde)
        joined = children.join(parents, lambda id, order: id).to_stream()
    joined.select_key(lambda key, id: str(id)).to("out")
    return builder.build()


@pytest.mark.parametrize("kind", ["streams", "tables"])
@pytest.mark.parametrize("options", [{}, {"schema": KEY, "auto_register": False}])
def test_state_waits_for_the_schema_id_of_the_producers(kind, options):
    orders = ParentTopic(**options)
    with TopologyTestDriver(build_stateful_join(kind, orders), partitions=PARTITIONS) as driver:
        pipe_lines(driver)
        orders.fill(driver)
        assert read_latest(driver) == {str(id): id for id in IDS}


def test_local_run_that_ends_while_waiting_raises():
    driver = TopologyTestDriver(build_stateful_join("tables", ParentTopic()), partitions=PARTITIONS)
    pipe_lines(driver)
    with pytest.raises(UnavailableError, match="no key schema is registered for topic 'orders'"):
        driver.close()

"""Skipping a copy or an encoding must not change any result."""

import uuid
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import pytest

from pystreams import HoppingWindows, StreamsBuilder, serdes
from pystreams.operators.read_only_functions import is_read_only
from pystreams.testing import TopologyTestDriver


def assign_item(key, value):
    value["n"] = 1


def extend_in_place(key, value):
    items = value["items"]
    items += [1]


def assign_attribute(key, value):
    value.n = 1


def delete_item(key, value):
    del value["n"]


@pytest.mark.parametrize(
    "function",
    [
        assign_item,
        extend_in_place,
        assign_attribute,
        delete_item,
        lambda key, value: value.pop("n"),
        lambda key, value: [item.clear() for item in value],
        lambda key, value: [*value],
        partial(lambda key, value: value),
        dict.pop,
    ],
)
def test_a_function_that_may_mutate_is_not_read_only(function):
    assert not is_read_only(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda key, order: order["item"],
        lambda key, order: (order.shop, f"{order.item}-{key}"),
        lambda key, order: order["qty"] > 1 and order["shop"] in ("a", "b"),
        lambda key, order, total: total + order["qty"] * order["price"],
    ],
)
def test_a_function_that_only_reads_is_recognized(function):
    assert is_read_only(function)


def run_topology(builder, values):
    """Take and return the values as JSON text."""
    with TopologyTestDriver(builder.build()) as driver:
        for value in values:
            driver.input("in", value_serde=serdes.String()).pipe("k", value, timestamp=60_000)
        driver.input("in", value_serde=serdes.String()).pipe("end", values[0], timestamp=600_000)
        return [record.value for record in driver.output("out", value_serde=serdes.String()).read()]


@pytest.mark.parametrize(
    ("mapper", "expected"),
    [
        (lambda key, value: value["id"], '{"id":"a","n":1}'),
        (lambda key, value: value.pop("id"), '{"n":1}'),
    ],
)
def test_a_repartition_carries_the_value_as_the_key_mapper_left_it(mapper, expected):
    builder = StreamsBuilder()
    builder.stream("in").select_key(mapper).repartition().to("out")
    assert run_topology(builder, ['{ "id": "a", "n": 1 }']) == [expected] * 2


def test_an_output_topic_does_not_get_the_spelling_of_the_input():
    builder = StreamsBuilder()
    builder.stream("in").filter(lambda key, value: value["n"]).to("out")
    assert run_topology(builder, ['{ "n": 1 }']) == ['{"n":1}'] * 2


def test_a_table_stores_the_defaults_that_its_type_generated():
    @dataclass
    class Order:
        batch: uuid.UUID = field(default_factory=uuid.uuid4)

    builder = StreamsBuilder()
    orders = builder.table("in", value_serde=serdes.Json(type=Order), store="orders")
    orders.group_by(lambda _, order: (str(order.batch), 1)).count(store="counts")
    with TopologyTestDriver(builder.build()) as driver:
        source = driver.input("in", value_serde=serdes.Json())
        source.pipe("k", {})
        batch = str(driver.store("orders").get("k").batch)
        assert dict(driver.store("counts").all()) == {batch: 1}
        source.pipe("k", None)
        assert dict(driver.store("counts").all()) == {batch: 0}


def test_each_branch_of_an_aggregate_writes_its_own_value():
    builder = StreamsBuilder()
    lists = builder.stream("in").group_by_key().aggregate(list, lambda k, v, items: [*items, v])
    updates = lists.to_stream()
    updates.group_by_key().reduce(lambda one, other: one + other, store="all").to_stream().to("x")
    updates.to("out")
    updates.peek(lambda key, items: items.append(0)).to("out")
    assert run_topology(builder, ["1", "2"])[:4] == ["[1]", "[1,0]", "[1,2]", "[1,2,0]"]


@pytest.mark.parametrize(
    "adder", [lambda k, value, total: total + value["n"], lambda k, v, total: total + v.pop("n")]
)
def test_each_hopping_window_gets_the_whole_value(adder):
    builder = StreamsBuilder()
    windows = HoppingWindows(timedelta(seconds=3), timedelta(seconds=1), grace=timedelta(0))
    totals = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    totals.aggregate(int, adder).to_stream().select_key(lambda window, _: window.key).to("out")
    assert run_topology(builder, ['{"n":2}', '{"n":3}']) == ["5"] * 3

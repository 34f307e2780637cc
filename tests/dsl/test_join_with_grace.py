"""A record that waits for a join's grace finds its row, however long the stream pauses."""

from collections import Counter

import pytest

from pystreams import Processor, stores
from pystreams.state.layout import PAGE_SIZE
from tests.helpers import ms, pairs, values


def build_join(builder, is_rekeyed=False):
    prices = builder.table("prices", store=stores.versioned("prices", history=ms(100)))
    orders = builder.stream("orders")
    orders = orders.select_key(lambda key, _: key) if is_rekeyed else orders
    orders.left_join(prices, lambda _, price: [price], grace=ms(10)).to("out")
    return builder.build()


def test_a_record_is_joined_before_its_time_leaves_the_history(builder, make_driver):
    driver = make_driver(build_join(builder))
    driver.input("orders").pipe("a", "order", timestamp=5)
    driver.input("prices").pipe("a", "newer", timestamp=105)
    driver.input("prices").pipe("a", "current", timestamp=5)
    assert pairs(driver) == []
    driver.restart()
    driver.input("prices").pipe("a", "newest", timestamp=106)
    assert pairs(driver) == [("a", ["current"])]
    driver.input("orders").pipe("b", "order", timestamp=200)
    assert pairs(driver) == []


@pytest.mark.parametrize("is_rekeyed", [False, True])
@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_several_pages_of_records_are_each_joined_once(builder, make_driver, on_error, is_rekeyed):
    driver = make_driver(build_join(builder, is_rekeyed), partitions=2, on_error=on_error)
    count = 2 * PAGE_SIZE + 1
    with driver.backlog():
        driver.input("prices").pipe("a", "old", timestamp=0)
        for _ in range(count):
            driver.input("orders").pipe("a", "order", timestamp=5)
        driver.input("prices").pipe("a", "new", timestamp=1000)
    assert values(driver) == [["old"]] * count
    assert driver.store("prices").get("a") == "new"


def read_prices(builder):
    return builder.table("prices", store=stores.versioned("prices", history=ms(100)))


def append_price(order, price):
    return [*order, price]


@pytest.mark.parametrize("is_rekeyed", [False, True])
@pytest.mark.parametrize("count", [1, PAGE_SIZE + 1])
def test_a_record_passes_two_joins_on_one_table(builder, make_driver, count, is_rekeyed):
    prices, orders = read_prices(builder), builder.stream("orders")
    orders = orders.select_key(lambda key, _: key) if is_rekeyed else orders
    items = orders.left_join(prices, append_price, grace=ms(10)).flat_map_values(
        lambda order: [order] * count
    )
    items.left_join(prices, append_price, grace=ms(10), name="second").to("out")
    driver = make_driver(builder.build(), partitions=2)
    driver.input("prices").pipe("a", "old", timestamp=0)
    driver.input("orders").pipe("a", [], timestamp=5)
    driver.input("prices").pipe("a", "new", timestamp=1000)
    assert values(driver) == [["old", "old"]] * count


def test_a_record_that_fills_the_buffer_and_updates_the_table_completes(builder, make_driver):
    call_counts = Counter()

    def count_call(key, value):
        call_counts[value] += 1
        assert call_counts[value] <= 2, "the record is retried without progress"

    events = builder.stream("events").peek(count_call)
    others = builder.table("others", store=stores.versioned("others", history=ms(100)))
    delayed = events.left_join(others, lambda *_: [], grace=ms(10))
    items = delayed.flat_map_values(lambda item: [item] * PAGE_SIZE)
    latest = events.to_table(store=stores.versioned("latest", history=ms(100)))
    items.left_join(latest, append_price, grace=ms(10)).to("out")
    driver = make_driver(builder.build())
    driver.input("events").pipe("a", "old", timestamp=5)
    driver.input("events").pipe("a", "new", timestamp=1000)
    assert values(driver) == [["old"]] * PAGE_SIZE


def test_side_effects_of_several_pages_happen_once(builder, make_driver):
    results = []
    joined = builder.stream("orders").left_join(read_prices(builder), append_price, grace=ms(10))
    joined.foreach(lambda _, result: results.append(result))
    driver = make_driver(builder.build())
    with driver.backlog():
        driver.input("prices").pipe("a", "old", timestamp=0)
        for index in range(PAGE_SIZE + 1):
            driver.input("orders").pipe("a", [index], timestamp=5)
        driver.input("prices").pipe("a", "new", timestamp=1000)
    assert results == [[index, "old"] for index in range(PAGE_SIZE + 1)]


@pytest.mark.parametrize("is_reraised", [False, True])
def test_a_processor_that_catches_errors_loses_no_write(builder, make_driver, is_reraised):
    class PriceWriter(Processor):
        def process(self, record):
            try:
                self.context.store("prices").put(record.key, record.value)
            except Exception as error:
                if is_reraised:
                    raise ValueError("the price was not stored") from error

    builder.stream("orders").left_join(read_prices(builder), append_price, grace=ms(10)).to("out")
    builder.stream("corrections").process_values(PriceWriter, stores=["prices"])
    driver = make_driver(builder.build())
    with driver.backlog():
        driver.input("prices").pipe("a", "old", timestamp=0)
        for _ in range(PAGE_SIZE + 1):
            driver.input("orders").pipe("a", [], timestamp=5)
        driver.input("corrections").pipe("a", "new", timestamp=1000)
    assert values(driver) == [["old"]] * (PAGE_SIZE + 1)
    assert driver.store("prices").get("a") == "new"


@pytest.mark.parametrize("is_rekeyed", [False, True])
@pytest.mark.parametrize("second_grace", [None, ms(10)])
def test_a_waiting_record_finds_its_row_in_a_later_join(
    builder, make_driver, second_grace, is_rekeyed
):
    rates = builder.table("rates", store=stores.versioned("rates", history=ms(100)))
    orders = builder.stream("orders")
    orders = orders.select_key(lambda key, _: key) if is_rekeyed else orders
    priced = orders.left_join(read_prices(builder), append_price, grace=ms(10))
    priced.left_join(rates, append_price, grace=second_grace).to("out")
    driver = make_driver(builder.build(), partitions=2)
    driver.input("prices").pipe("a", "price", timestamp=0)
    driver.input("rates").pipe("a", "old rate", timestamp=1)
    driver.input("orders").pipe("a", [], timestamp=5)
    driver.input("rates").pipe("a", "new rate", timestamp=1000)
    assert values(driver) == [["price", "old rate"]]


def test_a_later_join_with_a_short_history_does_not_shorten_the_grace(builder, make_driver):
    rates = builder.table("rates", store=stores.versioned("rates", history=ms(1)))
    priced = builder.stream("orders").left_join(read_prices(builder), append_price, grace=ms(10))
    priced.left_join(rates, append_price).to("out")
    driver = make_driver(builder.build())
    driver.input("rates").pipe("a", "rate", timestamp=1)
    driver.input("orders").pipe("a", [], timestamp=5)
    driver.input("rates").pipe("b", "other rate", timestamp=9)
    driver.input("prices").pipe("a", "late price", timestamp=4)
    driver.input("orders").pipe("a", [], timestamp=15)
    assert values(driver) == [["late price", "rate"]]


@pytest.mark.parametrize("partition_count", [1, 2])
def test_a_waiting_record_finds_its_row_behind_a_repartition(builder, make_driver, partition_count):
    rates = builder.table("rates", store=stores.versioned("rates", history=ms(100)))
    priced = builder.stream("orders").left_join(read_prices(builder), append_price, grace=ms(10))
    priced.select_key(lambda *_: "EUR").left_join(rates, append_price).to("out")
    driver = make_driver(builder.build(), partitions=partition_count)
    driver.input("prices").pipe("a", "price", timestamp=0)
    driver.input("rates").pipe("EUR", "old rate", timestamp=1)
    driver.input("orders").pipe("a", [], timestamp=5)
    for timestamp in (500, 1000, 2000):
        driver.input("rates").pipe("EUR", "new rate", timestamp=timestamp)
    driver.restart()
    driver.input("orders").pipe("a", [], timestamp=3000)
    assert values(driver) == [["price", "old rate"]]

"""Reordering, watermarks and idle_timeout, on the memory transport."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta

import pytest

from pystreams import JoinWindows, Processor, SlidingWindows, StreamsBuilder, TumblingWindows
from pystreams.errors import ConfigError
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import decode_metadata, encode_metadata, get_clock_key
from tests.helpers import ms, pairs, values


def pipe_all(driver, records, *, backlog=True):
    """Each record is a topic, key, value, timestamp and, optionally, a partition."""
    with driver.backlog() if backlog else nullcontext():
        for topic, key, value, timestamp, *partition in records:
            number = partition[0] if partition else None
            driver.input(topic).pipe(key, value, timestamp=timestamp, partition=number)


def build_price_changes(count):
    """Each order's value is its item, and must meet the price `timestamp // 10`."""
    for timestamp in range(count):
        if timestamp % 10 == 0:
            yield "prices", "item", timestamp // 10, timestamp
        yield "orders", None, "item", timestamp, int(timestamp % 9 == 0)


@pytest.mark.parametrize("async_step", [None, "before", "after"])
def test_a_rekeyed_stream_joins_the_rows_of_its_own_time(make_driver, async_step):
    async def pass_on(value):
        await asyncio.sleep(0)
        return value

    builder = StreamsBuilder()
    orders = builder.stream("orders")
    if async_step == "before":
        orders = orders.map_values_async(pass_on)
    orders = orders.select_key(lambda _, item: item).repartition()
    if async_step == "after":
        orders = orders.map_values_async(pass_on)
    orders.join(builder.table("prices"), lambda _, price: price).to("out")
    driver = make_driver(builder.build(), partitions=3)
    pipe_all(driver, build_price_changes(1500))
    records = driver.output("out").read()
    assert [(r.timestamp, r.value, r.headers) for r in records] == [
        (t, t // 10, []) for t in range(1500)
    ]


@pytest.mark.parametrize("ordered", [True, False])
def test_ordered_false_turns_reordering_off(make_driver, ordered):
    builder = StreamsBuilder()
    groups = builder.stream("in").group_by(lambda *_: "all", ordered=ordered)
    groups.reduce(lambda _, value: value).to_stream().to("out")
    driver = make_driver(builder.build(), partitions=2)
    pipe_all(driver, [("in", "key", number, number, number % 2) for number in range(20)])
    results = values(driver)
    assert (sorted(results), results == sorted(results)) == (list(range(20)), ordered)


def test_one_writer_keeps_its_order_when_its_timestamps_go_back(make_driver):
    builder = StreamsBuilder()
    builder.stream("in").select_key(lambda *_: "all").repartition().to("out")
    driver = make_driver(builder.build(), partitions=2)
    timestamps = [50, 10, 60, 5, 55]
    pipe_all(driver, [("in", "key", t, t, 0) for t in timestamps] + [("in", "key", 52, 52, 1)])
    assert values(driver) == [50, 10, 52, 60, 5, 55]


def test_a_stream_sees_no_future_value_of_an_aggregate(make_driver):
    builder = StreamsBuilder()
    counts = builder.stream("errors").group_by(lambda _, user: user).count()
    builder.stream("requests").left_join(counts, lambda _, count: count).to("out")
    driver = make_driver(builder.build(), partitions=2)
    requests = [("requests", "user", 1, 10 * number) for number in range(4)]
    pipe_all(driver, requests + [("errors", f"host-{n}", "user", 10 * n + 5) for n in range(4)])
    assert values(driver) == [None, 1, 2, 3]


def count_windows(groups):
    counts = groups.windowed_by(TumblingWindows(ms(10), grace=ms(0)), emit="final").count()
    return counts.to_stream()


def test_windows_close_in_a_partition_without_records(make_driver):
    builder, keys = StreamsBuilder(), list("abcdefg")
    count_windows(builder.stream("in").group_by(lambda _, key: key)).select_key(
        lambda window, _: window.key
    ).to("out")
    driver = make_driver(builder.build(), partitions=7)
    pipe_all(driver, [("in", "key", key, 1) for key in keys] + [("in", "key", "a", 10)])
    assert sorted(pairs(driver)) == [(key, 1) for key in keys]


@pytest.mark.parametrize("backlog", [False, True])
def test_unemitted_windows_hold_a_rollup_until_idle_timeout(make_driver, backlog):
    builder = StreamsBuilder()
    everything = count_windows(builder.stream("in").group_by_key()).group_by(lambda *_: "all")
    rollup = everything.windowed_by(TumblingWindows(ms(100), grace=ms(0)), emit="final")
    rollup.reduce(int.__add__).to_stream().select_key(lambda window, _: str(window.start)).to("out")
    driver = make_driver(builder.build(), partitions=2, idle_timeout=timedelta(minutes=1))
    busy = [("in", "busy", 1, timestamp, 0) for timestamp in range(6, 300, 10)]
    pipe_all(driver, [("in", "resting", 1, 5, 1), *busy], backlog=backlog)
    assert pairs(driver) == []
    for _ in range(3):
        driver.advance_wall_clock(timedelta(minutes=1))
    assert pairs(driver) == [("0", 11), ("100", 10), ("200", 10)]
    assert driver.metrics()["late_records"] == {}


@pytest.mark.parametrize("rekeyed", [False, True])
def test_idle_timeout_reports_an_unpaid_order(make_driver, rekeyed):
    builder = StreamsBuilder()
    orders = builder.stream("orders")
    orders = orders.select_key(lambda key, _: key) if rekeyed else orders
    windows = JoinWindows(ms(0), timedelta(minutes=10), grace=ms(0))
    orders.left_join(builder.stream("payments"), lambda _, paid: [paid], windows=windows).to("out")
    driver = make_driver(builder.build(), partitions=2, idle_timeout=timedelta(minutes=1))
    driver.input("orders").pipe("order", 1)
    driver.advance_wall_clock(timedelta(minutes=9))
    assert pairs(driver) == []
    driver.advance_wall_clock(timedelta(minutes=2))
    assert pairs(driver) == [("order", [None])]


def test_idle_timeout_fires_stream_time_punctuators(make_driver):
    class Ticker(Processor):
        def init(self):
            self.context.schedule(ms(1000), lambda time: self.context.forward("tick", time))

        def process(self, record):
            pass

    builder = StreamsBuilder()
    builder.stream("in").process(Ticker).to("out")
    driver = make_driver(builder.build(), idle_timeout=ms(500))
    driver.input("in").pipe("key", 1, timestamp=100)
    values(driver)
    for elapsed, expected in ((400, []), (400, []), (400, [1300]), (1000, [2300])):
        driver.advance_wall_clock(ms(elapsed))
        assert values(driver) == expected


@pytest.mark.parametrize("timeout", [ms(0), 5, ms(-1)])
def test_idle_timeout_must_be_a_positive_duration(make_driver, timeout):
    builder = StreamsBuilder()
    builder.stream("in").to("out")
    with pytest.raises(ConfigError, match="idle_timeout"):
        make_driver(builder.build(), idle_timeout=timeout)


def test_unread_format_1_records_keep_their_offset_order_and_are_not_late(make_driver):
    builder = StreamsBuilder()
    groups = builder.stream("in").group_by(lambda *_: "all", name="moved")
    windowed = groups.windowed_by(TumblingWindows(ms(10), grace=ms(0)))
    windowed.reduce(lambda _, value: value).to_stream().select_key(lambda *_: "all").to("out")
    driver = make_driver(builder.build(), partitions=2)
    runtime, timestamps = driver._app, [500, 20, 510, 10, 30]
    runtime.stop()
    offsets = runtime.cluster.group("app").offsets
    offsets.update({p: entry._replace(metadata="pystreams1:{}") for p, entry in offsets.items()})
    partition = TopicPartition("app-moved-repartition", 0)
    runtime.cluster.append([(partition, t, b"all", b"%d" % t, []) for t in timestamps])
    runtime.drain()
    assert values(driver) == timestamps
    pipe_all(driver, [("in", "key", t, t, t % 2) for t in range(600, 620)])
    assert values(driver) == list(range(600, 620))


def test_a_store_does_not_expire_windows_while_their_clock_catches_up(make_driver):
    """Records of format 1 can leave an operator's highest timestamp ahead of its clock."""
    builder = StreamsBuilder()
    groups = builder.stream("in").group_by(lambda *_: "all")
    windowed = groups.windowed_by(SlidingWindows(ms(10), grace=ms(0)), emit="final")
    counts = windowed.count(store="counts").to_stream()
    counts.select_key(lambda window, _: str(window.end)).to("out")
    driver = make_driver(builder.build(), partitions=2)
    pipe_all(driver, [("in", "key", 1, 100)])
    driver._app.stop()
    offsets = driver._app.cluster.group("app").offsets
    for partition, entry in offsets.items():
        metadata, clock_key = decode_metadata(entry.metadata), get_clock_key("counts")
        if metadata.clocks.get(clock_key) == (100, 100):
            metadata.clocks[clock_key] = (1000, 100)
            offsets[partition] = entry._replace(metadata=encode_metadata(metadata))
    driver._app.create_writer("in", None, None)("key", 1, 500, [], None)
    driver._app.drain()
    assert pairs(driver) == [("100", 1), ("500", 1)]


def test_idle_timeout_of_a_rollup_waits_for_that_of_a_join_in_its_task(make_driver):
    builder = StreamsBuilder()
    windows = JoinWindows(ms(0), ms(100), grace=ms(0))
    unpaid = builder.stream("in").left_join(builder.stream("paid"), lambda *_: 1, windows=windows)
    rollup = unpaid.group_by_key().windowed_by(
        TumblingWindows(ms(100), grace=ms(0)), emit="final", idle_timeout=ms(100)
    )
    rollup.count().to_stream().select_key(lambda window, _: str(window.start)).to("out")
    driver = make_driver(builder.build(), idle_timeout=ms(1000))
    for timestamp in range(5, 300, 10):
        driver.input("in").pipe("key", 1, timestamp=timestamp)
    for _ in range(20):
        driver.advance_wall_clock(ms(100))
    assert pairs(driver) == [("0", 10), ("100", 10), ("200", 10)]
    assert driver.metrics()["late_records"] == {}


def test_idle_timeout_of_a_rollup_waits_for_upstream_windows_on_one_partition(make_driver):
    builder = StreamsBuilder()
    groups = builder.stream("in").group_by_key()
    counts = groups.windowed_by(TumblingWindows(ms(10), grace=ms(100)), emit="final").count()
    everything = counts.to_stream().group_by(lambda *_: "all")
    rollup = everything.windowed_by(TumblingWindows(ms(100), grace=ms(0)), emit="final")
    rollup.reduce(int.__add__).to_stream().select_key(lambda window, _: str(window.start)).to("out")
    driver = make_driver(builder.build(), idle_timeout=ms(1000))
    for timestamp in range(5, 300, 10):
        driver.input("in").pipe("key", 1, timestamp=timestamp)
    for _ in range(3):
        driver.advance_wall_clock(ms(1000))
    assert pairs(driver) == [("0", 10), ("100", 10), ("200", 10)]
    assert driver.metrics()["late_records"] == {}

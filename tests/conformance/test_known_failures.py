"""Failures that users of other stream libraries have reported, each with the right result."""

import time
from datetime import timedelta

import pytest

from pystreams import (
    JoinWindows,
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    serdes,
    stores,
)
from pystreams.errors import CoPartitioningError, ProcessingError
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms

YEAR_2099 = 4_070_908_800_000


def pair(left, right):
    return [left, right]


def results(driver):
    return [(record.key, record.value) for record in driver.output("out").read()]


def windowed_counts(windows, emit="update"):
    builder = StreamsBuilder()
    groups = builder.stream("in").group_by_key().windowed_by(windows, emit=emit)
    groups.count(store="counts").to_stream().to("out")
    return builder.build()


WINDOWS = [
    TumblingWindows(ms(10), grace=ms(0)),
    SlidingWindows(ms(5), grace=ms(0)),
    SessionWindows(ms(10), grace=ms(0)),
]


@pytest.mark.parametrize("windows", WINDOWS, ids=str)
@pytest.mark.parametrize("longer", ["key2", "key\0", "key\0\0\0\0\0\0\0\0"])
def test_expiring_a_key_spares_keys_that_start_with_it(windows, longer):
    with TopologyTestDriver(windowed_counts(windows)) as driver:
        driver.input("in").pipe("key", 1, timestamp=10)
        driver.input("in").pipe(longer, 1, timestamp=100)
        driver.restart()
        assert list(driver.store("counts").fetch("key", 0, 200)) == []
        assert [count for _, count in driver.store("counts").fetch(longer, 0, 200)] == [1]


def test_a_key_outliving_its_time_to_live_spares_keys_that_start_with_it():
    class Keep(Processor):
        def process(self, record):
            self.context.store("kept").put(record.key, record.value)

    builder = StreamsBuilder()
    builder.add_state_store(stores.key_value("kept", ttl=timedelta(seconds=10)))
    builder.stream("in").process(Keep, stores=["kept"])
    with TopologyTestDriver(builder.build()) as driver:
        for key in ("key", "key2"):
            driver.input("in").pipe(key, 1)
            driver.advance_wall_clock(timedelta(seconds=6))
        assert list(driver.store("kept").all()) == [("key2", 1)]


@pytest.mark.parametrize("bad", [-1, YEAR_2099], ids=["negative", "dated 2099"])
class TestABadTimestamp:
    topology = windowed_counts(TumblingWindows(timedelta(hours=1), grace=ms(0)))

    def test_is_reported_with_its_place(self, bad):
        with TopologyTestDriver(self.topology) as driver:
            with pytest.raises(ProcessingError, match="timestamp") as raised:
                driver.input("in").pipe("a", 1, timestamp=bad)
            assert all(part in str(raised.value) for part in ("'in'", "partition 0", "offset 0"))

    def test_makes_no_window_and_expires_none(self, bad):
        now = int(time.time() * 1000)
        with TopologyTestDriver(self.topology, on_error="skip") as driver:
            for timestamp in (now, bad, now):
                driver.input("in").pipe("a", 1, timestamp=timestamp)
            assert [count for _, count in results(driver)] == [1, 2]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_list_in_a_window_fills_on_every_store(in_memory, tmp_path):
    def append(key, value, items):
        items.append(value)
        return items

    builder = StreamsBuilder()
    groups = builder.stream("in").group_by_key()
    store = stores.window("lists", in_memory=in_memory)
    windows = groups.windowed_by(TumblingWindows(ms(10), grace=ms(0)), emit="final")
    windows.aggregate(list, append, store=store).to_stream().to("out")
    with TopologyTestDriver(builder.build(), state_dir=tmp_path) as driver:
        for timestamp in (1, 2, 3, 10):
            driver.input("in").pipe("a", timestamp, timestamp=timestamp)
        assert results(driver) == [(Windowed("a", 0, 10), [1, 2, 3])]


@pytest.mark.parametrize("how", ["final", "suppress"])
def test_a_session_includes_its_end_and_waits_for_gap_plus_grace(how):
    builder = StreamsBuilder()
    windows, groups = SessionWindows(ms(10), grace=ms(5)), builder.stream("in").group_by_key()
    if how == "final":
        counts = groups.windowed_by(windows, emit="final").count()
    else:
        counts = groups.windowed_by(windows).count().suppress("window_closes")
    counts.to_stream().to("out")
    with TopologyTestDriver(builder.build()) as driver:
        for key, timestamp in [("a", 0), ("a", 10), ("b", 24), ("a", 20), ("b", 35)]:
            driver.input("in").pipe(key, 1, timestamp=timestamp)
        assert results(driver) == []
        driver.input("in").pipe("b", 1, timestamp=36)
        assert results(driver) == [(Windowed("a", 0, 20), 3)]


@pytest.mark.parametrize("sides", [("a", "b"), ("b", "a")])
class TestSwappingTheSides:
    def test_of_a_join_of_sessions_keeps_the_match(self, sides):
        builder, windows = StreamsBuilder(), SessionWindows(ms(10), grace=ms(10))
        left, right = (
            builder.stream(topic).group_by_key().windowed_by(windows).count(store=topic)
            for topic in sides
        )
        left.join(right, lambda one, other: one + other).to_stream().to("out")
        with TopologyTestDriver(builder.build(), partitions=3) as driver:
            for topic, timestamp in [("a", 0), ("a", 8), ("b", 8), ("b", 4), ("b", 0)]:
                driver.input(topic).pipe("k", 1, timestamp=timestamp)
            assert results(driver) == [(Windowed("k", 0, 8), 5)]

    def test_of_a_stream_join_keeps_the_match(self, sides):
        builder = StreamsBuilder()
        before, after = (0, 10) if sides[0] == "a" else (10, 0)
        left, right = map(builder.stream, sides)
        windows = JoinWindows(ms(before), ms(after), grace=ms(0))
        left.join(right, lambda *values: sorted(values), windows=windows).to("out")
        with TopologyTestDriver(builder.build()) as driver:
            for topic, timestamp in [("b", 4), ("a", 5), ("b", 15), ("b", 16)]:
                driver.input(topic).pipe("k", timestamp, timestamp=timestamp)
            assert results(driver) == [("k", [5, 15])]


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        ("join", [[], ["Ann"], [None], [], ["Ann"]]),
        ("left_join", [["nobody"], ["Ann"], ["nobody"], [], ["Ann"]]),
    ],
)
def test_a_foreign_key_changing_from_or_to_null(join, expected):
    builder = StreamsBuilder()
    getattr(builder.table("orders"), join)(
        builder.table("customers"),
        lambda order, customer: customer or "nobody",
        foreign_key=lambda order: order["customer"],
    ).to_stream().to("out")
    steps = [
        ("orders", "o", {"customer": None}),
        ("orders", "o", {"customer": "c"}),
        ("orders", "o", {"customer": None}),
        ("customers", "c", "Ann"),
        ("orders", "o", {"customer": "c"}),
    ]
    with TopologyTestDriver(builder.build(), partitions={"orders": 3, "customers": 5}) as driver:
        driver.input("customers").pipe("c", "Ann")
        for (topic, key, value), expected_values in zip(steps, expected, strict=True):
            driver.input(topic).pipe(key, value)
            assert [value for _, value in results(driver)] == expected_values


@pytest.mark.parametrize("join", ["join", "left_join", "outer_join"])
@pytest.mark.parametrize("store", [None, "derived"])
def test_a_table_joined_to_its_own_derivative_sees_deletes(join, store):
    builder = StreamsBuilder()
    table = builder.table("in")
    getattr(table, join)(table.map_values(str, store=store), pair).to_stream().to("out")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("k", 1)
        assert results(driver)[-1] == ("k", [1, "1"])
        driver.input("in").pipe("k", None)
        assert results(driver)[-1] == ("k", None)


def test_a_regrouped_count_never_subtracts_a_row_that_was_not_there():
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().count(store="counts")
    counts.group_by(lambda key, count: ("keys", count)).count(store="distinct")
    with TopologyTestDriver(builder.build()) as driver:
        for key in "abca":
            driver.input("in").pipe(key, 1)
        assert driver.store("distinct").get("keys") == 3


def test_a_left_join_with_grace_passes_a_record_without_a_key():
    builder = StreamsBuilder()
    table = builder.table("table", store=stores.versioned("versions", history=ms(10)))
    builder.stream("in").left_join(table, pair, grace=ms(5)).to("out")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe(None, 1, timestamp=0)
        assert results(driver) == [(None, [1, None])]


class TestAvroKeysWithDifferentSchemaIds:
    @pytest.fixture
    def builder(self):
        registry, builder = serdes.InMemoryRegistry(), StreamsBuilder()
        fields = [{"name": "id", "type": "int"}]
        self.left, self.right = (
            serdes.Avro(
                {"type": "record", "name": "Key", "doc": doc, "fields": fields}, registry=registry
            )
            for doc in ("one team's", "another's")
        )
        self.orders = builder.stream("orders", key_serde=self.left)
        self.customers = builder.table("customers", key_serde=self.right)
        return builder

    def joined(self, builder, orders):
        orders.join(self.customers, pair).to("out")
        with TopologyTestDriver(builder.build(), partitions=7) as driver:
            for topic in ("customers", "orders"):
                for number in range(200):
                    driver.input(topic).pipe({"id": number}, number)
            return sorted(value for _, value in results(driver))

    def test_are_detected(self, builder):
        with pytest.raises(CoPartitioningError, match="repartition"):
            self.joined(builder, self.orders)

    def test_meet_after_a_repartition(self, builder):
        assert self.joined(builder, self.orders.repartition()) == [[n, n] for n in range(200)]

    def test_meet_after_a_new_key(self, builder):
        orders = self.orders.select_key(lambda key, value: key)
        assert self.joined(builder, orders) == [[n, n] for n in range(200)]

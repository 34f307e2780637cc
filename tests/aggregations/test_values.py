"""Types of operands, sketches' errors, rejected records and refused definitions."""

import random
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, FloatOperation, localcontext
from itertools import product
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pytest
from ddsketch import DDSketch

from pystreams import (
    DeadLetter,
    HoppingWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    serdes,
    stores,
)
from pystreams import aggregations as ag
from pystreams.aggregations.operands import pack, to_member, to_sort_key, unpack
from pystreams.errors import ConfigError, ProcessingError, TopologyError, UpgradeError
from pystreams.testing import TopologyTestDriver
from tests.cluster.memory import MemoryFixture
from tests.helpers import ms, pairs, values

WINDOWS = {
    "tumbling": TumblingWindows(ms(100), grace=ms(0)),
    "hopping": HoppingWindows(ms(100), ms(50), grace=ms(0)),
    "sliding": SlidingWindows(ms(100), grace=ms(0)),
    "sessions": SessionWindows(ms(100), grace=ms(0)),
}
KINDS = ["stream", "table", *WINDOWS]


def group_as(builder, kind, emit="update", serde=None):
    """Put all of topic "in" into the group "all"."""
    if kind == "table":
        table = builder.table("in", value_serde=serde)
        return table.group_by(lambda key, value: ("all", value), value_serde=serde)
    grouped = builder.stream("in", value_serde=serde).group_by(lambda key, value: "all")
    return grouped if kind == "stream" else grouped.windowed_by(WINDOWS[kind], emit=emit)


def pipe_values(driver, inputs):
    with driver.backlog():
        for index, value in enumerate(inputs):
            driver.input("in").pipe(f"k{index}", value, timestamp=10)


@dataclass
class Bid:
    price: Decimal
    placed: datetime


@pytest.mark.parametrize("kind", KINDS)
def test_typed_values_survive_restarts_suppress_and_joins(kind):
    builder, seen = StreamsBuilder(), []
    table = group_as(builder, kind, serde=serdes.Json(type=Bid)).agg(
        total=ag.sum("price"),
        mean=ag.mean("price"),
        latest=ag.max("placed"),
        days=ag.count_distinct(lambda bid: bid.placed.date()),
        best=ag.max_by("price"),
        top=ag.top_n(2, by=lambda bid: (bid.placed, bid.price)),
    )
    counts = table.map_values(lambda row: row["days"], store="days")
    table.suppress(ms(0)).join(counts, lambda row, days: seen.append(row) or days)
    table.to_stream().to("out")
    first = Bid(Decimal("0.10"), datetime(2026, 1, 2, tzinfo=UTC))
    second = Bid(Decimal("0.20"), datetime(2026, 1, 1, tzinfo=UTC))
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", first, timestamp=10)
        driver.restart()
        driver.input("in").pipe("b", second, timestamp=10)
        assert Decimal(values(driver)[-1]["total"]) == Decimal("0.3")
    assert {
        "total": Decimal("0.3"),
        "mean": Decimal("0.15"),
        "latest": first.placed,
        "days": 2,
        "best": second,
        "top": [first, second],
    } in seen


@pytest.mark.parametrize(("kind", "emit"), [*product(KINDS, ["update"]), ("hopping", "final")])
def test_rejected_records_leave_no_trace(kind, emit):
    def run(inputs):
        builder = StreamsBuilder()
        # Aggregations run in order of name, so the others have already changed when `z` raises.
        group_as(builder, kind, emit).agg(
            count=ag.count(),
            users=ag.count_distinct("user"),
            top=ag.top_n(2, by="user"),
            z=ag.sum("n"),
        ).to_stream().to("out")
        with TopologyTestDriver(builder.build(), on_error="skip") as driver:
            pipe_values(driver, inputs)
            driver.input("in").pipe("k0", {"user": "a", "n": 7}, timestamp=1000)
            return pairs(driver)

    good = [{"user": "a", "n": 1}, {"user": "b", "n": 2}]
    assert run([good[0], {"user": "b", "n": "two"}, good[1]]) == run(good) != []


def test_a_row_whose_update_was_rejected_is_retracted_as_it_was_added():
    builder = StreamsBuilder()
    group_as(builder, "table").agg(total=ag.sum(lambda value: value)).to_stream().to("out")
    with TopologyTestDriver(builder.build(), on_error="skip") as driver:
        for key, value in [("a", 1), ("b", 10), ("b", "bad"), ("c", "bad"), ("c", None), ("b", 20)]:
            driver.input("in").pipe(key, value)
        assert [row["total"] for row in values(driver)] == [1, 11, 21]


def test_an_update_that_changes_no_operand_is_emitted_and_later_retracted():
    builder = StreamsBuilder()
    group_as(builder, "table").agg(total=ag.sum(abs), highest=ag.max(abs)).to_stream().to("out")
    with TopologyTestDriver(builder.build()) as driver:
        for timestamp, (key, value) in enumerate([("a", 1), ("b", 5), ("b", -5), ("b", None)]):
            driver.input("in").pipe(key, value, timestamp=timestamp)
        assert [[*row.values()] for row in values(driver)] == [[1, 1], [6, 5], [6, 5], [1, 1]]


def test_a_final_result_that_is_rejected_is_readable_in_the_dead_letter_topic():
    builder = StreamsBuilder()
    table = group_as(builder, "hopping", "final").agg(total=ag.sum(int))
    table.to_stream().map_values(lambda row: 1 / row["total"]).to("out")
    with TopologyTestDriver(builder.build(), on_error=DeadLetter("dead")) as driver:
        driver.input("in").pipe("a", 0, timestamp=10)
        driver.input("in").pipe("a", 1, timestamp=1000)
        assert values(driver, "dead") == [b'{"total":0}']


@pytest.mark.parametrize("kind", ["stream", "table"])
@pytest.mark.parametrize(
    ("aggregation", "message"),
    [
        (ag.sum(lambda value: "1"), "not the str '1'"),
        (ag.mean(lambda value: float("nan")), "cannot aggregate nan"),
        (ag.max(lambda value: float("inf")), "cannot aggregate inf"),
        (ag.stddev(lambda value: Decimal("1e999999999")), "exponent"),
        (ag.first(lambda value: object()), "cannot store the object"),
        (ag.count_distinct(lambda value: {1}), "cannot store the set"),
        (ag.sum("price"), "no attribute 'price'"),
        (ag.last(lambda value: "x" * 2_000_000), "does not fit the changelog"),
    ],
)
def test_bad_operands_are_named(kind, aggregation, message):
    builder = StreamsBuilder()
    group_as(builder, kind).agg(result=aggregation)
    driver = TopologyTestDriver(builder.build())
    with pytest.raises(ProcessingError, match=message):
        driver.input("in").pipe("a", 1)


@pytest.mark.parametrize("kind", ["stream", "table", "sessions"])
def test_large_integers_and_numpy_scalars(kind):
    builder = StreamsBuilder()
    group_as(builder, kind).agg(
        store=ag.sum(lambda value: value * 2**70),
        name=ag.max(numpy.int64),
        distinct=ag.count_distinct(lambda value: [1, 1.0, numpy.float32(1), Decimal("1.0")][value]),
    ).to_stream().to("out")
    with TopologyTestDriver(builder.build()) as driver:
        for value in range(4):
            driver.input("in").pipe(f"k{value}", value, timestamp=10)
            driver.restart()
        assert values(driver)[-1] == {"store": 6 * 2**70, "name": 3, "distinct": 1}


def test_whole_values_keep_large_integers():
    builder = StreamsBuilder()
    group_as(builder, "stream").agg(best=ag.max_by("n"), store="s")
    with TopologyTestDriver(builder.build()) as driver:
        pipe_values(driver, [{"n": 2**70}, {"n": 1}])
        driver.restart()
        assert driver.store("s").get("all") == {"best": {"n": 2**70}}


def test_retracting_a_large_float_leaves_no_rounding_error():
    builder = StreamsBuilder()
    group_as(builder, "table").agg(total=ag.sum(float), spread=ag.stddev(float), store="rows")
    with TopologyTestDriver(builder.build()) as driver:
        pipe_values(driver, [1e20, 0.25, 0.75])
        driver.input("in").pipe("k0", None)
        assert driver.store("rows").get("all") == {"total": 1.0, "spread": 0.125**0.5}


def test_results_do_not_share_mutable_parts_with_the_state():
    builder = StreamsBuilder()
    table = group_as(builder, "stream").agg(
        tags=ag.first("tags"), all=ag.collect(limit=5), store="s"
    )
    table.to_stream().foreach(lambda key, row: (row["tags"].clear(), row["all"][0].clear()))
    with TopologyTestDriver(builder.build()) as driver:
        pipe_values(driver, [{"tags": ["a"]}, {}])
        assert driver.store("s").get("all") == {"tags": ["a"], "all": [{"tags": ["a"]}, {}]}


def test_sort_keys_and_members_agree_with_python():
    rng = random.Random(1)
    numbers = [0, -0.0, 1, 1.0, 0.1, Decimal("0.1"), Decimal("-0.10"), 2**53, 2**53 + 1, 2.0**70]
    numbers += [2**70, -(2**70) - 1, *(rng.uniform(-9, 9) for _ in range(9))]
    noon = datetime(2026, 6, 1, 12, tzinfo=UTC)
    instants = [noon, noon.astimezone(ZoneInfo("Asia/Tokyo")), noon.replace(year=1960)]
    texts = ["", "a", "a\x00", "ab", "é", "x" * 99, "x" * 98 + "y"]
    others = [
        [date(2026, 1, 2), date(999, 1, 1)],
        [timedelta(-1), ms(1)],
        [UUID(int=1), UUID(int=2)],
    ]
    for operands in [numbers, instants, texts, [("a",), ("a", 1), ("a", -1), ("", 5)], *others]:
        for one, other in product(operands, repeat=2):
            assert (to_sort_key(one) < to_sort_key(other)) == (one < other)
            assert (to_member(one) == to_member(other)) == (one == other)
        assert repr(unpack(pack(operands))) == repr(operands)


def test_sketches_stay_within_their_stated_errors_when_merged():
    rng, builder, quantiles = random.Random(1), StreamsBuilder(), [0, 0.01, 0.5, 0.99, 1]
    windows = HoppingWindows(ms(4000), ms(1000), grace=ms(0))
    builder.stream("in").group_by_key().windowed_by(windows, emit="final").agg(
        distinct=ag.approx_count_distinct(float),
        **{str(q): ag.quantile(float, q) for q in quantiles},
    ).to_stream().to("out")
    # The last pane has few enough values to be exact.
    numbers = [rng.choice([-1, 1, 1]) * rng.lognormvariate(0, 4) for _ in range(3100)]
    with TopologyTestDriver(builder.build()) as driver, driver.backlog():
        for timestamp, number in [*enumerate(numbers), (100_000, 0)]:
            driver.input("in").pipe("key", number, timestamp=timestamp)
    results = pairs(driver)
    assert len(results) == 4
    for window, row in results:
        inside, reference = sorted(numbers[window.start : window.end]), DDSketch(0.01)
        assert row["distinct"] == pytest.approx(len(inside), rel=3 * 0.016)
        for q in quantiles:
            assert row[str(q)] == pytest.approx(inside[int(q * (len(inside) - 1))], rel=0.01)
        for number in inside:
            reference.add(number)
        assert row["0.99"] == reference.get_quantile_value(0.99)


def test_no_changelog_record_grows_with_a_distinct_count():
    builder = StreamsBuilder()
    group_as(builder, "stream").agg(distinct=ag.count_distinct(str), store="s")
    with TopologyTestDriver(builder.build(), cache_bytes=0) as driver:
        for _ in range(2):
            pipe_values(driver, [*range(1000), "x" * 100_000])
        assert driver.store("s").get("all") == {"distinct": 1001}
        for topic in ("app-s-changelog", "app-s-members-changelog"):
            records = driver._app.read(topic, {}, serdes.Bytes(), serdes.Bytes())
            assert max(len(record.key) + len(record.value) for record in records) < 64


def test_changed_aggregations_are_refused_at_the_start(tmp_path):
    def define(**named):
        return lambda builder, name: (
            builder.stream("app.in").group_by_key().agg(**named).to_stream().to("app.out")
        )

    memory, count, total = MemoryFixture(tmp_path), ag.count(), ag.sum("n")
    memory.run(define(count=count, total=total), [("a", {"n": 2})])
    assert memory.run(define(total=total, count=count), [("a", {"n": 3})]) == [
        ("a", {"total": 5, "count": 2})
    ]
    for changed in (ag.max("n"), ag.sum("m"), ag.sum("n", where=bool)):
        with pytest.raises(UpgradeError, match=r"total=sum\('n'\)"):
            memory.run(define(count=count, total=changed))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda grouped: grouped.agg(), "needs an aggregation"),
        (lambda grouped: grouped.agg(count=ag.count), r"such as aggregations.count\(\)"),
        (lambda grouped: ag.sum(None), "a field name or a function"),
        (lambda grouped: ag.count(where=lambda key, value: True), "where"),
        (lambda grouped: ag.top_n(0, by="n"), "at least 1"),
        (lambda grouped: ag.quantile("n", 99), "from 0 to 1"),
        (lambda g: g.agg(n=ag.count(), store=stores.versioned("s", history=ms(1))), "versioned"),
        (lambda g: g.agg(n=ag.count_distinct("n"), store=stores.key_value("s", ttl=ms(1))), "ttl"),
    ],
)
def test_invalid_definitions_are_refused(define, message):
    with pytest.raises(TopologyError, match=message):
        define(group_as(StreamsBuilder(), "stream"))


def test_a_missing_sketch_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ddsketch", None)
    with pytest.raises(ConfigError, match="`sketches` extra"):
        ag.quantile("n", 0.5)


def test_rows_expire_with_a_ttl():
    builder = StreamsBuilder()
    group_as(builder, "stream").agg(n=ag.count(), store=stores.key_value("s", ttl=ms(1000)))
    with TopologyTestDriver(builder.build()) as driver:
        pipe_values(driver, [1, 2])
        driver.restart()
        assert list(driver.store("s").all()) == [("all", {"n": 2})]
        driver.advance_wall_clock(ms(1000))
        assert driver.store("s").get("all") is None


@pytest.mark.parametrize(("kind", "emit"), [("stream", "update"), *product(WINDOWS, ["final"])])
def test_equal_keys_share_a_row_and_keep_their_spelling(kind, emit):
    builder, seen = StreamsBuilder(), []
    grouped = builder.stream("in", key_serde=serdes.Json()).group_by_key()
    grouped = grouped if kind == "stream" else grouped.windowed_by(WINDOWS[kind], emit=emit)
    named = {"n": ag.count()} if kind == "hopping" else {"n": ag.count_distinct(int)}
    grouped.agg(**named).to_stream().foreach(
        lambda key, row: seen.append((list(key if kind == "stream" else key.key), row["n"]))
    )
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe({"b": 1, "a": 2}, 1, timestamp=10)
        driver.restart()
        driver.input("in").pipe({"b": 1.0, "a": 2}, 2, timestamp=10)
        driver.input("in").pipe({}, 3, timestamp=1000)
    assert (["b", "a"], 2) in seen


@pytest.mark.parametrize("bad_time", [60, 10], ids=["later pane", "earlier pane"])
@pytest.mark.parametrize(
    ("aggregation", "good", "bad"),
    [
        (ag.min("n"), 1, "1"),
        (ag.top_n(2, by="n"), 1, "1"),
        (ag.sum("n"), 1.5, Decimal(1)),
        (ag.mean("n"), Decimal(1), 1.5),
        (ag.max("n"), datetime(2020, 1, 1, tzinfo=UTC), datetime.fromisoformat("2020-01-01")),
        (ag.max("n"), (1, 1), (1, "1")),
    ],
)
def test_another_type_in_another_pane_is_rejected_alone(
    make_driver, aggregation, good, bad, bad_time
):
    builder = StreamsBuilder()
    stream = builder.stream("in").map_values(lambda is_good: {"n": good if is_good else bad})
    windows = HoppingWindows(ms(100), ms(50), grace=ms(100))
    table = (
        stream.group_by_key().windowed_by(windows, emit="final").agg(n=aggregation, c=ag.count())
    )
    table.to_stream().map(lambda window, result: (str(window.start), result["c"])).to("out")
    driver = make_driver(builder.build(), on_error=DeadLetter("dead"))
    driver.input("in").pipe("k", True, timestamp=170 - bad_time)
    driver.restart()
    driver.input("in").pipe("k", False, timestamp=100 + bad_time)
    driver.input("in").pipe("k", True, timestamp=1000)
    assert [count for _, count in pairs(driver)] == [1, 1]
    assert [letter.value for letter in driver.output("dead").read()] == [b"false"]


@pytest.mark.parametrize("function", [ag.sum, ag.mean, ag.stddev])
@pytest.mark.parametrize("kind", KINDS)
def test_a_number_that_could_overflow_a_result_is_rejected_alone(kind, function):
    builder = StreamsBuilder()
    grouped = group_as(builder, kind, "final")
    grouped.agg(result=function("x"), count=ag.count()).to_stream().map(
        lambda _, row: ("all", row)
    ).to("out")
    with TopologyTestDriver(builder.build(), on_error="skip") as driver:
        numbers = [1.0, 10**400, sys.float_info.max, sys.float_info.max, 1.0]
        pipe_values(driver, [{"x": number} for number in numbers])
        if kind in WINDOWS:
            driver.input("in").pipe("last", {}, timestamp=1000)
        expected_result = {ag.sum: 2, ag.mean: 1, ag.stddev: 0}[function]
        assert values(driver)[-1] == {"result": expected_result, "count": 2}
        assert sum(driver.metrics()["rejected_records"].values()) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_sum_of_decimals_is_not_rounded(kind):
    builder, totals = StreamsBuilder(), []
    sums = group_as(builder, kind).agg(total=ag.sum(lambda text: Decimal(text)))
    sums.to_stream().foreach(lambda _, row: row and totals.append(row["total"]))
    with TopologyTestDriver(builder.build()) as driver, localcontext(traps=[FloatOperation]):
        pipe_values(driver, ["12345678901234567890.123456789012345678", "0.000000000000000001"])
    assert totals[-1] == Decimal("12345678901234567890.123456789012345679")

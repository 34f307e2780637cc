import datetime
from collections import Counter
from dataclasses import dataclass

import pytest

from pystreams import SessionWindows, StreamsBuilder, TumblingWindows, Windowed, serdes, stores
from pystreams.errors import ProcessingError, TopologyError
from tests.helpers import ms, pairs, values


@dataclass
class Total:
    count: int = 0


def aggregating(result, **options):
    builder = StreamsBuilder()
    grouped = builder.stream("in").group_by_key()
    grouped.aggregate(lambda: None, lambda k, v, a: result, store="s", **options)
    return builder.build()


@pytest.mark.parametrize(
    "result",
    [(1, 2), {1}, datetime.date(2020, 1, 1), Total(), {1: 2}, Counter("a"), [{"a": (1,)}], b"x"],
)
def test_a_value_that_json_would_change_is_refused(make_driver, result):
    with pytest.raises(ProcessingError, match=r"serdes\.Json\(type="):
        make_driver(aggregating(result)).input("in").pipe("k", 1)


@pytest.mark.parametrize(("result", "kind"), [((1, 2.5), tuple[int, float]), (Total(3), Total)])
def test_a_typed_value_survives(make_driver, result, kind):
    driver = make_driver(aggregating(result, value_serde=serdes.Json(type=kind)))
    driver.input("in").pipe("k", 1)
    driver.restart()
    assert driver.store("s").get("k") == result


def test_mutation_reaches_neither_the_store_nor_other_keys(make_driver):
    builder, shared = StreamsBuilder(), []
    lists = (
        builder.stream("in")
        .group_by_key()
        .aggregate(lambda: shared, lambda key, value, seen: seen.append(value) or seen)
    )
    lists.to_stream().peek(lambda key, seen: seen.append("junk")).to("out")
    driver = make_driver(builder.build())
    for key, value in [("a", 1), ("b", 2), ("a", 3)]:
        driver.input("in").pipe(key, value)
    assert values(driver) == [[1, "junk"], [2, "junk"], [1, 3, "junk"]]


def test_a_count_does_not_need_to_encode_values(make_driver):
    builder = StreamsBuilder()
    objects = builder.stream("in").map_values(lambda value: value and object())
    objects.group_by(lambda key, value: "all").count().to_stream().to("out")
    driver = make_driver(builder.build())
    for value in (1, None, 1):
        driver.input("in").pipe("k", value)
    assert values(driver) == [1, 2]


@pytest.mark.parametrize("is_requested_first", [True, False])
def test_late_records_are_counted_and_sent_on(make_driver, caplog, is_requested_first):
    builder = StreamsBuilder()
    windowed = builder.stream("in").group_by_key().windowed_by(TumblingWindows(ms(10), grace=ms(0)))
    if is_requested_first:
        windowed.late_records().to("late")
    windowed.count(name="tally").to_stream().to("out")
    if not is_requested_first:
        windowed.late_records().to("late")
    driver = make_driver(builder.build())
    for timestamp in (1, 10, 2, 3):
        driver.input("in").pipe("k", timestamp, timestamp=timestamp)
    assert (values(driver), values(driver, "late")) == ([1, 1], [2, 3])
    assert driver.metrics()["late_records"] == {"tally": 2}
    assert len([record for record in caplog.records if "Late" in record.message]) == 1


@pytest.mark.parametrize("rekeyed", [False, True])
@pytest.mark.parametrize("suppressed", [False, True])
def test_idle_timeout_closes_windows_for_good(make_driver, rekeyed, suppressed):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    grouped = stream.group_by(lambda key, value: key) if rekeyed else stream.group_by_key()
    counts = grouped.windowed_by(
        TumblingWindows(ms(1000), grace=ms(0)),
        emit="update" if suppressed else "final",
        idle_timeout=ms(5000),
    ).count()
    (counts.suppress("window_closes") if suppressed else counts).to_stream().to("out")
    driver = make_driver(builder.build(), partitions=2)
    driver.input("in").pipe("k", 1, timestamp=100)
    driver.advance_wall_clock(ms(4999))
    assert pairs(driver) == []
    driver.advance_wall_clock(ms(1))
    assert pairs(driver) == [(Windowed("k", 0, 1000), 1)]
    driver.restart()
    driver.input("in").pipe("k", 1, timestamp=200)
    driver.advance_wall_clock(ms(60_000))
    assert pairs(driver) == []


def test_without_idle_timeout_the_wall_clock_closes_nothing(make_driver):
    builder = StreamsBuilder()
    windows = SessionWindows(ms(10), grace=ms(0))
    builder.stream("in").group_by_key().windowed_by(windows, emit="final").count().to_stream().to(
        "out"
    )
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", 1, timestamp=0)
    driver.advance_wall_clock(datetime.timedelta(days=1))
    assert pairs(driver) == []


@pytest.mark.parametrize("suppressed", [False, True])
def test_many_windows_close_at_once(make_driver, suppressed):
    builder = StreamsBuilder()
    emit = "update" if suppressed else "final"
    windows = TumblingWindows(ms(10), grace=ms(0))
    counts = builder.stream("in").group_by_key().windowed_by(windows, emit=emit).count()
    (counts.suppress("window_closes") if suppressed else counts).to_stream().to("out")
    driver = make_driver(builder.build())
    keys = sorted(map(str, range(9000)))
    with driver.backlog():
        for timestamp in (0, 10, 20):
            for key in keys:
                driver.input("in").pipe(key, 1, timestamp=timestamp)
    assert pairs(driver) == [(Windowed(key, t, t + 10), 1) for t in (0, 10) for key in keys]


def test_window_queries_and_longer_retention(make_driver):
    builder = StreamsBuilder()
    windows = TumblingWindows(ms(10), grace=ms(0))
    store = stores.window("w", retention=ms(30))
    builder.stream("in").group_by_key().windowed_by(windows).count(store=store)
    driver = make_driver(builder.build())
    for timestamp in (0, 10, 11, 20, 30):
        driver.input("in").pipe("k", 1, timestamp=timestamp)
    fetched = [(window.start, count) for window, count in driver.store("w").fetch("k", 0, 20)]
    assert fetched == [(10, 2), (20, 1)]


def test_a_table_with_a_ttl_forgets_and_cannot_be_regrouped(make_driver):
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().count(store=stores.key_value("s", ttl=ms(10)))
    counts.to_stream().to("out")
    driver = make_driver(builder.build())
    for pause in (0, 9, 10):
        driver.advance_wall_clock(ms(pause))
        driver.input("in").pipe("k", 1)
    assert values(driver) == [1, 2, 1]
    with pytest.raises(TopologyError, match="ttl"):
        counts.group_by(lambda key, count: ("all", count))

import pytest

from pystreams import SessionWindows, Topology, TumblingWindows, Windowed, serdes, stores
from pystreams.errors import TopologyError
from tests.helpers import ms, pairs, values


def pair(left, right):
    return [left, right]


def test_map_values_with_key(builder, make_driver):
    builder.table("in").map_values_with_key(pair).to_stream().to("out")
    driver = make_driver(builder.build())
    for value in (1, None):
        driver.input("in").pipe("k", value)
    assert values(driver) == [["k", 1], None]


def test_a_repartitioned_table_keeps_its_deletions_and_versions(builder, make_driver):
    table = builder.table("rows", store=stores.versioned("rows", history=ms(100)))
    builder.stream("in").left_join(table.repartition(partitions=3), pair).to("out")
    driver = make_driver(builder.build(), partitions={"rows": 2, "in": 3})
    for timestamp, value in [(10, "old"), (20, None), (30, "new")]:
        driver.input("rows").pipe("k", value, timestamp=timestamp)
    for timestamp in (15, 25, 35):
        driver.input("in").pipe("k", timestamp, timestamp=timestamp)
    assert values(driver) == [[15, "old"], [25, None], [35, "new"]]


def test_a_filter_deletes_a_row_whose_old_value_has_expired(builder, make_driver):
    table = builder.table("in", store=stores.key_value("rows", ttl=ms(1000)))
    table.filter(lambda key, value: value > 0, store="positive")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", 1)
    driver.advance_wall_clock(ms(2000))
    driver.input("in").pipe("k", -1)
    assert driver.store("positive").get("k") is None


def test_a_foreign_key_join_refuses_left_rows_that_expire(builder):
    table = builder.table("in", store=stores.key_value("rows", ttl=ms(1000)))
    with pytest.raises(TopologyError, match="'rows' has a ttl"):
        table.join(builder.table("other"), pair, foreign_key=str)


@pytest.mark.parametrize("kind", ["join", "left_join"])
@pytest.mark.parametrize("suppressed", [False, True])
@pytest.mark.parametrize(
    "windows", [TumblingWindows(ms(10), grace=ms(50)), SessionWindows(ms(5), grace=ms(50))]
)
def test_final_results_meet_in_a_join(builder, make_driver, windows, suppressed, kind):
    groups = builder.stream("in").group_by_key()
    windowed = groups.windowed_by(windows, emit="update" if suppressed else "final")
    counts, sums = windowed.count(), windowed.reduce(lambda total, value: total + value)
    if suppressed:
        counts, sums = counts.suppress("window_closes"), sums.suppress("window_closes")
    getattr(counts, kind)(sums, pair).to_stream().to("out")
    driver = make_driver(builder.build())
    for timestamp in (1, 2, 21, 41, 1000):
        driver.input("in").pipe("k", timestamp, timestamp=timestamp)
    assert list(dict(pairs(driver)).values()) == [[2, 3], [1, 21], [1, 41]]


def test_an_adder_that_changes_its_key_changes_no_row(builder, make_driver):
    groups = builder.stream("in", key_serde=serdes.Json()).group_by_key()
    groups.aggregate(int, lambda key, value, total: total + key.pop("weight")).to_stream().to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe({"id": 1, "weight": 2}, 0)
    assert pairs(driver) == [({"id": 1, "weight": 2}, 2)]


def test_a_global_store_takes_its_topics_serdes(make_driver):
    topology = Topology().add_source("source", "in")
    topology.add_global_store(stores.key_value("rows"), "rows", key_serde=serdes.Long())
    driver = make_driver(topology)
    driver.input("rows").pipe(1, "one")
    assert driver.store("rows").get(1) == "one"


def test_queries_cannot_write_and_see_no_expired_window(builder, make_driver):
    windows = TumblingWindows(ms(10), grace=ms(0))
    builder.stream("in").group_by_key().windowed_by(windows).count(store="counts")
    driver = make_driver(builder.build())
    for timestamp in (1, 100):
        driver.input("in").pipe("k", 1, timestamp=timestamp)
    counts, current = driver.store("counts"), Windowed("k", 100, 110)
    assert (counts.get(Windowed("k", 0, 10)), counts.get(current)) == (None, 1)
    with pytest.raises(TopologyError, match="counts"):
        counts.put(current, 5)


def test_suppress_unchanged_drops_updates_with_the_same_value(builder, make_driver):
    highest = builder.stream("in").group_by_key().reduce(max).suppress("unchanged")
    highest.to_stream().to("out")
    highest.group_by(lambda key, number: ("all", number)).count().to_stream().to("counts")
    driver = make_driver(builder.build())
    for number in (2, 1, 2, 3):
        driver.input("in").pipe("a", number)
        driver.restart()
    assert [record.value for record in driver.output("out").read()] == [2, 3]
    assert [record.value for record in driver.output("counts").read()] == [1, 1]


@pytest.mark.parametrize("topics", [("a", "b", "c"), ("c", "b", "a"), ("b", "a", "c")])
def test_on_a_tie_a_table_precedes_a_stream_that_is_aggregated_later(builder, make_driver, topics):
    streams = {topic: builder.stream(topic) for topic in sorted(topics)}
    table = streams[topics[0]].to_table()
    for topic in topics[1:]:
        joined = streams[topic].join(table, lambda value, row: value + row)
        table = joined.group_by_key().reduce(max, store=f"max-{topic}")
    table.to_stream().to("out")
    driver = make_driver(builder.build())
    with driver.backlog():
        for topic in reversed(topics):
            driver.input(topic).pipe("k", 1, timestamp=5)
    assert [record.value for record in driver.output("out").read()] == [3]

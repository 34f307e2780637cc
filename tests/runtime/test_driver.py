import random
from collections import Counter
from dataclasses import fields

import pytest

from pystreams import JoinWindows, StreamsBuilder, serdes
from pystreams.config import Config, Settings
from pystreams.errors import StreamsError, TopologyError
from tests.helpers import ms, pairs, values


@pytest.fixture
def topology():
    builder = StreamsBuilder()
    words = builder.stream("lines", value_serde=serdes.String()).flat_map_values(str.split)
    words.group_by(lambda key, word: word).count(store="counts").to_stream().to("out")
    return builder.build()


async def test_the_fixture_works_inside_an_event_loop(driver):
    driver.input("lines").pipe(None, "a b a")
    assert pairs(driver) == [("a", 1), ("b", 1), ("a", 2)]
    assert pairs(driver) == []


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_counts_are_exact_across_restarts(make_driver, topology, tmp_path, on_disk, guarantee):
    state_dir = tmp_path if on_disk else None
    driver = make_driver(
        topology, partitions=3, state_dir=state_dir, processing_guarantee=guarantee
    )
    rng, expected = random.Random(5), Counter()
    for _ in range(200):
        words = rng.choices("abcdefgh", k=3)
        expected.update(words)
        driver.input("lines").pipe(None, " ".join(words))
        if rng.random() < 0.05:
            driver.restart()
    assert list(driver.store("counts").all()) == sorted(expected.items())
    assert sorted(pairs(driver)) == sorted((w, n + 1) for w in expected for n in range(expected[w]))


def test_a_backlog_waits_even_through_a_restart(driver):
    with driver.backlog():
        driver.input("lines").pipe(None, "a")
        driver.restart()
        assert (driver.store("counts").get("a"), pairs(driver)) == (None, [])
    assert pairs(driver) == [("a", 1)]


def test_a_backlog_joins_in_timestamp_order(make_driver):
    builder = StreamsBuilder()
    builder.stream("events").left_join(builder.table("rows"), lambda event, row: row).to("out")
    driver = make_driver(builder.build())
    with driver.backlog():
        for time in range(1000):
            driver.input("events").pipe("k", 0, timestamp=time)
        for time in range(10, 1000, 10):
            driver.input("rows").pipe("k", time, timestamp=time)
    assert values(driver) == [time - time % 10 or None for time in range(1000)]


def test_a_join_keeps_what_its_source_read_after_a_restart(make_driver):
    builder = StreamsBuilder()
    left, right = builder.stream("left"), builder.stream("right")
    windows = JoinWindows(ms(5), ms(5), grace=ms(0))
    left.join(right.map_values(lambda n: -n), lambda *both: both, windows=windows).to("out")
    driver = make_driver(builder.build())
    with driver.backlog():
        for time in range(10_000):
            driver.input("left").pipe(str(time), time, timestamp=time)
    driver.restart()
    for time in (9998, 9000):
        driver.input("right").pipe(str(time), time, timestamp=time)
    assert values(driver) == [[9998, -9998]]


def test_unknown_names_are_refused(driver):
    for look_up in (driver.input, driver.output, driver.store):
        with pytest.raises(TopologyError, match="typo"):
            look_up("typo")


def test_a_closed_driver_can_only_be_read(driver):
    lines = driver.input("lines")
    lines.pipe(None, "a")
    driver.close()
    assert pairs(driver) == [("a", 1)]
    with pytest.raises(StreamsError, match="closed"):
        lines.pipe(None, "b")


def test_typed_settings_are_the_optional_fields_of_config():
    required = {"application_id", "bootstrap_servers"}
    assert Settings.__annotations__ == {
        f.name: f.type for f in fields(Config) if f.name not in required
    }

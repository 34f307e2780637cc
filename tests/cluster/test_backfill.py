"""`start_from`, `stop_at` and `close_windows`."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from pystreams import KafkaStreams, StreamsBuilder, TumblingWindows
from pystreams.errors import ConfigError, TopologyError
from tests.cluster.topologies import copy, enrich, word_count
from tests.helpers import DEADLINE, ms

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
BASE = int(EPOCH.timestamp() * 1000)


def get_time(offset_ms):
    return EPOCH + ms(offset_ms)


def run_to_completion(*apps):
    for app in apps:
        app.thread.join(DEADLINE)
        assert not app.thread.is_alive()
        app.stop()


def count_in_two_windows(builder, name):
    """Final counts per 100 ms, then their sums per second, each behind a repartition."""
    (
        builder.stream(f"{name}.in")
        .group_by(lambda key, value: value)
        .windowed_by(TumblingWindows(ms(100), grace=ms(0)), emit="final")
        .count(store="short")
        .to_stream()
        .group_by(lambda window, count: "all")
        .windowed_by(TumblingWindows(ms(1000), grace=ms(0)), emit="final")
        .reduce(lambda total, count: total + count, store="long")
        .to_stream()
        .select_key(lambda window, total: str(window.start - BASE))
        .to(f"{name}.out")
    )


def test_reads_a_time_range_and_continues_after_it(fixture):
    fixture.create()
    fixture.send([(f"k{n}", n, BASE + n) for n in range(100)])
    run_to_completion(fixture.start(copy, start_from=get_time(20), stop_at=get_time(50)))
    assert sorted(value for _, value in fixture.read_output()) == list(range(20, 50))
    run_to_completion(fixture.start(copy, start_from=get_time(70), stop_at="end"))
    assert sorted(value for _, value in fixture.read_output()) == list(range(20, 100))


def test_a_source_overrides_start_from(fixture):
    def merge(builder, name):
        other = builder.stream(f"{name}.other", start_from=get_time(8))
        builder.stream(f"{name}.in").merge(other).to(f"{name}.out")

    fixture.create(fixture.other)
    for topic in (fixture.source, fixture.other):
        fixture.client.send(topic, [(f"k{n}", n, BASE + n) for n in range(10)])
    run_to_completion(fixture.start(merge, start_from=get_time(500), stop_at="end"))
    assert sorted(value for _, value in fixture.read_output()) == [8, 9]


def test_tables_are_read_from_their_start(fixture):
    fixture.create(fixture.other)
    fixture.client.send(fixture.other, [("k", "old", BASE), ("k", "future", BASE + 90)])
    fixture.send([("k", n, BASE + n) for n in (10, 30, 95)])
    run_to_completion(fixture.start(enrich, start_from=get_time(20), stop_at=get_time(50)))
    assert fixture.read_output() == [("k", [30, "old"])]


def test_waits_for_a_stop_time_in_the_future(fixture):
    fixture.create()
    stop_ms = int(time.time() * 1000) + 1500
    fixture.send([("k", n, stop_ms + n) for n in (-2, -1, 0, 1)])
    run_to_completion(fixture.start(copy, stop_at=datetime.fromtimestamp(0, UTC) + ms(stop_ms)))
    assert time.time() * 1000 >= stop_ms
    assert fixture.read_output() == [("k", -2), ("k", -1)]


def test_windows_stay_open_unless_closed(fixture):
    fixture.create(partitions=3)
    fixture.send([(f"k{n}", f"v{n % 7}", BASE + 10 * n) for n in range(350)])
    settings = {"stop_at": get_time(2550), "idle_timeout": ms(1)}
    run_to_completion(*(fixture.start(count_in_two_windows, each, **settings) for each in "ab"))
    assert sorted(fixture.read_output()) == [("0", 100), ("1000", 100)]
    settings = {"stop_at": "end", "close_windows": True}
    run_to_completion(*(fixture.start(count_in_two_windows, each, **settings) for each in "ab"))
    assert sorted(fixture.read_output()) == [("0", 100), ("1000", 100), ("2000", 100), ("3000", 50)]


def test_workers_drain_the_repartition_and_exit(fixture):
    fixture.create(partitions=4)
    lines = [f"w{n % 13} w{n % 5}" for n in range(2000)]
    fixture.send([(f"k{n}", line.encode()) for n, line in enumerate(lines)])
    process = fixture.spawn(word_count, workers=2, stop_at="end")
    assert process.wait() == 0, process.output
    assert fixture.read_counts() == Counter(" ".join(lines).split())


def test_refuses_to_join_instances_without_stop_at(fixture):
    fixture.create()
    fixture.start(copy).await_state()
    assert "different stop_at" in fixture.start(copy, "b", stop_at="end").await_failure(ConfigError)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"start_from": datetime(2026, 1, 1)}, "start_from must be .* with a time zone"),
        ({"stop_at": datetime(2026, 1, 1)}, "stop_at must be .* with a time zone"),
        ({"stop_at": "latest"}, "stop_at must be None, 'end'"),
        ({"start_from": EPOCH, "stop_at": EPOCH - timedelta(days=1)}, "after start_from"),
        ({"close_windows": True}, "without stop_at"),
    ],
)
def test_invalid_settings(settings, expected):
    builder = StreamsBuilder()
    copy(builder, "app")
    with pytest.raises(ConfigError, match=expected):
        KafkaStreams(builder.build(), application_id="a", bootstrap_servers="unused:1", **settings)


def test_invalid_start_from_of_a_source():
    with pytest.raises(TopologyError, match="with a time zone"):
        StreamsBuilder().stream("in", start_from=datetime(2026, 1, 1))

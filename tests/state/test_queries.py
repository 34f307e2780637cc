"""Reads of committed state, as `app.store` makes them."""

from datetime import timedelta

import pytest

from pystreams import (
    CalendarWindows,
    HoppingWindows,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    stores,
)
from pystreams import aggregations as ag
from pystreams.durations import END_OF_TIME
from pystreams.state.committed import CommittedStore
from pystreams.testing import TopologyTestDriver

DAY, SECOND = timedelta(days=1), timedelta(seconds=1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("store_name", ["plain", "expiring", "versioned", "windows"])
def test_a_scan_returns_a_key_from_every_partition_that_has_it(store_name, reverse):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    stream.to_table(store="plain")
    stream.to_table(store=stores.key_value("expiring", ttl=DAY))
    stream.to_table(store=stores.versioned("versioned", history=DAY))
    windows = stream.group_by_key().windowed_by(TumblingWindows(DAY, grace=DAY))
    windows.reduce(max, store="windows")
    expected_rows = [(f"{number:02}", partition) for number in range(40) for partition in range(3)]
    with TopologyTestDriver(builder.build(), partitions=3) as driver:
        with driver.backlog():
            for key, partition in expected_rows:
                driver.input("in").pipe(key, partition, partition=partition)
        rows = driver.store(store_name).all(reverse=reverse)
        assert sorted((getattr(key, "key", key), value) for key, value in rows) == expected_rows


def build_pane_counts(size=4 * SECOND):
    builder = StreamsBuilder()
    windows = HoppingWindows(size, SECOND, grace=timedelta(0))
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    windowed.agg(count=ag.count(), store="panes")
    return builder.build()


def list_counts(rows):
    return [(window.key, window.start // 1000, result["count"]) for window, result in rows]


@pytest.mark.parametrize("reverse", [False, True])
def test_an_expired_window_is_not_merged_from_its_remaining_panes(reverse):
    """Each partition has its own stream time, and so its own expired windows."""
    with TopologyTestDriver(build_pane_counts(), partitions=2) as driver:
        for partition, (key, last_second) in enumerate([("a", 20), ("b", 18)]):
            for second in range(10, last_second + 1):
                driver.input("in").pipe(key, 0, timestamp=1000 * second, partition=partition)
        driver.restart()
        store, step = driver.store("panes"), -1 if reverse else 1
        expected_a = [("a", 17, 4), ("a", 18, 3), ("a", 19, 2), ("a", 20, 1)]
        expected_b = [("b", 15, 4), ("b", 16, 3), ("b", 17, 2), ("b", 18, 1)]
        assert list_counts(store.fetch("a", reverse=reverse)) == expected_a[::step]
        assert list_counts(store.fetch("b", reverse=reverse)) == expected_b[::step]
        expected_rows = sorted(expected_a + expected_b, key=lambda row: row[1])
        assert list_counts(store.all(reverse=reverse)) == expected_rows[::step]
        assert store.get(Windowed("a", 16_000, 20_000)) is None
        assert store.get(Windowed("b", 16_000, 20_000)) == {"count": 3}


@pytest.mark.parametrize("method", ["fetch", "all"])
def test_a_window_that_expires_during_a_scan_is_skipped(method):
    with TopologyTestDriver(build_pane_counts()) as driver:
        for second in range(10, 14):
            driver.input("in").pipe("a", 0, timestamp=1000 * second)
        store = driver.store("panes")
        rows = store.fetch("a", reverse=True) if method == "fetch" else store.all(reverse=True)
        assert list_counts([next(rows)]) == [("a", 13, 1)]
        driver.input("in").pipe("b", 0, timestamp=15_000)
        assert [row for row in list_counts(rows) if row[0] == "a"] == [("a", 12, 2)]


@pytest.mark.parametrize("reverse", [False, True])
def test_fetch_reads_each_pane_once(reverse, monkeypatch):
    read_keys = []

    def record_get(store, key, get=CommittedStore.get):
        read_keys.append(key)
        return get(store, key)

    with TopologyTestDriver(build_pane_counts(20 * SECOND)) as driver:
        with driver.backlog():
            for second in range(100, 120):
                driver.input("in").pipe("key", 0, timestamp=1000 * second)
        monkeypatch.setattr(CommittedStore, "get", record_get)
        rows = list_counts(driver.store("panes").fetch("key", reverse=reverse))
    assert sorted(rows) == [("key", start, 20 - abs(start - 100)) for start in range(81, 120)]
    assert sum(key.endswith(b"key") for key in read_keys) == 20


@pytest.mark.parametrize(
    "windows",
    [
        TumblingWindows(DAY, grace=9 * DAY),
        TumblingWindows(DAY, grace=9 * DAY, offset=SECOND),
        CalendarWindows("day", time_zone="Europe/Berlin", grace=9 * DAY),
    ],
    ids=str,
)
def test_scan_bounds_select_windows_by_their_start(windows):
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(windows).count(store="counts")
    with TopologyTestDriver(builder.build()) as driver:
        for day in range(10, 14):
            driver.input("in").pipe("a", 0, timestamp=day * 86_400_000)
        store = driver.store("counts")
        starts = [window.start for window, _ in store.all()]

        def scan_starts(start, end):
            rows = store.scan_by_time(*store.get_scan_bounds(start, end), False)
            return [window[1] for _, window in rows]

        assert len(starts) == 4
        assert scan_starts(starts[1], starts[2]) == starts[1:3]
        assert scan_starts(starts[1] + 1, starts[3] - 1) == starts[2:3]
        assert scan_starts(0, END_OF_TIME) == starts
        assert scan_starts(END_OF_TIME, END_OF_TIME) == scan_starts(starts[2], starts[1]) == []

"""Windows that are emitted, or read over HTTP, a page at a time."""

import json
import random

import pytest

from pystreams import CalendarWindows, HoppingWindows, StreamsBuilder, stores
from pystreams import aggregations as ag
from pystreams.testing import TopologyTestDriver
from pystreams.web import query_request, reads
from tests.aggregations.model import assign_windows, generate_events
from tests.helpers import ms, pairs

PANES = HoppingWindows(ms(40), ms(15), grace=ms(5), offset=ms(4))
DAYS = CalendarWindows("day", time_zone="America/New_York", grace=ms(0))


@pytest.fixture(autouse=True)
def use_small_pages(monkeypatch):
    monkeypatch.setattr("pystreams.state.committed.PAGE_SIZE", 2)


def run_counts(windows, events):
    builder, spec = StreamsBuilder(), stores.window("rows", retention=ms(10**10))
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    windowed.agg(n=ag.count(), store=spec).to_stream().to("out")
    driver = TopologyTestDriver(builder.build())
    with driver.backlog():
        for key, value, timestamp in events:
            driver.input("in").pipe(key, value, timestamp=timestamp)
    return driver


def test_panes_are_merged_across_pages():
    events = generate_events(random.Random(1), 200, disorder=30, key_count=12)
    with run_counts(PANES, events) as driver:
        driver.input("in").pipe("end", {}, timestamp=1_000_000)
        assigned, _ = assign_windows(events, PANES)
        assert sorted(pairs(driver)) == sorted((w, {"n": len(own)}) for w, own in assigned.items())


@pytest.mark.parametrize(("windows", "interval"), [(PANES, 7), (DAYS, 20_000_000)])
@pytest.mark.parametrize("key", [None, "k1"])
def test_cursors_visit_each_window_once(windows, interval, key):
    events = [(f"k{index % 5}", {}, (index - 1) * interval) for index in range(1, 40)]
    with run_counts(windows, events) as driver:
        store = driver._app.get_store_provider().open_partition("rows", 0, allow_stale=False)
        expected = [[*window, row] for window, row in (store.fetch(key) if key else store.all())]
        assert key or expected[0][1] < 0
        for reverse in ("false", "true"):
            parameters, found = (
                {"limit": "2", "reverse": reverse} | ({"key": key} if key else {}),
                [],
            )
            while True:
                read = query_request.parse_query_request(store, parameters).read
                page = reads.read_partitions({0: store}, read)
                rows = [json.loads(row.json) for row in page.rows]
                found += [[row[name] for name in ("key", "start", "end", "value")] for row in rows]
                if not page.has_more:
                    break
                parameters["cursor"] = query_request.encode_cursor(page.rows[-1].position)
            assert found == (expected[::-1] if reverse == "true" else expected)

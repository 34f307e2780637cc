"""Scans of stores whose keys each have their own windows: their results, and what they read."""

import random
from collections import Counter

import pytest

from pystreams import (
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    stores,
)
from pystreams.state import btree, window_index
from pystreams.state.clock import Clock
from pystreams.state.kinds import open_typed
from pystreams.state.read_only import QueryStore
from pystreams.state.typed import StoreContext
from pystreams.testing import TopologyTestDriver
from pystreams.web import query_request, reads
from tests.helpers import ms, values
from tests.state.lifecycle import Lifecycle


def count_calls(monkeypatch, owner, name):
    counts, function = Counter(), getattr(owner, name)

    def call(*arguments):
        counts[name] += 1
        return function(*arguments)

    monkeypatch.setattr(owner, name, call)
    return counts


@pytest.mark.parametrize("is_written_by_processor", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_reading_the_first_window_for_each_record_takes_linear_time(
    builder, reverse, is_written_by_processor, monkeypatch
):
    class FirstWindow(Processor):
        def process(self, record):
            store = self.context.store("sessions")
            if is_written_by_processor:
                store.put(Windowed(record.key, record.timestamp, record.timestamp), 1)
            self.context.forward(record.key, next(store.all(reverse=reverse))[0].end)

    stream, spec = builder.stream("in"), stores.session("sessions", retention=ms(10_000))
    if is_written_by_processor:
        builder.add_state_store(spec)
    else:
        stream.group_by_key().windowed_by(SessionWindows(ms(1), grace=ms(0))).count(store=spec)
    stream.process(FirstWindow, stores=["sessions"]).to("out")
    counts, record_count = count_calls(monkeypatch, window_index, "escape_key"), 400
    with TopologyTestDriver(builder.build()) as driver:
        with driver.backlog():
            for timestamp in range(record_count):
                driver.input("in").pipe(f"key-{timestamp}", 0, timestamp=timestamp)
        assert values(driver) == ([*range(record_count)] if reverse else [0] * record_count)
    assert counts.total() < 5 * record_count


@pytest.mark.parametrize("seed", range(3))
def test_a_processor_and_a_query_scan_the_windows_that_were_written(backend, seed, monkeypatch):
    monkeypatch.setattr(btree, "MAX_NODE_ITEMS", 4)
    spec, rng = stores.session("sessions", retention=ms(10_000)), random.Random(seed)

    def open_sessions(store, undo_log):
        context = StoreContext("topic", undo_log, Clock(undo_log), int, int, True)
        return open_typed(spec, store, context)

    run = Lifecycle(backend, rng, {}, open_sessions)
    query_context = StoreContext("topic", [], Clock([]), int, int)
    query = open_typed(spec, QueryStore("store", run.store.committed), query_context)
    for number in range(300):
        window = Windowed(rng.choice("ab"), start := rng.randrange(8), start + rng.randrange(2))
        run.subject.put(window, value := rng.choice([None, number]))
        run.model[window] = value
        for store, model in ((run.subject, run.model), (query, run.committed)):
            reverse = rng.random() < 0.5
            order = sorted(model, key=lambda w: (w.end, w.start, w.key), reverse=reverse)
            expected_rows = [(each, model[each]) for each in order if model[each] is not None]
            assert list(store.all(reverse=reverse)) == expected_rows
        run.end_record()


@pytest.mark.parametrize("reverse", ["false", "true"])
def test_paging_through_the_sessions_of_a_key_takes_linear_time(builder, reverse, monkeypatch):
    windows, session_count = SessionWindows(ms(1), grace=ms(10_000)), 1000
    builder.stream("in").group_by_key().windowed_by(windows).count(store="sessions")
    with TopologyTestDriver(builder.build()) as driver:
        with driver.backlog():
            for index in range(session_count):
                driver.input("in").pipe("a", 0, timestamp=5 * index)
        store = driver._app.get_store_provider().open_partition("sessions", 0, allow_stale=False)
        counts = count_calls(monkeypatch, btree.SortedItems, "read_pages")
        parameters, pages = {"key": "a", "limit": "50", "reverse": reverse}, []
        while not pages or pages[-1].has_more:
            read = query_request.parse_query_request(store, parameters).read
            pages.append(reads.read_partitions({0: store}, read))
            parameters["cursor"] = query_request.encode_cursor(pages[-1].rows[-1].position)
    assert len({row.position for page in pages for row in page.rows}) == session_count
    assert counts.total() <= 2 * len(pages)


@pytest.mark.parametrize("emit", ["update", "final"])
@pytest.mark.parametrize(
    ("kind", "create_spec"),
    [
        (TumblingWindows, stores.window),
        (SlidingWindows, stores.window),
        (SessionWindows, stores.session),
    ],
)
def test_a_query_shows_a_window_for_exactly_its_retention(kind, create_spec, emit):
    """Each partition has its own clock, which is the highest window time written there."""
    builder = StreamsBuilder()
    windowed = builder.stream("in").group_by_key().windowed_by(kind(ms(1), grace=ms(0)), emit=emit)
    windowed.count(store=create_spec("counts", retention=ms(50)))
    with TopologyTestDriver(builder.build(), partitions=2) as driver:
        driver.input("in").pipe("expiring", 0, timestamp=100, partition=0)
        driver.input("in").pipe("idle", 0, timestamp=100, partition=1)
        store = driver.store("counts")
        ((window, _),) = store.fetch("expiring")
        for age in range(48, 54):
            driver.input("in").pipe(f"age-{age}", 0, timestamp=100 + age, partition=0)
            driver.restart()
            is_visible = age < 50
            keys = {each.key for each, _ in store.all()}
            assert ("expiring" in keys, "idle" in keys) == (is_visible, True), age
            assert bool(list(store.fetch("expiring"))) == bool(store.get(window)) == is_visible

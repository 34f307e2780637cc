"""`agg` against plain Python, with commits, restarts and evictions at random points."""

import random
from itertools import batched

import pytest

from pystreams import (
    HoppingWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    serdes,
    stores,
)
from pystreams.testing import TopologyTestDriver
from tests.aggregations.model import (
    ALL,
    MERGEABLE,
    Event,
    assign_windows,
    compute_result,
    generate_events,
    generate_value,
)
from tests.helpers import ms, pairs

WINDOWS = {
    "tumbling": TumblingWindows(ms(20), grace=ms(5)),
    "tumbling with offset": TumblingWindows(ms(20), grace=ms(0), offset=ms(-3)),
    "hopping": HoppingWindows(ms(20), ms(5), grace=ms(4)),
    "uneven hopping with offset": HoppingWindows(ms(20), ms(6), grace=ms(0), offset=ms(2)),
    "sliding": SlidingWindows(ms(12), grace=ms(3)),
    "sessions": SessionWindows(ms(5), grace=ms(15)),
}
FAR_FUTURE = 1_000_000
BYTES = serdes.Bytes()


def pipe_with_restarts(driver, events, rng, on_batch=lambda count: None):
    pipe, count = driver.input("in").pipe, 0
    for batch in batched(events, rng.choice([3, 10, 40]), strict=False):
        with driver.backlog():
            for key, value, timestamp in batch:
                pipe(key, value, timestamp=timestamp)
        if rng.random() < 0.25:
            driver.restart()
        on_batch(count := count + len(batch))


def create_driver(builder, seed, partitions=1):
    cache_bytes = 0 if seed % 2 else 1 << 20
    return TopologyTestDriver(builder.build(), partitions=partitions, cache_bytes=cache_bytes)


def collect_rows(updates):
    return {key: value for key, value in dict(updates).items() if value is not None}


def count_entries(driver, store):
    """Return the number of live keys in a store's changelog."""
    records = driver._app.read(f"app-{store}-changelog", {}, BYTES, BYTES)
    return len(collect_rows(((r.partition, r.key), r.value) for r in records))


@pytest.mark.parametrize("seed", range(3))
def test_every_update_of_a_stream(seed):
    rng, builder = random.Random(seed), StreamsBuilder()
    builder.stream("in").group_by_key().agg(store="rows", **ALL).to_stream().to("out")
    events = generate_events(rng, 120, disorder=30)
    with create_driver(builder, seed, partitions=3) as driver:
        pipe_with_restarts(driver, events, rng)
        updates = pairs(driver)
        for key in {event.key for event in events}:
            own = [event for event in events if event.key == key]
            expected = [compute_result(own[:count]) for count in range(1, len(own) + 1)]
            assert [value for found, value in updates if found == key] == expected
            assert driver.store("rows").get(key) == expected[-1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("emit", ["update", "final"])
@pytest.mark.parametrize("kind", WINDOWS)
def test_windows_with_late_records(kind, emit, seed):
    rng, builder, windows = random.Random(seed), StreamsBuilder(), WINDOWS[kind]
    aggregations = ALL if seed < 2 else MERGEABLE  # only the latter can use panes
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit=emit)
    spec = (stores.session if kind == "sessions" else stores.window)("rows", retention=ms(10_000))
    windowed.agg(store=spec, **aggregations).to_stream().to("out")
    windowed.late_records().to("late")
    events = generate_events(rng, 120, disorder=30)
    assigned, late = assign_windows(events, windows)
    expected = {window: compute_result(own, aggregations) for window, own in assigned.items()}

    with create_driver(builder, seed) as driver:
        pipe_with_restarts(driver, events, rng)
        if (kind, emit) != ("sliding", "final"):  # that stores a window only once it closes
            store = driver.store("rows")
            assert dict(store.all()) == expected
            assert list(store.all(reverse=True)) == list(store.all())[::-1]
            own = {window: value for window, value in expected.items() if window[0] == "k0"}
            assert dict(store.fetch("k0")) == own
            assert all(store.get(window) == value for window, value in store.fetch("k1"))
        driver.input("in").pipe("end", generate_value(rng, 0), timestamp=FAR_FUTURE)

        updates = [update for update in pairs(driver) if update[0].key != "end"]
        assert collect_rows(updates) == expected
        assert emit == "update" or len(updates) == len(expected)
        assert pairs(driver, "late") == [event[:2] for event in late]


@pytest.mark.parametrize("kind", WINDOWS)
def test_replay_on_several_partitions_equals_live(kind):
    rng, builder = random.Random(kind), StreamsBuilder()
    grouped = builder.stream("in").group_by(lambda key, value: f"g{value['id'] % 4}")
    grouped.windowed_by(WINDOWS[kind], emit="final").agg(**ALL).to_stream().to("out")
    events = generate_events(rng, 100, disorder=0, key_count=9)
    events = [event._replace(timestamp=event.timestamp + i) for i, event in enumerate(events)]
    regrouped = [event._replace(key=f"g{event.value['id'] % 4}") for event in events]
    assigned, _ = assign_windows(regrouped, WINDOWS[kind])

    with create_driver(builder, 1, partitions=3) as driver:
        closing = Event("end", generate_value(rng, 0), FAR_FUTURE)
        pipe_with_restarts(driver, [*events, closing], rng)
        assert dict(pairs(driver)) == {key: compute_result(own) for key, own in assigned.items()}


@pytest.mark.parametrize("seed", range(4))
def test_regrouped_tables_retract_rows(seed):
    rng, builder = random.Random(seed), StreamsBuilder()
    grouped = builder.table("in").group_by(lambda key, value: (f"g{value['id'] % 2}", value))
    grouped.agg(store="groups", **ALL).to_stream().to("out")
    key_count, rows = (200 if seed == 0 else 8), {}
    events = [
        Event(
            f"k{rng.randrange(key_count)}",
            None if rng.random() < 0.2 else generate_value(rng, rng.randrange(6)),
            index,
        )
        for index in range(2 * key_count + 100)
    ]
    events += [Event(f"k{n}", None, 10_000 + n) for n in range(key_count)]

    def check_groups(count):
        rows.update((event.key, event) for event in events[:count])
        groups = {}
        for event in rows.values():
            if event.value:
                groups.setdefault(f"g{event.value['id'] % 2}", []).append(event)
        expected = {group: compute_result(own) for group, own in groups.items()}
        emitted.update(pairs(driver))
        assert collect_rows(emitted) == dict(driver.store("groups").all()) == expected

    emitted = {}
    with create_driver(builder, seed, partitions=3) as driver:
        pipe_with_restarts(driver, events, rng, check_groups)
        assert count_entries(driver, "groups-members") == 0


@pytest.mark.parametrize("emit", ["update", "final"])
@pytest.mark.parametrize("kind", ["hopping", "sliding", "sessions"])
def test_members_are_deleted_with_their_windows(kind, emit):
    rng, builder = random.Random(1), StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(WINDOWS[kind], emit=emit).agg(store="s", **ALL)
    closing, counts = Event("end", generate_value(rng, 0), FAR_FUTURE), []
    for events in ([], generate_events(rng, 100, disorder=20)):
        with create_driver(builder, 1) as driver:
            pipe_with_restarts(driver, [*events, closing], rng)
            counts.append(count_entries(driver, "s-members"))
    assert counts[1] == counts[0] > 0

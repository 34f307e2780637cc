"""An ordered backlog loses nothing behind repartitions, however unevenly its tasks advance."""

import random
from collections import Counter
from typing import NamedTuple

import pytest

from pystreams import (
    HoppingWindows,
    JoinWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    stores,
)
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms

PARTITIONS = 3
GROUPS = "abcde"
END = 1_000_000


class Event(NamedTuple):
    time: int
    group: str
    partition: int


def events(seed, count):
    """In order of time. Sparse partitions run far ahead of the busy one on the same turn."""
    rng, time = random.Random(seed), 100
    return [
        Event(
            time := time + rng.randint(1, 6),
            rng.choice(GROUPS),
            rng.choices(range(PARTITIONS), (20, 3, 1))[0],
        )
        for _ in range(count)
    ]


def regrouped(builder, topic, hops):
    stream = builder.stream(topic)
    if hops == 2:
        stream = stream.select_key(lambda key, event: str(event[0] % 11)).repartition()
    return stream.select_key(lambda key, event: event[1])


def replay(builder, **topics):
    """Pipe a backlog, then close everything in it with later records in every group."""
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        with driver.backlog():
            for topic, records in topics.items():
                source = driver.input(topic)
                for time, group, partition in records:
                    source.pipe(group, [time, group], timestamp=time, partition=partition)
        driver.restart()
        for time in (END, 2 * END):
            for topic in topics:
                for group in GROUPS:
                    driver.input(topic).pipe(group, [time, group], timestamp=time)
        return [record for record in driver.output("out").read() if record.timestamp < END]


def hopping(times, size, advance):
    starts = {start for t in times for start in range(t - t % advance, t - size, -advance)}
    return {(s, s + size): sum(s <= t < s + size for t in times) for s in starts}


def sliding(times, size):
    starts = {t - size for t in times} | {t + 1 for t in times}
    counts = {(s, s + size): sum(s <= t <= s + size for t in times) for s in starts}
    return {window: count for window, count in counts.items() if count}


def sessions(times, gap):
    runs = []
    for t in times:
        if not runs or t - runs[-1][-1] > gap:
            runs.append([])
        runs[-1].append(t)
    return {(run[0], run[-1]): len(run) for run in runs}


WINDOWS = {
    "tumbling": (TumblingWindows(ms(50), grace=ms(0)), lambda times: hopping(times, 50, 50)),
    "hopping": (HoppingWindows(ms(50), ms(25), grace=ms(0)), lambda times: hopping(times, 50, 25)),
    "sliding": (SlidingWindows(ms(20), grace=ms(2)), lambda times: sliding(times, 20)),
    "session": (SessionWindows(ms(15), grace=ms(1)), lambda times: sessions(times, 15)),
}


@pytest.mark.parametrize("kind", WINDOWS)
@pytest.mark.parametrize(("emit", "hops"), [("update", 1), ("final", 2), ("suppress", 1)])
def test_windows_count_every_record(kind, emit, hops):
    (windows, model), records = WINDOWS[kind], events(kind, 1500)
    builder = StreamsBuilder()
    groups = regrouped(builder, "in", hops).group_by_key()
    counts = groups.windowed_by(windows, emit="final" if emit == "final" else "update").count()
    if emit == "suppress":
        counts = counts.suppress("window_closes")
    counts.to_stream().to("out")
    results = [(record.key, record.value) for record in replay(builder, **{"in": records})]
    expected = {
        (group, *window): count
        for group in GROUPS
        for window, count in model([e.time for e in records if e.group == group]).items()
    }
    assert {window: count for window, count in dict(results).items() if count} == expected
    assert emit == "update" or len(results) == len(expected)


def test_final_windows_regrouped_into_longer_windows():
    records, builder = events(1, 1500), StreamsBuilder()
    (
        regrouped(builder, "in", 1)
        .group_by_key()
        .windowed_by(TumblingWindows(ms(20), grace=ms(0)), emit="final")
        .count(store="short")
        .to_stream()
        .group_by(lambda window, count: "all")
        .windowed_by(TumblingWindows(ms(100), grace=ms(0)))
        .reduce(lambda total, count: total + count, store="long")
        .to_stream()
        .to("out")
    )
    totals = {record.key.start: record.value for record in replay(builder, **{"in": records})}
    assert totals == Counter(event.time - event.time % 100 for event in records)


@pytest.mark.parametrize(("join", "hops"), [("join", 2), ("left_join", 1), ("outer_join", 2)])
def test_stream_joins_find_every_pair_and_no_false_singles(join, hops):
    lefts, rights, builder = events("left", 1200), events("right", 900), StreamsBuilder()
    getattr(regrouped(builder, "left", hops), join)(
        regrouped(builder, "right", 1),
        lambda left, right: [left and left[0], right and right[0]],
        windows=JoinWindows(ms(3), ms(12), grace=ms(1)),
    ).to("out")
    groups = {event.time: event.group for event in rights}
    pairs = [
        (left.time, time)
        for left in lefts
        for time in range(left.time - 3, left.time + 13)
        if groups.get(time) == left.group
    ]
    expected = Counter(pairs)
    if join != "join":
        expected.update((t, None) for t in {e.time for e in lefts} - {pair[0] for pair in pairs})
    if join == "outer_join":
        expected.update((None, t) for t in set(groups) - {pair[1] for pair in pairs})
    assert Counter(tuple(r.value) for r in replay(builder, left=lefts, right=rights)) == expected


def test_unmatched_rows_reach_a_window_in_the_same_task():
    lefts, rights, builder = events("left", 1200), events("right", 900), StreamsBuilder()
    (
        regrouped(builder, "left", 1)
        .left_join(
            regrouped(builder, "right", 1),
            lambda left, right: left[0],
            windows=JoinWindows(ms(5), ms(0), grace=ms(1)),
        )
        .group_by_key()
        .windowed_by(TumblingWindows(ms(50), grace=ms(500)))
        .aggregate(list, lambda key, time, times: [*times, time])
        .to_stream()
        .to("out")
    )
    windows = {record.key: record.value for record in replay(builder, left=lefts, right=rights)}
    assert {time for times in windows.values() for time in times} == {e.time for e in lefts}


def test_a_self_join_through_a_repartition():
    records, builder = events(2, 1200), StreamsBuilder()
    direct = builder.stream("in").filter(lambda key, event: key == "a")
    moved = builder.stream("in").select_key(lambda key, event: "a")
    windows = JoinWindows(ms(4), ms(4), grace=ms(1))
    direct.join(moved, lambda left, right: [left[0], right[0]], windows=windows).to("out")
    placed = [e._replace(partition=None) if e.group == "a" else e for e in records]
    times = {event.time for event in records}
    expected = [
        [e.time, t]
        for e in records
        for t in range(e.time - 4, e.time + 5)
        if e.group == "a" and t in times
    ]
    assert sorted(record.value for record in replay(builder, **{"in": placed})) == expected


@pytest.mark.parametrize("hops", [1, 2])
def test_a_stream_meets_the_version_of_its_own_time(hops):
    orders, prices, builder = events("orders", 1200), events("prices", 900), StreamsBuilder()
    table = regrouped(builder, "prices", hops).to_table(
        store=stores.versioned("versions", history=ms(30))
    )
    regrouped(builder, "orders", 1).left_join(
        table, lambda order, price: [order[0], price and price[0]], grace=ms(5)
    ).to("out")
    expected = [
        [
            o.time,
            max((p.time for p in prices if p[:2] <= o[:2] and p.group == o.group), default=None),
        ]
        for o in orders
    ]
    results = replay(builder, orders=orders, prices=prices)
    assert sorted(record.value for record in results) == expected

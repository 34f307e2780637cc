import json
import threading
import time
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest

from pystreams import TumblingWindows
from pystreams.runtime.intervals import RuntimeIntervals
from tests.cluster.launch import SHORT_INTERVALS
from tests.cluster.thread import await_balanced_assignment
from tests.helpers import DEADLINE, wait_until

START = 1_704_067_200_000
HOUR = 3_600_000
LIST_OFFSETS = 2


def write_windows(counts, name):
    counts.to_stream().map(lambda window, n: (f"{window.key}@{window.start}", n)).to(f"{name}.out")


def wait_for_hold(app, reason):
    def find_hold():
        return next((h for h in app.app.status().watermark_holds if h.reason == reason), None)

    return wait_until(find_hold, f"a watermark hold by {reason}", app)


def begin_transaction(fixture, topic, key, value, timestamp, **options):
    producer = fixture.client.create_producer(
        **{"transactional.id": fixture.name, "transaction.timeout.ms": DEADLINE * 1000}
    )
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    producer.produce(topic, json.dumps(value), key, timestamp=timestamp, **options)
    assert producer.flush(DEADLINE) == 0
    return producer


def count_minutes(builder, name, is_repartitioned=False):
    minutes = TumblingWindows(timedelta(minutes=1), grace=timedelta(0))
    stream = builder.stream(f"{name}.in")
    grouped = (stream.repartition() if is_repartitioned else stream).group_by_key()
    windowed = grouped.windowed_by(minutes, emit="final", idle_timeout=timedelta(minutes=1))
    write_windows(windowed.count(), name)


def wait_for_polls(proxy, app, request_count):
    polls = proxy.requests[LIST_OFFSETS]
    wait_until(lambda: proxy.requests[LIST_OFFSETS] > polls + request_count, "some polls", app)


def advance_until_output(fixture, app, now):
    def advance_and_read_output():
        now[0] += 20_000
        return fixture.read_output()

    return wait_until(advance_and_read_output, "the window to close", app)


@pytest.fixture
def now(monkeypatch):
    """The clock of `idle_timeout` in milliseconds, as the only item of a list."""
    now = [0]
    monkeypatch.setattr("pystreams.runtime.watermarks.tracker.read_monotonic_clock", lambda: now[0])
    return now


def test_idle_timeout_closes_windows_but_not_during_an_outage(fixture, proxy, now):
    fixture.create(partitions=1)
    fixture.send([("key", 1, START)])
    app = fixture.start(count_minutes, bootstrap_servers=proxy.address)
    fixture.await_processed(app)
    wait_for_polls(proxy, app, 3)

    proxy.stall()
    time.sleep(RuntimeIntervals.max_poll_gap + 0.5)
    now[0] += HOUR // 10
    proxy.resume()
    wait_for_polls(proxy, app, 3)
    fixture.send([("key", 1, START + 1)])
    fixture.await_processed(app)
    assert fixture.read_output() == []
    assert advance_until_output(fixture, app, now) == [(f"key@{START}", 2)]


@pytest.mark.parametrize("is_repartitioned", [False, True])
def test_an_open_transaction_is_not_idle_time(fixture, proxy, now, is_repartitioned):
    topology = partial(count_minutes, is_repartitioned=is_repartitioned)
    fixture.create(partitions=1)
    fixture.send([("key", 1, START)])
    app = fixture.start(topology, bootstrap_servers=proxy.address)
    fixture.await_processed(app)
    producer = begin_transaction(fixture, fixture.source, "key", 1, START + 1)
    wait_for_polls(proxy, app, 8)
    now[0] += HOUR // 10
    wait_for_polls(proxy, app, 8)
    producer.commit_transaction(DEADLINE)
    assert advance_until_output(fixture, app, now) == [(f"key@{START}", 2)]


def test_a_stalled_instance_makes_no_record_of_an_ordered_backlog_late(fixture):
    def by_country(wait):
        def topology(builder, name):
            windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
            grouped = builder.stream(f"{name}.in").peek(wait).group_by(lambda key, value: value)
            write_windows(grouped.windowed_by(windows).count(), name)

        return topology

    released = threading.Event()
    fixture.create(partitions=4)
    quick = fixture.start(by_country(lambda key, value: None))
    stalled = fixture.start(by_country(lambda key, value: released.wait(DEADLINE)), "b")
    await_balanced_assignment(quick, stalled)
    for app in (quick, stalled):
        app.app.pause()
    time.sleep(0.5)
    records = [(f"key{n}", f"country{n % 7}", START + 10 * n) for n in range(10_000)]
    fixture.send(records)
    for app in (quick, stalled):
        app.app.resume()

    wait_until(lambda: fixture.sum_committed_offsets() > 4000, "the quick one to run ahead", quick)
    hold = wait_for_hold(quick, "lag")
    assert (hold.topic, hold.owner) == (fixture.source, stalled.assignment.generation.member_id)
    assert fixture.read_output() == []
    released.set()
    fixture.await_processed(quick, stalled)
    expected = Counter(f"{country}@{time - time % 1000}" for _, country, time in records)
    assert dict(fixture.read_output()) == expected
    assert quick.sum_counter("late_records") == stalled.sum_counter("late_records") == 0


def test_an_open_transaction_makes_no_record_late(fixture, monkeypatch, caplog):
    def seconds(builder, name):
        windows = TumblingWindows(timedelta(seconds=1), grace=timedelta(0))
        grouped = builder.stream(f"{name}.in").group_by(lambda key, value: "all")
        write_windows(grouped.windowed_by(windows, emit="final").count(), name)

    intervals = partial(SHORT_INTERVALS, hold_report=0.5, hold_warning=0.5)
    monkeypatch.setattr("pystreams.runtime.process.runner.RuntimeIntervals", intervals)
    fixture.create(partitions=2)
    app = fixture.start(seconds).await_state()
    producer = begin_transaction(fixture, fixture.source, "key", 1, START, partition=0)
    for partition in (0, 1):
        fixture.send([("key", 1, START + 100 * n) for n in range(31)], partition=partition)
    hold = wait_for_hold(app, "open_transaction")
    assert (hold.topic, hold.partition) == (fixture.source, 0)
    wait_until(lambda: "reason=open_transaction" in caplog.text, "the warning", app)
    producer.abort_transaction(DEADLINE)
    output = sorted(fixture.await_output(3, app))  # it is read from two partitions, in any order
    assert output == [(f"all@{START + 1000 * n}", 20) for n in range(3)]
    wait_until(lambda: not app.app.status().watermark_holds, "the hold to end", app)


def test_a_join_waits_for_a_row_behind_an_open_transaction(fixture):
    def enrich(builder, name):
        rows = builder.table(f"{name}.other")
        builder.stream(f"{name}.in").left_join(rows, lambda _, row: row).to(f"{name}.out")

    fixture.create(fixture.other, partitions=1)
    producer = begin_transaction(fixture, fixture.other, "other key", 0, START)
    fixture.client.send(fixture.other, [("key", "committed row", START + 1)])
    fixture.send([("key", 1, START + 2)])
    app = fixture.start(enrich)
    assert wait_for_hold(app, "open_transaction").topic == fixture.other
    # As with a busy producer, another transaction is open by the time that the first has ended.
    app.app.pause()
    wait_until(lambda: app.app._runner.paused, "the pause", app)
    producer.commit_transaction(DEADLINE)
    producer.begin_transaction()
    producer.produce(fixture.other, "0", "other key", timestamp=START + 3)
    assert producer.flush(DEADLINE) == 0
    app.app.resume()
    assert fixture.await_output(1, app) == [("key", "committed row")]
    producer.abort_transaction(DEADLINE)

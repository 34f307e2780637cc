"""Timers and final windows emit at each partition's own pace. Their results must not be lost."""

import logging
import random
import re
from dataclasses import replace

import pytest

from pystreams import JoinWindows, Processor, StreamsBuilder, TumblingWindows
from pystreams.runtime import local_runtime
from pystreams.topology.plan import Plan
from pystreams.topology.timing import Timing
from tests.helpers import ms, pairs, values

WINDOWS = TumblingWindows(ms(10), grace=ms(0))


class SilenceAlert(Processor):
    def process(self, record):
        self.context.set_timer(record.timestamp + 12, name=record.value % 2 * "odd")

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, timestamp)


def count_windows(stream, store):
    return stream.group_by_key().windowed_by(WINDOWS, emit="final").count(store=store)


def write_windows(table):
    table.to_stream().map(lambda window, value: (window.key, [window.start, value])).to("out")


def count_finals(stream):
    return count_windows(stream, "inner").to_stream().select_key(lambda window, _: window.key)


def join_unmatched(stream, builder):
    windows = JoinWindows(ms(3), ms(3), grace=ms(0))
    return stream.left_join(builder.stream("other"), lambda left, _: left, windows=windows)


def build_merge(delay):
    builder = StreamsBuilder()
    merged = delay(builder.stream("a"), builder).merge(builder.stream("b"))
    write_windows(count_windows(merged, "counts"))
    return builder.build()


def alert(stream, builder):
    return stream.process_values(SilenceAlert)


def pipe(driver, topic, *timestamps):
    for timestamp in timestamps:
        driver.input(topic).pipe("key", 0, timestamp=timestamp)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("delay", "expected"), [(alert, [10, 2]), (join_unmatched, [0, 1])])
def test_a_window_stays_open_for_results_of_a_paused_input(make_driver, delay, expected, restarts):
    driver = make_driver(build_merge(delay), partitions=2)
    pipe(driver, "a", 1)
    pipe(driver, "b", 15, 100)
    if restarts:
        driver.restart()
    assert values(driver) == []
    pipe(driver, "a", 200)
    assert expected in values(driver)
    assert not driver.metrics().get("late_records")


def test_idle_timeout_ends_the_wait(make_driver):
    driver = make_driver(build_merge(alert), partitions=2, idle_timeout=ms(500))
    pipe(driver, "a", 1)
    for timestamp in range(15, 1000, 100):  # "b" is never idle
        pipe(driver, "b", timestamp)
        driver.advance_wall_clock(ms(100))
    assert values(driver)[:2] == [[10, 2], [110, 1]]


def test_the_wait_is_logged(make_driver, monkeypatch, caplog):
    intervals = replace(local_runtime.DETERMINISTIC_INTERVALS, hold_report=0, hold_warning=0)
    monkeypatch.setattr(local_runtime, "DETERMINISTIC_INTERVALS", intervals)
    driver = make_driver(build_merge(alert), partitions=2)
    with caplog.at_level(logging.WARNING):
        driver.input("a").pipe("key", 0, timestamp=1, partition=1)
        driver.input("b").pipe("key", 0, timestamp=100, partition=1)
    (message,) = caplog.messages
    assert "by topic 'a' partition 1 (reason=unemitted_results" in message


def test_the_wait_survives_the_deletion_of_a_patterns_topic(builder, make_driver, monkeypatch):
    intervals = replace(local_runtime.DETERMINISTIC_INTERVALS, hold_report=0)
    monkeypatch.setattr(local_runtime, "DETERMINISTIC_INTERVALS", intervals)
    alerts = alert(builder.stream(re.compile(r"a\d")), builder)
    write_windows(count_windows(alerts.merge(builder.stream("b")), "counts"))
    driver = make_driver(builder.build(), partitions=2)
    pipe(driver, "a1", 1)
    pipe(driver, "b", 15, 100)
    driver._app.cluster.delete_topic("a1")
    driver.restart()
    pipe(driver, "a2", 200)
    assert values(driver) == [[10, 2]]


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("is_suppressed", [False, True])
def test_final_rows_wait_for_the_other_side(make_driver, partitions, is_suppressed):
    def count(topic):
        if not is_suppressed:
            return count_windows(builder.stream(topic), topic)
        counts = builder.stream(topic).group_by_key().windowed_by(WINDOWS).count(store=topic)
        return counts.suppress("window_closes")

    builder = StreamsBuilder()
    write_windows(count("a").join(count("b"), lambda left, right: [left, right]))
    driver = make_driver(builder.build(), partitions=partitions)
    pipe(driver, "a", 1)
    pipe(driver, "b", 2, 3, *range(100, 1000, 100))
    pipe(driver, "a", 2000)
    assert values(driver)[-1] == [0, [1, 2]]


def test_a_chain_without_other_input_is_not_held():
    builder = StreamsBuilder()
    write_windows(count_windows(alert(builder.stream("a"), builder), "counts"))
    (clocks,) = Timing(Plan(builder.build().graph), {0: 3}).clocks.values()
    assert [name for name, clock in clocks.items() if clock.is_held] == []


@pytest.mark.parametrize("seed", range(3))
def test_a_delayed_result_does_not_reset_a_timer_that_is_due(make_driver, seed):
    builder = StreamsBuilder()
    finals = count_finals(builder.stream("a")).repartition()
    finals.to("finals")
    finals.process_values(SilenceAlert).to("out")
    driver = make_driver(builder.build(), partitions=4, idle_timeout=ms(1000))
    rng = random.Random(seed)
    with driver.backlog():
        driver.input("a").pipe("paused", 0, timestamp=0)
        for timestamp in range(1, 400, 3):
            driver.input("a").pipe(rng.choice("abc"), 0, timestamp=timestamp)
    for _ in range(3):
        driver.advance_wall_clock(ms(5000))
    timers, expected = {}, []
    for record in driver.output("finals").read():
        timer_id = (record.key, record.value % 2)
        if timers.get(timer_id, record.timestamp + 1) <= record.timestamp:
            expected.append((record.key, timers[timer_id]))
        timers[timer_id] = record.timestamp + 12
    expected += [(key, time) for (key, _), time in timers.items()]
    assert sorted(pairs(driver)) == sorted(expected)

"""How far idle_timeout advances a clock that watermarks, punctuators or timers also affect."""

import math
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import pytest

from pystreams import Processor, StreamsBuilder, TumblingWindows
from pystreams.runtime import local_runtime
from pystreams.runtime.intervals import DETERMINISTIC_INTERVALS
from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.runtime.watermarks import tracker
from pystreams.runtime.watermarks.tracker import WatermarkTracker
from pystreams.serdes import Json, String
from tests.helpers import ms, pairs

STEP = timedelta(seconds=10)
IDLE_TIMEOUT = timedelta(minutes=1)
WINDOWS = TumblingWindows(timedelta(minutes=5), grace=ms(0))


def write_final_counts(groups):
    counts = groups.windowed_by(WINDOWS, emit="final").count()
    counts.to_stream().select_key(lambda window, _: window.key).to("out")


def test_time_that_the_watermark_added_is_not_added_again(make_driver):
    builder = StreamsBuilder()
    write_final_counts(builder.stream("in").group_by(lambda _, key: key))
    driver = make_driver(builder.build(), partitions=7, idle_timeout=IDLE_TIMEOUT)
    for step in range(30):
        key = "quiet" if step in (0, 29) else "busy"
        # The record is processed between two polls, so upstream never appears to lag.
        with patch.object(WatermarkTracker, "get_seconds_until_poll", return_value=math.inf):
            driver.input("in").pipe("key", key, timestamp=step * STEP // ms(1))
        driver.advance_wall_clock(ms(0))
        driver.advance_wall_clock(STEP)
    driver.advance_wall_clock(IDLE_TIMEOUT)
    assert driver.metrics()["late_records"] == {}
    assert sorted(pairs(driver)) == [("busy", 28), ("quiet", 2)]


def test_records_of_a_wall_clock_punctuator_do_not_become_late(make_driver):
    class Heartbeat(Processor):
        def init(self):
            self.context.schedule(STEP, self.forward_heartbeat, clock="wall")

        def forward_heartbeat(self, now):
            self.context.forward("heartbeat", 1)

        def process(self, record):
            pass

    builder = StreamsBuilder()
    write_final_counts(builder.stream("in").process_values(Heartbeat).group_by_key())
    driver = make_driver(builder.build(), idle_timeout=IDLE_TIMEOUT)
    for _ in range(100):
        driver.advance_wall_clock(STEP)
    assert driver.metrics()["late_records"] == {}
    assert pairs(driver)[1:3] == [("heartbeat", 30)] * 2


@pytest.mark.parametrize("is_repartitioned", [False, True])
def test_an_upstream_timer_holds_windows_only_from_its_due_time(make_driver, is_repartitioned):
    class Reminder(Processor):
        def process(self, record):
            self.context.forward(record.key, 1)
            self.context.set_timer(record.timestamp + timedelta(days=30) // ms(1))

        def on_timer(self, key, timestamp, name):
            self.context.forward(key, 1)

    builder = StreamsBuilder()
    stream = builder.stream("in").process_values(Reminder)
    write_final_counts((stream.repartition() if is_repartitioned else stream).group_by_key())
    driver = make_driver(builder.build(), partitions=2, idle_timeout=IDLE_TIMEOUT)
    driver.input("in").pipe("key", 1, timestamp=0)
    driver.advance_wall_clock(timedelta(minutes=6))
    assert pairs(driver) == [("key", 1)]
    for _ in range(2):
        driver.advance_wall_clock(timedelta(days=40))
    assert pairs(driver) == [("key", 1)]
    assert driver.metrics()["late_records"] == {}


@pytest.mark.parametrize("jump", [timedelta(days=1), timedelta(days=-1)])
def test_a_jump_of_the_system_clock_is_not_idle_time(monkeypatch, jump):
    def advance_clocks(system_time, monotonic_time):
        now["system"] += system_time // ms(1)
        now["monotonic"] += monotonic_time // ms(1)
        runtime.drain()

    now = {"system": 1_800_000_000_000, "monotonic": 0}
    intervals = replace(DETERMINISTIC_INTERVALS, is_local=False)
    monkeypatch.setattr(local_runtime, "DETERMINISTIC_INTERVALS", intervals)
    monkeypatch.setattr(tracker, "read_monotonic_clock", lambda: now["monotonic"])
    builder = StreamsBuilder()
    write_final_counts(builder.stream("in").group_by_key())
    runtime = LocalRuntime(builder.build(), 1, lambda: now["system"], idle_timeout=IDLE_TIMEOUT)
    write_record = runtime.create_writer("in", None, None)
    for timestamp in (0, STEP // ms(1)):
        write_record("key", 1, timestamp, [], None)
        runtime.drain()
        advance_clocks(STEP + jump, STEP)
    advance_clocks(timedelta(minutes=5), timedelta(minutes=5))
    runtime.stop()
    assert [record.value for record in runtime.read("out", {}, String(), Json())] == [2]

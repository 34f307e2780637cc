import random
from datetime import timedelta

import pytest

from pystreams import JoinWindows, Processor, SessionWindows, TumblingWindows, Windowed
from pystreams.errors import ProcessingError, TopologyError
from tests.helpers import ms, pairs, values

TENS = TumblingWindows(ms(10), grace=ms(0))


def test_a_windowed_cogroup_has_final_results_and_late_records(builder, make_driver):
    def add(key, value, total):
        return total + value

    ours, theirs = (builder.stream(topic).group_by_key() for topic in ("a", "b"))
    both = ours.cogroup(add).cogroup(theirs, add)
    windowed = both.windowed_by(TENS, emit="final", idle_timeout=ms(1000))
    windowed.aggregate(int).to_stream().to("out")
    windowed.late_records().to("late")
    driver = make_driver(builder.build())
    for topic, timestamp in [("a", 1), ("b", 2), ("a", 10), ("b", 3), ("a", 4)]:
        driver.input(topic).pipe("k", timestamp, timestamp=timestamp)
    assert (pairs(driver), values(driver, "late")) == ([(Windowed("k", 0, 10), 3)], [3, 4])
    driver.advance_wall_clock(ms(2000))
    assert values(driver) == [10]


def test_unread_input_is_not_idle_time(builder, make_driver):
    windowed = builder.stream("in").group_by_key().windowed_by(TENS, idle_timeout=ms(1000))
    windowed.count().to_stream().to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", 1, timestamp=1)
    with driver.backlog():
        driver.input("in").pipe("k", 1, timestamp=2)
        driver.advance_wall_clock(ms(5000))
        driver.restart()
        driver.advance_wall_clock(ms(5000))
    assert values(driver) == [1, 2]


def test_the_limit_on_future_timestamps_can_be_set(builder, make_driver):
    builder.stream("in").to("out")
    driver = make_driver(builder.build(), max_timestamp_ahead=timedelta(days=2))
    driver.input("in").pipe("k", 1, timestamp=driver.wall_clock + 86_400_000)
    with pytest.raises(ProcessingError, match="max_timestamp_ahead"):
        driver.input("in").pipe("k", 2, timestamp=driver.wall_clock + 3 * 86_400_000)
    assert values(driver) == [1]


def test_a_record_whose_time_cannot_be_extracted_is_bad(builder, make_driver):
    builder.stream("in", timestamp_extractor=lambda record: record.value["at"]).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    for value in ({}, {"at": "noon"}, {"at": -5}, {"at": 7}):
        driver.input("in").pipe("k", value)
    assert [record.timestamp for record in driver.output("out").read()] == [7]


def test_a_stream_join_counts_its_late_records(builder, make_driver):
    windows = JoinWindows(ms(5), ms(5), grace=ms(0))
    builder.stream("a").join(builder.stream("b"), max, windows=windows).to("out")
    driver = make_driver(builder.build())
    for timestamp in (100, 1):
        driver.input("a").pipe("k", 1, timestamp=timestamp)
    assert sum(driver.metrics()["late_records"].values()) == 1


@pytest.mark.parametrize("seed", range(4))
def test_sessions_are_the_same_in_any_order(builder, make_driver, seed, tmp_path):
    windows = SessionWindows(ms(10), grace=ms(10_000))
    builder.stream("in").group_by_key().windowed_by(windows).count(store="sessions")
    driver = make_driver(builder.build(), **({"state_dir": tmp_path} if seed % 2 else {}))
    times = random.Random(seed).choices(range(2000), k=300)
    for timestamp in times:
        driver.input("in").pipe("k", 1, timestamp=timestamp)
    sessions = []
    for timestamp in sorted(times):
        if not sessions or timestamp - sessions[-1][-1] > 10:
            sessions.append([])
        sessions[-1].append(timestamp)
    expected = [(Windowed("k", each[0], each[-1]), len(each)) for each in sessions]
    assert list(driver.store("sessions").fetch("k")) == expected


class Alarm(Processor):
    """Says so when a key has been silent for 100 ms."""

    def init(self):
        self.timers = {}

    def process(self, record):
        def ring(time):
            timer.cancel()
            self.context.forward(record.key, time - self.context.wall_clock)

        if record.key in self.timers:
            self.timers[record.key].cancel()
        timer = self.context.schedule(ms(100), ring, clock="wall")
        assert record.value, "a bad record"
        self.timers[record.key] = timer


def test_timers_by_the_thousand_are_set_cancelled_and_taken_back(builder, make_driver):
    builder.stream("in").process(Alarm).to("out")
    driver = make_driver(builder.build(), on_error="skip", max_rejected_share=1)
    for value in (1, 1, 0):
        driver.advance_wall_clock(ms(30))
        with driver.backlog():
            for number in range(1000):
                driver.input("in").pipe(str(number), value)
    driver.advance_wall_clock(ms(69))
    assert pairs(driver) == []
    for _ in range(2):
        driver.advance_wall_clock(ms(100))
    assert pairs(driver) == [(str(number), 0) for number in range(1000)]


def test_a_callback_that_cannot_take_the_time_is_refused(builder, make_driver):
    class Careless(Processor):
        def init(self):
            self.context.schedule(ms(10), lambda: None)

    builder.stream("in").process(Careless)
    with pytest.raises(TopologyError, match=r"called as f\(timestamp\)"):
        make_driver(builder.build(), on_error="skip")

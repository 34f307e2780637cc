"""Per-key timers of the Processor API."""

import heapq
import random
from collections import defaultdict
from functools import partial

import pytest

from pystreams import DeadLetter, Processor, Topology, TumblingWindows, serdes, stores
from pystreams.errors import ProcessingError, TopologyError
from pystreams.state.layout import PAGE_SIZE
from tests.helpers import ms, pairs, values


class Scheduler(Processor):
    """A value is a timer's name and delay. A delay of None deletes the timer."""

    def __init__(self, clock="stream"):
        self.clock = clock

    def process(self, record):
        name, delay = record.value
        if delay is None:
            self.context.delete_timer(name=name)
        else:
            self.context.set_timer(record.timestamp + delay, name=name, clock=self.clock)

    def on_timer(self, key, timestamp, name):
        if name == "invalid":
            self.context.forward(key, "rolled back")
            raise ValueError("invalid timer")
        self.context.forward(key, [name, timestamp])
        if name == "first":
            self.context.set_timer(timestamp + 7, name="second", clock=self.clock)


def compute_expected_timers(records):
    timers, heap, fired = {}, [], defaultdict(list)

    def set_timer(key, name, time):
        timers[key, name] = time
        heapq.heappush(heap, (time, key, name))

    def fire_until(now):
        while heap and heap[0][0] <= now:
            time, key, name = heapq.heappop(heap)
            if timers.get((key, name)) == time:
                del timers[key, name]
                fired[key].append([name, time])
                if name == "first":
                    set_timer(key, "second", time + 7)

    for key, (name, delay), timestamp in records:
        fire_until(timestamp)
        if delay is None:
            timers.pop((key, name), None)
        else:
            set_timer(key, name, timestamp + delay)
        fire_until(timestamp)
    return fired


@pytest.mark.parametrize("is_rekeyed", [False, True])
@pytest.mark.parametrize(("seed", "partitions", "chunk_size"), [(1, 1, 1), (2, 3, 1), (3, 3, 40)])
def test_random_input_with_restarts(builder, make_driver, seed, partitions, chunk_size, is_rekeyed):
    rng, timestamp, records = random.Random(seed), 100, []
    for _ in range(160):
        timestamp += rng.randint(1, 4)
        command = [rng.choice(["", "first", "second"]), rng.choice([None, -3, 0, 5, 20, 60])]
        records.append((f"k{rng.randrange(8)}", command, timestamp))
    records += [(f"k{index}", ["", None], timestamp + 1000) for index in range(8)]
    stream = builder.stream("in")
    (stream.repartition() if is_rekeyed else stream).process_values(Scheduler).to("out")
    driver = make_driver(builder.build(), partitions=partitions)
    for start in range(0, len(records), chunk_size):
        with driver.backlog():
            for key, command, timestamp in records[start : start + chunk_size]:
                partition = rng.randrange(partitions) if is_rekeyed else None
                driver.input("in").pipe(key, command, timestamp=timestamp, partition=partition)
        if rng.random() < chunk_size / 40:
            driver.restart()
    fired = defaultdict(list)
    for record in driver.output("out").read():
        assert record.timestamp == record.value[1]
        fired[record.key].append(record.value)
    assert fired == compute_expected_timers(records)


def test_wall_clock_timers_survive_a_restart(builder, make_driver):
    builder.stream("in").process(lambda: Scheduler("wall")).to("out")
    driver = make_driver(builder.build())
    now = driver.wall_clock
    for key, command in [("a", ["", 500]), ("b", ["first", 100]), ("c", ["", 50])]:
        driver.input("in").pipe(key, command)
    driver.input("in").pipe("c", ["", None])
    driver.advance_wall_clock(ms(99))
    assert pairs(driver) == []
    driver.advance_wall_clock(ms(1))
    assert pairs(driver) == [("b", ["first", now + 100])]
    driver.restart()
    driver.advance_wall_clock(ms(400))
    assert pairs(driver) == [("b", ["second", now + 107]), ("a", ["", now + 500])]
    driver.input("in").pipe("d", ["", -10])
    assert pairs(driver) == [("d", ["", now + 490])]


def test_a_timer_replaces_one_on_the_other_clock(builder, make_driver):
    class Switcher(Scheduler):
        def process(self, record):
            self.context.set_timer(record.timestamp + 10, clock=record.value)

    builder.stream("in").process(Switcher).to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", "wall")
    driver.input("in").pipe("a", "stream")
    driver.advance_wall_clock(ms(20))
    assert pairs(driver) == []
    driver.input("in").pipe("b", "stream")
    assert [key for key, _ in pairs(driver)] == ["a"]


@pytest.mark.parametrize("is_rekeyed", [False, True])
def test_idle_timeout_fires_stream_timers(builder, make_driver, is_rekeyed):
    stream = builder.stream("in")
    (stream.repartition() if is_rekeyed else stream).process(Scheduler).to("out")
    driver = make_driver(builder.build(), partitions=2, idle_timeout=ms(100))
    driver.input("in").pipe("a", ["first", 5000], timestamp=1000)
    driver.advance_wall_clock(ms(4999))
    assert values(driver) == []
    driver.advance_wall_clock(ms(1))
    assert values(driver) == [["first", 6000]]
    driver.advance_wall_clock(ms(7))
    assert values(driver) == [["second", 6007]]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_pending_timer_holds_downstream_windows(builder, make_driver, is_deleted):
    alerts = builder.stream("in").process(Scheduler).group_by(lambda *_: "all")
    windows = alerts.windowed_by(TumblingWindows(ms(100), grace=ms(0)), emit="final")
    windows.count().to_stream().to("out")
    driver = make_driver(builder.build(), partitions=2)
    pipe = driver.input("in").pipe
    pipe("a", ["", 50], timestamp=0, partition=0)
    if is_deleted:
        pipe("a", ["", None], timestamp=1, partition=0)
    for timestamp in (10, 300, 600):
        pipe("b", ["", 10], timestamp=timestamp, partition=1)
    assert values(driver) == ([1] if is_deleted else [])
    pipe("a", ["", None], timestamp=700, partition=0)
    assert values(driver) == ([] if is_deleted else [2])
    assert not any(driver.metrics()["late_records"].values())


def test_many_due_timers_fire_before_the_record(builder, make_driver):
    class Echo(Scheduler):
        def process(self, record):
            super().process(record)
            if record.key == "last":
                self.context.forward(record.key, None)

    builder.stream("in").process(Echo).to("out")
    driver = make_driver(builder.build())
    keys = [f"k{index:05}" for index in range(2 * PAGE_SIZE + 5)]
    with driver.backlog():
        for key in keys:
            driver.input("in").pipe(key, ["", 10], timestamp=0)
    driver.restart()
    driver.input("in").pipe("last", ["", None], timestamp=10)
    assert [key for key, _ in pairs(driver)] == [*keys, "last"]


def test_a_rejected_record_fires_none_of_many_timers(builder, make_driver):
    builder.stream("in").process(Scheduler).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    with driver.backlog():
        for index in range(PAGE_SIZE + 5):
            driver.input("in").pipe(f"k{index}", ["", 10], timestamp=0)
    driver.input("in").pipe("bad", None, timestamp=1000)
    driver.input("in").pipe("good", ["", None], timestamp=9)
    assert pairs(driver) == []
    driver.input("in").pipe("good", ["", None], timestamp=10)
    assert len(pairs(driver)) == PAGE_SIZE + 5


def test_a_failing_timer_is_rejected_alone(builder, make_driver):
    builder.stream("in").process(Scheduler).to("out")
    driver = make_driver(builder.build(), on_error=DeadLetter("rejects"))
    driver.input("in").pipe("a", ["invalid", 5], timestamp=0)
    driver.input("in").pipe("b", ["", 6], timestamp=0)
    driver.input("in").pipe("c", ["", "not a number"], timestamp=10)
    assert pairs(driver) == []  # a rejected record moves no clock
    driver.input("in").pipe("c", ["", None], timestamp=10)
    assert pairs(driver) == [("b", ["", 6])]
    letters = driver.output("rejects").read()
    assert [letter.key for letter in letters] == [b"c", b"a"]
    assert dict(letters[1].headers)["__streams.errors.timer"] == b"invalid"


def test_timers_keep_the_type_of_their_keys(make_driver):
    topology = (
        Topology()
        .add_source("source", "in", key_serde=serdes.Bytes())
        .add_processor("scheduler", partial(Scheduler, "stream"), "source")
        .add_sink("sink", "out", "scheduler", key_serde=serdes.Bytes())
    )
    driver = make_driver(topology)
    driver.input("in").pipe(b"\x00\x00\xff\x00", ["\x00\x00", 0], timestamp=3)
    assert pairs(driver) == [(b"\x00\x00\xff\x00", ["\x00\x00", 3])]


def test_a_processor_without_timers_has_no_timer_store(builder):
    class Periodic(Processor):
        def on_timer(self, now):
            pass

    builder.add_state_store(stores.key_value("rows"))
    builder.stream("in").process(Periodic, stores="rows").process(lambda: Processor())
    assert list(builder.build().graph.stores) == ["rows"]


class WithoutCallback(Processor):
    process = Scheduler.process
    clock = "stream"


class SetsInInit(Scheduler):
    def init(self):
        self.context.set_timer(0)


class Loops(Scheduler):
    def on_timer(self, key, timestamp, name):
        self.context.set_timer(timestamp)


class ChangesKey(Scheduler):
    def on_timer(self, key, timestamp, name):
        self.context.forward("other", None)


@pytest.mark.parametrize(
    ("factory", "key", "delay", "error", "message"),
    [
        (WithoutCallback, "a", 0, TopologyError, "define on_timer"),
        (SetsInInit, "a", 0, TopologyError, "inside process"),
        (ChangesKey, "a", 0, TopologyError, "must keep the key"),
        (partial(Scheduler, "event"), "a", 0, TopologyError, "clock must be"),
        (Scheduler, None, 0, ProcessingError, "null key"),
        (Scheduler, "a", 0.5, ProcessingError, "epoch milliseconds"),
        (Loops, "a", 0, ProcessingError, "fire forever"),
    ],
)
def test_misuse_is_reported(builder, make_driver, factory, key, delay, error, message):
    builder.stream("in").process_values(factory).to("out")
    with pytest.raises(error, match=message):
        make_driver(builder.build()).input("in").pipe(key, ["", delay])

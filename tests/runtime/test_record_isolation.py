"""One bad record never blocks, takes down or stands in for another, wherever it is buffered."""

import asyncio
import json
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from pystreams import (
    DeadLetter,
    JoinWindows,
    Processor,
    StreamsBuilder,
    TumblingWindows,
    serdes,
    stores,
)
from pystreams.errors import ProcessingError, UnavailableError
from pystreams.runtime import local_runtime
from pystreams.runtime.task.origin_header import MAX_COPIED_BYTES
from tests.helpers import ms, pairs, values, wait_until

DEAD_LETTERS = {"on_error": DeadLetter("dead")}


def invert(value):
    return 1 / value


async def invert_async(value):
    return 1 / value


def read_dead_letters(driver):
    """Return each dead letter's key, value and error headers."""
    return [
        (r.key, r.value, {n.removeprefix("__streams.errors."): v.decode() for n, v in r.headers})
        for r in driver.output("dead").read()
    ]


def send(driver, numbers, get_key=lambda index: f"k{index}"):
    with driver.backlog():
        for index, number in enumerate(numbers):
            driver.input("in").pipe(get_key(index), number, timestamp=index)


class StoreProcessor(Processor):
    def init(self):
        self.store = self.context.store("store")

    def flush(self, now=None):
        for key, value in self.store.all():
            self.context.forward(key, value)
            self.store.delete(key)


class FlushOnTick(StoreProcessor):
    def init(self):
        super().init()
        self.context.schedule(ms(10), self.flush, clock="wall")

    def process(self, record):
        self.store.put(record.key, record.value)


class FlushEntries(StoreProcessor):
    def process(self, record):
        self.store.put(record.key, record.value)
        if len(list(self.store.all())) == 3:
            self.flush()


class FlushTransformedList(StoreProcessor):
    def process(self, record):
        batch = [*(self.store.get("batch") or []), [record.key, str(record.value)]]
        for key, text in batch if len(batch) == 3 else []:
            self.context.forward(key, json.loads(text))
        self.store.put("batch", batch if len(batch) < 3 else [])


class DelayByOne(StoreProcessor):
    def init(self):
        super().init()
        self.context.schedule(ms(10), lambda now: self.forward_previous(), clock="wall")

    def process(self, record):
        self.forward_previous()
        self.store.put("previous", [record.key, record.value])

    def forward_previous(self):
        if previous := self.store.get("previous"):
            self.context.forward(*previous)


def add_processor(builder, processor):
    builder.add_state_store(stores.key_value("store"))
    return builder.stream("in").process(processor, stores=["store"])


FAILING_STEPS = {
    "same task": lambda stream: stream.map_values(invert),
    "repartition": lambda stream: stream.repartition().map_values(invert),
    "async": lambda stream: stream.map_values_async(invert_async),
}


@pytest.mark.parametrize("step", FAILING_STEPS)
@pytest.mark.parametrize("bad_index", range(3))
@pytest.mark.parametrize("processor", [FlushOnTick, FlushEntries, FlushTransformedList, DelayByOne])
def test_a_buffered_record_is_rejected_by_itself(builder, make_driver, processor, bad_index, step):
    FAILING_STEPS[step](add_processor(builder, processor)).to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    send(driver, [0 if index == bad_index else 2 for index in range(6)])
    driver.advance_wall_clock(ms(10))

    assert pairs(driver) == [(f"k{index}", 0.5) for index in range(6) if index != bad_index]
    ((key, value, headers),) = read_dead_letters(driver)
    assert (key, value) == (f"k{bad_index}".encode(), b"0")
    assert headers["offset"] in ("-1", str(bad_index))


@pytest.mark.parametrize("forwards_first", [False, True])
def test_a_result_of_the_input_still_rejects_the_input(builder, make_driver, forwards_first):
    class Sum(StoreProcessor):
        def process(self, record):
            total = (self.store.get("total") or 0) + record.value
            if forwards_first:
                self.context.forward(record.key, total)
            self.store.put("total", total)
            if not forwards_first:
                self.context.forward(record.key, total)

    add_processor(builder, Sum).map_values(invert).to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    send(driver, [2, -2, 2])
    assert (values(driver), driver.store("store").get("total")) == ([0.5, 0.25], 4)
    assert [(value, h["offset"]) for _, value, h in read_dead_letters(driver)] == [(b"-2", "1")]


def test_an_outage_during_a_flush_rejects_nothing(builder, make_driver):
    outages = [UnavailableError("the service is unavailable")]

    def call_service(value):
        if value == 2 and outages:
            raise outages.pop()
        return value

    add_processor(builder, FlushTransformedList).map_values(call_service).to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    with pytest.raises(UnavailableError):
        send(driver, [1, 2, 3])
    send(driver, [])
    assert (values(driver), values(driver, "dead")) == ([1, 2, 3], [])


def test_a_callback_that_always_raises_stops_the_app(builder, make_driver):
    class InvertOnTick(FlushOnTick):
        def flush(self, now):
            for key, value in self.store.all():
                self.context.forward(key, invert(value))

    add_processor(builder, InvertOnTick).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    send(driver, [0])
    for _ in range(9):
        driver.advance_wall_clock(ms(10))
    with pytest.raises(ProcessingError, match=r"10 consecutive ticks.*ZeroDivisionError"):
        driver.advance_wall_clock(ms(10))


def fail_always(*_):
    raise ValueError("rejected")


def count_by_user(builder):
    counts = builder.stream("in").group_by(lambda key, order: order["user"]).count()
    counts.to_stream().foreach(fail_always)


def repartition_twice(builder):
    stream = builder.stream("in").map(lambda key, order: ("a", 1)).repartition()
    stream.map(lambda key, value: ("b", 2)).repartition().foreach(fail_always)


def regroup_table(builder):
    grouped = builder.table("in").group_by(lambda key, order: (order["user"], 1))
    grouped.aggregate(int, fail_always, fail_always)


def join_by_foreign_key(builder):
    users = builder.table("users")
    builder.table("in").left_join(users, fail_always, foreign_key=lambda order: order["user"])


def call_async_behind_repartition(builder):
    async def fail_async(key, value):
        fail_always()

    builder.stream("in").map_values(len).repartition().foreach_async(fail_async)


@pytest.mark.parametrize(
    "build",
    [
        count_by_user,
        repartition_twice,
        regroup_table,
        join_by_foreign_key,
        call_async_behind_repartition,
    ],
)
def test_a_dead_letter_behind_a_repartition_is_the_input_record(builder, make_driver, build):
    build(builder)
    driver = make_driver(builder.build(), partitions=3, **DEAD_LETTERS)
    topic = driver.input("in", value_serde=serdes.Bytes())
    for key in ("first", "second"):
        topic.pipe(key, b'{"user": "ada"}', timestamp=5, headers=[("trace", b"a7")], partition=2)

    for offset, (key, value, headers) in enumerate(letters := read_dead_letters(driver)):
        assert (key, value) == ([b"first", b"second"][offset], b'{"user": "ada"}')
        assert (headers["topic"], headers["partition"], headers["offset"]) == (
            "in",
            "2",
            str(offset),
        )
        assert (headers["trace"], "-repartition:" in headers["repartition"]) == ("a7", True)
        assert not any(name.startswith("__pystreams") for name in headers)
    assert len(letters) == 2


@pytest.mark.parametrize("seed", range(3))
def test_each_dead_letter_of_a_reordered_backlog_is_its_own_input(builder, make_driver, seed):
    windows = TumblingWindows(ms(50), grace=ms(0))
    rekeyed = builder.stream("in").map(lambda key, row: (str(row[0] % 7), row[1])).repartition()
    rekeyed.map_values(invert).group_by_key().windowed_by(windows).count().to_stream().to("out")
    driver = make_driver(builder.build(), partitions=3, **DEAD_LETTERS)
    rng, rows_by_partition = random.Random(seed), [[], [], []]
    with driver.backlog():
        for index in range(1500):
            partition, row = rng.randrange(3), [index, rng.randrange(20)]
            rows_by_partition[partition].append(row)
            driver.input("in").pipe("k", row, timestamp=index, partition=partition)

    letters = read_dead_letters(driver)
    for _, value, headers in letters:
        assert (
            json.loads(value)
            == rows_by_partition[int(headers["partition"])][int(headers["offset"])]
        )
    bad_rows = [row for rows in rows_by_partition for row in rows if row[1] == 0]
    assert sorted(json.loads(value) for _, value, _ in letters) == sorted(bad_rows)
    assert len(values(driver)) == 1500 - len(bad_rows)


@pytest.mark.parametrize("step", ["repartition", "async"])
def test_a_window_result_does_not_stand_for_the_record_that_closed_it(builder, make_driver, step):
    windows = TumblingWindows(ms(2), grace=ms(0))
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    sums = windowed.reduce(lambda a, b: a + b).to_stream().select_key(lambda window, _: window.key)
    FAILING_STEPS[step](sums).to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    send(driver, [1, -1, 7], lambda index: "bad" if index < 2 else "good")
    assert [(k, v, h["offset"]) for k, v, h in read_dead_letters(driver)] == [(b"bad", b"0", "-1")]


def read_repartition_records(driver):
    """Return a list that receives each record written to a repartition topic."""
    cluster, written = driver._app.cluster, []
    append = cluster.append

    def append_and_record(records):
        records = list(records)
        written.extend(record for record in records if record[0].topic.endswith("-repartition"))
        append(records)

    cluster.append = append_and_record
    return written


@pytest.mark.parametrize("on_error", ["fail", "skip", DeadLetter("dead")])
def test_only_a_dead_letter_policy_adds_a_header(builder, make_driver, on_error):
    builder.stream("in").repartition().to("out")
    driver = make_driver(builder.build(), on_error=on_error)
    written = read_repartition_records(driver)
    send(driver, [1])
    names = [name for name, _ in written[0][4]]
    assert ("__pystreams.origin" in names) == isinstance(on_error, DeadLetter)
    assert driver.output("out").read()[0].headers == []


def test_a_large_input_with_many_results_is_not_copied_for_each(builder, make_driver):
    words = builder.stream("in").flat_map_values(lambda text: range(999, -1, -1))
    words.repartition().map_values(invert).to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    written = read_repartition_records(driver)
    send(driver, ["x" * 100_000])
    header_bytes = sum(len(value) for record in written for _, value in record[4])
    assert header_bytes < MAX_COPIED_BYTES + 100 * len(written)
    ((_, value, headers),) = read_dead_letters(driver)
    assert (value, headers["offset"], headers["input_omitted"]) == (b"0", "0", "true")


def test_a_dead_letter_near_the_size_limit_loses_its_stack_trace(builder, make_driver):
    builder.stream("in").foreach(fail_always)
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    send(driver, ["x" * 1_048_000])
    ((_, value, headers),) = read_dead_letters(driver)
    assert (len(value), headers["stacktrace"]) == (1_048_002, "")


@pytest.mark.parametrize("state", ["upstream", "sibling"])
@pytest.mark.parametrize("failure", ["in the call", "behind it"])
def test_a_record_skipped_at_an_async_step_leaves_no_state(builder, make_driver, state, failure):
    async def return_value(value):
        return value

    stream = builder.stream("in")
    sums = stream.group_by_key().aggregate(lambda: [0, 0], lambda k, v, s: [s[0] + 1, v], store="s")
    numbers = sums.to_stream().map_values(lambda pair: pair[1]) if state == "upstream" else stream
    if failure == "in the call":
        numbers.map_values_async(invert_async).to("out")
    else:
        numbers.map_values_async(return_value).map_values(invert).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    send(driver, [1, 0, 2, 0], lambda index: "k")
    assert (values(driver), driver.store("s").get("k")) == ([1, 0.5], [2, 2])


def count_final(stream):
    windows = TumblingWindows(ms(5), grace=ms(0))
    return stream.group_by_key().windowed_by(windows, emit="final").count().to_stream()


@pytest.mark.parametrize(
    "prepare",
    [
        lambda builder, stream: stream.left_join(builder.table("table"), lambda left, right: left),
        lambda builder, stream: stream.group_by_key().count().to_stream().repartition(),
        lambda builder, stream: count_final(stream),
    ],
    ids=["table join", "repartition", "final windows"],
)
def test_calls_stay_concurrent_where_no_state_is_shared(builder, make_driver, prepare):
    barrier = asyncio.Barrier(2)

    async def wait_for_other_call(value):
        await barrier.wait()
        return value

    called = prepare(builder, builder.stream("in")).map_values_async(
        wait_for_other_call, timeout=ms(5000)
    )
    called.group_by(lambda key, value: "all").count()
    called.to("out")
    driver = make_driver(builder.build(), **DEAD_LETTERS)
    with driver.backlog():
        for index in range(4):
            driver.input("in").pipe(f"k{index}", 1, timestamp=index // 2 * 10)
    assert values(driver, "dead") == [] != values(driver)


@pytest.mark.parametrize("retries_in_place", [True, False], ids=["retry", "restart"])
@pytest.mark.parametrize("seed", range(3))
def test_foreach_async_keeps_each_keys_order_through_outages(
    builder, make_driver, monkeypatch, seed, retries_in_place
):
    if retries_in_place:  # as on Kafka; otherwise the driver raises, and restarts the task
        intervals = replace(local_runtime.DETERMINISTIC_INTERVALS, retry_backoff=0.001)
        monkeypatch.setattr(local_runtime, "DETERMINISTIC_INTERVALS", intervals)
    rng, applied, active_keys, max_active_count = random.Random(seed), [], set(), 0
    outage_values = set(rng.sample(range(120), 4))

    async def upsert(key, value):
        nonlocal max_active_count
        assert key["id"] not in active_keys
        active_keys.add(key["id"])
        max_active_count = max(max_active_count, len(active_keys))
        await asyncio.sleep(rng.random() / 500)
        active_keys.remove(key["id"])
        if value in outage_values:
            outage_values.remove(value)
            raise UnavailableError("the database is unavailable")
        applied.append(value)

    builder.stream("in", key_serde=serdes.Json()).foreach_async(upsert)
    driver = make_driver(builder.build())
    unsent = [range(120)]

    def has_applied_all():
        with suppress(UnavailableError):
            send(driver, unsent.pop() if unsent else [], lambda index: {"id": index % 5})
            return len(set(applied)) == 120

    wait_until(has_applied_all)
    assert max_active_count > 1
    for key in range(5):
        history = [value for value in applied if value % 5 == key]
        if not retries_in_place:  # a restart repeats calls, but ends with the last
            assert history[-1] == 115 + key
            history = list(dict.fromkeys(history))
        assert history == list(range(key, 120, 5))


@pytest.mark.parametrize(("key", "options"), [("k", {"ordered_by_key": False}), (None, {})])
def test_unordered_calls_overlap(builder, make_driver, key, options):
    barrier, finished = asyncio.Barrier(2), []

    async def wait_for_other_call(key, value):
        await barrier.wait()
        finished.append(value)

    builder.stream("in").foreach_async(wait_for_other_call, timeout=ms(5000), **options)
    send(make_driver(builder.build()), [1, 2], lambda index: key)
    assert sorted(finished) == [1, 2]


def join_streams(builder, left):
    windows = JoinWindows(ms(5), ms(5), grace=ms(2))
    return left.outer_join(builder.stream("right"), lambda a, b: [a, b], windows=windows)


def join_with_grace(builder, left):
    table = builder.table("right", store=stores.versioned("rows", history=ms(10)))
    return left.left_join(table, lambda a, b: [a, b], grace=ms(2))


def join_behind_repartition(builder, left):
    return join_streams(builder, left.select_key(lambda key, value: key))


@pytest.mark.parametrize("bad_value", [0, "nan"], ids=["raises", "cannot be stored"])
@pytest.mark.parametrize("bad_index", [0, 7, 20])
@pytest.mark.parametrize("join", [join_streams, join_with_grace, join_behind_repartition])
def test_a_rejected_future_timestamp_changes_no_join(make_driver, join, bad_index, bad_value):
    def run_backlog(bad_count):
        builder = StreamsBuilder()
        left = builder.stream("in").peek(lambda key, value: peeked.append(value))
        join(builder, left.map_values(lambda value: 1 / float(value))).to("out")
        driver = make_driver(builder.build(), **DEAD_LETTERS)
        with driver.backlog():
            for index in range(30):
                for _ in range(bad_count if index == bad_index else 0):
                    driver.input("in").pipe("k", bad_value, timestamp=100_000)
                driver.input("right").pipe("k", index, timestamp=10 * index)
                driver.input("in").pipe("k", index + 1, timestamp=10 * index + 1)
        assert len(values(driver, "dead")) == bad_count
        return values(driver)

    peeked = []
    assert run_backlog(2) == run_backlog(0) != []
    assert len(peeked) == 62

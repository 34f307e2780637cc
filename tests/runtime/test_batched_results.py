"""Final results are emitted once per run of records where that cannot be observed."""

import random
from itertools import batched

import pytest

from pystreams import (
    DeadLetter,
    HoppingWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    aggregations,
)
from pystreams.errors import ProcessingError, UnavailableError
from pystreams.operators.timers import TimerService
from tests.helpers import ms, values

WINDOWS = {
    "tumbling": TumblingWindows(ms(20), grace=ms(5)),
    "hopping": HoppingWindows(ms(30), ms(10), grace=ms(5)),
    "sessions": SessionWindows(ms(12), grace=ms(5)),
    "sliding": SlidingWindows(ms(15), grace=ms(5)),
}
SUMS = {
    "reduce": lambda windowed: windowed.reduce(lambda total, value: total + value),
    "agg": lambda windowed: windowed.agg(total=aggregations.sum(int)),
}


def describe_result(window, total):
    assert window.end % 17, "a result that is rejected"
    return window.key, [window.start, window.end, total]


def sum_windows(stream, windows=WINDOWS["tumbling"], sum_values=SUMS["reduce"]):
    return sum_values(stream.group_by_key().windowed_by(windows, emit="final")).to_stream()


def pipe_backlog(driver, timestamps):
    with driver.backlog():
        for timestamp in timestamps:
            driver.input("in").pipe("k", 1, timestamp=timestamp)


@pytest.mark.parametrize("header_share", [0, 0.01])
@pytest.mark.parametrize("sum_name", SUMS)
@pytest.mark.parametrize("window_name", WINDOWS)
def test_any_run_length_gives_the_same_output(make_driver, window_name, sum_name, header_share):
    rng = random.Random(f"{window_name} {sum_name}")
    records = [
        (
            rng.choice("abcdef"),
            "bad" if rng.random() < 0.01 else rng.randrange(9),
            max(2 * index - rng.choice((0, 0, 3, 9, 40)), 0),
            [("index", b"%d" % index)] if rng.random() < header_share else [],
        )
        for index in range(400)
    ]

    def run(records_per_commit):
        builder = StreamsBuilder()
        stream = builder.stream("in").map_values(int)
        sum_windows(stream, WINDOWS[window_name], SUMS[sum_name]).map(describe_result).to("out")
        driver = make_driver(builder.build(), on_error=DeadLetter("dead"))
        for batch in batched(records, records_per_commit, strict=False):
            with driver.backlog():
                for key, value, timestamp, headers in batch:
                    driver.input("in").pipe(key, value, timestamp=timestamp, headers=headers)
        results = [(r.key, r.value, r.timestamp, r.headers) for r in driver.output("out").read()]
        return results, values(driver, "dead")

    expected = run(1)
    assert all(expected)
    assert run(23) == run(400) == expected


def test_a_backlog_fires_timers_less_often_than_it_has_records(builder, make_driver, monkeypatch):
    calls, fire = [], TimerService.fire
    monkeypatch.setattr(TimerService, "fire", lambda *args: calls.append(fire(*args)))
    sum_windows(builder.stream("in")).map(lambda window, total: (window.key, total)).to("out")
    driver = make_driver(builder.build())
    pipe_backlog(driver, range(0, 30_000, 30))
    assert len(values(driver)) == 999 > 2 * len(calls)


def test_results_keep_their_order_with_another_writer_of_the_topic(builder, make_driver):
    stream = builder.stream("in")
    sum_windows(stream).map(lambda window, total: (window.key, "result")).to("out")
    stream.to("out")
    driver = make_driver(builder.build())
    pipe_backlog(driver, range(0, 3000, 30))
    assert values(driver) == [1] + ["result", 1] * 99


def test_results_keep_their_order_with_side_effects(builder, make_driver):
    calls = []
    stream = builder.stream("in").peek(lambda key, value: calls.append("record"))
    sum_windows(stream).foreach(lambda window, total: calls.append("result"))
    pipe_backlog(make_driver(builder.build()), range(0, 3000, 30))
    assert calls == ["record"] + ["record", "result"] * 99


@pytest.mark.parametrize(
    ("error", "raised"), [(UnavailableError, UnavailableError), (ValueError, ProcessingError)]
)
def test_a_result_that_fails_is_not_lost(builder, make_driver, error, raised):
    failing_starts = {1000}

    def get_start(window, total):
        if window.start in failing_starts:
            raise error("the mapper failed")
        return window.key, window.start

    sum_windows(builder.stream("in")).map(get_start).to("out")
    driver = make_driver(builder.build())
    with pytest.raises(raised):
        pipe_backlog(driver, range(0, 4000, 40))
    failing_starts.clear()
    pipe_backlog(driver, [4000])
    assert values(driver) == list(range(0, 4000, 40))

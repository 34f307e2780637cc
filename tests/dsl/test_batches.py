"""`map_values_batch`."""

import random

import numpy as np
import pyarrow as pa
import pytest

from pystreams import DeadLetter
from pystreams.errors import ProcessingError, TopologyError, UnavailableError
from tests.helpers import pairs, values


def pipe_all(driver, numbers):
    with driver.backlog():
        for index, number in enumerate(numbers):
            driver.input("in").pipe(f"k{index % 5}", number, timestamp=index, headers=[("h", b"")])


def test_batches_are_full_on_a_backlog_and_never_wait(builder, make_driver):
    sizes = []

    def double(numbers):
        sizes.append(len(numbers))
        return np.array(numbers) * 2

    builder.stream("in").map_values_batch(double, max_size=8).to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", 4)
    assert (sizes, pairs(driver)) == ([1], [("a", 8)])
    pipe_all(driver, range(20))
    assert sizes[1:] == [8, 8, 4]
    assert [(r.key, r.value, r.timestamp, r.headers) for r in driver.output("out").read()] == [
        (f"k{index % 5}", 2 * index, index, [("h", b"")]) for index in range(20)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_only_bad_rows_are_rejected(builder, make_driver, seed):
    def invert(rows):
        return [60 // row.pop("number") for row in rows]  # a retry must not see the mutation

    stream = builder.stream("in").map_values_batch(invert, max_size=16)
    stream.group_by_key().reduce(lambda total, number: total + number).to_stream().to("out")
    driver = make_driver(builder.build(), on_error=DeadLetter("rejects"))
    rng, totals, expected, bad_offsets = random.Random(seed), {}, [], []
    for start in range(0, 200, 50):
        numbers = [rng.randrange(7) for _ in range(50)]
        pipe_all(driver, [{"number": number} for number in numbers])
        driver.restart()
        for index, number in enumerate(numbers):
            if number:
                key = f"k{index % 5}"
                totals[key] = totals.get(key, 0) + 60 // number
                expected.append((key, totals[key]))
            else:
                bad_offsets.append(start + index)
    assert pairs(driver) == expected
    letters = driver.output("rejects").read()
    assert [int(dict(r.headers)["__streams.errors.offset"]) for r in letters] == bad_offsets


def test_a_failure_names_the_bad_record(builder, make_driver):
    builder.stream("in").map_values_batch(lambda ns: [1 / n for n in ns], name="invert").to("out")
    with pytest.raises(ProcessingError, match="division by zero") as caught:
        pipe_all(make_driver(builder.build()), [1, 2, 0, 4, 0])
    assert (caught.value.operator, caught.value.offset) == ("invert", 2)


def test_an_outage_loses_and_repeats_nothing(builder, make_driver):
    outages = [UnavailableError("the model server is down")]

    def copy(numbers):
        if 5 in numbers and outages:
            raise outages.pop()
        return numbers

    builder.stream("in").map_values_batch(copy, max_size=4).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    with pytest.raises(UnavailableError):
        pipe_all(driver, range(10))
    driver.input("in").pipe("a", 10)
    assert values(driver) == list(range(11))


def test_a_table_update_does_not_overtake_a_batch(builder, make_driver):
    stream = builder.stream("in").map_values_batch(list)
    stream.join(builder.table("prices"), lambda _, price: price).to("out")
    driver = make_driver(builder.build())
    with driver.backlog():
        for index in range(10):
            driver.input("prices").pipe("a", index, timestamp=2 * index)
            driver.input("in").pipe("a", 0, timestamp=2 * index + 1)
    assert values(driver) == list(range(10))


def test_another_branch_does_not_overtake_a_batch(builder, make_driver):
    stream = builder.stream("in")
    counts = stream.group_by_key().count()
    stream.map_values_batch(list).join(counts, lambda _, count: count).to("out")
    driver = make_driver(builder.build())
    pipe_all(driver, range(15))
    assert values(driver) == [1] * 5 + [2] * 5 + [3] * 5


@pytest.mark.parametrize(
    ("mapper", "expected"),
    [(pa.array, [1, 2]), (iter, [1, 2]), (lambda ns: np.outer(ns, [1, 2]), [[1, 2], [2, 4]])],
)
def test_arrays_become_python_values(builder, make_driver, mapper, expected):
    builder.stream("in").map_values_batch(mapper).to("out")
    driver = make_driver(builder.build())
    pipe_all(driver, [1, 2])
    assert values(driver) == expected


@pytest.mark.parametrize(
    ("result", "message"),
    [([], "0 results for 1 values"), (None, "not a NoneType"), ({"a": 1}, "not a dict")],
)
def test_wrong_results_are_reported(builder, make_driver, result, message):
    builder.stream("in").map_values_batch(lambda _: result).to("out")
    with pytest.raises(ProcessingError, match=message):
        pipe_all(make_driver(builder.build()), [1])


def test_an_invalid_max_size_is_refused(builder):
    with pytest.raises(TopologyError, match="max_size"):
        builder.stream("in").map_values_batch(list, max_size=0)

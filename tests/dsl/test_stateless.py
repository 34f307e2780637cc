import re
from collections import Counter

import pytest

from pystreams import serdes
from pystreams.errors import ProcessingError, TopologyError
from pystreams.partitioning import crc32, murmur2
from tests.helpers import pairs, values


@pytest.mark.parametrize(
    ("operator", "function", "expected"),
    [
        ("filter", lambda k, v: v > 1, [("b", 2)]),
        ("filter_not", lambda k, v: v > 1, [("a", 1)]),
        ("map", lambda k, v: (k * 2, -v), [("aa", -1), ("bb", -2)]),
        ("map_values", str, [("a", "1"), ("b", "2")]),
        ("map_values_with_key", lambda k, v: k * v, [("a", "a"), ("b", "bb")]),
        ("select_key", lambda k, v: str(v), [("1", 1), ("2", 2)]),
        ("flat_map", lambda k, v: [(k, 0)] * (v - 1), [("b", 0)]),
        ("flat_map_values", range, [("a", 0), ("b", 0), ("b", 1)]),
        ("peek", lambda k, v: "ignored", [("a", 1), ("b", 2)]),
    ],
)
def test_operator_keeps_timestamp_and_headers(builder, make_driver, operator, function, expected):
    getattr(builder.stream("in"), operator)(function).to("out")
    driver = make_driver(builder.build())
    for key, value in [("a", 1), ("b", 2)]:
        driver.input("in").pipe(key, value, timestamp=7, headers=[("h", b"x"), ("h", None)])
    records = driver.output("out").read()
    assert [(record.key, record.value) for record in records] == expected
    assert all((r.timestamp, r.headers) == (7, [("h", b"x"), ("h", None)]) for r in records)


def test_null_keys_and_values_pass(builder, make_driver):
    builder.stream("in").map_values(lambda value: value).to("out")
    driver = make_driver(builder.build())
    for record in [(None, 1), ("a", None), (None, None)]:
        driver.input("in").pipe(*record)
    assert pairs(driver) == [(None, 1), ("a", None), (None, None)]


def test_split_takes_the_first_match_and_merge_keeps_order(builder, make_driver):
    tests = {"even": lambda k, v: v % 2 == 0, "small": lambda k, v: v < 5}
    branches = builder.stream("in").split(tests, default="rest")
    first, *others = (s.map_values(lambda v, n=n: [n, v]) for n, s in branches.items())
    first.merge(*others).to("out")
    driver = make_driver(builder.build())
    for value in (2, 3, 7):
        driver.input("in").pipe("k", value)
    assert values(driver) == [["even", 2], ["small", 3], ["rest", 7]]


def test_foreach_and_print_end_a_stream(builder, make_driver, capsys):
    seen = []
    stream = builder.stream("in")
    stream.foreach(lambda key, value: seen.append((key, value)))
    stream.print("orders")
    make_driver(builder.build()).input("in").pipe("a", 1)
    assert (seen, capsys.readouterr().out) == ([("a", 1)], "[orders]: a, 1\n")


def test_each_branch_of_a_fork_has_its_own_value(builder, make_driver):
    stream = builder.stream("in")
    for _ in range(2):
        stream.peek(lambda key, value: value["tags"].append("x")).to("out")
    stream.to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", {"tags": []})
    assert values(driver) == [{"tags": ["x"]}, {"tags": ["x"]}, {"tags": []}]


def test_results_of_flat_map_do_not_share_a_value(builder, make_driver):
    fanned = builder.stream("in").flat_map(lambda key, value: [("a", value), ("b", value)])
    fanned.peek(lambda key, value: value.append(key)).to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", [])
    assert values(driver) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("partitioner", "expected"),
    [(None, murmur2), ("crc32", crc32), (lambda key, n: len(key) % n, lambda key, n: len(key) % n)],
)
def test_sink_partitioners(builder, make_driver, partitioner, expected):
    builder.stream("in").to("out", partitioner=partitioner)
    driver = make_driver(builder.build(), partitions={"out": 7})
    with driver.backlog():
        for number in [*range(20_000), *range(50)]:  # more keys than a sink remembers
            driver.input("in").pipe(str(number), 0)
    records = driver.output("out").read()
    assert [r.partition for r in records] == [expected(r.key.encode(), 7) for r in records]


def test_keyless_records_are_spread_evenly(builder, make_driver):
    builder.stream("in").to("out")
    driver = make_driver(builder.build(), partitions={"out": 4})
    for number in range(40):
        driver.input("in").pipe(None, number)
    assert Counter(r.partition for r in driver.output("out").read()) == dict.fromkeys(range(4), 10)


def test_a_partitioner_out_of_range_is_an_error(builder, make_driver):
    builder.stream("in").to("out", partitioner=lambda key, count: -1)
    with pytest.raises(ProcessingError, match="returned -1"):
        make_driver(builder.build()).input("in").pipe("a", 1)


def test_topic_chosen_per_record(builder, make_driver):
    builder.stream("in").to(lambda key, value: f"out-{key}")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", 1)
    driver.input("in").pipe("b", 2)
    assert (values(driver, "out-a"), values(driver, "out-b")) == ([1], [2])
    with pytest.raises(ProcessingError, match="cannot name a topic"):
        driver.input("in").pipe("../x", 3)


def test_pattern_source(builder, make_driver):
    builder.stream(re.compile("in-.*")).group_by_key().count().to_stream().to("out")
    driver = make_driver(builder.build())
    driver.input("in-a").pipe("k", 1)
    driver.input("in-b").pipe("k", 1)
    assert values(driver) == [1, 2]


def test_serdes_flow_until_an_operator_makes_a_new_part(builder, make_driver):
    stream = builder.stream("in", key_serde=serdes.Long(), value_serde=serdes.String())
    stream.filter(lambda key, value: True).to("kept")
    stream.map_values(str.upper).to("mapped")
    driver = make_driver(builder.build())
    driver.input("in").pipe(1, "a")
    raw = {"key_serde": serdes.Bytes(), "value_serde": serdes.Bytes()}
    (kept,), (mapped,) = (driver.output(topic, **raw).read() for topic in ("kept", "mapped"))
    assert (kept.value, mapped.key, mapped.value) == (b"a", b"\0" * 7 + b"\1", b'"A"')


async def coroutine(key, value):
    return True


@pytest.mark.parametrize("function", [lambda value: True, lambda a, b, c: True, 5, coroutine])
def test_a_function_that_cannot_take_the_call_is_refused(builder, function):
    with pytest.raises(TopologyError, match=r"called as f\(key, value\)"):
        builder.stream("in").filter(function)


def test_a_mapper_must_give_a_pair(builder, make_driver):
    builder.stream("in").map(lambda key, value: "ab").to("out")
    with pytest.raises(ProcessingError, match=r"\(key, value\) pair"):
        make_driver(builder.build()).input("in").pipe("k", 1)


def test_a_split_predicate_cannot_harm_another_branch(builder, make_driver):
    branches = builder.stream("in").split({"big": lambda k, v: v.pop("x") > 5}, default="rest")
    branches["rest"].to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", {"x": 1})
    assert values(driver) == [{"x": 1}]


@pytest.mark.parametrize(("other", "written"), [(serdes.Short(), b"\0\1"), (serdes.Int(), b"1")])
def test_a_merge_keeps_the_serdes_that_all_share(builder, make_driver, other, written):
    ours = builder.stream("in", value_serde=serdes.Short())
    merged = ours.merge(builder.stream("other", value_serde=other))
    merged.filter(lambda k, v, least=0: v > least).group_by_key().reduce(max).to_stream().to("out")
    driver = make_driver(builder.build())
    driver.input("in").pipe("k", 1)
    assert [r.value for r in driver.output("out", value_serde=serdes.Bytes()).read()] == [written]

"""`map_values_with_record` and `set_headers`."""

import random
from collections import Counter

import pytest

from pystreams.errors import ProcessingError


def test_random_input_with_restarts(builder, make_driver):
    def describe(record):
        record.headers.append(("private", None))
        return [record.key, record.value, record.topic, record.partition, record.offset]

    stream = builder.stream("in").map_values_batch(list).map_values_with_record(describe)
    stream.set_headers(lambda r: [*r.headers, ("time", b"%d" % r.timestamp)]).to("out")
    driver = make_driver(builder.build(), partitions=2)
    rng, offsets, expected = random.Random(1), Counter(), []
    for start in range(0, 60, 20):
        with driver.backlog():
            for index in range(start, start + 20):
                partition, headers = rng.randrange(2), [("trace", rng.randbytes(2))]
                pipe = driver.input("in").pipe
                pipe("a", index, timestamp=index, headers=headers, partition=partition)
                value = ["a", index, "in", partition, offsets[partition]]
                expected.append((value, [*headers, ("time", b"%d" % index)]))
                offsets[partition] += 1
        driver.restart()
    assert sorted((r.value, r.headers) for r in driver.output("out").read()) == expected


def test_set_headers_takes_a_dict_and_leaves_other_branches_alone(builder, make_driver):
    stream = builder.stream("in")
    stream.set_headers(lambda record: {"new": b"2"}).to("out")
    stream.to("copy")
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", 1, headers=[("old", b"1")])
    assert driver.output("out").read()[0].headers == [("new", b"2")]
    assert driver.output("copy").read()[0].headers == [("old", b"1")]


@pytest.mark.parametrize(
    ("headers", "message"), [({"a": "text"}, "bytes"), (None, "return \\[\\]")]
)
def test_invalid_headers_are_reported(builder, make_driver, headers, message):
    builder.stream("in").set_headers(lambda record: headers).to("out")
    with pytest.raises(ProcessingError, match=message):
        make_driver(builder.build()).input("in").pipe("a", 1)

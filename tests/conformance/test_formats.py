"""Bytes, partitions and descriptions, each compared with what Java makes of the same input."""

import json
import random
import re
import subprocess
import uuid
from datetime import timedelta

import pytest

from pystreams import Processor, StreamsBuilder, Topology, Windowed, serdes, stores
from pystreams.partitioning import murmur2
from pystreams.testing import TopologyTestDriver
from tests.conformance.reference import ANSWER_SECONDS, command

rng = random.Random(0)
TEXTS = ["", "a", "abc", "naïve", "日本語", "🙂", "nul\0inside"]
TEN_MS = timedelta(milliseconds=10)


def integers(bits):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return [low, -1, 0, 1, high, *(rng.randint(low, high) for _ in range(20))]


def same(value):
    return value


# Java's name for each serde: ours, samples as JSON, and what turns a sample into our value.
SERDES = {
    "String": (serdes.String(), TEXTS, same),
    "Bytes": (serdes.Bytes(), ["", "00", "ff00fe"], bytes.fromhex),
    "Short": (serdes.Short(), integers(16), same),
    "Int": (serdes.Int(), integers(32), same),
    "Long": (serdes.Long(), integers(64), same),
    "Float": (serdes.Float(), ["0.0", "-0.0", "1.5", "-1024.25", "Infinity"], float),
    "Double": (serdes.Double(), ["0.0", "-0.0", "0.1", "4.9e-324", "1e308", "-Infinity"], float),
    "Boolean": (serdes.Boolean(), [True, False], same),
    "Uuid": (serdes.Uuid(), [str(uuid.UUID(int=rng.getrandbits(128))) for _ in "abc"], uuid.UUID),
    "TimeWindowed": (
        serdes.TimeWindowed(serdes.String(), TEN_MS),
        [[text, start, start + 10] for text in TEXTS for start in (0, 1_700_000_000_000)],
        Windowed._make,
    ),
    "SessionWindowed": (
        serdes.SessionWindowed(serdes.String()),
        [[text, 5, end] for text in TEXTS for end in (5, 1_700_000_000_000)],
        Windowed._make,
    ),
}
TOPOLOGIES = [
    [
        ["source", "in", "a,b"],
        ["processor", "tally", "", "in"],
        ["store", "totals", "", "tally"],
        ["sink", "out", "c", "tally"],
    ],
    [
        ["source", "left", "a"],
        ["source", "alone", "x"],
        ["source", "right", "b"],
        ["processor", "both", "", "left", "right"],
        ["processor", "end", "", "both"],
        ["processor", "deep", "", "both"],
        ["sink", "z", "z", "deep"],
        ["sink", "copy", "c", "left"],
        ["processor", "other", "", "alone"],
    ],
    [
        ["source", "one", "a"],
        ["source", "two", "b"],
        ["processor", "writer", "", "one"],
        ["processor", "reader", "", "two"],
        ["store", "shared", "", "writer", "reader"],
        ["global", "everywhere", "g"],
    ],
]
QUERIES = {
    **{name: samples for name, (_, samples, _) in SERDES.items()},
    "murmur2": [[rng.randbytes(n % 40).hex(), rng.choice((1, 7, 2**31 - 1))] for n in range(400)],
    "windowed partition": [[f"key {n}", 7] for n in range(40)],
    "describe": TOPOLOGIES,
}


@pytest.fixture(scope="module")
def answers(java):
    """For each kind of query, pairs of a query and Java's answer."""
    requests = [[kind, each] for kind, queries in QUERIES.items() for each in queries]
    done = subprocess.run(
        command(java, "Formats.java"),
        input=json.dumps(requests).encode(),
        capture_output=True,
        timeout=ANSWER_SECONDS,
    )
    assert done.returncode == 0, done.stderr.decode()
    given = iter(json.loads(done.stdout))
    return {kind: [(each, next(given)) for each in QUERIES[kind]] for kind in QUERIES}


@pytest.mark.parametrize("name", SERDES)
def test_serde_bytes(answers, name):
    serde, _, convert = SERDES[name]
    for sample, expected in answers[name]:
        assert serde.serialize(convert(sample), "t").hex() == expected
        assert serde.deserialize(bytes.fromhex(expected), "t") == convert(sample)


def test_murmur2_placement(answers):
    for (key, count), expected in answers["murmur2"]:
        assert murmur2(bytes.fromhex(key), count) == expected


def test_windowed_keys_are_placed_by_their_inner_key(answers):
    builder = StreamsBuilder()
    windowed = builder.stream("in").select_key(lambda key, value: Windowed(key, 10, 20))
    windowed.to("out", key_serde=SERDES["TimeWindowed"][0])
    with TopologyTestDriver(builder.build(), partitions={"out": 7}) as driver:
        for (key, _), expected in answers["windowed partition"]:
            driver.input("in").pipe(key, 1)
            assert [record.partition for record in driver.output("out").read()] == [expected]


def test_describe(answers):
    for parts, expected in answers["describe"]:
        assert sorted_neighbours(described(parts)) == sorted_neighbours(expected)


def sorted_neighbours(description):
    """Java lists a node's neighbours in hash order."""
    return re.sub(
        r"(?<=--> |<-- ).*", lambda names: ", ".join(sorted(names[0].split(", "))), description
    )


def described(parts):
    topology = Topology()
    for kind, name, target, *parents in parts:
        match kind:
            case "source":
                topology.add_source(name, target.split(","))
            case "processor":
                topology.add_processor(name, Processor, parents)
            case "sink":
                topology.add_sink(name, target, parents)
            case "store":
                topology.add_state_store(stores.key_value(name), parents)
            case "global":
                topology.add_global_store(stores.key_value(name), target)
    return topology.describe()

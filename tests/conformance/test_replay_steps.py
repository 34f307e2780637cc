"""Replay equals live, for the steps that the scenario generator does not produce."""

import asyncio
import random
import zlib

import pytest

from pystreams import Processor, StreamsBuilder, TumblingWindows, aggregations, stores
from tests.conformance import pystreams_runner
from tests.conformance.replay import run_backlog, run_live
from tests.helpers import ms


class Forward(Processor):
    def process(self, record):
        self.context.forward(record.key, record.value)


class Backdate(Processor):
    def process(self, record):
        self.context.forward(record.key, record.value, timestamp=record.timestamp - 500)


class SilenceAlert(Processor):
    def process(self, record):
        self.context.set_timer(record.timestamp + 12)

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, timestamp)


async def return_value(value):
    await asyncio.sleep(0)
    return value


def rekey(stream):
    return stream.select_key(lambda _, value: f"k{value % 4}").repartition()


def count_finals(stream, size=10, grace=0):
    windows = TumblingWindows(ms(size), grace=ms(grace))
    return stream.group_by_key().windowed_by(windows, emit="final").count()


def list_windows(counts):
    return counts.to_stream().map(lambda window, count: (window.key, window.start + count))


def count_windows(stream, **options):
    return list_windows(count_finals(stream, **options))


def await_odd_values(stream):
    branches = stream.split({"odd": lambda _, value: value % 2}, default="even")
    return branches["odd"].map_values_async(return_value).merge(branches["even"])


def list_values(left, right):
    return [left, right]


def get_receiver(_, value):
    return "abcdefgh"[zlib.crc32(repr(value).encode()) % 8]


def look_up_in_turn(stream, table, count=2, **options):
    for index in range(count):
        name = f"join-{index}"
        stream = stream.left_join(table, list_values, name=name, **options).select_key(get_receiver)
    return stream.repartition()


def look_up_own_table(table):
    return table.to_stream().select_key(get_receiver).left_join(table, list_values)


def to_versioned(stream):
    return stream.to_table(store=stores.versioned("versions", history=ms(10_000)))


def delete_multiples(stream):
    return stream.map_values(lambda value: value if value % 4 else None).to_table()


# Each is a function from two input streams to the results.
TOPOLOGIES = {
    "an async branch before windows": lambda a, b: count_windows(await_odd_values(a)),
    "an async step joined to its input": lambda a, b: a.map_values_async(return_value).join(
        a.to_table(), list_values
    ),
    "an async step joined to one of its inputs": lambda a, b: (
        a.merge(b).map_values_async(return_value).join(b.to_table(), list_values)
    ),
    "backdated before a repartition": lambda a, b: count_windows(rekey(a.process(Backdate))),
    "backdated after a repartition": lambda a, b: count_windows(rekey(a).process_values(Backdate)),
    "backdated after a merge": lambda a, b: count_windows(
        rekey(a).merge(b).process_values(Backdate)
    ),
    "backdated before a rollup": lambda a, b: count_windows(
        rekey(count_windows(rekey(a.process(Backdate)))), size=30
    ),
    "timers behind a processor": lambda a, b: rekey(a.process(Forward)).process_values(
        SilenceAlert
    ),
    "timers merged before windows": lambda a, b: count_windows(
        a.process_values(SilenceAlert).merge(b), grace=100
    ),
    "three lookups of one table": lambda a, b: look_up_in_turn(a, delete_multiples(b), 3),
    "two lookups of a versioned table": lambda a, b: look_up_in_turn(a, to_versioned(b)),
    "two lookups of a repartitioned aggregate": lambda a, b: look_up_in_turn(
        a, b.group_by(get_receiver).agg(total=aggregations.sum(lambda value: value))
    ),
    "two lookups of joined tables": lambda a, b: look_up_in_turn(
        a, b.to_table().map_values(lambda value: {value}).join(a.to_table(), lambda s, v: [*s, v])
    ),
    "lookups of a table and of its aggregate": lambda a, b: (
        a.map_values(abs)
        .left_join(b.to_table(), list_values)
        .left_join(b.group_by(get_receiver).reduce(max, store="maxima"), list_values)
    ),
    "a table that looks itself up": lambda a, b: look_up_own_table(delete_multiples(a)),
    "a join of final windows": lambda a, b: list_windows(
        count_finals(a).join(count_finals(b), lambda left, right: 100 * left + right)
    ),
}


def generate_scenario(seed):
    rng, timestamp, inputs = random.Random(seed), 1000, []
    for _ in range(3):  # in each phase other keys are hot
        keys = rng.sample("abcdefgh", rng.randint(1, 4))
        source_weights = [rng.choice((0.2, 1, 3)) for _ in range(2)]
        for _ in range(35):
            timestamp += rng.randint(1, 3)
            (source,) = rng.choices((0, 1), source_weights)
            inputs.append([source, rng.choice(keys), rng.randrange(30), timestamp, ""])
    return {"nodes": [{"op": "stream"}] * 2, "inputs": inputs}


def get_values(outputs):
    return {key: [record.value for record in records] for key, records in outputs.items()}


@pytest.mark.parametrize("seed", [3, 4])
@pytest.mark.parametrize("name", TOPOLOGIES)
def test_a_backlog_gives_the_results_of_a_live_run(monkeypatch, name, seed):
    def build_topology(nodes):
        builder = StreamsBuilder()
        results = TOPOLOGIES[name](builder.stream("in-0"), builder.stream("in-1"))
        results.select_key(lambda key, _: f"0:{key}").to("out")
        return builder.build()

    monkeypatch.setattr(pystreams_runner, "build", build_topology)
    scenario = generate_scenario(seed)
    expected = get_values(run_live(scenario))
    assert expected
    assert get_values(run_backlog(scenario, 4, random.Random(seed))) == expected

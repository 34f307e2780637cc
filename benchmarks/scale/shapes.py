"""one small app on input of many shapes"""

import asyncio
import json
import random
import time
from contextlib import ExitStack
from datetime import timedelta
from typing import NamedTuple

from benchmarks.harness.process import read_peak_memory_mib
from benchmarks.harness.rates import compute_steady_rate
from tests.cluster.fixture import ClusterFixture
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 1_000_000, "records of the usual shape"


def build_latest_value(builder, name):
    """Each record is decoded, stored and written."""
    grouped = builder.stream(f"{name}.in").group_by_key()
    grouped.reduce(lambda old, new: new, store="latest").to_stream().to(f"{name}.out")


def build_slow_calls(builder, name):
    async def call(value):
        await asyncio.sleep(0.05)
        return value

    calls = builder.stream(f"{name}.in").map_values_async(
        call, concurrency=500, timeout=timedelta(seconds=5)
    )
    calls.to(f"{name}.out")


class Shape(NamedTuple):
    scale: float = 1  # multiplies the usual record count
    value_bytes: int = 110
    keys: int = 100_000
    partitions: int = 4
    producer: dict = {}  # noqa: RUF012
    headers: int = 0
    topology: object = build_latest_value


SHAPES = {
    "usual": Shape(),
    "50-byte values": Shape(value_bytes=50),
    "50 KB values": Shape(scale=0.02, value_bytes=50_000),
    "one key": Shape(keys=1),
    "10 keys": Shape(keys=10),
    "1 partition": Shape(partitions=1),
    "200 partitions": Shape(partitions=200),
    "gzip input": Shape(producer={"compression.type": "gzip"}),
    "zstd input": Shape(producer={"compression.type": "zstd"}),
    "batches of one record": Shape(scale=0.3, producer={"batch.num.messages": 1}),
    "3 headers": Shape(headers=3),
    "ten times the records": Shape(scale=10),
    "ten times the records, 10 million keys": Shape(scale=10, keys=10_000_000),
    "a 50 ms call at concurrency 500": Shape(scale=0.15, topology=build_slow_calls),
}


def run_measurement(fixture, size):
    for number, (label, shape) in enumerate(SHAPES.items()):
        with ExitStack() as stack:
            name = f"{fixture.name}{number:02}"
            shape_fixture = ClusterFixture(
                fixture.client.servers, name, fixture.directory / name, stack
            )
            stack.callback(
                lambda shape_fixture=shape_fixture: shape_fixture.client.delete(
                    *shape_fixture.client.list_topics(shape_fixture.name)
                )
            )
            yield f"{label}: {measure_shape(shape_fixture, shape, int(size * shape.scale))}"


def load_input(fixture, shape, count):
    rng, producer = (
        random.Random(1),
        fixture.client.create_producer(**{"linger.ms": 50}, **shape.producer),
    )
    texts = (rng.randbytes(shape.value_bytes // 2 - 6).hex() for _ in range(1000))
    values = [json.dumps({"text": text}).encode() for text in texts]
    headers = [(f"header{number}", b"0123456789") for number in range(shape.headers)]
    for number in range(count):
        key = f"key{rng.randrange(shape.keys)}"
        producer.produce(fixture.source, values[number % 1000], key, headers=headers)
        if number % 10_000 == 0:
            producer.flush()
    assert producer.flush(120) == 0


def measure_shape(fixture, shape, count):
    fixture.create(partitions=shape.partitions)
    load_input(fixture, shape, count)
    app = fixture.spawn(shape.topology, before=())
    committed_count, samples = 0, []
    while committed_count < count:
        committed_count = wait_until(
            lambda committed_count=committed_count: (
                (now := fixture.sum_committed_offsets()) > committed_count and now
            ),
            "a commit",
            app,
        )
        samples.append((time.monotonic(), committed_count))
    rate = compute_steady_rate(samples)
    assert sum(fixture.client.get_end_offsets(fixture.sink).values()) >= count
    return (
        f"{rate / 1000:,.1f}k records/s, {rate * shape.value_bytes / 1e6:.0f} MB/s, "
        f"peak {read_peak_memory_mib(app.pid):.0f} MiB"
    )

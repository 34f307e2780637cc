"""Feeds sample records to an example's topology and prints what it writes.

With no arguments it needs no broker. With --bootstrap-servers it creates the topics, writes the
samples, and runs on Kafka until it is interrupted.
"""

import argparse
import asyncio
import contextlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pystreams import Consumer, KafkaStreams, Producer, create_topics
from pystreams.errors import StreamsError
from pystreams.testing import TopologyTestDriver


class Sample(NamedTuple):
    topic: str
    key: Any
    value: Any
    timestamp: int | None = None


def show(record):
    print(f"{record.topic}: {record.key} -> {record.value}", flush=True)


def run_here(topology, partitions, samples, outputs):
    with TopologyTestDriver(topology, partitions=partitions) as driver:
        for topic, key, value, timestamp in samples:
            driver.input(topic).pipe(key, value, timestamp=timestamp)
            for output in outputs:
                for record in driver.output(output).read():
                    show(record)


async def run_on_kafka(topology, partitions, samples, outputs, servers, state_dir):
    await create_topics(servers, partitions)
    async with Producer(servers) as producer:
        for topic, key, value, timestamp in samples:
            await producer.send(topic, key, value, timestamp=timestamp)
    name = Path(sys.argv[0]).stem.replace("_", "-")
    app = KafkaStreams(
        topology, application_id=name, bootstrap_servers=servers, state_dir=state_dir
    )
    async with app, Consumer(servers, outputs) as results:
        async for record in results:
            show(record)


def run(topology, *, partitions, samples, outputs):
    """`partitions` gives the count of every topic. Keys are strings and values JSON."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--bootstrap-servers")
    parser.add_argument("--state-dir")
    args = parser.parse_args()
    job = (topology, partitions, [Sample(*sample) for sample in samples], outputs)
    try:
        if args.bootstrap_servers:
            with contextlib.suppress(KeyboardInterrupt):
                asyncio.run(run_on_kafka(*job, args.bootstrap_servers, args.state_dir))
        else:
            run_here(*job)
    except StreamsError as error:
        sys.exit(f"{type(error).__name__}: {error}")

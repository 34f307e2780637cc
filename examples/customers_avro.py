"""Count customers by tier, while an old and a new producer write two versions of their schema.

The app reads everything as version 2, so old records get the default tier. The registry is in
memory, unless SCHEMA_REGISTRY_URL names one.
"""

import argparse
import asyncio
import contextlib
import os
from pathlib import Path

from pystreams import Consumer, KafkaStreams, Producer, StreamsBuilder, create_topics, serdes
from pystreams.testing import TopologyTestDriver

V1, V2 = (Path(__file__).with_name(f"customer_v{n}.avsc") for n in (1, 2))
registry = os.environ.get("SCHEMA_REGISTRY_URL") or serdes.InMemoryRegistry()

builder = StreamsBuilder()
(
    builder.table("customers", value_serde=serdes.Avro(V2, registry=registry))
    .group_by(lambda key, customer: (customer["tier"], customer["name"]))
    .count(store="tiers")
    .to_stream()
    .to("customers-by-tier")
)
topology = builder.build()

SAMPLES = [
    (V1, "ada", {"name": "Ada", "country": "GB"}),
    (V2, "bob", {"name": "Bob", "country": "US", "tier": "gold", "email": "bob@example.com"}),
    (V1, "eve", {"name": "Eve", "country": "FR"}),
    (V2, "kim", {"name": "Kim", "country": "KR", "tier": "gold"}),
]


def pipe_samples(driver, registry):
    for schema, key, customer in SAMPLES:
        serde = serdes.Avro(schema, registry=registry)
        driver.input("customers", value_serde=serde).pipe(key, customer)


async def produce_samples(servers, registry):
    await create_topics(servers, {"customers": 1})
    async with (
        Producer(servers, value_serde=serdes.Avro(V1, registry=registry)) as old,
        Producer(servers, value_serde=serdes.Avro(V2, registry=registry)) as new,
    ):
        for schema, key, customer in SAMPLES:
            producer = old if schema == V1 else new
            await producer.send("customers", key, customer)
            await producer.flush()  # so that the two take turns


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--bootstrap-servers")
    parser.add_argument("--state-dir")
    return parser.parse_args()


async def run_on_kafka(servers, state_dir):
    await produce_samples(servers, registry)
    await create_topics(servers, {"customers-by-tier": 1})
    app = KafkaStreams(
        topology, application_id="customers-avro", bootstrap_servers=servers, state_dir=state_dir
    )
    async with app, Consumer(servers, "customers-by-tier") as counts:
        async for record in counts:
            print(f"{record.key}: {record.value}", flush=True)


if __name__ == "__main__":
    args = arguments()
    if args.bootstrap_servers:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(run_on_kafka(args.bootstrap_servers, args.state_dir))
    else:
        with TopologyTestDriver(topology) as driver:
            pipe_samples(driver, registry)
            for record in driver.output("customers-by-tier").read():
                print(f"{record.key}: {record.value}")

"""Join Debezium's change events of three tables into order documents, and mirror them to SQL.

Orders and their lines arrive as Avro, and customers as JSON with a schema and a payload. The
documents go to a SQLite file, unless DATABASE_URL names another database. The registry is in
memory, unless SCHEMA_REGISTRY_URL names one.
"""

import argparse
import asyncio
import os
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import sqlalchemy

from pystreams import KafkaStreams, Producer, StreamsBuilder, create_topics, debezium, serdes
from pystreams.testing import TopologyTestDriver

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///orders.db")
CREATE_TABLE = """
    CREATE TABLE IF NOT EXISTS order_documents (
        id bigint PRIMARY KEY, placed_at timestamp, customer text, lines json, total numeric
    )
"""
registry = os.environ.get("SCHEMA_REGISTRY_URL") or serdes.InMemoryRegistry()
avro = serdes.Avro(registry=registry)  # with no schema of its own, it uses each row's
TOPICS = {"shop.customers": serdes.Json(), "shop.orders": avro, "shop.order_lines": avro}


@dataclass
class Line:
    id: int
    product: str
    price: Decimal


@dataclass
class Document:
    placed_at: datetime
    customer: str | None
    lines: list[Line]
    total: Decimal


def read_table(topic):
    events = builder.stream(topic, key_serde=TOPICS[topic], value_serde=TOPICS[topic])
    rows = events.map(
        lambda key, event: (debezium.unwrap_key(key)["id"], debezium.unwrap(event)),
        key_serde=serdes.Long(),
        value_serde=avro,
    )
    return rows.to_table(store=topic)


def add_lines(document, lines):
    document.lines = sorted(lines or [], key=lambda line: line.id)
    document.total = sum((line.price for line in document.lines), Decimal(0))
    return document


builder = StreamsBuilder()
lines_by_order = (
    read_table("shop.order_lines")
    .group_by(
        lambda _, row: (row["order_id"], Line(row["id"], row["product"], row["price"])),
        key_serde=serdes.Long(),
        value_serde=serdes.Json(Line),
    )
    .aggregate(
        list,
        lambda _, line, lines: [*lines, line],
        lambda _, line, lines: [other for other in lines if other != line],
        store="lines-by-order",
        value_serde=serdes.Json(list[Line]),
    )
)
(
    read_table("shop.orders")
    .left_join(
        read_table("shop.customers"),
        lambda order, who: Document(order["placed_at"], who and who["name"], [], Decimal(0)),
        foreign_key=lambda order: order["customer_id"],
        value_serde=serdes.Json(Document),
    )
    .left_join(lines_by_order, add_lines, value_serde=serdes.Json(Document))
    .to_sql(DATABASE_URL, "order_documents", key_columns=["id"])
)
topology = builder.build()


def run_in_driver(samples):
    with TopologyTestDriver(topology, partitions=2) as driver:
        for topic, key, event in samples:
            driver.input(topic).pipe(key, event)


async def produce_samples(servers, samples):
    await create_topics(servers, dict.fromkeys(TOPICS, 2))
    for topic, serde in TOPICS.items():
        async with Producer(servers, key_serde=serde, value_serde=serde) as producer:
            for _, key, event in (sample for sample in samples if sample[0] == topic):
                await producer.send(topic, key, event)


if __name__ == "__main__":
    from debezium_samples import SAMPLES

    parser = argparse.ArgumentParser()
    parser.add_argument("--bootstrap-servers")
    parser.add_argument("--state-dir")
    args = parser.parse_args()
    engine = sqlalchemy.create_engine(DATABASE_URL, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(CREATE_TABLE)
    if args.bootstrap_servers:
        asyncio.run(produce_samples(args.bootstrap_servers, SAMPLES))
        KafkaStreams(topology, application_id="order-documents", stop_at="end", **vars(args)).run()
    else:
        run_in_driver(SAMPLES)
    with engine.connect() as connection:
        for row in connection.exec_driver_sql("SELECT * FROM order_documents ORDER BY id"):
            print(*row, sep=" | ")

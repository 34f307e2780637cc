"""Avro in a running app: upgrades, and a registry that stops answering."""

import asyncio
import time
from datetime import timedelta

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from pystreams import KafkaStreams, StreamsBuilder, serdes
from pystreams.errors import StoreNotReadyError, UpgradeError
from tests.serdes.samples import record

KEY = record("Key", id="int")
TOTAL = record("Total", sum="int")


@pytest.fixture
def send(kafka, unique):
    """Writes to the app's input topic, which has two partitions."""
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(unique, 2)])[unique].result(30)
    producer = Producer({"bootstrap.servers": kafka, "partitioner": "murmur2"})

    def send(key, value):
        producer.produce(unique, key=key, value=value)
        assert producer.flush(30) == 0

    return send


@pytest.fixture
def make_summing_app(kafka, unique, tmp_path_factory):
    def app(registry, key, total, **settings):
        builder = StreamsBuilder()
        (
            builder.stream(unique, key_serde=serdes.Avro(key, registry=registry))
            .repartition()
            .group_by_key()
            .aggregate(
                lambda: {"sum": 0},
                lambda key, value, total: total | {"sum": total["sum"] + value},
                store="totals",
                value_serde=serdes.Avro(total, registry=registry),
            )
        )
        return KafkaStreams(
            builder.build(),
            application_id=f"{unique}-app",
            bootstrap_servers=kafka,
            state_dir=tmp_path_factory.mktemp("state"),
            **settings,
        )

    return app


def sort_by_id(rows):
    return sorted(rows, key=lambda row: row[0]["id"])


def get_sorted_values(rows):
    return sorted(value for _, value in rows)


async def wait_until_stored(app, expected, store="totals", summarize=sort_by_id):
    deadline, found = time.monotonic() + 60, None
    while found != expected:
        assert time.monotonic() < deadline, found
        await asyncio.sleep(0.05)
        try:
            found = summarize(app.store(store).all())
        except StoreNotReadyError:
            continue


async def test_state_goes_on_after_its_key_and_value_schemas_evolve(
    apicurio, unique, send, make_summing_app
):
    registry = serdes.RegistryClient(apicurio, timeout=timedelta(seconds=30))
    key_v2 = record("Key", id="long", shelf=(["null", "int"], None))
    total_v2 = record("Total", sum="long", unit=("string", "kg"))

    def send_ones(schema):
        for id in range(8):
            send(
                serdes.Avro(schema, registry=registry).serialize({"id": id}, unique, is_key=True),
                b"1",
            )

    send_ones(KEY)
    async with make_summing_app(registry, KEY, TOTAL) as app:
        await wait_until_stored(app, [({"id": id}, {"sum": 1}) for id in range(8)])
    send_ones(key_v2)
    async with make_summing_app(registry, key_v2, total_v2) as app:
        rows = [({"id": id, "shelf": None}, {"sum": 2, "unit": "kg"}) for id in range(8)]
        await wait_until_stored(app, rows)
    with pytest.raises(UpgradeError, match="region"):
        async with make_summing_app(
            registry, record("Key", id="long", region=("string", "eu")), total_v2
        ):
            pytest.fail("it started, although no stored key can match")
    ours = [each for each in registry.subjects() if unique in each and each != f"{unique}-key"]
    assert ours and all(each.startswith(f"{unique}-app-") for each in ours)


async def test_a_registry_slower_than_the_session_costs_no_membership(
    kafka, mock, unique, send, make_summing_app
):
    admin, group = AdminClient({"bootstrap.servers": kafka}), f"{unique}-app"

    def list_member_ids():
        found = admin.describe_consumer_groups([group])[group].result(30)
        return [each.member_id for each in found.members]

    key = serdes.Avro(KEY, registry=mock.registry).serialize({"id": 1}, unique, is_key=True)
    session = timedelta(seconds=3)
    registry = serdes.RegistryClient(mock.url, timeout=session + timedelta(seconds=1))
    async with make_summing_app(
        registry, KEY, TOTAL, session_timeout=session, on_error="skip"
    ) as app:
        before, mock.script = list_member_ids(), ["hang"]
        for _ in range(3):
            send(key, b"1")
        await wait_until_stored(app, [({"id": 1}, {"sum": 3})])
        assert mock.script == []
        assert list_member_ids() == before != []


@pytest.mark.parametrize("is_foreign_key", [False, True])
async def test_children_before_any_parent(kafka, unique, send, tmp_path, is_foreign_key):
    parent_topic, registry = f"{unique}-parents", serdes.InMemoryRegistry()
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(parent_topic, 2)])[parent_topic].result(30)
    builder, key_serde = StreamsBuilder(), serdes.Avro(registry=registry)
    parents = builder.table(parent_topic, key_serde=key_serde)
    if is_foreign_key:
        children = builder.table(unique)
        children.join(parents, max, foreign_key=lambda id: {"id": id}, store="joined")
    else:
        stream = builder.stream(unique)
        by_id = stream.group_by(lambda key, id: {"id": id}, key_serde=key_serde).reduce(max)
        by_id.join(parents, max, store="joined")
    send(b"first", b"0")
    async with KafkaStreams(
        builder.build(), application_id=f"{unique}-app", bootstrap_servers=kafka, state_dir=tmp_path
    ) as app:
        for id in range(1, 8):
            send(str(id).encode(), str(id).encode())
        await asyncio.sleep(1)  # for the children to be read while no schema is registered
        producer = Producer({"bootstrap.servers": kafka, "partitioner": "murmur2"})
        for id in range(8):
            key = serdes.Avro(KEY, registry=registry).serialize(
                {"id": id}, parent_topic, is_key=True
            )
            producer.produce(parent_topic, key=key, value=str(id + 100).encode())
        assert producer.flush(30) == 0
        await wait_until_stored(app, list(range(100, 108)), "joined", get_sorted_values)

import asyncio
import time
from datetime import timedelta

import pytest

from pystreams import Consumer, Producer, serdes
from pystreams.errors import (
    MissingTopicError,
    RecordTooLargeError,
    SerializationError,
    StreamsError,
    UnavailableError,
)
from pystreams.partitioning import crc32, murmur2
from tests.servers.proxy import KafkaProxy


async def read_all(kafka, topic, **settings):
    async with Consumer(kafka, topic, until_end=True, **settings) as consumer:
        return [record async for record in consumer]


@pytest.mark.parametrize("compression", [None, "zstd"])
async def test_every_part_of_a_record_arrives(kafka, topic, compression):
    headers = [("trace", b"1"), ("empty", None)]
    async with Producer(kafka, compression=compression) as producer:
        await producer.send(topic, "a", {"n": 1}, timestamp=5, headers=headers, partition=2)
        await producer.send(topic, None, None, partition=2)
    first, second = await read_all(kafka, topic)
    assert (first.key, first.value, first.timestamp, first.headers) == ("a", {"n": 1}, 5, headers)
    assert (first.topic, first.partition, first.offset) == (topic, 2, 0)
    assert (second.key, second.value) == (None, None)
    assert abs(second.timestamp / 1000 - time.time()) < 60


@pytest.mark.parametrize(("partitioner", "place"), [(None, murmur2), ("crc32", crc32)])
async def test_keys_are_placed_by_the_partitioner(kafka, topic, partitioner, place):
    async with Producer(kafka, partitioner=partitioner) as producer:
        for n in range(30):
            await producer.send(topic, f"k{n}", n)
    found = {record.key: record.partition for record in await read_all(kafka, topic)}
    assert found == {f"k{n}": place(f"k{n}".encode(), 3) for n in range(30)}


async def test_a_flood_arrives_whole_and_in_order(kafka, topic):
    async def flood(partition):
        for n in range(20_000):
            await producer.send(topic, None, [n, "x" * 200], partition=partition)

    async with Producer(kafka) as producer:
        await asyncio.gather(*map(flood, range(3)))
    records = await read_all(kafka, topic)
    for partition in range(3):
        assert [r.value[0] for r in records if r.partition == partition] == list(range(20_000))


async def test_a_refused_record_raises_at_once_and_harms_no_other(kafka, topic, monkeypatch):
    monkeypatch.setattr("pystreams.transport.kafka.retries.TOPIC_PROPAGATION_SECONDS", 0.2)
    async with Producer(kafka, value_serde=serdes.String()) as producer:
        for error, call in [
            (SerializationError, producer.send(topic, "k", 1)),
            (RecordTooLargeError, producer.send(topic, "k", "x" * 2_000_000)),
            (MissingTopicError, producer.send(f"{topic}-absent", "k", "v")),
            (ValueError, producer.send(topic, "k", "v", partition=3)),
            (ValueError, producer.send(topic, "k", "v", timestamp=1.5)),
            (TypeError, producer.send(topic, "k", "v", headers=[("name", "text")])),
        ]:
            with pytest.raises(error):
                await call
        await producer.send(topic, "k", "v")
    assert [r.value for r in await read_all(kafka, topic, value_serde=serdes.String())] == ["v"]
    with pytest.raises(StreamsError, match="closed"):
        await producer.send(topic, "k", "v")


async def test_an_outage_holds_the_sender_back_then_fails_every_call(kafka, topic):
    accepted = 0
    with pytest.raises(UnavailableError), KafkaProxy(kafka) as proxy:
        async with Producer(proxy.address, outage_timeout=timedelta(seconds=1)) as producer:
            await producer.send(topic, "k", "v")
            await producer.flush()
            proxy.__exit__(None, None, None)
            with pytest.raises(UnavailableError):
                while accepted < 1000:
                    await producer.send(topic, "k", "x" * 100_000)
                    accepted += 1
            failed = producer.flush()
    assert accepted < 100
    with pytest.raises(UnavailableError):
        await failed

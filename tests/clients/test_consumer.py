import asyncio

import pytest

from pystreams import Consumer, Producer, serdes
from pystreams.errors import MissingTopicError, SerializationError
from pystreams.record import TopicPartition
from tests.transport.helpers import App


async def write(kafka, topic, values, partition=0, **settings):
    async with Producer(kafka, **settings) as producer:
        for value in values:
            await producer.send(topic, None, value, partition=partition)


async def values_of(consumer):
    async with consumer:
        return [record.value async for record in consumer]


async def test_until_end_ignores_what_comes_later(kafka, topic):
    assert await values_of(Consumer(kafka, topic, until_end=True)) == []
    await write(kafka, topic, [1, 2])
    async with Consumer(kafka, [topic], until_end=True) as consumer:
        await write(kafka, topic, [3])
        assert [record.value async for record in consumer] == [1, 2]


async def test_latest_starts_on_entry_and_waiting_can_be_cancelled(kafka, topic):
    await write(kafka, topic, [1])
    async with Consumer(kafka, topic, start="latest") as consumer:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(consumer), 0.1)
        await write(kafka, topic, [2])
        assert (await anext(consumer)).value == 2


async def test_only_committed_records_are_read(kafka, admin, topic):
    app = App(admin, topic, TopicPartition(topic, 0))
    app.send(b"1")
    app.reset()
    app.send(b"2")
    app.commit()
    app.reset()  # returns once the markers are written
    app.send(b"3")
    assert await values_of(Consumer(kafka, topic, until_end=True)) == [2]


async def test_a_bad_record_is_named_and_can_be_passed(kafka, topic):
    await write(kafka, topic, [b"{", b"1"], value_serde=serdes.Bytes())
    async with Consumer(kafka, topic) as consumer:
        with pytest.raises(SerializationError, match=f"offset 0 of topic '{topic}' partition 0"):
            await anext(consumer)
        assert (await anext(consumer)).value == 1


async def test_a_missing_topic_is_named(kafka, unique):
    with pytest.raises(MissingTopicError, match=unique):
        await values_of(Consumer(kafka, unique))


async def test_a_group_resumes_and_never_passes_a_record_that_raised(kafka, topic):
    await write(kafka, topic, range(5))
    async with Consumer(kafka, topic, group=topic) as consumer:
        assert [(await anext(consumer)).value for _ in range(2)] == [0, 1]
    with pytest.raises(ZeroDivisionError):
        async with Consumer(kafka, topic, group=topic) as consumer:
            async for record in consumer:
                if record.value == 2:
                    await consumer.commit()
                1 / (record.value - 3)
    assert await values_of(Consumer(kafka, topic, group=topic, until_end=True)) == [3, 4]


async def test_a_group_shares_its_partitions(kafka, topic):
    both_joined, seen = asyncio.Barrier(3), asyncio.Queue()

    async def member(name):
        async with Consumer(kafka, topic, group=topic) as consumer:
            arrival = asyncio.create_task(both_joined.wait())
            async for record in consumer:
                await arrival
                seen.put_nowait((record.value, name))

    members = [asyncio.create_task(member(name)) for name in "ab"]
    await both_joined.wait()
    for partition in range(3):
        await write(kafka, topic, [partition], partition)
    readers = dict([await seen.get() for _ in range(3)])
    for task in members:
        task.cancel()
    await asyncio.wait(members)
    assert (sorted(readers), set(readers.values())) == ([0, 1, 2], {"a", "b"})

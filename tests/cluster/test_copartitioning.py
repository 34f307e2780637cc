import pytest

from pystreams.errors import CoPartitioningError, UpgradeError
from tests.cluster.topologies import copy, count, enrich

ROWS = [(f"key{number}", number) for number in range(500)]
CRC32 = "consistent_random"  # confluent-kafka's default


@pytest.mark.parametrize("when", ["before the start", "while it runs"])
def test_a_crc32_topic_joined_to_a_murmur2_one_is_refused(fixture, when):
    fixture.create(fixture.other, partitions=4)
    app = fixture.start(enrich).await_state() if when == "while it runs" else None
    fixture.client.send(fixture.other, ROWS)
    fixture.send(ROWS, partitioner=CRC32)
    message = (app or fixture.start(enrich)).await_failure(CoPartitioningError)
    assert fixture.source in message and fixture.other in message
    assert "crc32" in message.lower() and "murmur2" in message
    assert fixture.read_output() == []


def test_two_crc32_topics_join(fixture):
    fixture.create(fixture.other, partitions=4)
    fixture.client.send(fixture.other, [(*row, 1) for row in ROWS], partitioner=CRC32)
    fixture.send(ROWS, partitioner=CRC32)
    fixture.await_processed(fixture.start(enrich))
    assert dict(fixture.read_output()) == {key: [value, value] for key, value in ROWS}


def test_partitions_added_to_one_side_of_a_join_are_caught(fixture):
    fixture.create(fixture.other)
    app = fixture.start(enrich).await_state()
    fixture.client.add_partitions(fixture.source, 3)
    assert fixture.source in app.await_failure(CoPartitioningError)


def test_partitions_added_under_a_store_are_caught(fixture):
    fixture.create()
    app = fixture.start(count).await_state()
    fixture.client.add_partitions(fixture.source, 3)
    assert "partition count changed" in app.await_failure(UpgradeError)


def test_a_stateless_app_reads_added_partitions(fixture):
    fixture.create()
    app = fixture.start(copy).await_state()
    fixture.client.add_partitions(fixture.source, 3)
    producer = fixture.client.create_producer()
    producer.produce(fixture.source, b"1", "new", partition=2)
    producer.flush()
    assert fixture.await_output(1, app) == [("new", 1)]

"""Against librdkafka, a client that shares no code with ours."""

from contextlib import closing

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient

from pystreams.errors import ConfigError
from pystreams.transport.protocol import MemberAssignment
from tests.helpers import wait_until
from tests.transport.helpers import App, join_group, read_records

CODECS = [None, "gzip", "snappy", "lz4", "zstd"]
RECORDS = [(1000 + n, b"%d" % n, b"text " * 200, [("n", b"%d" % n)]) for n in range(1000)]


def consumer(kafka, group):
    settings = {"bootstrap.servers": kafka, "group.id": group, "fetch.wait.max.ms": 10}
    strict = {"isolation.level": "read_committed", "check.crcs": True}
    return closing(confluent_kafka.Consumer(settings | strict))


@pytest.mark.parametrize("codec", CODECS)
def test_another_client_reads_what_we_commit(connect_to, kafka, unique, partition, codec):
    app = App(connect_to(kafka, compression=codec), unique, partition)
    app.send(b"aborted")
    app.reset()
    accumulator = app.transport.create_accumulator()
    accumulator.add([(partition, *record) for record in RECORDS])
    stored = sum(len(batch.data) for batch in accumulator.close_batches()[partition])
    assert (stored < 200_000) == bool(codec)
    app.transport.run(app.producer.send(accumulator))
    app.commit()

    with consumer(kafka, f"{unique}-reader") as reader:
        reader.assign([confluent_kafka.TopicPartition(*partition, 0)])
        messages = reader.consume(len(RECORDS), 30)
    assert [(m.timestamp()[1], m.key(), m.value(), m.headers()) for m in messages] == RECORDS


@pytest.mark.parametrize("codec", CODECS)
def test_we_read_what_another_client_writes(kafka, transport, partition, codec):
    settings = {"bootstrap.servers": kafka, "compression.type": codec or "none"}
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    for timestamp, key, value, headers in RECORDS:
        producer.produce(partition.topic, value, key, 0, timestamp=timestamp, headers=headers)
    assert producer.flush(30) == 0
    found = read_records(transport, partition, 3)
    assert [(r.timestamp, r.key, r.value, r.headers) for r in found] == RECORDS[3:]


def test_kafkas_tools_see_our_assignment(kafka, transport, unique, partition):
    def assign(members):
        return {member: MemberAssignment([partition], b"ours") for member in members}

    transport.run(transport.create_membership(unique).join([unique], b"", assign))
    admin = AdminClient({"bootstrap.servers": kafka})
    (member,) = admin.describe_consumer_groups([unique])[unique].result(30).members
    assert [(p.topic, p.partition) for p in member.assignment.topic_partitions] == [partition]


def test_a_group_in_use_by_plain_consumers_is_refused(kafka, transport, unique, partition):
    with consumer(kafka, unique) as untrusted:
        untrusted.subscribe([partition.topic])
        wait_until(lambda: untrusted.poll(0.01) or untrusted.assignment())
        with pytest.raises(ConfigError, match="application_id"):
            join_group(transport, unique)

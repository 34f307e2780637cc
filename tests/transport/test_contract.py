"""What the runtime relies on, from every transport."""

import os
import random
import threading

import pytest

from pystreams.errors import MissingTopicError, OffsetError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.memory import MemoryCluster, MemoryTransport
from pystreams.transport.protocol import (
    CommitFailedError,
    MemberAssignment,
    NewTopic,
    OffsetAndMetadata,
)
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster
from tests.transport.helpers import (
    App,
    append_records,
    assign_own_data,
    build_accumulator,
    build_values,
    create_topic,
    get_offset,
    limit_versions,
    poll_values,
    read_records,
    read_values,
)

with_both_guarantees = pytest.mark.parametrize("transactional", [True, False])


OLD_KAFKA_VERSION = os.environ.get("PYSTREAMS_TEST_OLD_KAFKA", "3.9.1")
REDPANDA_MAX_VERSIONS = {
    apis.PRODUCE.key: 7,
    apis.LIST_OFFSETS.key: 4,
    apis.ADD_OFFSETS_TO_TXN.key: 1,
}


@pytest.fixture(scope="module")
def old_kafka(java, tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("kafka"), version=OLD_KAFKA_VERSION) as cluster:
        assert f"Kafka version: {OLD_KAFKA_VERSION}" in cluster.log()
        yield cluster.bootstrap_servers


@pytest.fixture
def redpanda_versions(proxy):
    limit_versions(proxy, REDPANDA_MAX_VERSIONS)
    return proxy.address


@pytest.fixture(params=["kafka", "old_kafka", "redpanda_versions", "memory"])
def connect(request, connect_to):
    """Creates clients of one cluster."""
    if request.param != "memory":
        servers = request.getfixturevalue(request.param)
        return lambda: connect_to(servers)
    cluster = MemoryCluster()
    return lambda: MemoryTransport(cluster)


@pytest.fixture
def transport(connect):
    return connect()


@pytest.fixture
def app(transport, unique, partition):
    return App(transport, unique, partition)


def test_a_job_returns_its_result_or_its_error(transport):
    async def double(number):
        return number * 2

    assert transport.run(double(2)) == 4
    job = transport.start(double(None))
    wait_until(job.done)
    with pytest.raises(TypeError):
        job.result()


def test_wake_ends_a_wait_and_close_can_be_repeated(transport):
    transport.wake()
    waiter = threading.Thread(target=transport.wait, args=[600], daemon=True)
    waiter.start()
    waiter.join(30)
    assert not waiter.is_alive()
    transport.close()
    transport.close()


def test_clients_of_one_cluster_agree_on_its_id(connect):
    one, two = connect(), connect()
    assert one.run(one.get_cluster_id()) == two.run(two.get_cluster_id()) != ""


def test_topics_are_created_described_and_deleted(transport, unique):
    assert transport.run(transport.describe_topics([unique])) == {}
    create_topic(transport, unique, 3, {"cleanup.policy": "compact"})
    transport.run(transport.create_topics([NewTopic(unique, 5, {})]))

    (first,) = transport.run(transport.describe_topics([unique, f"{unique}-absent"])).values()
    assert first.partitions == 3
    assert transport.run(transport.describe_topics())[unique] == first
    assert transport.run(transport.describe_topics([])) == {}
    assert (
        transport.run(transport.describe_topic_configs([unique]))[unique]["cleanup.policy"]
        == "compact"
    )

    transport.run(transport.delete_topics([unique, f"{unique}-absent"]))
    assert transport.run(transport.describe_topics([unique])) == {}
    create_topic(transport, unique, 3)
    assert transport.run(transport.describe_topics([unique]))[unique].id != first.id


def test_altering_a_topic_config_keeps_the_others(transport, unique):
    create_topic(transport, unique, 1, {"cleanup.policy": "compact,delete", "retention.ms": "9000"})
    transport.run(transport.alter_topic_configs({unique: {"cleanup.policy": "compact"}}))
    config = transport.run(transport.describe_topic_configs([unique]))[unique]
    assert (config["cleanup.policy"], config["retention.ms"]) == ("compact", "9000")


def test_random_records_come_back_unchanged_and_in_order(transport, unique):
    partitions = create_topic(transport, unique, 3)
    rng = random.Random(1)

    def maybe_bytes():
        return rng.choice([None, b"", rng.randbytes(rng.randrange(2000))])

    def record():
        headers = [(rng.choice(["", "a", "é"]), maybe_bytes()) for _ in range(rng.randrange(3))]
        return rng.choice(partitions), rng.randrange(10**12), maybe_bytes(), maybe_bytes(), headers

    records = [record() for _ in range(3000)]
    first, second = transport.create_accumulator(), transport.create_accumulator()
    assert first.size == 0
    first.add(records[:1])
    assert first.size > 0
    first.add(records[1:2000])
    second.add(records[2000:])
    ends = transport.run(transport.run(transport.create_producer(None)).send(first, second))

    for partition in partitions:
        expected = [item[1:] for item in records if item[0] == partition]
        found = read_records(transport, partition)
        assert [(r.timestamp, r.key, r.value, r.headers) for r in found] == expected
        assert [r.offset for r in found] == list(range(ends[partition]))


def test_reading_starts_at_the_offset_even_inside_a_batch(transport, partition):
    append_records(transport, partition, build_values(10))
    assert read_values(transport, partition, 7) == [b"7", b"8", b"9"]
    assert poll_values(transport.open_reader(partition, 7), 3) == [b"7", b"8", b"9"]


def test_reading_at_the_end_returns_an_empty_fetch(transport, partition):
    append_records(transport, partition, [b"a"])
    fetched = transport.run(transport.fetch_records(partition, 1))
    assert (list(fetched.records), fetched.next_offset) == ([], 1)


@pytest.mark.parametrize("offset", [2, 11])
def test_an_offset_outside_the_log_is_an_error(transport, partition, offset):
    append_records(transport, partition, build_values(10))
    transport.run(transport.delete_records({partition: 3}))
    assert (get_offset(transport, partition, "start"), get_offset(transport, partition, "end")) == (
        3,
        10,
    )
    with pytest.raises(OffsetError):
        transport.run(transport.fetch_records(partition, offset))
    with pytest.raises(OffsetError):
        wait_until(transport.open_reader(partition, offset).poll)


def test_a_reader_is_caught_up_only_with_nothing_left(transport, partition):
    reader = transport.open_reader(partition, 0)
    wait_until(lambda: reader.is_caught_up)
    assert reader.poll() is None
    append_records(transport, partition, [b"a"])
    wait_until(lambda: not reader.is_caught_up)
    assert poll_values(reader, 1) == [b"a"]
    wait_until(lambda: reader.is_caught_up)


def test_two_readers_of_one_partition_are_independent(transport, partition):
    append_records(transport, partition, [b"a", b"b"])
    early, late = transport.open_reader(partition, 0), transport.open_reader(partition, 1)
    assert (poll_values(early, 2), poll_values(late, 1)) == ([b"a", b"b"], [b"b"])
    early.close()
    append_records(transport, partition, [b"c"])
    assert poll_values(late, 1) == [b"c"]


def test_an_open_transaction_hides_its_records(app, transport, partition):
    assert app.send(b"a") == {partition: 1}
    assert get_offset(transport, partition, "stable") == 0
    assert transport.run(transport.fetch_records(partition, 0)).next_offset == 0
    reader = transport.open_reader(partition, 0)
    wait_until(lambda: reader.is_caught_up)
    app.commit()
    assert poll_values(reader, 1) == [b"a"]


def test_the_position_passes_aborted_records_and_markers(app, transport, partition):
    app.send(b"kept")
    app.commit()
    app.send(b"aborted")
    app.reset()
    app.send(b"kept too")
    app.commit()
    app.send(b"aborted too")
    app.reset()
    assert read_values(transport, partition) == [b"kept", b"kept too"]

    reader, end = transport.open_reader(partition, 0), get_offset(transport, partition, "end")
    wait_until(lambda: (fetched := reader.poll()) and fetched.next_offset == end)
    wait_until(lambda: reader.is_caught_up)


@with_both_guarantees
def test_offsets_are_committed_with_their_metadata(transport, unique, transactional):
    first, second = create_topic(transport, unique, 2)
    app = App(transport, unique, first, transactional)
    assert app.get_committed_offset() is None
    transport.run(app.producer.commit({first: OffsetAndMetadata(7, "é")}, app.generation))
    found = transport.run(transport.fetch_committed_offsets(unique, [first, second], stable=True))
    assert found == {first: OffsetAndMetadata(7, "é")}


def test_a_new_producer_fences_the_old_one_and_aborts_its_transaction(app, connect, partition):
    app.send(b"zombie")
    other = connect()
    other.run(other.create_producer(app.group))
    with pytest.raises(CommitFailedError):
        app.commit()
    assert (read_values(other, partition), app.get_committed_offset()) == ([], None)

    app.reset()
    app.send(b"again")
    app.commit()
    assert read_values(other, partition) == [b"again"]


@with_both_guarantees
@pytest.mark.parametrize("with_offsets", [True, False])
def test_an_evicted_member_cannot_commit(connect, unique, partition, transactional, with_offsets):
    zombie = App(connect(), unique, partition, transactional)
    zombie.send(b"zombie")
    other = connect()
    successor = other.create_membership(unique)
    other.run(successor.remove_member(zombie.generation.member_id))
    generation = other.run(successor.join([], b"", assign_own_data))

    offsets = {partition: OffsetAndMetadata(1, "")} if with_offsets else {}
    with pytest.raises(CommitFailedError):
        zombie.transport.run(zombie.producer.commit(offsets, zombie.generation))
    zombie.reset()
    wait_until(lambda: zombie.membership.must_rejoin)
    assert other.run(other.list_group_members(unique)) == [generation.member_id]
    assert zombie.get_committed_offset() is None
    assert read_values(other, partition) == ([] if transactional else [b"zombie"])


@with_both_guarantees
def test_an_earlier_generation_cannot_commit(transport, unique, partition, transactional):
    app = App(transport, unique, partition, transactional)
    newer = transport.run(app.membership.join([], b"changed", assign_own_data))
    assert newer.number > app.generation.number
    with pytest.raises(CommitFailedError):
        app.commit()
    app.reset()
    app.generation = newer
    app.commit(5)
    assert app.get_committed_offset() == 5


@with_both_guarantees
def test_nothing_commits_after_a_failed_send(
    transport, unique, partition, transactional, no_propagation_wait
):
    app = App(transport, unique, partition, transactional)
    accumulator = build_accumulator(transport, TopicPartition(f"{unique}-absent", 0), [b"lost"])
    with pytest.raises(MissingTopicError, match=f"{unique}-absent"):
        transport.run(app.producer.send(accumulator))
    with pytest.raises(CommitFailedError):
        app.commit()
    assert app.get_committed_offset() is None

    app.reset()
    app.send(b"kept")
    app.commit()
    assert read_values(transport, partition) == [b"kept"]


def test_a_member_gets_the_assignment_that_the_leader_assigns(transport, unique, partition):
    membership = transport.create_membership(unique)
    assert membership.must_rejoin

    def assign(members):
        return {
            member: MemberAssignment([partition], data.upper()) for member, data in members.items()
        }

    generation = transport.run(membership.join([unique], b"mine", assign))
    assert (generation.group, generation.data) == (unique, b"MINE")
    assert not membership.must_rejoin
    assert transport.run(transport.list_group_members(unique)) == [generation.member_id]
    transport.run(membership.leave())
    assert transport.run(transport.list_group_members(unique)) == []


def test_deleting_a_group_forgets_its_offsets(app, transport, unique):
    app.commit()
    assert app.get_committed_offset() == 1
    transport.run(app.membership.leave())
    transport.run(transport.delete_group(unique))
    assert app.get_committed_offset() is None
    transport.run(transport.delete_group(f"{unique}-absent"))
    assert transport.run(transport.list_group_members(f"{unique}-absent")) == []


def test_a_committed_position_is_not_reported_as_truncated(app, transport, partition):
    append_records(transport, partition, build_values(3))
    reader = transport.open_reader(partition, 0)
    poll_values(reader, 3)
    wait_until(lambda: reader.is_caught_up)
    assert (reader.last_stable_offset, reader.high_watermark) == (3, 3)
    positions = {partition: OffsetAndMetadata(2, "", reader.get_leader_epoch(2))}
    transport.run(app.producer.commit(positions, app.generation))
    job = transport.fetch_committed_offsets(app.group, [partition], stable=True)
    assert transport.run(job) == positions
    assert transport.run(transport.find_truncations(positions)) == {}

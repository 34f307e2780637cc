"""Partition readers: memory use, latency and failures."""

import time

import pytest

from pystreams.errors import MissingTopicError, OffsetError, StreamsError, UnavailableError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis, broker_fetcher, fetch, partition_reader
from tests.helpers import wait_until
from tests.transport.helpers import (
    append_records,
    build_values,
    create_topic,
    map_partitions,
    poll_values,
    read_records,
    rewrite_response,
)


@pytest.fixture
def unlimited_long_polls(monkeypatch):
    """Any test that waited for a poll to end would time out."""
    monkeypatch.setattr(broker_fetcher, "LONG_POLL_SECONDS", 600)
    monkeypatch.setattr(broker_fetcher, "SHORT_POLL_PERIOD_SECONDS", 0.1)


def wait_for_idle_fetcher(proxy):
    """Wait until no new fetch has been sent for a while."""

    def is_idle():
        before = proxy.requests[apis.FETCH.key]
        time.sleep(0.3)
        return proxy.requests[apis.FETCH.key] == before > 0

    wait_until(is_idle)


def test_nothing_waits_behind_a_long_poll(unlimited_long_polls, proxy, proxied, unique):
    idle, busy = create_topic(proxied, unique, 2)
    proxied.open_reader(idle, 0)
    wait_for_idle_fetcher(proxy)
    append_records(proxied, busy, [b"a"])
    assert poll_values(proxied.open_reader(busy, 0), 1) == [b"a"]


def test_a_full_reader_resumes_once_drained(
    unlimited_long_polls, monkeypatch, proxy, proxied, unique
):
    monkeypatch.setattr(partition_reader, "PARTITION_PREFETCH_BYTES", 100_000)
    idle, busy = create_topic(proxied, unique, 2)
    values = build_values(300, 10_000)
    append_records(proxied, busy, values)
    proxied.open_reader(idle, 0)
    full = proxied.open_reader(busy, 0)
    wait_for_idle_fetcher(proxy)
    assert 0 < full.buffered_bytes < 1 << 20
    assert not full.is_caught_up
    assert poll_values(full, 300) == values


def test_polls_back_off_while_a_reader_stays_full(monkeypatch, proxy, proxied, unique):
    monkeypatch.setattr(partition_reader, "PARTITION_PREFETCH_BYTES", 100_000)
    monkeypatch.setattr(broker_fetcher, "MAX_BACKLOG_POLL_SECONDS", 600)
    monkeypatch.setattr(broker_fetcher, "LONG_POLL_SECONDS", 600)
    monkeypatch.setattr(broker_fetcher, "SHORT_POLL_PERIOD_SECONDS", 0.5)
    idle, busy = create_topic(proxied, unique, 2)
    append_records(proxied, busy, build_values(30, 10_000))
    proxied.open_reader(idle, 0)
    full = proxied.open_reader(busy, 0)
    wait_until(lambda: full.buffered_bytes >= 100_000)
    before = proxy.requests[apis.FETCH.key]
    wait_for_idle_fetcher(proxy)
    assert proxy.requests[apis.FETCH.key] - before <= 10


def test_one_fetch_serves_all_readers(unlimited_long_polls, proxy, proxied, unique):
    readers = [proxied.open_reader(partition, 0) for partition in create_topic(proxied, unique, 20)]
    wait_for_idle_fetcher(proxy)
    assert all(item.is_caught_up for item in readers)
    before = proxy.requests[apis.FETCH.key]
    append_records(proxied, TopicPartition(unique, 7), [b"a"])
    assert poll_values(readers[7], 1) == [b"a"]
    wait_for_idle_fetcher(proxy)
    assert proxy.requests[apis.FETCH.key] == before + 1


def test_readers_share_one_budget(
    unlimited_long_polls, monkeypatch, proxy, proxied, transport, unique
):
    monkeypatch.setattr(partition_reader, "TOTAL_PREFETCH_BYTES", 2 << 20)
    partitions = create_topic(transport, unique, 20, {"max.message.bytes": "20000"})
    transport.run(transport.describe_topic_configs([unique]))
    values = build_values(400, 1000)
    accumulator = transport.create_accumulator()
    accumulator.add([(item, 0, None, value, []) for item in partitions for value in values])
    transport.run(transport.run(transport.create_producer(None)).send(accumulator))

    readers = [proxied.open_reader(item, 0) for item in partitions]
    wait_for_idle_fetcher(proxy)
    assert all(item.buffered_bytes for item in readers)
    assert sum(item.buffered_bytes for item in readers) < 2.1 * 2**20
    assert all(poll_values(item, 400) == values for item in readers)


def test_batches_above_every_limit_reach_every_empty_reader(monkeypatch, transport, unique):
    monkeypatch.setattr(partition_reader, "TOTAL_PREFETCH_BYTES", 1 << 20)
    partitions = create_topic(transport, unique, 4, {"max.message.bytes": str(4 << 20)})
    for partition in partitions:
        append_records(transport, partition, [bytes(2 << 20)] * 2)
    readers = [transport.open_reader(item, 0) for item in partitions]
    wait_until(lambda: all(item.buffered_bytes for item in readers))
    assert all(poll_values(item, 2) == [bytes(2 << 20)] * 2 for item in readers)


@pytest.mark.parametrize("code", [-1, 3, 6, 74, 75])
def test_a_reader_continues_after_a_leader_change_or_a_disconnect(
    proxy, proxied, transport, partition, code
):
    append_records(transport, partition, [b"a"])
    rewrite_response(
        proxy, apis.FETCH, lambda r: map_partitions(r, lambda row: row._replace(error=code))
    )
    reader = proxied.open_reader(partition, 0)
    assert poll_values(reader, 1) == [b"a"]
    proxy.cut()
    append_records(transport, partition, [b"b"])
    assert poll_values(reader, 1) == [b"b"]


def test_idle_readers_leave_the_budget_to_a_busy_one(monkeypatch, transport, unique):
    monkeypatch.setattr(partition_reader, "TOTAL_PREFETCH_BYTES", 4 << 20)
    partitions = create_topic(transport, unique, 20)
    append_records(transport, partitions[0], build_values(400, 10_000))
    busy, *_ = [transport.open_reader(item, 0) for item in partitions]
    wait_until(lambda: busy.buffered_bytes >= 2 << 20)
    assert poll_values(busy, 400) == build_values(400, 10_000)


def test_a_reader_that_cannot_fetch_fails_instead_of_idling(connect_to, proxy, partition):
    reader = connect_to(proxy.address, outage_timeout=1).open_reader(partition, 0)
    wait_until(lambda: reader.is_caught_up)
    proxy.refusing = True
    proxy.cut()
    wait_until(lambda: not reader.is_caught_up)
    with pytest.raises(UnavailableError, match=partition.topic):
        wait_until(reader.poll)


def test_a_crash_in_the_background_reaches_the_reader(monkeypatch, transport, partition):
    monkeypatch.setattr(fetch, "_parse_partition", lambda *_: 1 / 0)
    reader = transport.open_reader(partition, 0)
    with pytest.raises(ZeroDivisionError):
        wait_until(reader.poll)
    assert not reader.is_caught_up


def test_a_topic_created_again_is_not_read_from_the_old_position(proxy, proxied, transport, unique):
    (partition,) = create_topic(transport, unique)
    append_records(transport, partition, [b"old"])
    reader = proxied.open_reader(partition, 0)
    poll_values(reader, 1)
    proxy.refusing = True
    proxy.cut()
    transport.run(transport.delete_topics([unique]))
    create_topic(transport, unique)
    append_records(transport, partition, [b"new", b"new"])
    proxy.refusing = False
    with pytest.raises(OffsetError, match="created again"):
        wait_until(reader.poll)


def test_a_missing_partition_fails_only_its_own_reader(
    transport, unique, partition, no_propagation_wait
):
    missing, valid = (
        transport.open_reader(TopicPartition(unique, 1), 0),
        transport.open_reader(partition, 0),
    )
    with pytest.raises(MissingTopicError, match="partition 1 does not exist"):
        wait_until(missing.poll)
    wait_until(lambda: valid.is_caught_up)


def test_a_corrupt_batch_stops_the_reader_and_is_located(proxy, proxied, partition):
    append_records(proxied, partition, [b"sound"])
    append_records(proxied, partition, [b"damaged"])

    def damage(row):
        return row._replace(records=row.records.replace(b"damaged", b"DAMAGED"))

    rewrite_response(proxy, apis.FETCH, lambda response: map_partitions(response, damage), times=2)
    reader = proxied.open_reader(partition, 0)
    assert poll_values(reader, 1) == [b"sound"]
    with pytest.raises(StreamsError, match=f"offset 1 of {partition}: its checksum"):
        wait_until(reader.poll)


def test_the_brokers_timestamps_win_where_the_topic_is_reported(transport, unique):
    (partition,) = create_topic(transport, unique, 1, {"message.timestamp.type": "LogAppendTime"})
    before = time.time_ns() // 10**6
    append_records(transport, partition, build_values(3))
    (timestamp,) = {record.timestamp for record in read_records(transport, partition)}
    assert before <= timestamp <= time.time() * 1000

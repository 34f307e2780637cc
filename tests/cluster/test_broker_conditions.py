"""Conditions on the brokers under which an app must neither lose nor repeat a record."""

import re
from datetime import timedelta

import pytest

from pystreams.errors import OffsetError, UnreadableBatchError
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import (
    ChangelogPosition,
    OffsetMetadata,
    decode_metadata,
    encode_metadata,
)
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.error_codes import ErrorCode
from pystreams.transport.kafka.wire import iter_partitions
from tests.cluster.topologies import copy, count, enrich, inflate, word_count
from tests.helpers import wait_until
from tests.transport.helpers import (
    decode_request,
    elect_leader,
    map_partitions,
    reject_segment_configs,
    rewrite_response,
)


def test_a_stateless_app_repeats_nothing_after_its_offsets_expire(fixture):
    fixture.create(partitions=1)
    fixture.send([("a", 1)])
    app = fixture.start(copy)
    fixture.await_output(1, app)
    app.stop()
    fixture.client.delete_group(fixture.name)
    fixture.send([("b", 2)])
    assert fixture.await_output(2, fixture.start(copy)) == [("a", 1), ("b", 2)]


def test_a_stateless_app_starts_after_its_source_is_created_again(fixture):
    fixture.create(partitions=1)
    fixture.send([("a", 1)])
    app = fixture.start(copy)
    fixture.await_output(1, app)
    app.stop()
    fixture.client.delete(fixture.source)
    fixture.client.create(fixture.source, partitions=1)
    fixture.send([("b", 2)])
    assert fixture.await_output(2, fixture.start(copy)) == [("a", 1), ("b", 2)]


def test_offsets_set_before_the_first_start_apply_only_to_streams(fixture):
    fixture.create(fixture.other, partitions=1)
    fixture.client.send(fixture.other, [("ada", "London")])
    fixture.send([("ada", "skipped"), ("ada", "read")])
    fixture.client.set_offsets(fixture.name, {(fixture.other, 0): 1, (fixture.source, 0): 1})
    assert fixture.await_output(1, fixture.start(enrich)) == [("ada", ["read", "London"])]


def count_pattern(builder, name):
    stream = builder.stream(re.compile(rf"{name}\.in.*"))
    stream.group_by_key().count(store="counts").to_stream().to(f"{name}.out")


def test_topics_of_a_pattern_can_be_deleted_and_created_again(fixture):
    second = f"{fixture.source}2"
    fixture.create(second)
    apps = [fixture.start(count_pattern, instance) for instance in "ab"]
    fixture.client.send(second, [("key", 1)])
    fixture.await_output(1, *apps)
    fixture.client.delete(second)
    fixture.client.create(second, partitions=2)
    fixture.client.send(second, [("key", 1)])
    fixture.await_output(2, *apps)
    fixture.client.delete(second)
    wait_until(
        lambda: sum(fixture.list_partition_counts()) == 2, "the tasks to be recomputed", *apps
    )
    fixture.send([("key", 1)])
    fixture.await_output(3, *apps)
    assert fixture.read_counts() == {"key": 3}


def test_the_last_topic_of_a_pattern_can_be_deleted(fixture):
    fixture.create()
    app = fixture.start(count_pattern)
    fixture.send([("key", 1)])
    fixture.await_output(1, app)
    fixture.client.delete(fixture.source)
    wait_until(lambda: fixture.list_partition_counts() == [0], "the tasks to be closed", app)
    fixture.client.create(fixture.source, partitions=2)
    fixture.send([("key", 1)])
    assert fixture.await_output(2, app) == [("key", 1), ("key", 2)]


def report_truncation(proxy, topic, end_offset):
    """Report an election after which `topic` has other records from `end_offset` on."""
    elect_leader(proxy, TopicPartition(topic, 0), last_epoch=0, end_offset=end_offset)

    def remove_epoch(api):
        def handler(request, forward):
            decoded = decode_request(api, request)
            body = api.request.encode(
                map_partitions(decoded, lambda r: r._replace(leader_epoch=-1))
            )
            return forward(request[: -len(body)] + body)

        return handler

    proxy.overrides |= {api.key: remove_epoch(api) for api in (apis.FETCH, apis.LIST_OFFSETS)}
    proxy.cut()


@pytest.mark.parametrize("has_expired_offsets", [False, True])
def test_truncated_input_stops_the_app_until_offset_reset_is_set(
    fixture, proxy, has_expired_offsets
):
    fixture.create(partitions=1)
    fixture.send([("a", 1), ("b", 2), ("c", 3)])
    app = fixture.start(copy, bootstrap_servers=proxy.address)
    fixture.await_output(3, app)
    report_truncation(proxy, fixture.source, 2)
    assert "truncated below the committed offset 3" in app.await_failure(OffsetError)
    if has_expired_offsets:
        fixture.client.delete_group(fixture.name)
    assert "truncated" in fixture.start(copy, bootstrap_servers=proxy.address).await_failure(
        OffsetError
    )

    app = fixture.start(copy, bootstrap_servers=proxy.address, offset_reset="earliest")
    assert [key for key, _ in fixture.await_output(4, app)[:4]] == ["a", "b", "c", "c"]


def test_a_diverged_changelog_stops_any_worker_until_offset_reset_is_set(fixture, proxy, caplog):
    fixture.create(partitions=1)
    fixture.send([("a", 1)])
    app = fixture.start(count, bootstrap_servers=proxy.address)
    fixture.await_output(1, app)
    fixture.send([("a", 1)])
    fixture.await_output(2, app)
    app.stop()
    fixture.start(count, bootstrap_servers=proxy.address).await_state().stop()
    assert "truncated" not in caplog.text
    (changelog,) = (t for t in fixture.client.list_topics(fixture.name) if t.endswith("-changelog"))
    report_truncation(proxy, changelog, 0)
    for instance in ("a", "without-state"):
        app = fixture.start(count, instance, bootstrap_servers=proxy.address)
        assert "changelog" in app.await_failure(OffsetError)
    fixture.start(
        count, bootstrap_servers=proxy.address, offset_reset="earliest"
    ).await_state().stop()
    assert "rebuilding the local state from the changelog" in caplog.text


def truncate_changelog(memory, record_count):
    (changelog,) = (name for name in memory.cluster.topics if name.endswith("-changelog"))
    log = memory.log(changelog)
    log.end = log.records[record_count].offset
    del log.records[record_count:]


@pytest.mark.parametrize("record_count", [0, 1, 2])
@pytest.mark.parametrize("instance", ["a", "without-state"])
def test_a_truncated_changelog_stops_the_app(memory, instance, record_count):
    assert memory.run(count, [("a", 1)] * 3) == [("a", 1), ("a", 2), ("a", 3)]
    truncate_changelog(memory, record_count)
    with pytest.raises(OffsetError, match=r"changelog.*truncated.*offset_reset"):
        memory.run(count, instance=instance)
    memory.run(count, instance=instance, offset_reset="earliest")
    assert memory.run(count, [("a", 1)], instance="other") == [("a", record_count + 1)]


def test_a_running_task_does_not_commit_onto_a_truncated_changelog(memory):
    memory.run(count, [("a", 1)] * 3)
    app = memory.start(count, "a")
    app.drain()
    truncate_changelog(memory, 1)
    app.create_writer("app.in", None, None)("b", 1, memory.now, [], 0)
    try:
        with pytest.raises(OffsetError, match=r"changelog.*truncated"):
            app.drain()
    finally:
        app.stop()


def test_changelog_positions_never_exceed_the_metadata_limit():
    positions = {f"{index:010}": ChangelogPosition(10**12, 100, 1000) for index in range(500)}
    text = encode_metadata(OffsetMetadata(changelogs=positions))
    assert 3000 < len(text) <= 4096
    assert decode_metadata(text).changelogs.items() <= positions.items()


def test_internal_topics_are_created_where_segment_configs_are_rejected(fixture, proxy):
    reject_segment_configs(proxy, ErrorCode.INVALID_CONFIG)
    fixture.create(partitions=1)
    fixture.send([("line", b"word")])
    assert fixture.await_output(1, fixture.start(word_count, bootstrap_servers=proxy.address)) == [
        ("word", 1)
    ]
    (topic,) = (t for t in fixture.client.list_topics(fixture.name) if t.endswith("-repartition"))
    assert {
        "retention.ms": "-1",
        "retention.bytes": "-1",
    }.items() <= fixture.client.get_topic_config(topic).items()


def test_a_size_retention_is_removed_from_an_existing_repartition_topic(memory):
    memory.run(word_count)
    (topic,) = (t for name, t in memory.cluster.topics.items() if name.endswith("-repartition"))
    topic.config["retention.bytes"] = "1000000"
    memory.run(word_count)
    assert topic.config["retention.bytes"] == "-1"


def test_no_transaction_times_out_while_the_brokers_throttle(fixture, proxy):
    fixture.create(partitions=1)
    app = fixture.start(
        inflate, bootstrap_servers=proxy.address, transaction_timeout=timedelta(seconds=4)
    )
    app.await_state()
    rewrite_response(proxy, apis.PRODUCE, lambda r: r._replace(throttle_ms=6000))
    fixture.send([("key", 400_000)] * 4)  # one request each
    assert len(fixture.await_output(4, app)) == 4
    assert app.sum_counter("commits", "failed") == 0


def test_a_batch_above_max_batch_bytes_is_read_after_the_limit_is_raised(fixture):
    fixture.create(partitions=1)
    producer = fixture.client.create_producer(**{"compression.type": "zstd"})
    producer.produce(fixture.source, b'"%s"' % (b"x" * 200_000), "key")
    assert producer.flush(30) == 0
    app = fixture.start(count, max_batch_bytes=100_000, on_error="skip")
    assert "max_batch_bytes=100000" in app.await_failure(UnreadableBatchError)
    assert fixture.await_output(1, fixture.start(count, max_batch_bytes=300_000)) == [("key", 1)]


def test_a_global_table_is_rebuilt_after_a_truncation(fixture, proxy):
    def join_global_table(builder, name):
        table = builder.global_table(f"{name}.other")
        builder.stream(f"{name}.in").join(table, lambda *pair: [*pair]).to(f"{name}.out")

    fixture.create(fixture.other, partitions=1)
    fixture.client.send(fixture.other, [("a", 1), ("b", 2)])
    fixture.start(join_global_table, bootstrap_servers=proxy.address).await_state().stop()
    report_truncation(proxy, fixture.other, 1)
    fetch, offsets = proxy.overrides[apis.FETCH.key], []

    def record_offsets(request, forward):
        rows = iter_partitions(decode_request(apis.FETCH, request))
        offsets.extend(row.offset for p, row in rows if p == TopicPartition(fixture.other, 0))
        return fetch(request, forward)

    proxy.overrides[apis.FETCH.key] = record_offsets
    fixture.start(join_global_table, bootstrap_servers=proxy.address)
    assert wait_until(lambda: offsets)[0] == 0

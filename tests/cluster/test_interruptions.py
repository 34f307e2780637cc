"""Failures between two records, or while the app is idle."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest

from pystreams import DeadLetter, StreamsBuilder
from pystreams.errors import OffsetError, UnavailableError, UnreadableBatchError
from pystreams.record import TopicPartition
from pystreams.runtime.intervals import DETERMINISTIC_INTERVALS
from pystreams.transport.kafka.producer import KafkaProducer
from pystreams.transport.memory.cluster import Log
from pystreams.transport.protocol import CommitFailedError, FetchedRecords
from tests.cluster.topologies import copy, count, invert
from tests.helpers import wait_until

HOUR = 3_600_000


def write(memory, app, records, topic="app.in"):
    for key, value in records:
        app.create_writer(topic, None, None)(key, value, memory.now, [], 0)


def committed(memory):
    return memory.cluster.group("app").offsets[TopicPartition("app.in", 0)].offset


def test_records_before_a_damaged_batch_are_committed_once(memory, monkeypatch):
    def damaged(records):
        yield from (record for record in records if record.offset < 2)
        raise UnreadableBatchError("it does not decode")

    read, app = Log.read, memory.start(count)
    app.drain()
    write(memory, app, [("key", 1)] * 3)
    with monkeypatch.context() as patch:
        patch.setattr(Log, "read", lambda *given: FetchedRecords(damaged(read(*given).records), 3))
        for _ in range(2):
            with pytest.raises(UnreadableBatchError):
                app.drain()
    app.stop()
    assert committed(memory) == 2
    assert memory.run(count) == [("key", 1), ("key", 2), ("key", 3)]


def test_a_dead_letter_is_committed_with_its_offset_when_the_next_read_fails(memory, monkeypatch):
    def read_or_fail(log, offset, limit):
        if offset == 2 and failures:
            raise failures.pop()
        return read(log, offset, 1)

    read, failures = Log.read, [OffsetError("the records are gone")]
    monkeypatch.setattr(
        "pystreams.runtime.local_runtime.DETERMINISTIC_INTERVALS",
        replace(DETERMINISTIC_INTERVALS, min_commit_interval=0.2),
    )
    monkeypatch.setattr(Log, "read", read_or_fail)
    app = memory.start(invert, on_error=DeadLetter("app.other"))
    write(memory, app, [("a", 1)])
    app.drain()
    write(memory, app, [("b", 1)])
    memory.cluster.append([(TopicPartition("app.in", 0), memory.now, b"c", b"1", [])])
    memory.log("app.in").records[1].value = b"{not json"
    app.drain()
    app.finish()
    assert (committed(memory), failures) == (3, [])
    assert [record.key for record in memory.log("app.other").records] == [b"b"]


def test_a_quiet_store_does_not_go_stale_while_its_task_runs(memory, monkeypatch):
    monkeypatch.setattr(
        "pystreams.runtime.local_runtime.DETERMINISTIC_INTERVALS",
        replace(DETERMINISTIC_INTERVALS, persist=0),
    )
    app = memory.start(count)
    write(memory, app, [("key", 1)])
    for _ in range(72):
        app.drain()
        memory.now += HOUR
    app.stop()
    changelog = memory.log("app-counts-changelog")
    changelog.purge(changelog.end)  # as retention does to a window store's
    changelog.end += 2  # an aborted record and its marker
    assert memory.run(count, [("key", 1)]) == [("key", 1), ("key", 2)]


def test_a_global_table_is_rebuilt_after_a_freeze_that_outlasts_tombstones(memory, monkeypatch):
    def rows(builder, name):
        builder.global_table(f"{name}.other", store="rows")
        copy(builder, name)

    monkeypatch.setattr(
        "pystreams.runtime.local_runtime.DETERMINISTIC_INTERVALS",
        replace(DETERMINISTIC_INTERVALS, max_global_staleness=300),
    )
    memory.cluster.topics["app.other"].config["cleanup.policy"] = "compact"
    app = memory.start(rows)
    write(memory, app, [("kept", 1), ("deleted", 1)], "app.other")
    app.drain()
    write(memory, app, [("deleted", None)], "app.other")
    del memory.log("app.other").records[1:]
    memory.now += 25 * HOUR
    app.drain()
    assert dict(app.store("rows").all()) == {"kept": 1}
    app.stop()


def calling(service, *, in_coroutine):
    async def call(value):
        return service(value) if in_coroutine else value

    def topology(builder, name):
        called = builder.stream(f"{name}.in").map_values_async(call, concurrency=4)
        (called if in_coroutine else called.map_values(service)).to(f"{name}.out")

    return topology


@pytest.mark.parametrize("in_coroutine", [True, False])
@pytest.mark.parametrize("records", [1, 20])
def test_an_outage_at_or_behind_an_async_step_is_waited_out(fixture, in_coroutine, records):
    began = []

    def service(value):
        began.append(time.monotonic())
        if began[-1] - began[0] < 0.5:
            raise UnavailableError("the service is away")
        return value

    fixture.create(partitions=1)
    fixture.send(("key", number) for number in range(records))
    fixture.await_processed(fixture.start(calling(service, in_coroutine=in_coroutine)))
    assert fixture.read_output() == [("key", number) for number in range(records)]


def test_a_stop_does_not_wait_out_an_async_steps_outage(fixture):
    calls = []

    def service(value):
        calls.append(value)
        raise UnavailableError("the service is away")

    fixture.create(partitions=1)
    fixture.send([("key", 1)])
    app = fixture.start(calling(service, in_coroutine=True), shutdown_timeout=timedelta(seconds=1))
    wait_until(lambda: calls, "the first call", app)
    app.app.stop()
    assert "within shutdown_timeout" in app.await_failure(UnavailableError)


def test_commits_shrink_to_what_a_slow_link_can_carry(fixture, monkeypatch):
    send, refused = KafkaProducer.send, []

    async def send_small(writer, *accumulators):
        if (size := sum(accumulator.size for accumulator in accumulators)) > 3 << 20:
            refused.append(size)
            raise CommitFailedError("the transaction timed out")
        return await send(writer, *accumulators)

    def inflate(builder, name):
        sizes = builder.stream(f"{name}.in")
        sizes.map_values(lambda size: time.sleep(0.001) or "x" * size).to(f"{name}.out")

    monkeypatch.setattr(KafkaProducer, "send", send_small)
    fixture.create(partitions=1)
    fixture.send((str(number), 100_000) for number in range(150))
    fixture.await_processed(fixture.start(inflate))
    assert refused
    assert [each.key for each in fixture.client.read(fixture.sink, decode=len)] == [
        *map(str, range(150))
    ]


def test_without_transactions_a_former_member_writes_no_changelog(memory):
    def evicted_midway(builder, name):
        def evict(key, value):
            memory.cluster.group("app").generation += 1

        builder.stream(f"{name}.in").peek(evict).group_by_key().count(store="counts")

    app = memory.start(evicted_midway, processing_guarantee="at_least_once")
    app.drain()
    write(memory, app, [("key", 1)])
    for _ in range(2):
        app._worker.run_once()
    assert app.metrics.get_totals()["commits"]["failed"] == 1
    assert memory.log("app-counts-changelog").records == []
    app.stop()


def test_a_global_table_answers_right_after_a_restart(make_driver):
    builder = StreamsBuilder()
    builder.global_table("rows", store="rows")
    builder.stream("in").to("out")
    driver = make_driver(builder.build())
    driver.input("rows").pipe("key", 1)
    driver.restart()
    assert driver.store("rows").get("key") == 1

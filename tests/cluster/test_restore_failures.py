"""Ways in which restores and rebalances have gone wrong in other stream processors."""

import time
from datetime import timedelta

from pystreams import serdes
from pystreams.errors import OffsetError, UnavailableError
from pystreams.runtime.restoration import changelog_reader
from tests.cluster.thread import await_balanced_assignment
from tests.cluster.topologies import copy, count, enrich
from tests.helpers import DEADLINE, wait_until

ONE = [("key", 1)]
RECORDS = [(f"key{number}", 1) for number in range(300)]
DAY = 86_400_000


def previous_value(builder, name):
    """A value sets a key's row and None deletes it; the output is the number of rows."""
    rows = builder.table(f"{name}.in", store="rows").group_by(lambda key, value: ("rows", value))
    rows.count(store="size").to_stream().to(f"{name}.out")


def stored_rows(memory, instance):
    app = memory.start(previous_value, instance)
    app.drain()
    rows = dict(app.store("rows").all())
    app.stop()
    return rows


def test_a_changelog_whose_last_marker_was_removed_is_restored(memory):
    memory.run(count, ONE)
    changelog = memory.log("app-counts-changelog")
    assert changelog.end > changelog.records[-1].offset + 1
    assert memory.run(count, ONE, "b") == [("key", 2)]


def test_a_changelog_emptied_by_retention_counts_as_restored(memory):
    memory.run(count, ONE)
    changelog = memory.log("app-counts-changelog")
    changelog.purge(changelog.end)
    assert memory.run(count, [("other", 1)], "b") == [("other", 1)]


def test_put_delete_put_in_one_batch_keeps_the_key(memory):
    memory.run(previous_value, [("a", 1), ("b", 1), ("a", None), ("a", 2), ("b", None)])
    assert stored_rows(memory, "b") == {"a": 2}


def test_state_older_than_its_tombstones_is_rebuilt(memory):
    memory.run(previous_value, [("kept", 1), ("deleted", 1)], "away")
    memory.run(previous_value, [("deleted", None)])
    changelog = memory.log("app-rows-changelog")
    changelog.compact()
    changelog.records = [record for record in changelog.records if record.value]
    memory.now += DAY + 1
    assert stored_rows(memory, "away") == {"kept": 1}


def leave_a_transaction_open(fixture):
    dead = fixture.client.create_producer(
        **{"transactional.id": fixture.name, "transaction.timeout.ms": DEADLINE * 1000}
    )
    dead.init_transactions(DEADLINE)
    dead.begin_transaction()
    dead.produce(f"{fixture.name}-counts-changelog", b"never committed", b"key", partition=0)
    dead.flush(DEADLINE)
    return dead


def test_a_restore_waits_for_commits_behind_a_dead_writers_transaction(fixture):
    fixture.create(partitions=1)
    first = fixture.start(count).await_state()
    dead = leave_a_transaction_open(fixture)
    fixture.send(ONE)
    fixture.await_processed(first)
    first.stop()

    fixture.send(ONE)
    second = fixture.start(count, "b").await_state("restoring")
    time.sleep(1)
    assert (second.app.state, fixture.read_counts()) == ("restoring", {"key": 1})
    dead.abort_transaction(DEADLINE)
    fixture.await_processed(second)
    assert fixture.read_counts() == {"key": 2}


def test_a_restore_behind_an_endless_transaction_gives_up_however_brief_tombstones_are(
    fixture, monkeypatch
):
    monkeypatch.setattr(changelog_reader, "_MIN_TOLERATED_LAG_MS", 0)
    fixture.create(partitions=1)
    config = {"cleanup.policy": "compact", "delete.retention.ms": "1000"}
    fixture.client.create(f"{fixture.name}-counts-changelog", partitions=1, config=config)
    fixture.start(count).await_state().stop()
    leave_a_transaction_open(fixture)
    app = fixture.start(count, "b", outage_timeout=timedelta(seconds=3))
    assert "behind a transaction that does not end" in app.await_failure(UnavailableError)


def test_a_restore_follows_reassignment_when_instances_join(fixture, held_restores):
    fixture.create(partitions=3)
    fixture.send(RECORDS)
    first = fixture.start(count)
    fixture.await_processed(first)
    first.stop()

    held_restores.update(range(3))
    apps = []
    for name in "bcd":
        apps.append(fixture.start(count, name).await_state("restoring"))
    wait_until(
        lambda: all(len(each.app.restore_progress()) == 1 for each in apps), "one each", *apps
    )
    held_restores.clear()
    fixture.send(RECORDS)
    fixture.await_processed(*apps)
    assert fixture.read_counts() == {key: 2 for key, _ in RECORDS}


def test_an_offset_below_retention_is_an_error_unless_a_reset_was_chosen(fixture):
    fixture.create(partitions=1)
    fixture.send([("read", 1)])
    app = fixture.start(copy)
    fixture.await_processed(app)
    app.stop()
    fixture.send([("deleted", 1), ("kept", 1)])
    fixture.client.delete_records(fixture.source, 0, 2)

    message = fixture.start(copy).await_failure(OffsetError)
    assert (
        "committed offset 1" in message and fixture.source in message and "offset_reset" in message
    )
    fixture.await_processed(fixture.start(copy, offset_reset="earliest"))
    assert fixture.read_output() == [("read", 1), ("kept", 1)]


def test_retention_that_overtakes_a_running_app_is_an_error(fixture, proxy):
    fixture.create(partitions=1)
    fixture.send([("read", 1)])
    app = fixture.start(copy, bootstrap_servers=proxy.address)
    fixture.await_processed(app)
    proxy.refusing = True
    proxy.cut()
    fixture.send([("deleted", 1), ("unread", 1)])
    fixture.client.delete_records(fixture.source, 0, 2)
    proxy.refusing = False
    assert "deleted before they were read" in app.await_failure(OffsetError)


def test_rebalances_of_64_partitions_on_one_disk_come_to_an_end(fixture):
    fixture.client.create(fixture.source, partitions=64)
    fixture.client.create(fixture.sink, partitions=1)
    fixture.send(RECORDS)
    one = fixture.start(count)
    fixture.await_processed(one)
    other = fixture.start(count, "b")
    await_balanced_assignment(one, other)
    fixture.send(RECORDS)
    fixture.await_processed(one, other)
    assert fixture.read_counts() == {key: 2 for key, _ in RECORDS}
    # One generation for each join, and one that assigns the tasks revoked in the second.
    assert one.assignment.generation.number == 3


def test_a_global_table_loads_fully_first_and_resumes_from_its_offsets(fixture):
    decoded = []

    class Counting:
        serialize = serdes.Json().serialize

        def deserialize(self, data, topic, *, is_key=False):
            decoded.append(topic)
            return serdes.Json().deserialize(data, topic)

    def look_up(builder, name):
        table = builder.global_table(f"{name}.other", value_serde=Counting())
        builder.stream(f"{name}.in").left_join(table, lambda _, row: row).to(f"{name}.out")

    fixture.create(fixture.other)
    fixture.client.send(fixture.other, [(f"key{n}", f"{n:0200}") for n in range(30_000)])
    fixture.send([("key29998", 1, 1), ("key29999", 1, 1)])
    app = fixture.start(look_up)
    assert {key: int(row) for key, row in fixture.await_output(2, app)} == {
        "key29998": 29998,
        "key29999": 29999,
    }
    app.stop()

    decoded.clear()
    fixture.client.send(fixture.other, [("new", "row")])
    fixture.send([("new", 1), ("key7", 1)])
    assert dict(fixture.await_output(4, fixture.start(look_up))).items() >= {
        ("new", "row"),
        ("key7", f"{7:0200}"),
    }
    assert decoded.count(fixture.other) == 1


def test_after_a_restart_an_idle_topic_holds_nothing_back(fixture):
    fixture.create(fixture.other, partitions=1)
    producer = fixture.client.create_producer(**{"transactional.id": fixture.name})
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    producer.produce(fixture.other, b'"row"', b"key", timestamp=1)
    producer.commit_transaction(DEADLINE)  # so the topic ends in a marker
    app = fixture.start(enrich)
    fixture.client.await_processed(fixture.name, [fixture.other], app)
    app.stop()

    fixture.send(ONE)
    assert fixture.await_output(1, fixture.start(enrich)) == [("key", [1, "row"])]

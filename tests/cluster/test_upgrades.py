import shutil
from datetime import timedelta

import pytest

from pystreams import TumblingWindows, serdes, stores
from pystreams.errors import ProcessingError, UpgradeError
from pystreams.record import TopicPartition
from pystreams.transport.protocol import OffsetAndMetadata
from tests.cluster.topologies import count, enrich

ONE = [("key", 1)]


def grouped_by_key(aggregate):
    def topology(builder, name):
        table = aggregate(builder.stream(f"{name}.in").group_by_key())
        table.to_stream().select_key(lambda key, value: "key").to(f"{name}.out")

    return topology


def windowed(minutes):
    windows = TumblingWindows(timedelta(minutes=minutes), grace=timedelta(0))
    return grouped_by_key(lambda grouped: grouped.windowed_by(windows).count(store="counts"))


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        pytest.param(
            count,
            grouped_by_key(lambda grouped: grouped.count(store="totals")),
            "'app-counts-changelog'.*orphaned.*app-totals-changelog.*give it the old name",
            id="a store renamed",
        ),
        pytest.param(
            count,
            grouped_by_key(lambda grouped: grouped.reduce(max, store="counts")),
            "holds .*count.* but its store is now .*Change it back",
            id="a store reused",
        ),
        pytest.param(
            count,
            grouped_by_key(lambda g: g.count(store="counts", value_serde=serdes.Long())),
            "values.* but its store is now .*values.*Change it back",
            id="another serde",
        ),
        pytest.param(windowed(1), windowed(2), "60000 ms.*120000 ms", id="another window size"),
    ],
)
def test_a_changed_store_is_refused_and_nothing_is_touched(memory, before, after, message):
    memory.run(before, ONE)
    topics = set(memory.cluster.topics)
    with pytest.raises(UpgradeError, match=message):
        memory.run(after, instance="with no local state")
    assert set(memory.cluster.topics) == topics
    assert memory.run(before, ONE) == [("key", 2)]


def test_the_way_out_of_a_rename_works(memory):
    memory.run(count, ONE)
    memory.cluster.delete_topic("app-counts-changelog")
    renamed = grouped_by_key(lambda grouped: grouped.count(store="totals"))
    assert memory.run(renamed, ONE) == [("key", 1)]


def test_stateless_operators_can_be_added_around_unnamed_stores(memory):
    def before(builder, name):
        grouped = builder.stream(f"{name}.in").group_by(lambda key, value: key)
        grouped.count().to_stream().to(f"{name}.out")

    def after(builder, name):
        builder.stream(f"{name}.other").foreach(print)
        stream = builder.stream(f"{name}.in").filter(lambda key, value: value).map_values(abs)
        counts = stream.group_by(lambda key, value: key).count()
        counts.to_stream().map_values(lambda number: -number).to(f"{name}.out")

    memory.run(before, ONE)
    assert memory.run(after, ONE) == [("key", -2)]


def test_another_partition_count_is_refused(memory):
    memory.run(count, ONE)
    memory.cluster.create_topic("app.in", 2)
    with pytest.raises(UpgradeError, match=r"has 1 partitions.*needs 2.*new application_id"):
        memory.run(count)


def test_local_state_from_another_cluster_is_refused(memory):
    memory.run(count, ONE)
    memory.replace_cluster()
    with pytest.raises(UpgradeError, match=r"another cluster.*delete the state directory"):
        memory.run(count)
    shutil.rmtree(memory.directory / "a")
    assert memory.run(count, ONE) == [("key", 1)]


def test_local_state_from_before_a_reset_is_refused(memory):
    memory.run(count, ONE)
    for topic in ("app-counts-changelog", "app-meta"):
        memory.cluster.delete_topic(topic)
    with pytest.raises(UpgradeError, match="an earlier topic of that name"):
        memory.run(count)


@pytest.mark.parametrize(
    ("topic", "message"),
    [
        ("app-counts-changelog", "was deleted, and with it the store's state"),
        ("app-meta", "'app-meta' does not say what"),
    ],
)
def test_a_deleted_internal_topic_is_refused(memory, topic, message):
    memory.run(count, ONE)
    memory.cluster.delete_topic(topic)
    with pytest.raises(UpgradeError, match=message):
        memory.run(count, instance="b")


def test_unread_repartition_records_are_not_orphaned(memory):
    def through(repartition, function):
        def topology(builder, name):
            stream = builder.stream(f"{name}.in").repartition(name=repartition)
            stream.map_values(function).to(f"{name}.out")

        return topology

    with pytest.raises(ProcessingError):
        memory.run(through("old", lambda value: 1 / 0), ONE)
    with pytest.raises(UpgradeError, match=r"'app-old-repartition' has unread records.*caught up"):
        memory.run(through("new", abs))
    assert memory.run(through("old", abs)) == ONE
    assert memory.run(through("new", abs), ONE) == ONE


def test_offsets_set_back_by_hand_are_refused_while_the_state_is_ahead(memory):
    memory.run(count, ONE * 2)
    memory.cluster.group("app").offsets[TopicPartition("app.in", 0)] = OffsetAndMetadata(0, "")
    with pytest.raises(UpgradeError, match=r"set back to 0.*up to 2"):
        memory.run(count)


def test_expired_offsets_are_recovered(memory):
    memory.run(count, ONE * 2)
    memory.cluster.group("app").offsets.clear()
    assert memory.run(count, ONE) == [("key", 3)]


def test_a_source_created_again_is_refused_until_offsets_are_set(fixture):
    fixture.create(partitions=1)
    fixture.send(ONE)
    app = fixture.start(count)
    fixture.await_processed(app)
    app.stop()
    fixture.client.delete(fixture.source)
    fixture.client.create(fixture.source, partitions=1)
    fixture.send(ONE)
    assert "was deleted and created again" in fixture.start(count).await_failure(UpgradeError)

    fixture.client.set_offsets(fixture.name, {(fixture.source, 0): 0})
    fixture.await_processed(fixture.start(count))
    assert fixture.read_counts() == {"key": 2}


def counting(*topics):
    def topology(builder, name):
        stream = builder.stream([f"{name}.{topic}" for topic in topics])
        stream.group_by(lambda key, value: key).count(store="counts").to_stream().to(f"{name}.out")

    return topology


def test_a_store_moves_to_other_input_only_by_way_of_both(memory):
    memory.run(counting("other"))
    with pytest.raises(UpgradeError, match=r"built from app\.other.*now reads app\.in"):
        memory.run(counting("in"))
    assert memory.run(counting("in", "other"), ONE) == [("key", 1)]
    assert memory.run(counting("in"), ONE) == [("key", 2)]


def test_a_store_in_memory_is_restored_beside_those_on_disk(memory):
    def both(builder, name):
        groups = builder.stream(f"{name}.in").group_by_key()
        groups.count(store="on-disk").to_stream().to(f"{name}.out")
        groups.count(store=stores.key_value("held", in_memory=True)).to_stream().to(f"{name}.out")

    memory.run(both, ONE)
    assert memory.run(both, ONE) == [("key", 2), ("key", 2)]


def test_starting_from_the_latest_still_reads_tables_whole(memory):
    for topic in ("app.in", "app.other"):
        memory.cluster.append([(TopicPartition(topic, 0), memory.now, b"key", b"0", [])])
    assert memory.run(enrich, ONE, start_from="latest") == [("key", [1, 0])]

"""The release runs an app, and the current code continues it with more operators."""

import json
import time

import pytest

from pystreams import StreamsBuilder
from tests.helpers import wait_until
from tests.upgrade.release import extract_release, is_release_available

KEYS = "abcdef"
START = time.time_ns() // 1_000_000


def send_round(cluster, topic, number):
    topic = f"{cluster.application_id}.{topic}"
    cluster.produce(
        (topic, -1, key.encode(), str(number).encode(), START + 100 * number + index, [])
        for index, key in enumerate(KEYS)
    )


def read_values(cluster, topic):
    messages = cluster.stream_messages([f"{cluster.application_id}.{topic}"])
    return [json.loads(message.value()) for message in messages]


@pytest.mark.skipif(not is_release_available(), reason="needs the repository's history")
def test_a_removed_cycle_keeps_its_state_and_a_new_table_is_filled(cluster, tmp_path):
    name = cluster.application_id
    cluster.create_topics({f"{name}.{topic}": (3, {}) for topic in ("in", "out", "probes", "rows")})
    send_round(cluster, "in", 1)
    with cluster.start(extract_release(tmp_path), "added_operators.py") as old:
        wait_until(lambda: len(read_values(cluster, "out")) == 12, "the first results", old)
        old.stop()
    old_topics = cluster.list_topics().keys()
    first_results = read_values(cluster, "out")

    (tmp_path / "add-table").touch()
    with cluster.start(script="added_operators.py") as new:
        send_round(cluster, "probes", 2)
        wait_until(lambda: len(read_values(cluster, "rows")) == 6, "the table's rows", new)
        assert read_values(cluster, "rows") == [[1]] * 6
        send_round(cluster, "in", 3)
        wait_until(lambda: len(read_values(cluster, "out")) >= 36, "the later results", new)
        new.stop()
    assert cluster.list_topics().keys() > old_topics
    # The second record of each key finds the count 2, and both buffered totals.
    expected = [*first_results, *[[[3, 2], 1], [[3, 2], 2]] * 12]
    assert sorted(read_values(cluster, "out"), key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize("has_old_table", [False, True])
def test_only_new_tables_are_filled_at_format_1_offsets(memory_cluster, has_old_table):
    def build_topology(*, has_new_table):
        builder = StreamsBuilder()
        stream = builder.stream("app.in")
        stream.to("app.out")
        if has_old_table:
            stream.to_table(store="old")
        if has_new_table:
            stream.to_table(store="new")
        return builder.build()

    cluster = memory_cluster
    cluster.create_topics(dict.fromkeys(("app.in", "app.out"), (1, {})))
    cluster.produce(("app.in", 0, key.encode(), b"1", START, []) for key in KEYS)
    cluster.run(build_topology(has_new_table=False))
    if has_old_table:
        manifest = json.dumps(cluster.read_manifest() | {"format": 1}).encode()
        cluster.list_logs("app-meta")[0].records.clear()
        cluster.produce([("app-meta", 0, b"manifest", manifest, 0, [])])
    else:  # a stateless application had no meta topic
        cluster.broker.delete_topic("app-meta")
    cluster.set_group_offsets({("app.in", 0): (len(KEYS), "pystreams1:{}")})

    cluster.run(build_topology(has_new_table=True), instance="new")
    for topic in ("app.out", "app-new-changelog", *["app-old-changelog"] * has_old_table):
        assert len(cluster.read(topic)) == len(KEYS), topic

"""Imports from topics that are laid out as Java's. test_on_kafka.py has a real Java app."""

import base64
import struct

import pytest

from pystreams.errors import ApplicationRunningError, ConfigError, UpgradeError
from pystreams.partitioning import murmur2
from pystreams.record import TopicPartition
from pystreams.runtime.changes.java_import import plan_import
from pystreams.transport.protocol import OffsetAndMetadata
from tests.changes import topologies
from tests.changes.memory_app import MemoryApp
from tests.changes.test_rescale import BASE

COMPACTED = {"cleanup.policy": "compact"}
METADATA = base64.b64encode(struct.pack(">Bq", 2, BASE)).decode()


def write_java_topic(app, name, key, value, config=COMPACTED):
    app.cluster.create_topic(f"java-{name}", 2, config)
    app.cluster.append([(TopicPartition(f"java-{name}", murmur2(b"a", 2)), BASE, key, value, [])])


def create_app(topology=topologies.count, records=(("in", "a", 1, BASE),)):
    """Java has processed `records`."""
    app = MemoryApp(topology, 2)
    app.send(records)
    for partition, end in app.get_log_sizes().items():
        app.cluster.group("java").offsets[partition] = OffsetAndMetadata(end, METADATA)
    return app


def create_count_app():
    app = create_app()
    write_java_topic(app, "counts-changelog", b"a", (41).to_bytes(8))
    return app


def run_import(app, store_names=None, ignored=(), java_id="java"):
    return app.change(lambda session: plan_import(session, java_id, store_names or {}, ignored))


def test_a_count_continues_and_a_second_import_does_nothing():
    app = create_count_app()
    write_java_topic(app, "buffer-changelog", b"a", None)
    assert run_import(app)
    app.send([("in", "a", 1, BASE)])
    app.run()
    assert app.read_output() == [("a", 42)]
    assert run_import(app) is None


def test_a_table_without_a_changelog_is_rebuilt():
    app = create_app(topologies.table_join, [("other", "a", "old", BASE), ("in", "a", 1, BASE)])
    app.send([("in", "a", 2, BASE + 1), ("other", "a", "new", BASE + 2)])
    run_import(app)
    app.run()
    assert app.read_output() == [("a", [2, "old"])]


@pytest.mark.parametrize(
    ("name", "value", "config", "expected"),
    [
        ("words-repartition", b"1", {}, "'java-words-repartition' has records that java has not"),
        ("suppress-changelog", b"1", COMPACTED, "store 'suppress' has entries, and no store here"),
        ("counts-changelog", b"41", COMPACTED, r"cannot take the entry b'b'.* value serde Long"),
    ],
)
def test_refuses_what_it_cannot_carry_over(name, value, config, expected):
    app = create_count_app()
    write_java_topic(app, name, b"b", value, config)
    sizes = app.get_log_sizes()
    with pytest.raises(UpgradeError, match=expected):
        run_import(app)
    assert app.get_log_sizes() == sizes


def test_stores_must_match_or_be_ignored():
    app = create_app()
    write_java_topic(app, "windows-changelog", b"a", b"1", {"cleanup.policy": "compact,delete"})
    with pytest.raises(ConfigError, match=r"java has no store 'typo'.*It has: windows"):
        run_import(app, {"typo": "counts"})
    with pytest.raises(UpgradeError, match="is a key_value store, but Java's 'windows' is not"):
        run_import(app, {"windows": "counts"})
    with pytest.raises(UpgradeError, match="no store of java is given for store 'counts'"):
        run_import(app, ignored=["windows"])
    assert "leave store counts empty" in run_import(app, ignored=["windows", "counts"]).summary


def test_refuses_the_wrong_applications():
    app = create_count_app()
    with pytest.raises(ConfigError, match="another application_id"):
        run_import(app, java_id="app")
    with pytest.raises(UpgradeError, match="group 'typo' has no offsets"):
        run_import(app, java_id="typo")
    app.cluster.group("java").member = "thread-1"
    with pytest.raises(ApplicationRunningError, match="java is running"):
        run_import(app)
    app.run()
    with pytest.raises(UpgradeError, match="app already has offsets or state"):
        run_import(app)

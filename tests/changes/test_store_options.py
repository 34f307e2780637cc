"""`renamed_from` and `changelog_config`."""

import pytest

from pystreams import TumblingWindows, stores
from pystreams.errors import TopologyError, UpgradeError
from tests.changes.memory_app import MemoryApp
from tests.helpers import ms

BASE = 1_700_000_000_000


def create_count(name, **options):
    def count(builder):
        grouped = builder.stream("in").group_by(lambda key, value: value)
        grouped.count(store=stores.key_value(name, **options)).to_stream().to("out")

    return count


def run_versions(*topologies):
    """Give each version one record, and return the cluster and the output."""
    cluster = None
    for topology in topologies:
        app = MemoryApp(topology, 2, cluster)
        app.send([("in", "key", "word", BASE)])
        app.run()
        cluster = app.cluster
    return cluster, [count for _, count in app.read_output()]


def test_a_renamed_store_keeps_its_state_and_topics():
    cluster, counts = run_versions(
        create_count("a"),
        create_count("b", renamed_from="a"),
        create_count("b"),
        create_count("c", renamed_from="b"),
        create_count("a"),
    )
    assert counts == [1, 2, 3, 4, 5]
    internal_topics = {topic for topic in cluster.topics if topic.startswith("app-")}
    assert internal_topics == {"app-a-changelog", "app-a-repartition", "app-meta"}


def test_renamed_from_has_no_effect_on_a_new_application():
    cluster, counts = run_versions(create_count("b", renamed_from="a"), create_count("b"))
    assert counts == [1, 2]
    assert "app-b-changelog" in cluster.topics


def test_a_rename_without_renamed_from_is_refused():
    with pytest.raises(UpgradeError, match="give it the old name as renamed_from="):
        run_versions(create_count("a"), create_count("b"))


def test_the_old_name_cannot_be_reused():
    def count_twice(builder):
        create_count("a")(builder)
        create_count("b", renamed_from="a")(builder)

    with pytest.raises(UpgradeError, match="since its store was renamed"):
        run_versions(create_count("a"), count_twice)


def test_closed_windows_stay_closed_after_a_rename():
    def create_windowed_count(name, **options):
        def count(builder):
            grouped = builder.stream("in").group_by_key()
            windowed = grouped.windowed_by(TumblingWindows(ms(100), grace=ms(0)))
            counts = windowed.count(store=stores.window(name, **options))
            counts.to_stream().select_key(lambda window, _: window.key).to("out")

        return count

    old = MemoryApp(create_windowed_count("a"), 1)
    old.send([("in", "k", 1, BASE), ("in", "k", 1, BASE + 500)])
    old.run()
    new = MemoryApp(create_windowed_count("b", renamed_from="a"), 1, old.cluster)
    new.send([("in", "late", 1, BASE), ("in", "k", 1, BASE + 501)])
    new.run()
    assert new.read_output() == [("k", 1), ("k", 1), ("k", 2)]


def test_changelog_config_applies_to_new_and_existing_changelogs():
    first = create_count("a", changelog_config={"segment.ms": 60_000, "preallocate": False})
    assert run_versions(first)[0].topics["app-a-changelog"].config["preallocate"] == "false"
    cluster, _ = run_versions(first, create_count("a", changelog_config={"segment.ms": "5000"}))
    config = cluster.topics["app-a-changelog"].config
    assert (config["segment.ms"], config["cleanup.policy"]) == ("5000", "compact")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"changelog_config": {"cleanup.policy": "compact,delete"}}, "would lose state"),
        ({"changelog_config": {"segment.ms": None}}, "strings or numbers"),
        ({"changelog_config": "segment.ms=1"}, "must be a dict"),
        ({"renamed_from": "two words"}, "names no store"),
    ],
)
def test_invalid_options(options, expected):
    with pytest.raises(TopologyError, match=expected):
        stores.key_value("a", **options)

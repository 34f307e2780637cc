"""A short run of the fault suite, and proof that its checker can fail."""

from types import SimpleNamespace

import pytest

from tests.faults.catalog import FAULTS
from tests.faults.model import Model
from tests.faults.run import inject_faults, schedule_rounds
from tests.servers.kafka import KafkaCluster

SHORT_RUN = [
    "kill-offsets-sent",
    "kill-committed",
    "zombie-sealed",
    "lost-response-commit",
    "corrupt-tables",
    "full-disk",
    "kill-during-outage",
    "empty-fetches",
    "expired-offsets",
]


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_duplicated(java, tmp_path):
    with KafkaCluster(tmp_path / "kafka") as cluster:
        assert inject_faults(cluster, tmp_path, SHORT_RUN, seed=1, standbys=1) == []


def test_the_check_fails_without_fencing(kafka, tmp_path):
    shared = SimpleNamespace(bootstrap_servers=kafka, brokers=[1])
    differences = inject_faults(shared, tmp_path, ["zombie-sealed"] * 2, seed=1, fencing=False)
    assert any("unexpected" in difference for difference in differences)


def test_the_long_run_has_every_fault_and_depends_on_its_seed_alone():
    rounds = schedule_rounds(200, seed=5)
    assert rounds == schedule_rounds(200, seed=5) != schedule_rounds(200, seed=6)
    names = [name for item in rounds for name in item.faults]
    assert (len(names), set(names)) == (200, FAULTS.keys())


@pytest.mark.parametrize("topic", ["paid", "totals", "takings", "passages", "quotes"])
def test_the_model_notices_one_record_more_or_less(topic):
    sent = {
        "orders": [("first", "ann", 0), ("second", "ann", 9000)],
        "payments": [("first", 5, 100), ("second", 7, 9100)],
        "scans": [("ticket", 1, 0), ("ticket", 2, 1), ("other", 3, 2)],
        "views": [("view", "item", 2)],
        "prices": [("item", 9, 1)],
    }
    outputs = {
        "paid": [("first", ["ann", 5]), ("second", ["ann", 7])],
        "totals": [("ann", [1, 5]), ("ann", [2, 12])],
        "takings": [("ann", [0, 5])],
        "passages": [("ticket", [None, 1]), ("ticket", [1, 2]), ("other", [None, 3])],
        "quotes": [("item", ["view", 9])],
        "rollups": [],
    }
    stores = [{"totals": {"ann": [2, 12]}, "inside": {"other": 3}}]
    model, records = Model(sent), outputs[topic]
    assert model.find_differences(outputs, stores) == []
    assert model.find_differences(outputs | {topic: records[:-1]}, stores)
    assert model.find_differences(outputs | {topic: records + records[-1:]}, stores)
    assert model.find_differences(outputs, [{**stores[0], "inside": {"other": 3, "ticket": 1}}])

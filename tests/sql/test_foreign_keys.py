"""Two mirrors with a foreign key between their SQL tables."""

import random

import pytest

from pystreams import DeadLetter, StreamsBuilder
from pystreams.dsl import sinks
from pystreams.runtime.task import sink_task
from tests.helpers import pairs


@pytest.fixture
def topology(postgres, monkeypatch):
    monkeypatch.setattr(sinks, "_SQL_BATCH_SIZE", 4)
    monkeypatch.setattr(sink_task, "_RECORDS_PER_READ", 4)
    postgres.execute("CREATE TABLE parents (id text PRIMARY KEY, value int)")
    postgres.execute("CREATE TABLE children (id text PRIMARY KEY, value text REFERENCES parents)")
    builder = StreamsBuilder()
    builder.table("children").to_sql(postgres.url, "children", key_columns=["id"])
    parents = builder.stream("parents").repartition().to_table()
    parents.to_sql(postgres.url, "parents", key_columns=["id"])
    return builder.build()


def generate_changes(rng, tables):
    """Yield changes that keep the foreign key satisfied, and apply them to `tables`."""
    for _ in range(60):
        parent, child = f"p{rng.randrange(4)}", f"c{rng.randrange(5)}"
        if parent not in tables["parents"]:
            topic, key, value = "parents", parent, 1
        elif parent not in tables["children"].values() and rng.random() < 0.6:
            topic, key, value = "parents", parent, None
        else:
            topic, key, value = "children", child, rng.choice([parent, None])
        tables[topic][key] = value
        if value is None:
            del tables[topic][key]
        yield topic, key, value


@pytest.mark.parametrize("seed", range(2))
def test_a_consistent_backlog_is_mirrored_whole(postgres, topology, make_driver, seed):
    driver, tables = make_driver(topology, partitions=2), {"parents": {}, "children": {}}
    with driver.backlog():
        for time, (topic, key, value) in enumerate(generate_changes(random.Random(seed), tables)):
            driver.input(topic).pipe(key, value, timestamp=time)
    assert {name: dict(postgres.query(f"SELECT * FROM {name}")) for name in tables} == tables


def test_only_rows_without_a_parent_are_rejected(postgres, topology, make_driver):
    driver = make_driver(topology, partitions=2, on_error=DeadLetter("dead"))
    with driver.backlog():
        for index in range(8):
            driver.input("children").pipe(f"c{index}", "p" if index % 2 else "missing")
        driver.input("parents").pipe("p", 1)
    assert sorted(key for key, _ in pairs(driver, "dead")) == [b"c0", b"c2", b"c4", b"c6"]
    assert len(postgres.query("SELECT * FROM children")) == 4

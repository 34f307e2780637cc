"""What must hold for any topology, whatever the partition count and wherever it restarts."""

import random
import sqlite3
from contextlib import closing, nullcontext

import pytest

from pystreams.state.buffered import BufferedStore
from pystreams.state.rocks import RocksBackend
from pystreams.testing import TopologyTestDriver
from tests.conformance import pystreams_runner
from tests.conformance.functions import Functions
from tests.conformance.generator import FAMILIES, STATELESS, generate
from tests.conformance.scenario import TABLES
from tests.state.lifecycle import set_step_size

# What these emit depends on which of two tasks goes first, in Java too.
RACING = ("to_stream", "lookup_join")


def restart_points(rng, scenario):
    return set(rng.sample(range(len(scenario["inputs"])), 3))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(25))
def test_restarts_change_no_output(family, seed):
    rng, scenario = random.Random(seed), generate(family, 10_000 + seed)
    if seed % 2:
        rng.shuffle(scenario["inputs"])
    # With only the leaves tapped, the nodes above them run without forks.
    parents = {parent for node in scenario["nodes"] for parent in node.get("in", ())}
    leaves = set(range(len(scenario["nodes"]))) - parents
    unbroken = [output for output in pystreams_runner.run(scenario) if output.node in leaves]
    assert (
        pystreams_runner.run(
            scenario, restarts=restart_points(rng, scenario), observed_nodes=leaves
        )
        == unbroken
    )


@pytest.fixture
def rocksdb_hits(monkeypatch):
    """Flush after each commit, and list the reads that RocksDB answers with an entry."""
    hits = []

    def confirm_and_flush(store, *arguments, confirm=BufferedStore.confirm):
        confirm(store, *arguments)
        store.flush(is_atomic=False)

    def record_hits(read):
        def read_and_record(backend, *arguments):
            if result := read(backend, *arguments):
                hits.append(arguments)
            return result

        return read_and_record

    set_step_size(monkeypatch, 2)
    monkeypatch.setattr(BufferedStore, "confirm", confirm_and_flush)
    monkeypatch.setattr(RocksBackend, "get", record_hits(RocksBackend.get))
    monkeypatch.setattr(RocksBackend, "read_page", record_hits(RocksBackend.read_page))
    return hits


def find_rocksdb_mismatches(family, directory):
    """Yield the seeds whose output differs on RocksDB, with every cache entry evicted at once."""
    for seed in range(8):
        scenario = generate(family, 30_000 + seed)
        # A restore flushes too, so half of the seeds go without.
        restarts = restart_points(random.Random(seed), scenario) if seed % 2 else ()
        settings = {"state_dir": directory / str(seed), "cache_bytes": 0}
        if pystreams_runner.run(scenario, restarts=restarts, **settings) != pystreams_runner.run(
            scenario
        ):
            yield seed


@pytest.mark.parametrize("family", FAMILIES)
def test_rocksdb_gives_what_memory_gives(family, rocksdb_hits, tmp_path):
    assert list(find_rocksdb_mismatches(family, tmp_path)) == []
    assert len(rocksdb_hits) > 50


@pytest.mark.parametrize("is_deletion_lost", [False, True])
def test_rocksdb_comparison_detects_lost_writes(
    is_deletion_lost, rocksdb_hits, monkeypatch, tmp_path
):
    def write_lossily(backend, changes, *arguments, write=RocksBackend.write):
        kept = {key: value for key, value in changes.items() if (value is None) != is_deletion_lost}
        write(backend, kept, *arguments)

    monkeypatch.setattr(RocksBackend, "write", write_lossily)
    assert next(find_rocksdb_mismatches("tables", tmp_path), None) is not None


def order_free(seed, without):
    """A scenario with sums in place of order-sensitive folds, and no versions."""
    scenario = generate("tables", 20_000 + seed, without=RACING + without)
    for node in scenario["nodes"]:
        node.pop("history", None)
        node["commutative"] = 1
    return scenario


def final_tables(scenario, outputs):
    """By node. A regrouped table keeps groups that have emptied, so those are left out."""
    nodes = scenario["nodes"]
    tables = {
        index: {} for index in range(len(nodes)) if is_independent_of_empty_groups(nodes, index)
    }
    for output in outputs:
        if output.node in tables:
            node = nodes[output.node]
            emptied = node.get("salt") if node.get("fold") == "aggregate" else 0
            tables[output.node][output.key] = output.value
            if output.value is None or (node["op"] == "table_fold" and output.value == emptied):
                del tables[output.node][output.key]
    return tables


def is_independent_of_empty_groups(nodes, index):
    """Whether this is a table that does not depend on which groups ever held a row."""
    above = [parent for parent in nodes[index].get("in", ()) if nodes[parent]["op"] in TABLES]
    return nodes[index]["op"] in TABLES and all(
        nodes[parent]["op"] != "table_fold" and is_independent_of_empty_groups(nodes, parent)
        for parent in above
    )


@pytest.mark.parametrize("seed", range(20))
def test_final_tables_are_the_same_with_1_and_7_partitions(seed):
    rng, scenario = random.Random(seed), order_free(seed, without=("to_table",))
    one = pystreams_runner.run(scenario, restarts=restart_points(rng, scenario))
    seven = pystreams_runner.run(scenario, partitions=7, restarts=restart_points(rng, scenario))
    assert final_tables(scenario, seven) == final_tables(scenario, one)


SQL_JOINS = {"inner": "JOIN", "left": "LEFT JOIN", "outer": "FULL JOIN"}


def query(index, node):
    """The node's table as SQL over its parents' views, with rows (k, v)."""
    left, right, *_ = [f"t{parent}" for parent in node.get("in", ())] + [None, None]
    match node["op"]:
        case "stream":
            return f"SELECT k, v, step FROM input WHERE source = {index}"
        case "table":
            return f"""SELECT k, v, max(step) FROM input
                WHERE source = {index} AND k NOT NULL GROUP BY k"""
        case "to_table":
            return f"SELECT k, v, max(step) FROM all_{left} WHERE k NOT NULL GROUP BY k"
        case "table_filter":
            return f"SELECT k, v FROM {left} WHERE test{index}(k, v)"
        case "table_filter_not":
            return f"SELECT k, v FROM {left} WHERE NOT even{index}(k, v)"
        case "table_map_values":
            return f"SELECT k, value{index}(v) AS v FROM {left}"
        case "table_fold":
            total = {
                "count": "count(*)",
                "reduce": "sum(w)",
                "aggregate": f"sum(w) + {node['salt']}",
            }
            return f"""SELECT g AS k, ({total[node["fold"]]}) % 997 AS v
                FROM (SELECT key{index}(k, v) AS g, value{index}(v) AS w FROM {left})
                WHERE g NOT NULL AND w NOT NULL GROUP BY g"""
    match = "l.k" if node["op"] == "table_join" else f"foreign_key{index}(l.v)"
    return f"""SELECT coalesce(l.k, r.k) AS k, join{index}(l.v, r.v) AS v
        FROM {left} l {SQL_JOINS[node["how"]]} {right} r ON r.k = {match}"""


def tables_in_sql(scenario):
    outputs = []
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE input (step, source, k, v)")
        rows = [(step, *record[:3]) for step, record in enumerate(scenario["inputs"])]
        db.executemany("INSERT INTO input VALUES (?, ?, ?, ?)", rows)
        for index, node in enumerate(scenario["nodes"]):
            for name in ("test", "even", "value", "key", "foreign_key", "join"):
                db.create_function(f"{name}{index}", -1, getattr(Functions(node), name))
            db.execute(f"CREATE TABLE all_t{index} AS {query(index, node)}")
            db.execute(f"CREATE VIEW t{index} AS SELECT k, v FROM all_t{index} WHERE v NOT NULL")
            rows = db.execute(f"SELECT k, v FROM t{index}")
            outputs += [pystreams_runner.Output(0, index, key, value, 0, "") for key, value in rows]
    return final_tables(scenario, outputs)


@pytest.mark.parametrize("partitions", [1, 7])
@pytest.mark.parametrize("seed", range(20))
def test_table_joins_end_as_in_sql(seed, partitions):
    rng = random.Random(seed)
    scenario = order_free(seed, without=(*STATELESS, "fold", "cogroup", "global_join"))
    inputs, outputs = list(scenario["inputs"]), []
    with TopologyTestDriver(
        pystreams_runner.build(scenario["nodes"]), partitions=partitions
    ) as driver:
        while inputs:
            with driver.backlog() if rng.random() < 0.6 else nullcontext():
                for _ in range(min(rng.randint(1, 10), len(inputs))):
                    pystreams_runner.pipe(driver, inputs.pop(0))
            outputs += pystreams_runner.read(driver, 0)
            if rng.random() < 0.3:
                driver.restart()
    assert final_tables(scenario, outputs) == tables_in_sql(scenario)

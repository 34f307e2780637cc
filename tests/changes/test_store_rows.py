"""Dumping and loading stores."""

import pytest

from pystreams import Windowed, serdes
from pystreams.cli.commands.state import plan_load
from pystreams.cli.exits import CommandError
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import ReadOptions
from pystreams.errors import ConfigError, TopologyError
from pystreams.runtime.changes.store_rows import StoreLoader, dump_store, find_row_store
from tests.changes import topologies
from tests.changes.memory_app import MemoryApp
from tests.changes.test_rescale import BASE, generate_records


def dump(app, store):
    with app.open_session() as session:
        return sorted(dump_store(session, find_row_store(app.runtime.plan, store)), key=repr)


def load(app, store, rows):
    def plan(session):
        loader = StoreLoader(session, find_row_store(app.runtime.plan, store), replaces_all=False)
        return loader.plan(map(loader.convert_row, rows))

    app.change(plan)


@pytest.fixture
def load_text(tmp_path):
    def load_text(app, store, text, *, replaces_all=False):
        (path := tmp_path / "rows.jsonl").write_text(text)
        spec = find_row_store(app.runtime.plan, store)
        with InputFile(str(path), "utf-8-sig") as file:
            app.change(lambda s: plan_load(s, spec, file, ReadOptions(), replaces_all=replaces_all))

    return load_text


@pytest.mark.parametrize(
    ("topology", "store"),
    [
        (topologies.count, "counts"),
        (topologies.history_with_ttl, "history"),
        (topologies.hopping, "counts"),
        (topologies.offset_windows, "counts"),
        (topologies.sessions, "counts"),
        (topologies.versioned_join, "rows"),
        (topologies.count_by_value, "by-value"),
    ],
)
def test_a_dump_loads_into_a_new_application(topology, store):
    original, copy = MemoryApp(topology, 3), MemoryApp(topology, 3)
    original.send(generate_records(store, 100))
    original.run()
    rows = dump(original, store)
    load(copy, store, rows)
    assert len(rows) > 5
    assert dump(copy, store) == rows
    assert any(row.partition is not None for row in rows) == (store == "by-value")


def test_a_window_that_starts_before_the_epoch_is_loaded():
    original, copy = (MemoryApp(topologies.offset_windows, 1) for _ in range(2))
    original.send([("in", "a", 1, 5)])
    original.run()
    load(copy, "counts", dump(original, "counts"))
    assert dump(copy, "counts") == [(Windowed("a", -170, 30), 1, 5, None)]


def test_rows_are_replaced_and_deleted(load_text):
    app = MemoryApp(topologies.count, 3)
    app.send([("in", key, 1, BASE) for key in "abc"])
    app.run()
    load_text(app, "counts", '{"key":"a","value":10}\n{"key":"b","value":null}\n')
    app.send([("in", key, 1, BASE) for key in "abc"])
    app.run()
    assert dict(app.read_output()) == {"a": 11, "b": 1, "c": 2}
    load_text(app, "counts", '{"key":"d","value":4}\n', replaces_all=True)
    assert [row[:2] for row in dump(app, "counts")] == [("d", 4)]


def test_a_loaded_window_is_continued(load_text):
    app, key = MemoryApp(topologies.sessions, 2), f'{{"key":"a","start":{BASE},"end":{BASE + 5}}}'
    load_text(app, "counts", f'{{"key":{key},"value":7}}')
    assert dump(app, "counts")[0].key == Windowed("a", BASE, BASE + 5)
    app.send([("in", "a", 1, BASE + 10)])
    app.run(closes_windows=True)
    assert app.read_output() == [(f"a {BASE} {BASE + 10}", 8)]


@pytest.mark.parametrize(
    ("topology", "line", "expected"),
    [
        (topologies.count, '{"key":null,"value":1}', "the row has no key"),
        (topologies.count, '{"key":"b","value":1,"partition":2}', "partitions 0 to 1, not 2"),
        (topologies.hopping, '{"key":"b","value":1}', "a windowed key has"),
        (topologies.hopping, '{"key":{"key":"b","start":5,"end":205},"value":1}', "no window"),
    ],
)
def test_an_invalid_row_changes_nothing(load_text, topology, line, expected):
    app = MemoryApp(topology, 2)
    sizes = app.get_log_sizes()
    with pytest.raises(CommandError, match=f"rows.jsonl.*{expected}"):
        load_text(app, "counts", line)
    assert app.get_log_sizes() == sizes


def test_stores_that_cannot_be_loaded():
    with pytest.raises(ConfigError, match=r"no store 'count'\. Its stores with rows: counts"):
        dump(MemoryApp(topologies.count, 1), "count")
    with pytest.raises(TopologyError, match="belongs to agg"):
        load(MemoryApp(topologies.distinct, 1), "n", [])


@pytest.mark.parametrize("serde", [serdes.Double(), serdes.Float(), serdes.Json()], ids=repr)
def test_a_load_keeps_the_sign_of_zero(load_text, serde):
    app = MemoryApp(lambda builder: builder.table("in", value_serde=serde, store="rows"), 1)
    for text in ("0.0", "-0.0"):
        load_text(app, "rows", f'{{"key":"a","value":{text}}}\n')
        assert [repr(row.value) for row in dump(app, "rows")] == [text]

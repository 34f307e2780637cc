"""Adding `to_sql` to a table that already has rows."""

import pytest

from pystreams import DeadLetter, HoppingWindows, SessionWindows, TumblingWindows, stores
from pystreams import aggregations as ag
from pystreams.record import TopicPartition
from pystreams.runtime.changes.store_rows import StoreRow
from pystreams.runtime.task import mirror_backfill
from pystreams.transport.memory.cluster import Log
from tests.changes.memory_app import MemoryApp
from tests.changes.test_rescale import BASE
from tests.changes.test_store_rows import load
from tests.helpers import ms

TOPIC = "app-mirror-repartition"


def read_table(builder):
    return builder.table("in", store="rows")


def add_values(left, right):
    return (left or 0) + (right or 0)


def regroup(builder):
    grouped = read_table(builder).group_by(lambda _, value: (f"group-{value % 5}", value))
    return grouped.agg(value=ag.sum(int))


TABLES = {
    "table": read_table,
    "versioned": lambda b: b.table("in", store=stores.versioned("rows", history=ms(10_000))),
    "derived": lambda b: read_table(b).filter(lambda _, value: value % 2).map_values(lambda n: -n),
    "count": lambda b: b.stream("in").group_by_key().count(),
    "regrouped": regroup,
    "suppressed": lambda b: read_table(b).suppress(ms(5)),
    "outer join": lambda b: read_table(b).outer_join(b.table("other"), add_values),
    "foreign key": lambda b: read_table(b).join(
        b.table("other"), add_values, foreign_key=lambda value: f"k{value % 40}"
    ),
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(mirror_backfill, "PAGE_SIZE", 2)


@pytest.fixture
def create_app(sqlite):
    for table in ("items", "expected"):
        sqlite.execute(f"CREATE TABLE {table} (id text PRIMARY KEY, value int)")

    def create_app(get_table, sql_table=None, cluster=None, partition_count=2, **settings):
        def topology(builder):
            table = get_table(builder)
            if sql_table:
                table.to_sql(sqlite.url, sql_table, key_columns=["id"], name="mirror")

        return MemoryApp(topology, partition_count, cluster, **settings)

    return create_app


def generate_records(start, stop):
    records = [("in", f"k{n % 25}", n if n % 7 else None, BASE + n) for n in range(start, stop)]
    return records + [("other", f"k{n % 40}", n, BASE + n) for n in range(start, stop, 3)]


def read_rows(sqlite, table="items"):
    return dict(sqlite.query(f"SELECT * FROM {table}"))


def count_sent_rows(app):
    partitions = range(app.cluster.topics[TOPIC].partitions)
    logs = [app.cluster.log(TopicPartition(TOPIC, number)) for number in partitions]
    return sum(1 for log in logs for _ in log.list_records_from(0))


@pytest.mark.parametrize("get_table", TABLES.values(), ids=TABLES)
def test_equals_a_mirror_that_was_there_from_the_start(sqlite, create_app, get_table):
    old, expected = create_app(get_table), create_app(get_table, "expected")
    old.send(generate_records(0, 40))
    old.run()
    expected.send(generate_records(0, 40))
    expected.run()
    new = create_app(get_table, "items", old.cluster)
    for app in (new, expected):
        app.send(generate_records(40, 43))
        app.run()
    assert len(read_rows(sqlite)) >= 5
    assert read_rows(sqlite) == read_rows(sqlite, "expected")


def test_each_row_is_sent_once_across_crashes_and_restarts(sqlite, create_app, monkeypatch):
    monkeypatch.setattr(Log, "purge", lambda log, before: None)
    rows = {f"k{number}": number for number in range(40)}
    old = create_app(read_table)
    old.send(("in", key, value, BASE) for key, value in rows.items())
    old.run()
    new = create_app(read_table, "items", old.cluster)
    for _ in range(2):
        new.runtime.drain(process=False)
        for _ in range(3):
            new.runtime._worker.run_once()
        new.runtime.crash()
    assert 0 < count_sent_rows(new) < 40
    new.run()
    new.run()
    assert count_sent_rows(new) == 40
    assert read_rows(sqlite) == rows
    new.add_partitions(3)
    new.rescale()
    new.run()
    assert count_sent_rows(new) == 40


def test_rows_that_were_loaded_before_the_first_start_are_sent(sqlite, create_app):
    app = create_app(read_table, "items")
    load(app, "rows", [StoreRow("ada", 1, None, None)])
    app.run()
    assert read_rows(sqlite) == {"ada": 1}


def test_a_row_that_raises_is_rejected_alone(sqlite, create_app):
    old = create_app(read_table)
    old.send(("in", f"k{number}", number, BASE) for number in range(4))
    old.run()
    old.cluster.create_topic("errors", 1)
    new = create_app(
        lambda builder: read_table(builder).map_values(lambda value: 6 // value),
        "items",
        old.cluster,
        on_error=DeadLetter("errors"),
    )
    new.run()
    assert read_rows(sqlite) == {"k1": 6, "k2": 3, "k3": 2}
    (dead_letter,) = new.cluster.log(TopicPartition("errors", 0)).list_records_from(0)
    assert (dead_letter.key, dead_letter.value) == (b"k0", b"0")


def group_in_windows(builder, windows, emit="update"):
    return builder.stream("in").group_by_key().windowed_by(windows, emit=emit)


TUMBLING = TumblingWindows(ms(10), grace=ms(0))
HOPPING = HoppingWindows(ms(10), ms(5), grace=ms(0))
SESSIONS = SessionWindows(ms(3), grace=ms(0))
KEPT = stores.window("windows", retention=ms(1000))
WINDOWED_TABLES = {
    "updates": lambda b: group_in_windows(b, TUMBLING).count(store=KEPT),
    "final": lambda b: group_in_windows(b, TUMBLING, "final").count(store=KEPT),
    "panes": lambda b: group_in_windows(b, HOPPING, "final").agg(value=ag.count(), store=KEPT),
    "suppressed": lambda b: group_in_windows(b, TUMBLING).count(store=KEPT).suppress(ms(5)),
    "sessions": lambda b: group_in_windows(b, SESSIONS).count(
        store=stores.session("windows", retention=ms(1000))
    ),
    "foreign key": lambda b: (
        group_in_windows(b, TUMBLING)
        .count(store=KEPT)
        .left_join(b.table("other"), add_values, foreign_key=lambda count: f"k{3 * count}")
    ),
}


@pytest.mark.parametrize("get_table", WINDOWED_TABLES.values(), ids=WINDOWED_TABLES)
def test_a_new_mirror_of_windows_gets_the_retained_ones(sqlite, create_app, get_table):
    for table in ("windows", "expected_windows"):
        sqlite.execute(
            f"CREATE TABLE {table} (id text, window_start int, window_end int, value int, "
            "PRIMARY KEY (id, window_start, window_end))"
        )
    old, expected = create_app(get_table), create_app(get_table, "expected_windows")
    for app in (old, expected):
        app.send(generate_records(0, 36))
        app.run()
    create_app(get_table, "windows", old.cluster).run()
    rows = sorted(sqlite.query("SELECT * FROM windows"))
    assert len(rows) >= 5
    assert rows == sorted(sqlite.query("SELECT * FROM expected_windows"))

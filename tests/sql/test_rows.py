"""How keys and values become rows, on SQLite and PostgreSQL."""

import random
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest

from pystreams import SessionWindows, StreamsBuilder, TumblingWindows, serdes, stores
from pystreams.errors import ConfigError, ProcessingError, TopologyError
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms


def create_append_driver(database, table="events", mapper=lambda value: value, **settings):
    builder = StreamsBuilder()
    builder.stream("in").map_values(mapper).to_sql(database.url, table)
    return TopologyTestDriver(builder.build(), **settings)


def create_mirror_driver(database, key_columns=("id",), source=None, **settings):
    builder = StreamsBuilder()
    table = builder.table("in", **source or {})
    table.to_sql(database.url, "items", key_columns=list(key_columns))
    return TopologyTestDriver(builder.build(), **settings)


def test_a_stream_is_appended_in_order(database):
    database.execute("CREATE TABLE events (n integer, note text DEFAULT 'none', extra text)")
    with create_append_driver(database) as driver, driver.backlog():
        for value in [{"n": 1}, {"n": 1, "note": None}, {"n": 2, "extra": "x"}, {"note": "y"}]:
            driver.input("in").pipe(None, value)
    expected = [(1, "none", None), (1, None, None), (2, "none", "x"), (None, "y", None)]
    assert database.query("SELECT * FROM events") == expected


def test_a_mirror_equals_the_table(database):
    database.execute("CREATE TABLE items (id text PRIMARY KEY, a integer, b integer DEFAULT -1)")
    generator, expected = random.Random(1), {}
    with create_mirror_driver(database, partitions=3) as driver:
        for _ in range(8):
            with driver.backlog():
                for number in range(generator.randrange(40)):
                    key = f"k{generator.randrange(12)}"
                    value = generator.choice([None, {}, {"a": number}, {"a": 0, "b": number}])
                    driver.input("in").pipe(key, value)
                    expected[key] = value
            if generator.random() < 0.3:
                driver.restart()
            rows = [(k, v.get("a"), v.get("b", -1)) for k, v in expected.items() if v is not None]
            assert sorted(database.query("SELECT * FROM items")) == sorted(rows)


@dataclass(frozen=True)
class ItemKey:
    region: str
    number: int


@dataclass
class Item:
    price: int


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_composite_key_fills_the_columns_of_its_names(database, is_typed):
    database.execute(
        "CREATE TABLE items (number integer, region text, price integer, UNIQUE (number, region))"
    )
    key, value = (ItemKey, Item) if is_typed else (dict, dict)
    source = {"key_serde": serdes.Json(key), "value_serde": serdes.Json(value)}
    with create_mirror_driver(database, ["region", "number"], source) as driver:
        driver.input("in").pipe(key(region="eu", number=1), value(price=5))
        driver.input("in").pipe(key(region="us", number=1), value(price=6))
        driver.input("in").pipe(key(region="eu", number=1), None)
    assert database.query("SELECT * FROM items") == [(1, "us", 6)]


def test_a_key_with_other_fields_is_a_bad_record(sqlite):
    sqlite.execute("CREATE TABLE items (id text PRIMARY KEY, price integer)")
    driver = create_mirror_driver(sqlite, source={"key_serde": serdes.Json()})
    with driver, pytest.raises(ProcessingError, match=r"the key has the fields \['id', 'shop'\]"):
        driver.input("in").pipe({"id": "a", "shop": 1}, {"price": 1})


@pytest.mark.parametrize(
    ("windows", "key", "expected"),
    [
        (TumblingWindows(ms(10), grace=ms(50)), "", [("a", 0, 10, 2), ("a", 10, 20, 1)]),
        (SessionWindows(ms(8), grace=ms(50)), "", [("a", 0, 12, 3)]),
        (SessionWindows(ms(8), grace=ms(50)), ", window_end", [("a", 0, 12, 3)]),
    ],
)
def test_a_windowed_key_adds_its_bounds(database, windows, key, expected):
    database.execute(
        "CREATE TABLE counts (page text, window_start bigint, window_end bigint, views integer, "
        f"PRIMARY KEY (page, window_start{key}))"
    )
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().windowed_by(windows).count()
    counts.to_sql(database.url, "counts", key_columns=["page"])
    with TopologyTestDriver(builder.build()) as driver:
        for timestamp in (0, 12, 6):
            driver.input("in").pipe("a", 1, timestamp=timestamp)
    assert sorted(database.query("SELECT * FROM counts")) == expected


def test_an_out_of_order_version_does_not_replace_the_row(sqlite):
    sqlite.execute("CREATE TABLE items (id text PRIMARY KEY, value text, other text)")
    source = {"store": stores.versioned("versions", history=ms(1000))}
    with create_mirror_driver(sqlite, source=source) as driver:
        driver.input("in").pipe("a", "new", timestamp=20)
        driver.input("in").pipe("a", "old", timestamp=10)
    assert sqlite.query("SELECT id, value FROM items") == [("a", "new")]


INSTANT = datetime(2026, 3, 4, 5, 6, 7, 890_000, tzinfo=UTC)
IDENTIFIER = uuid.UUID(int=7)


@pytest.mark.parametrize(
    ("column_type", "value", "in_postgres", "in_sqlite"),
    [
        (
            "timestamp",
            INSTANT.astimezone(timezone(timedelta(hours=2))),
            INSTANT.replace(tzinfo=None),
            "2026-03-04 05:06:07.890000",
        ),
        ("timestamptz", "2026-03-04T05:06:07.89Z", INSTANT, "2026-03-04T05:06:07.89Z"),
        ("timestamp", 1772600767890, INSTANT.replace(tzinfo=None), "2026-03-04 05:06:07.890000"),
        ("date", date(2026, 3, 4), date(2026, 3, 4), "2026-03-04"),
        ("numeric(12, 2)", Decimal("19.99"), Decimal("19.99"), 19.99),
        ("numeric", 2**62 + 1, 2**62 + 1, 2**62 + 1),
        ("uuid", IDENTIFIER, IDENTIFIER, str(IDENTIFIER)),
        ("integer", 3.0, 3, 3),
        ("double precision", float("inf"), float("inf"), float("inf")),
        ("double precision", np.float64(1.5), 1.5, 1.5),
        ("integer", np.int32(3), 3, 3),
        ("boolean", True, True, 1),
        ("bytea", b"\x00\xff", b"\x00\xff", b"\x00\xff"),
        ("json", {"a": [Decimal("1.5")]}, {"a": ["1.5"]}, '{"a":["1.5"]}'),
        ("json", "text", "text", '"text"'),
        ("json", None, None, None),
        ("text", "å\\u0000'\"", "å\\u0000'\"", "å\\u0000'\""),
    ],
)
def test_values_are_converted_for_their_column(
    database, column_type, value, in_postgres, in_sqlite
):
    database.execute(f"CREATE TABLE events (v {column_type})")
    with create_append_driver(database, mapper=lambda _: {"v": value}) as driver:
        driver.input("in").pipe("k", 0)
    expected = in_sqlite if database.url.startswith("sqlite") else in_postgres
    assert database.query("SELECT v, v IS NULL FROM events") == [(expected, value is None)]


def test_postgresql_types_and_generated_columns(postgres, unique):
    postgres.execute(
        "CREATE TYPE color AS ENUM ('red')",
        "CREATE TABLE line (serial_id serial, id text UNIQUE, tags text[], c color, n integer, "
        "twice integer GENERATED ALWAYS AS (2 * n) STORED)",
    )
    builder = StreamsBuilder()
    builder.table("in").to_sql(postgres.url, f"{unique}.line", key_columns=["id"])
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", {"n": 1})
        driver.input("in").pipe("a", {"tags": ["x,y"], "c": "red", "n": 2})
    assert postgres.query("SELECT * FROM line") == [(1, "a", ["x,y"], "red", 2, 4)]


@pytest.mark.parametrize(
    ("column_type", "value", "message"),
    [
        ("timestamptz", datetime(2026, 1, 1), "has no time zone"),
        ("timestamptz", 1772600767, "looks like epoch seconds"),
        ("text", b"bytes", "need a binary column"),
        ("jsonb", {"a": float("nan")}, "JSON cannot hold nan"),
        ("integer", float("nan"), "invalid input syntax"),
        ("integer", 1.5, "invalid input syntax"),
        ("varchar(2)", "long", "too long"),
        ("text", "\0", "unsupported Unicode escape"),
    ],
)
def test_a_value_that_would_change_is_a_bad_record(postgres, column_type, value, message):
    postgres.execute(f"CREATE TABLE events (v {column_type})")
    driver = create_append_driver(postgres, mapper=lambda _: {"v": value})
    with driver, pytest.raises(ProcessingError, match=message):
        driver.input("in").pipe("k", 0)


def test_nan_is_a_bad_record_in_sqlite(sqlite):
    sqlite.execute("CREATE TABLE events (v real)")
    driver = create_append_driver(sqlite, mapper=lambda _: {"v": float("nan")})
    with driver, pytest.raises(ProcessingError, match="column 'v': SQLite would store NaN as NULL"):
        driver.input("in").pipe("k", 0)


def test_names_and_values_stay_data(database):
    table, column, key = 'a"; DROP TABLE kept; -- %s :x.y', "b\" %(c)s) :d '", "k ?%"
    table_sql, column_sql, key_sql = (
        '"' + n.replace('"', '""') + '"' for n in (table, column, key)
    )
    database.execute(
        "CREATE TABLE kept (n integer)",
        f"CREATE TABLE {table_sql} ({key_sql} text PRIMARY KEY, {column_sql} text)",
    )
    text = "'); DROP TABLE kept; -- %s :x"
    builder = StreamsBuilder()
    builder.table("in").to_sql(database.url, table, key_columns=[key])
    with TopologyTestDriver(builder.build(), on_error="skip") as driver:
        for pair in [(text, {column: text}), ("b", {text: 1}), ("c", {}), ("c", None)]:
            driver.input("in").pipe(*pair)
        assert sum(driver.metrics()["rejected_records"].values()) == 1
    assert database.query(f"SELECT * FROM {table_sql}") == [(text, text)]
    assert database.count_rows("kept") == 0


def test_a_column_can_be_added_while_the_app_runs(database):
    database.execute("CREATE TABLE events (a integer)")
    with create_append_driver(database) as driver:
        with pytest.raises(ProcessingError, match="table 'events' has no column 'b': it has a"):
            driver.input("in").pipe("k", {"a": 1, "b": 2})
        database.execute("ALTER TABLE events ADD COLUMN b integer")
        driver.input("in").pipe("k", {"b": 3})
    assert database.query("SELECT * FROM events") == [(1, 2), (None, 3)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "no table 'items'"),
        ("other text", "no column 'id'"),
        ("id text, n integer, PRIMARY KEY (id, n)", "needs a primary key or a unique index"),
    ],
)
def test_an_unfit_table_stops_the_start_under_any_policy(database, columns, message):
    if columns:
        database.execute(f"CREATE TABLE items ({columns})")
    with pytest.raises(ConfigError, match=message):
        create_mirror_driver(database, on_error="skip")


def test_invalid_arguments_are_refused_when_building(sqlite):
    builder = StreamsBuilder()
    with pytest.raises(TopologyError, match="key_columns must be a list"):
        builder.table("a").to_sql(sqlite.url, "t", key_columns="id")
    expiring = builder.table("b", store=stores.key_value("b", ttl=ms(5)))
    with pytest.raises(TopologyError, match="would stay in the SQL table"):
        expiring.to_sql(sqlite.url, "t", key_columns=["id"])

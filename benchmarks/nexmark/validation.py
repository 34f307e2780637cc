"""Compares a query's final results with those of DuckDB."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from benchmarks.harness.broker import Output
from benchmarks.harness.validation import InvalidOutputError
from benchmarks.nexmark.catalog import OPEN_WINDOW_MS, Query
from benchmarks.nexmark.generator import Events

# From the bytes of an output key to its columns.
type KeyDecoder = Callable[[bytes], dict[str, Any]]

_CSV_COLUMNS = "{auction: BIGINT, bidder: BIGINT, price: BIGINT, date_time: BIGINT, extra: VARCHAR}"
_HIVE_TYPES = "{dt: VARCHAR, hm: VARCHAR}"


def validate_records(query: Query, events: Events, output: Output, decode_key: KeyDecoder) -> int:
    """Return the number of final rows, or raise InvalidOutputError."""
    rows = [value for _, values in output for value in values]
    if query.key_columns:
        rows = [
            row
            for keys, values in output
            for key, value in dict(zip(keys, values, strict=True)).items()
            if value is not None
            for row in _expand_row(decode_key(key), value)
        ]
    connection = _compute_expected(query, events)
    connection.register("output", pa.table({"value": pa.array(rows, pa.large_string())}))
    types = {name: kind for name, kind, *_ in connection.sql("DESCRIBE expected").fetchall()}
    structure = msgspec.json.encode(types).decode()
    actual = f"SELECT unnest(from_json(value, '{structure}')) FROM output"
    if query.uses_processing_time:  # the windows differ in each run, but their totals do not
        actual = f"SELECT bidder, sum(bid_count) AS bid_count FROM ({actual}) GROUP BY bidder"
    return _compare(connection, query, events, actual)


def validate_files(query: Query, events: Events, directory: Path) -> int:
    """As `validate_records`, for the Parquet or CSV files in partitions under `directory`."""
    connection = _compute_expected(query, events)
    paths = [str(path) for path in directory.glob("**/hm=*/[!._]*")]
    if not paths:
        raise InvalidOutputError(f"{query.name} wrote no file under {directory}")
    connection.execute("SET VARIABLE paths = ?", [paths])
    reader = f"read_csv(getvariable('paths'), columns = {_CSV_COLUMNS}, header = false"
    if paths[0].endswith(".parquet"):
        reader = "read_parquet(getvariable('paths')"
    columns = ", ".join(connection.table("expected").columns)
    actual = f"SELECT {columns} FROM {reader}, hive_types = {_HIVE_TYPES})"
    return _compare(connection, query, events, actual)


def _expand_row(key_columns: dict[str, Any], value: bytes) -> list[bytes]:
    """Add the key's columns to a row. A list of bids becomes one row for each rank."""
    if value.startswith(b'{"bids":'):
        bids = enumerate(msgspec.json.decode(value)["bids"], 1)
        return [msgspec.json.encode(bid | key_columns | {"bid_rank": rank}) for rank, bid in bids]
    return [msgspec.json.encode(key_columns)[:-1] + b"," + value[1:]]


def _compute_expected(query: Query, events: Events) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    for role in query.roles:
        connection.register(f"{role}_records", events.datasets[role].table)
        connection.execute(
            f"CREATE VIEW {role} AS SELECT value.*, record_offset FROM {role}_records"
        )
    statement = query.find_sql("duckdb") or query.find_sql("flink")
    connection.execute(f"CREATE TABLE expected AS {statement}")
    return connection


def _compare(
    connection: duckdb.DuckDBPyConnection, query: Query, events: Events, actual_statement: str
) -> int:
    connection.execute(f"CREATE TABLE actual AS {actual_statement}")
    required = "FROM expected"
    if query.window_column:
        required += f" WHERE {query.window_column} < {events.end_time - OPEN_WINDOW_MS}"
    if not connection.sql(f"{required} LIMIT 1").fetchall():
        raise InvalidOutputError(f"{query.name} has no final result for so few events")
    differences = {
        "wrong or repeated": "FROM actual EXCEPT ALL FROM expected",
        "missing": f"{required} EXCEPT ALL FROM actual",
    }
    for description, statement in differences.items():
        relation = connection.sql(f"SELECT count(*), first(row) FROM ({statement}) row")
        [(row_count, example)] = relation.fetchall()
        if row_count:
            raise InvalidOutputError(f"{row_count:,} rows are {description}, such as {example}")
    return connection.sql("SELECT count(*) FROM actual").fetchall()[0][0]

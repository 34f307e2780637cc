"""Compares a system's committed output with the model of its topology."""

import io
import json
from dataclasses import dataclass

import duckdb
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.json

from benchmarks.harness import models
from benchmarks.harness.broker import Output
from benchmarks.harness.datasets import PARTITION_COUNT, read_avro_schema
from benchmarks.harness.workloads import Inputs, select_streams

Offsets = dict[str, list[int]]  # by input role and partition


class InvalidOutputError(Exception):
    pass


@dataclass(frozen=True)
class Coverage:
    """Which input the output must and may reflect. A role that is absent is covered in full."""

    # The output of every record below these offsets must exist.
    min_offsets: Offsets
    # No record at or above these offsets was read.
    max_offsets: Offsets
    # How far emission may trail the stream time of the slowest partition. None: not at all.
    emit_delay_ms: int | None = None


FULL_COVERAGE = Coverage({}, {})


def validate_output(
    topology: str,
    inputs: Inputs,
    output: Output,
    window_ms: int = 0,
    coverage: Coverage = FULL_COVERAGE,
) -> dict[str, int]:
    """Return counts for the results file, or raise InvalidOutputError."""
    model = models.MODELS[topology]
    with _create_database(inputs, coverage) as database:
        record_count = _register_output(database, output, model.value_type, topology == "avro")
        expected = database.sql(model.expected_sql.format(window_ms=window_ms))
        _compare_rows(database.sql(model.actual_sql), expected)
        _validate_order(database, model)
        counts = {"validated_count": record_count}
        if topology == "rekeyed-join":
            [(counts["correct_count"],)] = database.sql(models.ON_TIME_COUNT_SQL).fetchall()
        return counts


def count_backlog_orders(inputs: Inputs, output: Output, window_ms: int) -> int:
    """Return the sum of each window's last count, none of which may be too high."""
    with _create_database(inputs, FULL_COVERAGE) as database:
        _register_output(database, output, models.WINDOW_TYPE)
        query = models.BACKLOG_COUNT_SQL.format(window_ms=window_ms)
        [(order_count, overcounted_count)] = database.sql(query).fetchall()
    if overcounted_count:
        raise InvalidOutputError(f"{overcounted_count} windows count more orders than exist")
    return order_count


def _create_database(inputs: Inputs, coverage: Coverage) -> duckdb.DuckDBPyConnection:
    def format_bound(offsets: Offsets, role: str) -> str:
        if role not in offsets:
            return "true"
        return f"record_offset < {offsets[role]}[partition_id + 1]"

    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    for role, dataset in inputs.items():
        database.register(f"{role}_table", dataset.table)
        database.execute(f"""
            CREATE VIEW {role} AS
            SELECT *, {format_bound(coverage.min_offsets, role)} AS is_processed
            FROM {role}_table WHERE {format_bound(coverage.max_offsets, role)}
        """)
    streams = [
        f"SELECT partition_id, event_time, is_processed FROM {role}"
        for role in select_streams(inputs)
    ]
    if streams:
        emit_time = "coalesce(max(event_time) FILTER (is_processed), 0)"
        if coverage.emit_delay_ms is not None:
            emit_time = f"min({emit_time}) OVER () - {coverage.emit_delay_ms}"
        database.execute(f"""
            CREATE VIEW clocks AS
            SELECT partition_id, max(event_time) AS stream_time, {emit_time} AS emit_time
            FROM ({" UNION ALL ".join(streams)}) GROUP BY partition_id
        """)
    return database


def _register_output(
    database: duckdb.DuckDBPyConnection,
    output: Output,
    value_type: pa.DataType,
    is_avro: bool = False,
) -> int:
    """Decode `output` into the view of that name, and return its record count."""
    counts = [len(keys) for keys, _ in output]
    if not any(counts):
        raise InvalidOutputError("the output topic has no committed records")
    decode = _decode_avro if is_avro else _decode_json
    try:
        chunks = [decode(values, value_type) for _, values in output if values]
        table = pa.table(
            {
                "key": pa.chunked_array([pa.array(keys, pa.string()) for keys, _ in output]),
                "value": pa.chunked_array([chunk for each in chunks for chunk in each.chunks]),
                "partition_id": np.repeat(np.arange(PARTITION_COUNT, dtype=np.int32), counts),
                "position": np.arange(sum(counts)),
            }
        )
    except (TypeError, ValueError, EOFError, IndexError) as error:
        raise InvalidOutputError(f"an output value is not a {value_type}: {error}") from error
    database.register("output", table)
    return len(table)


def _decode_json(values: list[bytes], value_type: pa.DataType) -> pa.ChunkedArray:
    lines = b"".join([b'{"value":', b'}\n{"value":'.join(values), b"}"])
    options = pa.json.ParseOptions(
        explicit_schema=pa.schema({"value": value_type}), unexpected_field_behavior="error"
    )
    blocks = pa.json.ReadOptions(block_size=8 << 20)
    return pa.json.read_json(pa.BufferReader(lines), blocks, options)["value"]


def _decode_avro(values: list[bytes], value_type: pa.DataType) -> pa.ChunkedArray:
    headers = {value[:5] for value in values}
    if len(headers) > 1 or not min(headers).startswith(b"\0"):
        raise ValueError(f"expected one Confluent header, found {sorted(headers)[:3]}")
    # The records are decoded in one call, as an Avro array: its length, its items and a zero.
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, "long", len(values))
    buffer.writelines([*(value[5:] for value in values), b"\0"])
    buffer.seek(0)
    schema = {"type": "array", "items": json.loads(read_avro_schema("priced_order"))}
    rows = fastavro.schemaless_reader(buffer, schema)
    if trailing_bytes := buffer.read():
        raise ValueError(f"{len(trailing_bytes)} trailing bytes")
    return pa.chunked_array([pa.array(rows, value_type)])


def _compare_rows(actual: duckdb.DuckDBPyRelation, expected: duckdb.DuckDBPyRelation) -> None:
    """Compare by 64-bit row hashes, which sort much faster than the rows join."""
    columns = ", ".join(
        f'"{name}"::{column_type}'
        for name, column_type in zip(actual.columns, actual.types, strict=True)
    )
    row_hash = f"hash(row({columns}))"
    actual_hashes = np.sort(actual.select(f"{row_hash} AS hash").fetchnumpy()["hash"])
    model = expected.select(f"{row_hash} AS hash, is_required").fetchnumpy()
    allowed_hashes = np.sort(model["hash"])
    required_hashes = np.sort(model["hash"][model["is_required"]])
    for problem, relation, hashes in [
        ("duplicated", actual, actual_hashes[1:][actual_hashes[1:] == actual_hashes[:-1]]),
        ("unexpected", actual, _subtract_sorted(actual_hashes, allowed_hashes)),
        ("missing", expected, _subtract_sorted(required_hashes, actual_hashes)),
    ]:
        if len(hashes):
            example = relation.filter(f"{row_hash} = {hashes[0]}::UBIGINT").select(columns)
            row = dict(zip(actual.columns, example.limit(1).fetchall()[0], strict=True))
            raise InvalidOutputError(f"{len(hashes)} {problem} records, such as {row}")


def _subtract_sorted(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left[np.searchsorted(right, left) == np.searchsorted(right, left, side="right")]


def _validate_order(database: duckdb.DuckDBPyConnection, model: models.Model) -> None:
    if model.partition_sequence:
        query = f"SELECT partition_id, {model.partition_sequence} FROM output"
        partitions, sequence = database.sql(query).fetchnumpy().values()
        if np.any((np.diff(sequence) <= 0) & (np.diff(partitions) == 0)):
            raise InvalidOutputError(f"{model.partition_sequence} is out of order in a partition")
    if model.key_sequence:
        query = f"""
            SELECT key, row_number() OVER (PARTITION BY key ORDER BY position) AS expected, actual
            FROM (SELECT key, position, {model.key_sequence} AS actual FROM output)
            QUALIFY expected != actual LIMIT 1
        """
        if rows := database.sql(query).fetchall():
            raise InvalidOutputError("update {1} of key {0!r} has count {2}".format(*rows[0]))

"""The SQL table that a sink writes, as the database describes it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, MetaData, Table, inspect

from pystreams.errors import ConfigError
from pystreams.record import Record
from pystreams.sinks.sql.converters import create_converter
from pystreams.sinks.sql.rows import Row, build_key_row
from pystreams.sinks.sql.statements import STATEMENTS_BY_BACKEND


class UnknownColumnError(ValueError):
    """A value has a field for which the table has no column."""


class TargetTable:
    """Raises `ConfigError` if the table is missing, or has no unique key on `key_columns`."""

    def __init__(self, connection: Connection, name: str, key_columns: Sequence[str]) -> None:
        table = _reflect_table(connection, name)
        self._name = name
        self.schema = table.schema
        self._statements = STATEMENTS_BY_BACKEND[connection.dialect.name](connection, table)
        self._converters = {
            column.name: create_converter(
                column.name, column.type, sends_json=self._statements.sends_json
            )
            for column in table.columns
        }
        self._key_columns = key_columns
        if missing := [column for column in key_columns if column not in self._converters]:
            raise ConfigError(self._describe_unknown_columns(missing))
        self._unique_key = _find_unique_key(connection, table, key_columns) if key_columns else []
        # A column without a default is NULL if a row omits it, so it can be in every statement.
        self._columns_with_default = frozenset(
            column.name for column in table.columns if column.server_default is not None
        )
        candidates = [
            column.name
            for column in table.columns
            if column.name not in key_columns and column is not table.autoincrement_column
        ]
        if len(candidates) > 1:
            candidates = [c for c in candidates if c not in self._columns_with_default]
        self._scalar_column = candidates[0] if len(candidates) == 1 else None
        if "value" in self._converters and "value" not in key_columns:
            self._scalar_column = "value"

    def write(self, connection: Connection, records: list[Record[Any, Any]]) -> None:
        """Raise `ValueError` for a record that does not fit the table."""
        if self._key_columns:
            self._apply_changes(connection, records)
        else:
            values = (record.value for record in records)
            self._insert(connection, [v if type(v) is dict else self._build_row(v) for v in values])

    def _apply_changes(self, connection: Connection, records: list[Record[Any, Any]]) -> None:
        """Apply each key's last change."""
        key_columns = self._key_columns
        changes: dict[Any, tuple[Row, Any]] = {}
        for record in records:
            if len(key_columns) == 1 and type(key := record.key) is str:
                changes[(key,)] = {key_columns[0]: key}, record.value
            else:
                row = build_key_row(record.key, key_columns)
                changes[tuple([row[name] for name in key_columns])] = row, record.value
        if deleted := [row for row, value in changes.values() if value is None]:
            for name in key_columns:
                self._converters[name].convert_rows(deleted)
            self._statements.delete(connection, deleted, key_columns)
        upserts = [
            (value if type(value) is dict else self._build_row(value)) | row
            for row, value in changes.values()
            if value is not None
        ]
        upserts.sort(key=lambda row: hash(self._columns_with_default.intersection(row)))
        self._insert(connection, upserts)

    def _insert(self, connection: Connection, rows: list[Row]) -> None:
        names = set[str]().union(*rows)
        if unknown := names - self._converters.keys():
            raise UnknownColumnError(self._describe_unknown_columns(sorted(unknown, key=str)))
        for name in names:
            self._converters[name].convert_rows(rows)
        for given, group in groupby(rows, self._columns_with_default.intersection):
            included = given | (names - self._columns_with_default)
            if not included:
                raise ValueError("the value has no fields")
            columns = [name for name in self._converters if name in included]
            self._statements.insert(connection, list(group), columns, self._unique_key)

    def _build_row(self, value: Any) -> Row:
        if value is None:
            raise ValueError("a null value has no row: filter it out, or use KTable.to_sql")
        if self._scalar_column is None:
            raise ValueError(
                f"a value of type {type(value).__name__} has no fields, and table {self._name!r} "
                "has no column named 'value': map the value to a dict of columns"
            )
        return {self._scalar_column: value}

    def _describe_unknown_columns(self, names: list[str]) -> str:
        return (
            f"table {self._name!r} has no column {', '.join(map(repr, names))}: "
            f"it has {', '.join(self._converters)}"
        )


def _reflect_table(connection: Connection, name: str) -> Table:
    """`name` is a table's exact name, or else `schema.table`."""
    inspector, schema, table = inspect(connection), None, name
    prefix, dot, rest = name.partition(".")
    if dot and not inspector.has_table(name) and prefix in inspector.get_schema_names():
        schema, table = prefix, rest
    if not inspector.has_table(table, schema):
        raise ConfigError(f"the database has no table {name!r}: create it")
    return Table(table, MetaData(), schema=schema, autoload_with=connection, resolve_fks=False)


def _find_unique_key(connection: Connection, table: Table, key_columns: Sequence[str]) -> list[str]:
    inspector, name = inspect(connection), (table.name, table.schema)
    unique_keys: list[Sequence[str | None]] = [
        [column.name for column in table.primary_key],
        *(each["column_names"] for each in inspector.get_unique_constraints(*name)),
        *(each["column_names"] for each in inspector.get_indexes(*name) if each["unique"]),
    ]
    # A window's start identifies it among its key's windows.
    accepted = [list(key_columns)]
    if {"window_start", "window_end"} <= set(key_columns):
        accepted.append([column for column in key_columns if column != "window_end"])
    for columns in accepted:
        if any(set(key) == set(columns) for key in unique_keys):
            return columns
    raise ConfigError(
        f"table {table.name!r} needs a primary key or a unique index on exactly "
        f"{', '.join(key_columns)}: add one, or change key_columns"
    )

"""Inserts, upserts and deletes. Names come from the database's catalog, and values are bound."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    Connection,
    Numeric,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import NullType

from pystreams.sinks.sql.rows import Row

_encode_json = msgspec.json.Encoder().encode


class SqliteStatements:
    """Binds each row as the parameters of one execution."""

    sends_json = False

    def __init__(self, connection: Connection, table: Table) -> None:
        self._table = table
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type.none_as_null = True
            elif isinstance(column.type, Numeric):  # also any unknown type, such as UUID
                column.type = NullType()  # SQLAlchemy would convert each value to a float

    def insert(
        self, connection: Connection, rows: list[Row], columns: list[str], unique_key: Sequence[str]
    ) -> None:
        """With a `unique_key`, a row replaces the one that has its key."""
        nulls = dict.fromkeys(columns)
        statement = _add_conflict_clause(sqlite.insert(self._table), self._table, unique_key)
        connection.execute(statement, [nulls | row for row in rows])

    def delete(self, connection: Connection, keys: list[Row], key_columns: Sequence[str]) -> None:
        parameters = {name: f"key_{index}" for index, name in enumerate(key_columns)}
        conditions = (self._table.c[name] == bindparam(p) for name, p in parameters.items())
        rows = [{parameter: key[name] for name, parameter in parameters.items()} for key in keys]
        connection.execute(self._table.delete().where(*conditions), rows)


class PostgresqlStatements:
    """Binds all rows as one JSON parameter, which the server parses into the table's row type."""

    sends_json = True

    def __init__(self, connection: Connection, table: Table) -> None:
        self._table = table
        # The server quotes the name, and qualifies it if a built-in type has the same.
        query = text("SELECT reltype::regtype::text FROM pg_class WHERE oid = to_regclass(:name)")
        name = func.concat_ws(".", *(func.quote_ident(n) for n in (table.schema, table.name) if n))
        self._row_type = connection.scalar(query, {"name": connection.scalar(select(name))})

    def insert(
        self, connection: Connection, rows: list[Row], columns: list[str], unique_key: Sequence[str]
    ) -> None:
        """With a `unique_key`, a row replaces the one that has its key."""
        insert = postgresql.insert(self._table)
        insert = insert.from_select(columns, self._select_rows(rows, columns))
        connection.execute(_add_conflict_clause(insert, self._table, unique_key))

    def delete(self, connection: Connection, keys: list[Row], key_columns: Sequence[str]) -> None:
        key = tuple_(*(self._table.c[name] for name in key_columns))
        connection.execute(
            self._table.delete().where(key.in_(self._select_rows(keys, key_columns)))
        )

    def _select_rows(self, rows: list[Row], columns: Sequence[str]) -> Any:
        document = cast(bindparam(None, _encode_json(rows).decode(), Text), JSON)
        records = func.json_populate_recordset(literal_column(f"NULL::{self._row_type}"), document)
        return select(records.table_valued(*columns, name="pystreams_rows"))


STATEMENTS_BY_BACKEND: dict[str, type[PostgresqlStatements | SqliteStatements]] = {
    "postgresql": PostgresqlStatements,
    "sqlite": SqliteStatements,
}


def _add_conflict_clause(
    insert: postgresql.Insert | sqlite.Insert, table: Table, unique_key: Sequence[str]
) -> Any:
    """Every column is replaced, so that a field that a value no longer has leaves nothing stale."""
    if not unique_key:
        return insert
    updates = {
        column: insert.excluded[column.name]
        for column in table.columns
        if not (column.name in unique_key or column.computed or column.identity)
        and column is not table.autoincrement_column
        and column.autoincrement is not True
    }
    key = [table.c[name] for name in unique_key]
    if not updates:
        return insert.on_conflict_do_nothing(index_elements=key)
    return insert.on_conflict_do_update(index_elements=key, set_=updates)

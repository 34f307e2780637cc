"""Writes rows, and the offset after them, in one database transaction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, override

from sqlalchemy import Connection

from pystreams.errors import ConfigError, OffsetError
from pystreams.record import Record
from pystreams.sinks.base import Sink, SinkContext
from pystreams.sinks.sql.database import DatabaseUrl, RowRefusedError
from pystreams.sinks.sql.offsets import StoredOffset
from pystreams.sinks.sql.table import TargetTable, UnknownColumnError

_MAX_CREATE_CONFLICTS = 2  # over the offsets table, and then over the row


class SqlSink(Sink):
    """A transaction begins with a compare-and-set of the offset. So of two workers that hold the
    same records only one writes them, and a commit of unknown outcome is safe to repeat."""

    def __init__(self, url: DatabaseUrl, table: str, key_columns: Sequence[str] | None) -> None:
        self._url = url
        self._table_name = table
        self._key_columns = key_columns or ()

    @override
    def open(self, context: SinkContext) -> int:
        self._context = context
        self._database = self._url.open_database()
        with self._begin() as connection:
            self._table = TargetTable(connection, self._table_name, self._key_columns)
        self._stored_offset = StoredOffset(context, self._table.schema)
        for _ in range(_MAX_CREATE_CONFLICTS):
            with suppress(RowRefusedError, ConfigError):  # another worker has just created it
                return self._load_offset()
        return self._load_offset()

    @override
    def write(self, records: list[Record[Any, Any]]) -> None:
        try:
            self._write_new_records(records)
        except UnknownColumnError:
            if len(records) > 1:
                raise
            with self._begin() as connection:  # the column may have been added since
                self._table = TargetTable(connection, self._table_name, self._key_columns)
            self._write_new_records(records)

    @override
    def close(self) -> None:
        del self._database

    def _begin(self) -> AbstractContextManager[Connection]:
        return self._database.begin(self._context.transaction_timeout)

    def _load_offset(self) -> int:
        with self._begin() as connection:
            self._offset = self._stored_offset.read_or_create(connection)
        return self._offset

    def _write_new_records(self, records: list[Record[Any, Any]]) -> None:
        end_offset = records[-1].offset + 1
        while self._offset < end_offset:
            with self._begin() as connection:
                if self._stored_offset.compare_and_set(connection, self._offset, end_offset):
                    self._table.write(connection, [r for r in records if r.offset >= self._offset])
                    offset = end_offset
                else:
                    offset = self._stored_offset.read(connection) or 0
                    if offset <= self._offset:
                        raise OffsetError(
                            f"{self._url} has lost committed rows of table {self._table_name!r}: "
                            f"its stored offset went back from {self._offset} to {offset}"
                        )
            self._offset = offset

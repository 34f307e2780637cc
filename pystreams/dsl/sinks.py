"""Ending a stream or a table in a `Sink`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pystreams.dsl.stream_node import StreamNode, get_default_name
from pystreams.dsl.table_node import TableNode
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.lazy import import_extra
from pystreams.serdes import SessionWindowed, TimeWindowed
from pystreams.sinks.base import Sink
from pystreams.sinks.operators import ExternalSink, TableChanges

DEFAULT_MAX_BATCH_SIZE = 1000
_SQL_BATCH_SIZE = 10_000


def add_sink(
    stream_node: StreamNode, factory: Callable[[], Sink], max_batch_size: int, name: str | None
) -> None:
    validate_callable(factory, "a sink's factory")
    if type(max_batch_size) is not int or max_batch_size < 1:
        raise TopologyError(f"max_batch_size must be an int of at least 1, not {max_batch_size!r}")
    label = getattr(factory, "__name__", "<factory>")
    sink = ExternalSink(factory, max_batch_size, "a sink" if label[0] == "<" else label)
    _add_sink_task(stream_node, sink, "sink", name)


def add_sql_sink(
    stream_node: StreamNode,
    url: Any,
    table: str,
    name: str | None,
    key_columns: Sequence[str] | None = None,
) -> None:
    """With `key_columns`, records are upserts and deletes. Otherwise they are appended."""
    import_extra("sqlalchemy", "sql")
    from pystreams.sinks.sql.database import DatabaseUrl
    from pystreams.sinks.sql.rows import RowSerde
    from pystreams.sinks.sql.sink import SqlSink

    if not (isinstance(table, str) and table):
        raise TopologyError(f"table must be the name of a SQL table, not {table!r}")
    database_url = DatabaseUrl(url)
    label = f"{database_url.backend} table {table}"
    sink = ExternalSink(
        lambda: SqlSink(database_url, table, key_columns),
        _SQL_BATCH_SIZE,
        label,
        repr(database_url),
        key_columns is not None,
    )
    suffix = f"sql-{re.sub(r'[^A-Za-z0-9_]', '_', table)}"
    _add_sink_task(replace(stream_node, value_serde=RowSerde()), sink, suffix, name)


def add_sql_mirror(
    table_node: TableNode, url: Any, table: str, name: str | None, key_columns: object
) -> None:
    from pystreams.sinks.sql.rows import WINDOW_COLUMNS

    if not (
        isinstance(key_columns, list | tuple)
        and key_columns
        and all(isinstance(column, str) and column for column in key_columns)
    ):
        raise TopologyError(f"key_columns must be a list of column names, not {key_columns!r}")
    stream_node, view, windowing = table_node.stream_node, table_node.view, table_node.windowing
    if windowing or isinstance(stream_node.keys, TimeWindowed | SessionWindowed):
        key_columns = [*key_columns, *WINDOW_COLUMNS]
    closing = None
    if windowing and windowing.is_final and windowing.store.name in view.stores:
        closing = windowing.store.name, windowing.windows.closes_after
    operator = TableChanges(view, windowing is not None, closing)
    changes = stream_node.add_child("KTABLE-CHANGES", None, operator)
    add_sql_sink(changes, url, table, name, list(dict.fromkeys(key_columns)))


def _add_sink_task(
    stream_node: StreamNode, sink: ExternalSink, suffix: str, name: str | None
) -> None:
    base = get_default_name(stream_node.origin, suffix) if name is None else name
    # Unordered, since a sink needs its records in offset order.
    source = stream_node.with_ordering(False).add_repartition(base, drops_null_keys=False)
    source.add_child("KSTREAM-TOSINK", name, sink)

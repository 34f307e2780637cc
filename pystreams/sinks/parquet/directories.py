"""The directory that a row is written to."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from pystreams.durations import looks_like_epoch_seconds
from pystreams.errors import ConfigError
from pystreams.sinks.parquet.columns import Column, TableSchema
from pystreams.sinks.parquet.options import Options

# Maps a row and its record's timestamp to one or more directory names.
PathSegment = Callable[[Any, int], str]

_NULL = "null"
_EPOCH = datetime(1970, 1, 1)
_PER_MINUTE = {"ms": 60 * 10**3, "us": 60 * 10**6, "ns": 60 * 10**9}


def create_path_segments(
    options: Options, table: TableSchema, wall_clock: Callable[[], int], *, is_only_schema: bool
) -> list[PathSegment]:
    """Rows of a schema that lacks a field go under null, unless no other schema can have it."""

    def find_type(name: str) -> pa.DataType:
        column: Column | None = table.root
        for step in name.split("."):
            members = column.parts if column and pa.types.is_struct(column.type) else ()
            column = next((each for each in members if each.name == step), None)
        if column is None and is_only_schema:
            raise ConfigError(f"cannot partition by {name!r}: {table.schema!r} has no such field")
        return column.type if column else pa.null()

    segments = [_create_field_segment(name, find_type(name)) for name in options.fields]
    if options.partition_by_time:
        format_time = lru_cache(maxsize=4096)(partial(_format_time_path, options))
        if name := options.time_field:
            segments.append(_create_time_segment(options, name, find_type(name), format_time))
        elif options.time_clock == "wall":
            segments.append(lambda row, timestamp: format_time(wall_clock() // 60_000))
        else:
            segments.append(lambda row, timestamp: format_time(timestamp // 60_000))
    return segments


def _create_field_segment(name: str, column_type: pa.DataType) -> PathSegment:
    if column_type not in (pa.null(), pa.bool_(), pa.int32(), pa.int64(), pa.string(), pa.date32()):
        raise ValueError(
            f"cannot partition by {name!r}, a {column_type}: use a string, integer, boolean or date"
        )
    get, is_date = _create_getter(name, column_type), column_type == pa.date32()

    @lru_cache(maxsize=4096)
    def format_directory(value: Any) -> str:
        if value is None:
            text = _NULL
        elif isinstance(value, str):
            text = quote(value, safe="")
            if text.lower() in (_NULL, "__hive_default_partition__"):  # readers would see a null
                text = f"%{ord(text[0]):02X}{text[1:]}"
        else:
            text = str(date.fromordinal(value + _EPOCH.toordinal()) if is_date else value).lower()
        return f"{quote(name)}={text}"

    return lambda row, timestamp: format_directory(get(row))


def _create_time_segment(
    options: Options, name: str, column_type: pa.DataType, format_time: Callable[[int, bool], str]
) -> PathSegment:
    get, null = _create_getter(name, column_type), re.sub("%.", _NULL, options.time_pattern)
    is_timestamp = pa.types.is_timestamp(column_type)
    if not is_timestamp and column_type not in (pa.null(), pa.int64(), pa.string(), pa.date32()):
        raise ValueError(
            f"time_field {name!r} is a {column_type}: use a timestamp, a date, a long of epoch "
            "milliseconds or an ISO 8601 string"
        )
    per_minute = _PER_MINUTE[column_type.unit if is_timestamp else "ms"]
    is_date, is_local = column_type == pa.date32(), is_timestamp and column_type.tz is None
    is_long = column_type == pa.int64()

    def format_segment(row: Any, timestamp: int) -> str:
        value = get(row)
        if value is None:
            return null
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            span = time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or timedelta())
            return format_time(span // timedelta(minutes=1), time.tzinfo is None)
        if is_long and looks_like_epoch_seconds(value):
            raise ValueError(
                f"time_field {name!r} is {value}, which looks like epoch seconds: "
                "a long must hold epoch milliseconds, so multiply it by 1000"
            )
        return (
            format_time(value * 1440, True)
            if is_date
            else format_time(value // per_minute, is_local)
        )

    return format_segment


def _format_time_path(options: Options, minute: int, is_local: bool = False) -> str:
    time = _EPOCH + timedelta(minutes=minute)
    zone = options.time_zone
    time = time.replace(tzinfo=zone) if is_local else time.replace(tzinfo=UTC).astimezone(zone)
    past_step = (time.replace(tzinfo=None) - _EPOCH) % options.time_step
    return (time - past_step).strftime(options.time_pattern)


def _create_getter(name: str, column_type: pa.DataType) -> Callable[[Any], Any]:
    steps = name.split(".")
    if column_type == pa.null():
        return lambda row: None

    def get(value: Any) -> Any:
        for step in steps:
            value = None if value is None else value.get(step)
        return value

    return get

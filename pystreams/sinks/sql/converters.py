"""Converts Python values for a column, by the column's type."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import types

from pystreams.durations import EPOCH, looks_like_epoch_seconds
from pystreams.serdes import Json
from pystreams.sinks.sql.rows import Row

_NULL = frozenset({type(None)})
_PLAIN_TYPES = _NULL | {str, int, bool}
# It refuses NaN, which would become null.
_encode_json = Json().codec("", is_key=False, target="topic").encode


class ColumnConverter(NamedTuple):
    name: str
    unchanged_types: frozenset[type]
    convert: Callable[[Any], Any]

    def convert_rows(self, rows: list[Row]) -> None:
        """Convert this column in place. Raise `ValueError` for a value that does not fit."""
        name, unchanged_types, convert = self
        if {type(row.get(name)) for row in rows} <= unchanged_types:
            return
        try:
            for row in rows:
                if type(value := row.get(name)) not in unchanged_types:
                    row[name] = convert(value)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"column {name!r}: {error}") from None


def create_converter(
    name: str, column_type: types.TypeEngine[Any], *, sends_json: bool
) -> ColumnConverter:
    """With `sends_json` the results are encoded as JSON, and otherwise bound as parameters."""
    while isinstance(base_type := getattr(column_type, "data_type", None), types.TypeEngine):
        column_type = base_type  # of a domain
    match column_type:
        case types.DateTime():
            has_time_zone = bool(column_type.timezone)
            return ColumnConverter(name, _NULL, partial(_convert_datetime, has_time_zone))
        case types.Date():
            return ColumnConverter(name, _NULL, _convert_date)
        case types.Time():
            return ColumnConverter(name, _NULL | {time}, time.fromisoformat)
        case types.JSON():
            return ColumnConverter(name, _NULL, lambda value: msgspec.Raw(_encode_json(value)))
        case types.LargeBinary():
            return ColumnConverter(name, _NULL, partial(_convert_binary, sends_json))
        case types.Integer():
            return ColumnConverter(name, _PLAIN_TYPES, partial(_convert_integer, sends_json))
    return ColumnConverter(name, _PLAIN_TYPES, partial(_convert_other, sends_json))


def _convert_datetime(has_time_zone: bool, value: Any) -> datetime:
    if type(value) is int:
        if looks_like_epoch_seconds(value):
            raise ValueError(f"{value} looks like epoch seconds: use milliseconds or a datetime")
        value = EPOCH + timedelta(milliseconds=value)
    elif isinstance(value, str):
        value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise TypeError(f"expected a datetime, ISO 8601 or epoch milliseconds, not {value!r}")
    if value.utcoffset() is not None:
        return value if has_time_zone else value.astimezone(UTC).replace(tzinfo=None)
    if has_time_zone:
        raise ValueError(f"{value} has no time zone")
    return value


def _convert_date(value: Any) -> date:
    if type(value) is date:
        return value
    if not isinstance(value, str):
        raise TypeError(f"expected a date or ISO 8601, not {value!r}")
    return date.fromisoformat(value)


def _convert_binary(sends_json: bool, value: Any) -> bytes | str:
    data = value.encode() if isinstance(value, str) else bytes(memoryview(value))
    return f"\\x{data.hex()}" if sends_json else data


def _convert_integer(sends_json: bool, value: Any) -> Any:
    is_whole = type(value) is float and value.is_integer()
    return int(value) if is_whole else _convert_other(sends_json, value)


def _convert_other(sends_json: bool, value: Any) -> Any:
    if isinstance(value, float):
        if not sends_json and math.isnan(value):
            raise ValueError("SQLite would store NaN as NULL: replace it with None or a string")
        return str(value) if sends_json and not math.isfinite(value) else value
    if isinstance(value, dict | list | tuple):  # an array, a composite type or JSON text
        data = _encode_json(value)
        return msgspec.Raw(data) if sends_json else data.decode()
    if isinstance(value, bytes):
        if sends_json:
            raise TypeError("bytes need a binary column: decode them")
        return value
    return msgspec.to_builtins(value)

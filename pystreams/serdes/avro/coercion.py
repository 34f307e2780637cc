"""Validates a Python value against one Avro type, and converts it to the underlying value."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import date, datetime
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any

from pystreams.serdes.avro.binary import EMPTY_ITEMS_MESSAGE, INTEGER_RANGES
from pystreams.serdes.avro.classes import get_field_values, get_symbol
from pystreams.serdes.avro.defaults import get_default, round_to_float32
from pystreams.serdes.avro.errors import (
    CONVERSION_ERRORS,
    SchemaMismatchError,
    make_type_error,
    prepend_path,
)
from pystreams.serdes.avro.logical import LogicalType, OutOfRangeTime
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.values import AvroList, AvroRecord, TaggedScalar, untag_scalar
from pystreams.serdes.numpy_scalars import convert_numpy_scalar

Coercer = Callable[[Any], Any]

_get_shared_default = lru_cache(maxsize=4096)(get_default)  # writers never change a value


class Strictness(Enum):
    LOSSLESS = auto()  # accepts what means the same: a tuple for a list, a missing default
    EXACT = auto()  # accepts only what reading returns
    KEY = auto()  # as LOSSLESS, and a null field is the same as a missing one


def is_record(value: object) -> bool:
    return isinstance(value, Mapping) or dataclasses.is_dataclass(type(value))


@lru_cache(maxsize=1024)
def make_coercer(schema: AvroSchema, strictness: Strictness) -> Coercer:
    """For any type but a union. The result raises CONVERSION_ERRORS, and ignores nested values.

    It returns an enum's index, and a record's field values in the schema's order.
    """
    coerce: Coercer
    match schema.type:
        case "null":
            coerce = _coerce_null
        case "boolean":
            coerce = _coerce_boolean
        case "enum":
            indexes = {symbol: index for index, symbol in enumerate(schema.source["symbols"])}
            coerce = partial(_coerce_enum, indexes, schema.python or str, strictness)
        case _:
            coerce = partial(_COERCERS[schema.type], schema, strictness)
    if schema.logical:
        return partial(_coerce_logical, schema.logical, coerce, strictness)
    return coerce


def _check_type(value: Any, strictness: Strictness, expected: type, *equivalent: type) -> Any:
    """Return a value that has the `expected` type, or if allowed an `equivalent` one."""
    if isinstance(value, TaggedScalar):
        value = untag_scalar(value)
    if type(value) is not expected and type(value := convert_numpy_scalar(value)) is not expected:
        if type(value) is bool or not isinstance(value, (expected, *equivalent)):
            raise make_type_error(expected.__name__, value)
        change = f"{type(value).__name__} would be read back as {expected.__name__}"
        _check_change(strictness, change, "convert it first")
    return value


def _check_change(strictness: Strictness, change: str, remedy: str) -> None:
    if strictness is Strictness.EXACT:
        raise SchemaMismatchError(f"{change}, and state must give back what was put in; {remedy}")


def _coerce_null(value: object) -> None:
    if value is not None:
        raise make_type_error("None", value)


def _coerce_boolean(value: object) -> bool:
    value = convert_numpy_scalar(value)
    if type(value) is not bool:
        raise make_type_error("bool", value)
    return value


def _coerce_integer(schema: AvroSchema, strictness: Strictness, value: Any) -> int:
    number = value if type(value) is int else int(_check_type(value, strictness, int))
    if number not in INTEGER_RANGES[schema.type]:
        raise SchemaMismatchError(f"the number is out of range for {schema.type}")
    return number


def _coerce_float(schema: AvroSchema, strictness: Strictness, value: Any) -> float:
    value = convert_numpy_scalar(untag_scalar(value))
    number = float(value if type(value) is int else _check_type(value, strictness, float))
    if schema.type == "float":
        number = round_to_float32(number)
    if number != value == value:  # NaN is not rounded
        if type(value) is int:
            raise SchemaMismatchError(f"a {schema.type} cannot hold this integer exactly")
        _check_change(strictness, "it would be rounded to 32 bits", "make the field a double")
    return number


def _coerce_string(schema: AvroSchema, strictness: Strictness, value: Any) -> Any:
    return _check_type(value, strictness, str)


def _coerce_bytes(schema: AvroSchema, strictness: Strictness, value: Any) -> bytes:
    data = bytes(_check_type(value, strictness, bytes, bytearray))
    if schema.type == "fixed" and len(data) != schema.source["size"]:
        raise SchemaMismatchError(f"expected {schema.source['size']} bytes, got {len(data)}")
    return data


def _coerce_enum(
    indexes: dict[str, int], python_type: type, strictness: Strictness, value: Any
) -> int:
    if type(value) is not python_type:
        value = _check_type(value, strictness, python_type, str, Enum)
    index = indexes.get(get_symbol(value) if isinstance(value, Enum) else value)
    if index is None:
        raise SchemaMismatchError(f"expected one of {', '.join(indexes)}")
    return index


def _coerce_logical(
    logical: LogicalType, coerce_underlying: Coercer, strictness: Strictness, value: Any
) -> Any:
    if type(value) is not logical.python:
        if type(value) is OutOfRangeTime and value.logical_type == logical.meaning:
            return coerce_underlying(logical.dump(value))
        value = _convert_to_logical(logical, strictness, value)
    if logical.meaning == "timestamp" and value.utcoffset():
        _check_change(strictness, "it would be read back in UTC", "call astimezone(UTC) first")
    return coerce_underlying(logical.dump(value))


def _convert_to_logical(logical: LogicalType, strictness: Strictness, value: Any) -> Any:
    """The underlying count or text is accepted too. A decimal's bytes would hide its scale."""
    expected = logical.python
    if expected is date and isinstance(value, datetime):
        raise make_type_error("date", value)
    value = _check_type(value, strictness, expected, str if logical.meaning == "uuid" else int)
    if isinstance(value, expected):
        return value
    value = logical.load(value) if expected.__module__ == "datetime" else expected(value)
    if type(value) is OutOfRangeTime:
        raise SchemaMismatchError(
            f"the number is out of range for a {expected.__name__}; "
            f"check its unit, or pass serdes.{value!r}"
        )
    return value


def _coerce_array(schema: AvroSchema, strictness: Strictness, value: Any) -> Any:
    if type(value) is not AvroList:
        _check_type(value, strictness, list, tuple)
    if value and schema.parts[0].takes_no_bytes:
        raise SchemaMismatchError(EMPTY_ITEMS_MESSAGE)
    return value


def _coerce_map(schema: AvroSchema, strictness: Strictness, value: Any) -> Any:
    return value if type(value) is AvroRecord else _check_type(value, strictness, dict, Mapping)


def _coerce_record(schema: AvroSchema, strictness: Strictness, value: Any) -> list[Any]:
    if schema.python or type(value) not in (dict, AvroRecord):
        equivalent = type(value) if is_record(value) else Mapping
        _check_type(value, strictness, schema.python or dict, equivalent)
    given = value if isinstance(value, (dict, Mapping)) else get_field_values(value)
    names = schema.field_names
    for name, field_value in given.items():
        if name not in names and not (field_value is None and strictness is Strictness.KEY):
            problem = f"{schema!r} has no such field; remove it, or use a schema that has it"
            raise prepend_path(f".{name}", SchemaMismatchError(problem))
    values = []
    for field in schema.fields:
        try:
            if field.name in given:
                values.append(given[field.name])
            elif strictness is Strictness.KEY and field.schema.is_nullable:
                values.append(None)
            elif field.has_default:
                change = "it would be read back with its default"
                _check_change(strictness, change, "give it a value")
                values.append(_get_shared_default(field))
            else:
                raise SchemaMismatchError("it is missing, and has no default")
        except CONVERSION_ERRORS as error:
            raise prepend_path(f".{field.name}", error) from None
    return values


_COERCERS: dict[str, Callable[[AvroSchema, Strictness, Any], Any]] = {
    "int": _coerce_integer,
    "long": _coerce_integer,
    "float": _coerce_float,
    "double": _coerce_float,
    "string": _coerce_string,
    "bytes": _coerce_bytes,
    "fixed": _coerce_bytes,
    "array": _coerce_array,
    "map": _coerce_map,
    "record": _coerce_record,
}

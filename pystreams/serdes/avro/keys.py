"""Keys in a form that depends on their content alone, for stores and for partitioning.

Version 1 is the byte 2, which starts no registry prefix, then MessagePack with sorted maps. Null
fields of the key's own record are left out, so a key schema may gain optional fields.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import msgpack

from pystreams.errors import SerializationError
from pystreams.serdes.avro.logical import OutOfRangeTime
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.values import SCALAR_TYPES, AvroRecord, untag_scalar
from pystreams.serdes.canonical import normalize_datetime, normalize_decimal, normalize_number

MARKER = b"\x02"

_pack = msgpack.Encoder(order="sorted").encode
# An extension's code is its position here, so only ever append.
_TEXT_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}
_EXTENSION_CODES = {python: code for code, python in enumerate(_TEXT_PARSERS)}
_OUT_OF_RANGE_TIME = 126
_BRANCH = 127
_FLOAT_OR_EXTENSION = re.compile(rb"[\xc7-\xcb\xd4-\xd8]")  # MessagePack's type bytes
_NORMALIZERS: dict[type, Callable[[Any], Any]] = {
    float: lambda number: (
        number if number >= 2**63 or number < -(2**63) else normalize_number(number)
    ),
    Decimal: normalize_decimal,
    datetime: normalize_datetime,
}


def pack_key(key: Any, schema: AvroSchema | None) -> bytes:
    """`key` must be as reading gives it, with no dataclasses."""
    packable = _convert_to_msgpack(key)
    if type(packable) is dict and not (schema and schema.type == "map"):
        packable = {name: value for name, value in packable.items() if value is not None}
    return MARKER + _pack(packable)


def unpack_key(data: bytes) -> Any:
    if data[:1] != MARKER:
        raise SerializationError("these bytes are not a stored Avro key")
    return _unpack(data[1:])


def canonicalize_key(data: bytes) -> bytes:
    """Normalize the numbers and instants of a packed key."""
    if not _FLOAT_OR_EXTENSION.search(data):
        return data
    return MARKER + _pack(_convert_to_msgpack(unpack_key(data), normalize=True))


def describe_key_shape(schema: AvroSchema) -> str:
    """What two key schemas must share if any of their keys are to be equal."""
    if schema.type != "record":
        return _describe_shape(schema, set())
    required = [
        each
        for each in schema.fields
        if not each.schema.is_nullable or each.source.get("default") is not None
    ]
    return _describe_shape(AvroSchema("record", schema.name, None, required), {schema})


def _describe_shape(schema: AvroSchema, seen: set[AvroSchema]) -> str:
    if schema.logical:
        return schema.logical.meaning
    if schema.type == "union":  # gaining a null branch changes no key
        shapes = {_describe_shape(each, seen) for each in schema.parts if each.type != "null"}
        return " or ".join(sorted(shapes))
    if schema.parts:
        return f"{schema.type} of {_describe_shape(schema.parts[0], seen)}"
    if schema.type == "record" and schema not in seen:
        seen.add(schema)
        fields = sorted(schema.fields, key=lambda each: each.name)
        return "{" + ", ".join(f"{f.name}: {_describe_shape(f.schema, seen)}" for f in fields) + "}"
    equivalent_types = {"int": "long", "float": "double", "enum": "string", "fixed": "bytes"}
    return equivalent_types.get(schema.type, schema.type)


def _convert_to_msgpack(value: Any, *, normalize: bool = False) -> Any:
    value = untag_scalar(value)
    if normalize and type(value) in _NORMALIZERS:
        value = _NORMALIZERS[type(value)](value)
    kind = type(value)
    if kind in SCALAR_TYPES:
        return value
    if kind in _EXTENSION_CODES:
        return msgpack.Ext(_EXTENSION_CODES[kind], str(value).encode())
    if kind is OutOfRangeTime:
        return msgpack.Ext(_OUT_OF_RANGE_TIME, _pack([value.logical_type, str(value.microseconds)]))
    if isinstance(value, list):
        return [_convert_to_msgpack(each, normalize=normalize) for each in value]
    if isinstance(value, dict) and all(type(name) is str for name in value):
        fields = {
            name: _convert_to_msgpack(each, normalize=normalize) for name, each in value.items()
        }
        if isinstance(value, AvroRecord) and value.branch:
            return msgpack.Ext(_BRANCH, _pack([value.branch.rpartition(".")[2], fields]))
        return fields
    raise SerializationError(
        f"a {kind.__name__} is no part of an Avro key as written; give serdes.Avro a schema"
    )


def _decode_extension(code: int, data: memoryview) -> Any:
    if code == _BRANCH:
        return AvroRecord.named(*_unpack(data))
    if code == _OUT_OF_RANGE_TIME:
        logical_type, microseconds = _unpack(data)
        return OutOfRangeTime(logical_type, int(microseconds))
    return list(_TEXT_PARSERS.values())[code](str(data, "utf-8"))


_unpack = msgpack.Decoder(ext_hook=_decode_extension).decode

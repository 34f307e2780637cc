"""Converts JSON and CSV values to the types of an Avro schema: dates, decimals and bytes."""

import base64
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

from pystreams.cli.files.encoders.base import FieldEncoder, normalize_integer, parse_json, to_bytes
from pystreams.serdes.avro.coercion import Strictness
from pystreams.serdes.avro.errors import SchemaMismatchError
from pystreams.serdes.avro.reader import compile_decoder
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.unions import choose_record
from pystreams.serdes.avro.values import AvroRecord
from pystreams.serdes.avro.writer import compile_encoder
from pystreams.serdes.json_display import NON_FINITE_NUMBERS

_NUMBERS = ("int", "long", "float", "double")
_NESTED = ("record", "map", "array")


def create_avro_encoder(schema: AvroSchema | None, encode: Callable[[Any], bytes]) -> FieldEncoder:
    if schema is None:
        return FieldEncoder(encode, encode_printed=lambda text: encode(parse_json(text)))

    @cache
    def get_resolver(writer: AvroSchema) -> Callable[[Any], Any]:
        write, read = compile_encoder(writer, Strictness.LOSSLESS), compile_decoder(writer, schema)
        return lambda value: read(write(value))

    plain_types = {branch.type for branch in schema.branches if not branch.logical}
    accepts_bytes = not plain_types.isdisjoint(("bytes", "fixed"))
    accepts_text = not plain_types.isdisjoint(("string", "enum"))

    def is_binary(value: Any) -> bool:
        if isinstance(value, str):
            return not accepts_text and isinstance(_convert(schema, value), str | bytes)
        return isinstance(value, dict) and value.keys() == {"base64"}

    def encode_any(value: Any) -> bytes:
        if accepts_bytes and is_binary(value):  # only bytes inside a value are plain Base64
            return encode(to_bytes(value))
        if type(value) is AvroRecord and value.schema:  # from a container file
            return encode(get_resolver(value.schema)(value))
        return encode(_convert(schema, value))

    column_types = {field.name: _get_column_type(field.schema) or "" for field in schema.fields}
    return FieldEncoder(
        encode_any,
        _get_column_type(schema),
        column_types,
        is_closed=bool(column_types),
        uses_decimals=True,
        encode_printed=lambda text: encode(_convert(schema, parse_json(text), is_avro_json=True)),
    )


def _convert(schema: AvroSchema, value: Any, is_avro_json: bool = False) -> Any:
    """An inconvertible value is returned unchanged, so that the serde's error names its field.
    Avro's JSON encoding wraps a union's value in its branch name, and writes bytes as Latin-1."""
    if value is None:
        return None
    if schema.type == "union":
        if is_avro_json and isinstance(value, dict) and len(value) == 1:
            ((name, wrapped),) = value.items()
            if branch := next((b for b in schema.parts if name in (b.name, b.short_name)), None):
                value = _convert(branch, wrapped, is_avro_json)
                if branch.type == "record" and isinstance(value, dict):
                    value = AvroRecord(value)
                    value.schema = branch
                return value
        schema = _select_branch(schema, value)
    if isinstance(value, dict):
        types = {field.name: field.schema for field in schema.fields}
        other = schema.parts[0] if schema.type == "map" else None
        return {
            name: _convert(field_schema, part, is_avro_json)
            if (field_schema := types.get(name, other))
            else part
            for name, part in value.items()
        }
    if isinstance(value, list):
        return (
            [_convert(schema.parts[0], v, is_avro_json) for v in value]
            if schema.type == "array"
            else value
        )
    python = schema.logical.python if schema.logical else None
    with suppress(ValueError, InvalidOperation):
        if is_avro_json and isinstance(value, str) and schema.type in ("bytes", "fixed"):
            data = value.encode("latin-1")
            return schema.logical.load(data) if schema.logical else data
        if python is Decimal:
            return Decimal(str(value))
        if isinstance(value, str):
            if schema.type in ("float", "double"):
                return NON_FINITE_NUMBERS.get(value, value)
            if python in (date, time, datetime):
                return int(value) if value.isdigit() else python.fromisoformat(value)
            if schema.type in ("bytes", "fixed") and python is None:
                return base64.b64decode(value, validate=True)
    if schema.type in ("int", "long"):
        value = normalize_integer(value)
    return float(value) if isinstance(value, Decimal) else value


def _select_branch(union: AvroSchema, value: Any) -> AvroSchema:
    options = [branch for branch in union.parts if branch.type != "null"]
    if len(options) > 1 and isinstance(value, dict):
        with suppress(SchemaMismatchError):
            return choose_record(union, value)
    if isinstance(value, list):
        options = [branch for branch in options if branch.type == "array"]
    elif len(options) > 1 and isinstance(value, str):
        if any(branch.type in ("string", "enum") for branch in options):
            return union
        options = [branch for branch in options if not isinstance(_convert(branch, value), str)]
    return options[0] if len(options) == 1 else union


def _get_column_type(schema: AvroSchema) -> str | None:
    options = [branch for branch in schema.branches if branch.type != "null"]
    if len(options) != 1:
        return None
    kind, python = options[0].type, options[0].logical and options[0].logical.python
    if python in (date, time, datetime):
        return "text"
    if kind in _NUMBERS or python is Decimal:
        return "number"
    if schema.type == "string":
        return "required text"
    return "json" if kind in _NESTED else "boolean" if kind == "boolean" else "text"

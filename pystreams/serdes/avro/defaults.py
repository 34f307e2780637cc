"""A field's default, which a schema gives in JSON, as the value that reading would give."""

import struct
from contextlib import suppress
from typing import Any

from pystreams.serdes.avro.binary import INTEGER_RANGES
from pystreams.serdes.avro.errors import CONVERSION_ERRORS, SchemaMismatchError
from pystreams.serdes.avro.schema import AvroSchema, Field
from pystreams.serdes.avro.values import AvroRecord


def get_default(field: Field, *, typed: bool = False) -> Any:
    """A new value each time. `typed` asks for dataclasses and Enums where the schema has them."""
    return _convert_default(field.schema, field.source["default"], typed)


def round_to_float32(number: float) -> float:
    rounded: float = struct.unpack("<f", struct.pack("<f", number))[0]
    return rounded


def _convert_default(schema: AvroSchema, given: Any, typed: bool) -> Any:
    value = _convert_underlying(schema, given, typed)
    return schema.logical.load(value) if schema.logical else value


def _convert_underlying(schema: AvroSchema, given: Any, typed: bool) -> Any:
    match schema.type, given:
        case "union", _:
            for branch in schema.parts:
                with suppress(*CONVERSION_ERRORS):
                    value = _convert_default(branch, given, typed)
                    needs_name = type(value) is dict and schema.has_several_dicts
                    return AvroRecord.named(branch.name, value) if needs_name else value
        case ("null", None) | ("boolean", bool()) | ("string", str()):
            return given
        case "int" | "long", int() if type(given) is int and given in INTEGER_RANGES[schema.type]:
            return given
        case "float" | "double", int() | float() | "NaN" | "Infinity" | "-Infinity":
            if type(given) is not bool:
                return round_to_float32(float(given)) if schema.type == "float" else float(given)
        case "bytes" | "fixed", str():
            if schema.type == "bytes" or len(given) == schema.source["size"]:
                return given.encode("latin-1")
        case "enum", str() if given in schema.source["symbols"]:
            return schema.members[given] if typed and schema.python else given
        case "array", list():
            return [_convert_default(schema.parts[0], each, typed) for each in given]
        case "map", dict():
            return {
                key: _convert_default(schema.parts[0], each, typed) for key, each in given.items()
            }
        case "record", dict() if all(f.name in given or f.has_default for f in schema.fields):
            values = {
                each: _convert_default(
                    each.schema, given.get(each.name, each.source.get("default")), typed
                )
                for each in schema.fields
            }
            if typed and schema.python:
                return schema.python(**{each.attribute: value for each, value in values.items()})
            return {each.name: value for each, value in values.items()}
    raise SchemaMismatchError(f"its default in the schema is not a valid {schema!r}")

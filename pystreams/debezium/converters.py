"""Gives Debezium's semantic types, which it marks only by name, Avro's logical types."""

from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pystreams.errors import SerializationError
from pystreams.serdes.avro.logical import parse_logical_type
from pystreams.serdes.avro.schema import AvroSchema, parse_schema

type _Convert = Callable[[Any], Any]

_LOGICAL_TYPES = {
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.NanoTime": "time-micros",
    "io.debezium.time.Timestamp": "local-timestamp-millis",
    "io.debezium.time.MicroTimestamp": "local-timestamp-micros",
    "io.debezium.time.NanoTimestamp": "local-timestamp-micros",
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time-millis",
    "org.apache.kafka.connect.data.Timestamp": "timestamp-millis",
}
_VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


@lru_cache(maxsize=1024)
def compile_converter(record: AvroSchema, is_json: bool) -> tuple[AvroSchema, _Convert]:
    """Return the schema of converted rows, and the function that converts one."""
    source, convert = _compile(record, is_json)
    return parse_schema(source), convert


def _compile(schema: AvroSchema, is_json: bool) -> tuple[Any, _Convert]:
    if schema.name == _VARIABLE_SCALE_DECIMAL:  # Avro's decimals have a fixed scale
        return "string", _format_variable_scale_decimal
    if schema.type == "record":
        return _compile_record(schema, is_json)
    if not schema.parts:
        return _compile_scalar(schema, is_json)
    parts = [_compile(part, is_json) for part in schema.parts]
    if schema.type == "union":
        converts = [
            c for part, (_, c) in zip(schema.parts, parts, strict=True) if part.type != "null"
        ]
        if len(converts) != 1:
            return schema.json, _keep_value
        (convert,) = converts
        return [source for source, _ in parts], lambda v: None if v is None else convert(v)
    ((source, convert),) = parts
    if schema.type == "array":
        return schema.source | {"items": source}, lambda items: [convert(item) for item in items]
    return schema.source | {"values": source}, lambda v: {k: convert(v[k]) for k in v}


def _compile_record(schema: AvroSchema, is_json: bool) -> tuple[Any, _Convert]:
    fields, converts = [], {}
    for field in schema.fields:
        source, converts[field.name] = _compile(field.schema, is_json)
        fields.append(field.source | {"type": source})
        if field.source.get("default") is not None and _has_other_defaults(field.schema):
            del fields[-1]["default"]
    record = {name: value for name, value in schema.source.items() if name != "namespace"}
    record |= {"name": schema.name, "fields": fields}
    return record, lambda row: {name: convert(row[name]) for name, convert in converts.items()}


def _has_other_defaults(schema: AvroSchema) -> bool:
    """Return True if conversion changes the type's encoding, and so invalidates a default."""
    return any(
        each.name == _VARIABLE_SCALE_DECIMAL or ".Nano" in _get_semantic_name(each)
        for each in schema.walk()
    )


def _compile_scalar(schema: AvroSchema, is_json: bool) -> tuple[Any, _Convert]:
    if is_json and schema.type == "bytes":
        if "logicalType" in schema.source:
            return schema.json, lambda value: _load_decimal(value, schema.source["scale"])
        return schema.json, b64decode
    name = _get_semantic_name(schema)
    if schema.logical or name not in _LOGICAL_TYPES:
        return schema.json, _keep_value
    # Without the name, which would make a Connect sink misread a changed unit.
    source = {"type": schema.type, "logicalType": _LOGICAL_TYPES[name]}
    if (logical := parse_logical_type(source)) is None:
        raise SerializationError(f"Debezium's {name} cannot have the type {schema.type}")
    return source, (lambda nanos: logical.load(nanos // 1000)) if ".Nano" in name else logical.load


def _get_semantic_name(schema: AvroSchema) -> str:
    return str(schema.source.get("connect.name", "")) if isinstance(schema.source, dict) else ""


def _load_decimal(value: bytes | str | float, scale: int) -> Decimal:
    if isinstance(value, int | float):  # the JSON converter's decimal.format=NUMERIC
        return Decimal(str(value))
    data = b64decode(value) if isinstance(value, str) else value
    return Decimal(f"{int.from_bytes(data, signed=True)}e{-scale}")


def _format_variable_scale_decimal(value: dict[str, Any]) -> str:
    return format(_load_decimal(value["value"], value["scale"]), "f")


def _keep_value(value: Any) -> Any:
    return value

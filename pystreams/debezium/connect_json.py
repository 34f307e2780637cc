"""Translates the `schema` of Kafka Connect's JSON into Avro, as its Avro converter would."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from pystreams.serdes.avro.schema import AvroSchema, parse_schema

_PRIMITIVES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DEFAULT_PRECISION = 64


def load_connect_schema(schema: dict[str, Any]) -> AvroSchema:
    """Equal schemas give the same object. Defaults other than null are omitted."""
    return _parse_encoded(msgspec.json.encode(schema))


@lru_cache(maxsize=1024)
def _parse_encoded(data: bytes) -> AvroSchema:
    return parse_schema(_translate(msgspec.json.decode(data), "Row"))


def _translate(schema: dict[str, Any], default_name: str) -> Any:
    kind = schema["type"]
    avro: dict[str, Any] = {"type": _PRIMITIVES.get(kind, kind)}
    if kind == "struct":
        name = re.sub(r"[^\w.]|(?<!\w)(?=\d)", "_", schema.get("name", default_name), flags=re.A)
        fields = [
            {"name": field["field"], "type": _translate(field, f"{name}_{index}")}
            | ({"default": None} if field.get("optional") else {})
            for index, field in enumerate(schema["fields"])
        ]
        avro = {"type": "record", "name": name, "fields": fields}
    elif kind == "array":
        avro["items"] = _translate(schema["items"], default_name)
    elif kind == "map":
        avro["values"] = _translate(schema["values"], default_name)
    if "name" in schema:
        avro["connect.name"] = schema["name"]
    if schema.get("name") == _DECIMAL:
        parameters = schema["parameters"]
        precision = int(parameters.get("connect.decimal.precision", _DEFAULT_PRECISION))
        avro |= {"logicalType": "decimal", "precision": precision}
        avro["scale"] = int(parameters["scale"])
    return ["null", avro] if schema.get("optional") else avro

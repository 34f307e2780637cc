"""Selects the `FieldEncoder` for a serde."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from pystreams import serdes
from pystreams.cli.files.encoders.base import (
    FieldEncoder,
    normalize_integer,
    parse_json,
    to_bytes,
    to_json,
    to_number,
    to_text,
)
from pystreams.cli.files.input_file import abbreviate
from pystreams.record import Windowed
from pystreams.serdes import Serde
from pystreams.serdes.base import SerdeTarget, get_codec, get_format
from pystreams.serdes.binding import bind_codec
from pystreams.serdes.json_evolution import derive_json_schema

_JSON_TYPES = {"string": "text", "integer": "number", "number": "number", "boolean": "boolean"}


def get_encoded_target(serde: Serde, target: SerdeTarget) -> SerdeTarget:
    """Return the target whose codec reads what `create_encoder` writes. JSON stays as it is."""
    return "topic" if isinstance(serde, serdes.Json) else target


def create_encoder(
    serde: Serde, topic: str, *, is_key: bool, target: SerdeTarget = "topic"
) -> FieldEncoder:
    encoder = _create_content_encoder(serde, topic, is_key=is_key, target=target)
    if get_format(serde) in (None, "text", "bytes", "json") or isinstance(serde, serdes.Avro):
        return encoder
    # A console consumer prints a binary format through a deserializer, as a number or as JSON.
    parse = str if encoder.scalar_type in ("text", "number") else parse_json
    return replace(encoder, encode_printed=lambda text: encoder.encode(parse(text)))


def _create_content_encoder(
    serde: Serde, topic: str, *, is_key: bool, target: SerdeTarget
) -> FieldEncoder:
    encode = bind_codec(serde, topic, is_key=is_key, target=target).encode

    def with_conversion(
        convert: Callable[[Any], Any], scalar_type: str | None = None
    ) -> FieldEncoder:
        return FieldEncoder(lambda value: encode(convert(value)), scalar_type)

    match serde, get_format(serde):
        case _, None:
            return FieldEncoder(encode)
        case serdes.Json(type=None), _:
            return FieldEncoder(to_json)
        case serdes.Json(), _:
            # Not checked here: a row of the wrong type is for the app's error policy.
            return FieldEncoder(
                to_json,
                column_types=_get_column_types(derive_json_schema(serde.type)),
                uses_decimals=True,
            )
        case serdes.Uuid(), _:
            return with_conversion(lambda value: UUID(to_text(value)), "text")
        case serdes.String(), _:
            return with_conversion(to_text, "text")
        case serdes.Bytes(), _:
            return with_conversion(to_bytes, "text")
        case serdes.Boolean(), _:
            return FieldEncoder(encode, "boolean")
        case serdes.Short() | serdes.Int() | serdes.Long(), _:
            return with_conversion(lambda value: normalize_integer(to_number(value)), "number")
        case serdes.Float() | serdes.Double(), _:
            return with_conversion(to_number, "number")
        case serdes.TimeWindowed(inner=inner) | serdes.SessionWindowed(inner=inner), _:
            keys = create_encoder(inner, topic, is_key=is_key, target=target)
            inner_target = get_encoded_target(inner, target)
            read = get_codec(inner, topic, is_key=is_key, target=inner_target).decode
            return with_conversion(
                lambda value: _to_windowed(value, lambda key: read(keys.encode(key)))
            )
        case serdes.Avro(), _:
            from pystreams.cli.files.encoders.avro import create_avro_encoder

            return create_avro_encoder(serde.schema, encode)
        case serdes.JsonSchema(), _:
            typed = get_codec(serde._json, topic, is_key=is_key).decode
            column_types = _get_column_types(msgspec.json.decode(serde._local.text))
            return FieldEncoder(
                lambda value: encode(typed(to_json(value))),
                column_types=column_types,
                uses_decimals=True,
            )
        case serdes.Protobuf(), _:
            empty = get_codec(serde, topic, is_key=is_key, target="store").decode(b"")
            encoder = with_conversion(partial(_to_protobuf_message, type(empty)))
            return replace(encoder, column_types=dict.fromkeys(empty.DESCRIPTOR.fields_by_name, ""))
    return FieldEncoder(encode)


def _to_windowed(value: Any, convert: Callable[[Any], Any]) -> Windowed:
    if not (isinstance(value, dict) and value.keys() == set(Windowed._fields)):
        raise ValueError(
            f"a windowed key has a key, a start and an end, unlike {abbreviate(value)}"
        )
    return Windowed(convert(value["key"]), value["start"], value["end"])


def _to_protobuf_message(message_class: Any, value: Any) -> Any:
    from google.protobuf import json_format

    try:
        return json_format.Parse(to_json(value), message_class())
    except json_format.ParseError as error:
        raise ValueError(error) from None


def _get_column_types(root: dict[str, Any]) -> dict[str, str]:
    """Return the CSV column type of each property of a JSON Schema."""

    def resolve_reference(schema: Any) -> dict[str, Any]:
        if not isinstance(schema, dict):
            return {}
        target: dict[str, Any] = root.get("$defs", {}).get(schema.get("$ref", "")[8:], schema)
        return target

    column_types = {}
    for name, schema in resolve_reference(root).get("properties", {}).items():
        types: set[str | None] = set()
        for branch in map(resolve_reference, resolve_reference(schema).get("anyOf", [schema])):
            json_type = "number" if branch.get("format") == "decimal" else branch.get("type")
            types.update(json_type if isinstance(json_type, list) else [json_type])
        inferred_types = {
            column_type and _JSON_TYPES.get(column_type, "json") for column_type in types - {"null"}
        }
        column_types[name] = ""
        if len(inferred_types) == 1 and (column_type := inferred_types.pop()):
            column_types[name] = "required text" if types == {"string"} else column_type
    return column_types

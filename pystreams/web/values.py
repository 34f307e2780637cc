"""Keys from the text of a URL, and keys and values to JSON."""

from collections.abc import Callable
from typing import Any

import msgspec

from pystreams.record import Windowed
from pystreams.serdes import Double, Float, Serde, SessionWindowed, TimeWindowed
from pystreams.serdes.avro.values import TaggedScalar, untag_scalar
from pystreams.serdes.base import get_codec, get_format
from pystreams.serdes.json_display import NON_FINITE_NUMBERS, replace_non_finite

_WINDOWED = (TimeWindowed, SessionWindowed)


def get_key_notation(serde: Serde) -> str:
    """How a key is written in a URL: as in answers, but text and base64 without the quotes."""
    return {"text": "text", "bytes": "base64"}.get(get_format(serde) or "", "JSON")


def parse_key(serde: Serde, text: str) -> Any:
    return _convert_key(
        serde, msgspec.json.decode(text) if get_key_notation(serde) == "JSON" else text
    )


def to_json(value: Any) -> bytes:
    try:
        data = _encode(value)
        if b"null" in data:
            return _encode(replace_non_finite(value, _encode_unknown_type))
        return data
    except TypeError:  # such as a dict with tuples for keys
        return _encode(repr(value))


def _convert_key(serde: Serde, json_value: Any) -> Any:
    if isinstance(serde, _WINDOWED):
        key, start, end = msgspec.convert(json_value, tuple[Any, int, int])
        return Windowed(_convert_key(serde.inner, key), start, end)
    decode = get_codec(serde, "", is_key=True, target="store").decode
    match get_format(serde):
        case "text":
            return decode(msgspec.convert(json_value, str).encode())
        case "bytes":
            return msgspec.convert(json_value, bytes)
        case "json" | "json-schema":
            return decode(_encode(json_value))
        case "protobuf":
            from google.protobuf.json_format import ParseDict

            return ParseDict(json_value, decode(b""))
        case "avro":
            return _convert_avro(getattr(serde, "schema", None), json_value)
    if isinstance(serde, Float | Double) and isinstance(json_value, str):
        return NON_FINITE_NUMBERS.get(json_value, json_value)
    return json_value


def _convert_avro(schema: Any, json_value: Any) -> Any:
    """Dates, decimals, UUIDs and bytes arrive as strings."""
    if schema is None or json_value is None:
        return json_value
    if schema.logical or schema.type in ("bytes", "fixed"):
        return msgspec.convert(json_value, schema.logical.python if schema.logical else bytes)
    if schema.type in ("float", "double") and isinstance(json_value, str):
        return NON_FINITE_NUMBERS.get(json_value, json_value)
    if schema.type == "record" and isinstance(json_value, dict):
        schemas = {field.name: field.schema for field in schema.fields}
        return {name: _convert_avro(schemas.get(name), value) for name, value in json_value.items()}
    parts = [part for part in schema.parts if part.type != "null"]
    if schema.type == "array" and isinstance(json_value, list):
        return [_convert_avro(parts[0], each) for each in json_value]
    return (
        _convert_avro(parts[0], json_value)
        if schema.type == "union" and len(parts) == 1
        else json_value
    )


def _encode_unknown_type(value: Any) -> Any:
    """For what msgspec does not know."""
    if isinstance(value, TaggedScalar):
        return untag_scalar(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "DESCRIPTOR"):
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(value, preserving_proto_field_name=True)
    return str(value)


_encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_encode_unknown_type).encode

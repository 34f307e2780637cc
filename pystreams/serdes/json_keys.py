"""Canonical JSON keys: no whitespace, sorted fields and sets, normalized numbers, UTC instants."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, time
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

from pystreams.serdes.canonical import (
    normalize_datetime,
    normalize_decimal,
    normalize_number,
    normalize_time,
)

_decode_normalized = msgspec.json.Decoder(
    float_hook=lambda text: normalize_number(float(text))
).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_NORMALIZERS: dict[type, Callable[[Any], Any]] = {
    Decimal: normalize_decimal,
    datetime: normalize_datetime,
    time: normalize_time,
}
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})


def canonicalize_untyped(data: bytes) -> bytes:
    if data.isdigit() or (data[:1] == b'"' == data[-1:] and 0x5C not in data):  # no backslash
        return data
    return _encode_sorted(_decode_normalized(data))


def canonicalize_typed(
    encode: Callable[[Any], bytes], decode: Callable[[bytes], Any], data: bytes
) -> bytes:
    """Only the decoded key shows which strings are decimals or instants, and which arrays sets."""
    key = decode(data)
    return _encode_sorted(_normalize(key, _decode_normalized(encode(key))))


def _normalize(value: Any, node: Any) -> Any:
    """Return `node`, the parsed JSON of `value`, in canonical form."""
    if type(value) in _PLAIN_TYPES:
        return node
    if getattr(value, "__pydantic_root_model__", False):
        return _normalize(value.root, node)
    if type(node) is str:
        if type(value) is Decimal and node == str(value):
            return _normalize_decimal_value(value)
        return _normalize_text(value, node)
    if type(node) is list:
        return _normalize_array(value, node)
    return _normalize_object(value, node) if type(node) is dict else node


def _normalize_text(value: Any, text: str) -> Any:
    normalize = _NORMALIZERS.get(type(value))
    # Text from a custom serializer is left as it is: only that serializer's format parses.
    if normalize and text == msgspec.to_builtins(value):
        return msgspec.to_builtins(normalize(value))
    return text


def _normalize_decimal_value(number: Decimal) -> int | float | str:
    """Return the equal int or float if there is one, since a union can hold either."""
    number = normalize_decimal(number)
    if not number.is_finite():
        return str(number)
    if number.as_tuple().exponent == 0:
        return int(number)
    return normalize_number(float(number)) if float(number) == number else str(number)


def _normalize_array(value: Any, node: list[Any]) -> list[Any]:
    if isinstance(value, msgspec.Struct):  # array_like: an optional tag, then the fields
        tag = () if value.__struct_config__.tag is None else (None,)
        return list(map(_normalize, (*tag, *msgspec.structs.astuple(value)), node, strict=False))
    if not isinstance(value, list | tuple | deque | set | frozenset) or len(value) != len(node):
        return node
    items = map(_normalize, value, node, strict=True)
    return sorted(items, key=_get_sort_key) if isinstance(value, set | frozenset) else list(items)


def _get_sort_key(node: Any) -> tuple[int, Any]:
    if type(node) in (int, float):
        return 0, node
    return (1, node) if type(node) is str else (2, _encode_sorted(node))


def _normalize_object(value: Any, node: dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, Mapping):
        if len(value) != len(node):
            return node
        if node.keys() == value.keys():
            return {name: _normalize(value[name], child) for name, child in node.items()}
        return {
            _normalize_name(key, name): _normalize(item, child)
            for (key, item), (name, child) in zip(value.items(), node.items(), strict=True)
        }
    attributes = _get_renamed_attributes(value.__class__)
    return {
        name: _normalize(getattr(value, attributes.get(name, name), None), child)
        for name, child in node.items()
    }


def _normalize_name(key: Any, name: str) -> Any:
    return "0.0" if type(key) is float and key == 0 else _normalize_text(key, name)


@cache
def _get_renamed_attributes(cls: type) -> dict[str, str]:
    """Map JSON field names to attribute names."""
    pairs: Iterable[tuple[str, str]]
    if issubclass(cls, msgspec.Struct):
        pairs = zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True)
    else:
        fields = getattr(cls, "__pydantic_fields__", {})
        pairs = ((field.serialization_alias or name, name) for name, field in fields.items())
    return dict(pairs)

"""Finds the part of a value that JSON would change, for errors that name the field."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypedDict

import msgspec

from pystreams.serdes.avro.values import AvroList, AvroRecord, untag_scalar
from pystreams.serdes.numpy_scalars import convert_numpy_scalar

# The path from a value to one of its parts, as keys and indexes, and that part.
type Location = tuple[tuple[Any, ...], Any]

_ALWAYS_PLAIN = frozenset({str, int, bool, type(None)})
_BASE_TYPES: dict[type, type] = {AvroRecord: dict, AvroList: list}
_MAX_INFERRED_FIELDS = 20


def find_non_plain(value: Any) -> Location | None:
    """Return the first part that untyped JSON does not read back as it is.

    This runs for each value that is stored, so its loops make no call for the usual scalars.
    `x - x` is 0.0 unless x is NaN or infinite.
    """
    value_type = type(value)
    if value_type is dict or value_type is AvroRecord:
        for name, part in value.items():
            if type(name) is not str and type(_to_plain_scalar(name)) is not str:
                return (), value
            if type(part) is str or type(part) is int or part is None:
                continue
            if (type(part) is not float or part - part != 0.0) and (found := find_non_plain(part)):
                return (name, *found[0]), found[1]
        return None
    if value_type is list or value_type is AvroList:
        for part in value:
            if type(part) is str or type(part) is int:
                continue
            if (type(part) is not float or part - part != 0.0) and (found := find_non_plain(part)):
                return (_find_key(value, part), *found[0]), found[1]
        return None
    if value_type in _ALWAYS_PLAIN or (value_type is float and value - value == 0.0):
        return None
    scalar = _to_plain_scalar(value)
    return ((), value) if scalar is value else find_non_plain(scalar)


def find_non_finite(value: Any) -> Location | None:
    """Return the first NaN or infinity in a value that msgspec can encode."""
    # MessagePack keeps the bits of a float, so a search in C clears most values without a walk.
    try:
        packed = _pack(value)
    except Exception:  # MessagePack holds less than JSON: no int of over 64 bits, for one
        return _locate_non_finite(value)
    if (0x7F in packed or 0xFF in packed) and _search_non_finite(packed):
        return _locate_non_finite(value)
    return None


def _locate_non_finite(value: Any) -> Location | None:
    if type(value) is dict:
        parts: Collection[Any] = value.values()
    elif type(value) is list or type(value) is tuple:
        parts = value
    elif type(value) is float:
        return None if value - value == 0.0 else ((), value)
    elif type(value) in _ALWAYS_PLAIN:
        return None
    else:
        return _locate_non_finite(
            msgspec.to_builtins(value, str_keys=True, enc_hook=_untag_or_omit)
        )
    for part in parts:
        if found := _locate_non_finite(part):
            return (_find_key(value, part), *found[0]), found[1]
    return None


def _find_key(container: Any, part: object) -> Any:
    return next(key for key, child in _iterate_children(container) if child is part)


def _untag_or_omit(value: object) -> object:
    scalar = _to_plain_scalar(value)
    return None if scalar is value else scalar


def _to_plain_scalar(value: object) -> object:
    return convert_numpy_scalar(untag_scalar(value))


_pack = msgspec.msgpack.Encoder(enc_hook=_untag_or_omit).encode
# The type byte of a float64, then either sign and an exponent of all ones.
_search_non_finite = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search


def find_part(value: Any, part: object) -> Location | None:
    if value is part:
        return (), part
    for key, child in _iterate_children(value):
        if found := find_part(child, part):
            return (key, *found[0]), part
    return None


def find_difference(value: Any, decoded: Any) -> Location:
    """Return the innermost part of `value` that differs from the same part of `decoded`."""
    if type(value) is type(decoded):
        others = dict(_iterate_children(decoded))
        for key, child in _iterate_children(value):
            if key not in others:
                return (key,), child
            if child != others[key]:
                path, part = find_difference(child, others[key])
                return (key, *path), part
    return (), value


def _iterate_children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from enumerate(value)
    elif isinstance(value, msgspec.Struct):
        yield from msgspec.structs.asdict(value).items()
    elif dataclasses.is_dataclass(type(value)):
        yield from ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    elif hasattr(value, "__pydantic_fields_set__"):
        yield from vars(value).items()


def format_path(path: Collection[Any]) -> str:
    """Return a prefix for a message, such as "field lines[1].qty: "."""
    segments = (f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in path)
    return f"field {''.join(segments).removeprefix('.')}: " if path else ""


def infer_annotation(value: Any) -> tuple[Any, str]:
    """Return a type annotation that may describe `value`, and its source text."""
    value_type: Any = _BASE_TYPES.get(type(value), type(untag_scalar(value)))
    if value_type not in (dict, list, tuple, set, frozenset) or not value:
        return (Any, "Any") if value is None else (value_type, value_type.__name__)
    parts = [infer_annotation(part) for _, part in _iterate_children(value)]
    if value_type is not tuple and len({text for _, text in parts}) == 1:
        parts = [infer_annotation(next(iter(value))), parts[0]] if value_type is dict else parts[:1]
    elif value_type is dict and len(value) <= _MAX_INFERRED_FIELDS:
        fields = dict(zip(value, parts, strict=True))
        text = ", ".join(f"{name!r}: {text}" for name, (_, text) in fields.items())
        make_typed_dict: Any = TypedDict
        annotation = make_typed_dict("Value", {name: part[0] for name, part in fields.items()})
        return annotation, f"TypedDict('Value', {{{text}}})"
    elif value_type is not tuple:
        return value_type, value_type.__name__
    annotations, texts = zip(*parts, strict=True)
    return value_type[annotations], f"{value_type.__name__}[{', '.join(texts)}]"

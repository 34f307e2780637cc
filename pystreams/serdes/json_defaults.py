"""Sets the defaults that msgspec leaves out of a decoded dataclass.

It leaves a missing field's default on the class, and then encodes only the instance's attributes.
The field would be lost from output, and equal keys would have different bytes.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import NODEFAULT, inspect

_COLLECTIONS = (dict, list, tuple, set, frozenset)


def add_defaults(decode: Callable[[bytes], Any], nodes: list[Any]) -> Callable[[bytes], Any]:
    """Return `decode` itself unless its type's `nodes` have a dataclass with such a default."""
    defaults: dict[type, dict[str, Any]] = {}
    nested_fields: dict[type, list[str]] = {}  # those that may hold a dataclass
    for info in nodes:
        if isinstance(info, inspect.DataclassType | inspect.StructType):
            cls = getattr(info.cls, "__origin__", info.cls)
            nested = [field.name for field in info.fields if _has_dataclass(field.type)]
            nested_fields[cls] = nested_fields.get(cls, []) + nested
            if dataclasses.is_dataclass(cls) and cls.__dictoffset__:
                found = {f.name: f.default for f in info.fields if f.default is not NODEFAULT}
                defaults[cls] = found
    if not any(defaults.values()):
        return decode

    def set_defaults(value: Any) -> None:
        if (names := nested_fields.get(type(value))) is not None:
            if own := defaults.get(type(value)):
                attributes = value.__dict__
                for name in own.keys() - attributes.keys():
                    attributes[name] = own[name]
            for name in names:
                set_defaults(getattr(value, name))
        elif isinstance(value, _COLLECTIONS):
            for part in value.values() if isinstance(value, dict) else value:
                set_defaults(part)

    def decode_with_defaults(data: bytes) -> Any:
        set_defaults(value := decode(data))
        return value

    return decode_with_defaults


def _has_dataclass(info: inspect.Type) -> bool:
    return any(isinstance(each, inspect.DataclassType) for each in walk_types(info, set()))


def walk_types(node: Any, visited: set[int]) -> Iterator[Any]:
    """Yield every node below and including this one. Types can be recursive."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, inspect.Type | inspect.Field):
        yield node
        for name in node.__struct_fields__:
            yield from walk_types(getattr(node, name), visited)
    elif isinstance(node, tuple):
        for part in node:
            yield from walk_types(part, visited)

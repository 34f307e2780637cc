"""Python source for the types in schema files.

Names are checked to be identifiers when a schema is loaded, and all other text passes through
`repr`, so nothing in a schema becomes code.
"""

import json
import keyword
import math
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from pystreams.errors import ConfigError
from pystreams.serdes.avro.classes import SCALARS
from pystreams.serdes.avro.defaults import get_default
from pystreams.serdes.avro.loading import load_files
from pystreams.serdes.avro.schema import AvroSchema, Field, parse_schema

_HEAD = '''"""Generated from Avro schemas by pystreams. Change the schemas, not this file."""

'''
_MODULES = ("dataclasses", "datetime", "decimal", "enum", "uuid")
_BUILTINS = {"bool", "bytes", "dict", "float", "int", "list", "str"}
_ENUM_ATTRIBUTES = {"mro", "name", "value"}
_PYTHON_NAMES = {
    **{source: python.__name__ for python, source in SCALARS.items() if isinstance(source, str)},
    "null": "None",
    "int": "int",
    "float": "float",
    "fixed": "bytes",
}


def generate_module(paths: Iterable[str | os.PathLike[str]]) -> str:
    """A module with a dataclass for each record in these files and an Enum for each enum.

    Each carries its schema, so `serdes.Avro(TheClass, ...)` registers what the file says.
    """
    loaded = [each for schema in load_files(paths) for each in schema.walk()]
    named: dict[str, AvroSchema] = {}
    for each in (each for each in loaded if each.type in ("record", "enum")):
        if _summarize_definition(named.setdefault(each.name, each)) != _summarize_definition(each):
            raise ConfigError(
                f"{each.name} is defined twice, differently; generate a module for each version"
            )
    if not named:
        raise ConfigError("these files define no record or enum")
    # Parsed together, all uses of a type are one object.
    types = parse_schema([each.json for each in named.values()]).parts
    module = _ModuleGenerator(types)
    return module.source()


def _summarize_definition(schema: AvroSchema) -> object:
    return schema.source.get("symbols"), [(each.name, repr(each.schema)) for each in schema.fields]


class _Source(str):
    """An expression, as opposed to a string that is to be quoted."""


class _ModuleGenerator:
    def __init__(self, types: list[AvroSchema]) -> None:
        self._types = sorted(types, key=lambda each: each.type != "enum")  # defaults use enums
        self._imports: set[str] = set()
        counts = Counter(each.short_name for each in types)
        requested = [
            each.short_name if counts[each.short_name] == 1 else each.name.replace(".", "_")
            for each in types
        ]
        self._names = dict(zip(types, _make_identifiers(requested, _BUILTINS), strict=True))
        for each, name in self._names.items():
            # Placeholders for the classes, so that a default is built as the source that builds it.
            each.python = self._make_constructor(name)
            if each.type == "enum":
                symbols = each.source["symbols"]
                members = zip(symbols, _make_identifiers(symbols, _ENUM_ATTRIBUTES), strict=True)
                each.members = {symbol: _Source(f"{name}.{member}") for symbol, member in members}
            taken = {*_BUILTINS, *self._names.values(), "self"}
            attributes = _make_identifiers([field.name for field in each.fields], taken)
            for field, attribute in zip(each.fields, attributes, strict=True):
                field.attribute = attribute

    def source(self) -> str:
        classes = ["\n".join(self._render_class(each)) for each in self._types]
        imports = [f"import {name} as _{name}\n" for name in _MODULES if name in self._imports]
        return f"{_HEAD}\n{''.join(imports)}\n\n" + "\n\n\n".join(classes) + "\n"

    def _render_class(self, schema: AvroSchema) -> Iterable[str]:
        if schema.type == "enum":
            yield f"class {self._names[schema]}({self._import_module('enum')}.Enum):"
        else:
            yield f"@{self._import_module('dataclasses')}.dataclass(kw_only=True, slots=True)"
            yield f"class {self._names[schema]}:"
        if isinstance(doc := schema.source.get("doc"), str):
            yield f"    {doc!r}\n"
        for symbol, member in schema.members.items():
            yield f"    {member.partition('.')[2]} = {symbol!r}"
        for each in schema.fields:
            annotation = self._render_annotation(each.schema)
            yield f"    {each.attribute}: {annotation}{self._render_assignment(each)}"
        yield f"\n    __avro_name__ = {schema.name!r}"
        text = json.dumps(schema.json)
        yield "    __avro_schema__ = ("
        yield from (f"        {text[at : at + 80]!r}" for at in range(0, len(text), 80))
        yield "    )"

    def _render_annotation(self, schema: AvroSchema) -> str:
        if schema.logical:
            return self._qualify_type(schema.logical.python)
        parts = [self._render_annotation(each) for each in schema.parts]
        if schema.type == "union":
            return " | ".join(sorted(dict.fromkeys(parts), key="None".__eq__)) or "None"
        if parts:
            return f"list[{parts[0]}]" if schema.type == "array" else f"dict[str, {parts[0]}]"
        return self._names.get(schema) or _PYTHON_NAMES[schema.type]

    def _render_assignment(self, field: Field) -> str:
        arguments = []
        if field.has_default:
            value = self._render_expression(get_default(field, typed=True))
            is_mutable = isinstance(field.source["default"], list | dict)
            if not is_mutable and field.attribute == field.name:
                return f" = {value}"
            arguments.append(
                f"default_factory=lambda: {value}" if is_mutable else f"default={value}"
            )
        if field.attribute != field.name:
            arguments.append(f"metadata={{'name': {field.name!r}}}")
        return f" = _dataclasses.field({', '.join(arguments)})" if arguments else ""

    def _render_expression(self, value: Any) -> str:
        match value:
            case _Source():
                return value
            case list():
                return f"[{', '.join(map(self._render_expression, value))}]"
            case dict():
                entries = (
                    f"{key!r}: {self._render_expression(each)}" for key, each in value.items()
                )
                return f"{{{', '.join(entries)}}}"
            case date() | time():
                return f"{self._qualify_type(type(value))}.fromisoformat({value.isoformat()!r})"
            case Decimal() | UUID():
                return f"{self._qualify_type(type(value))}({str(value)!r})"
            case float() if not math.isfinite(value):
                return f"float({str(value)!r})"
        return repr(value)

    def _make_constructor(self, name: str) -> Callable[..., _Source]:
        def construct(**fields: Any) -> _Source:
            arguments = (f"{key}={self._render_expression(each)}" for key, each in fields.items())
            return _Source(f"{name}({', '.join(arguments)})")

        return construct

    def _qualify_type(self, python: type) -> str:
        if python.__module__ == "builtins":
            return python.__name__
        return f"{self._import_module(python.__module__)}.{python.__name__}"

    def _import_module(self, module: str) -> str:
        self._imports.add(module)
        return f"_{module}"


def _make_identifiers(names: list[str], reserved: set[str]) -> list[str]:
    """Python names for these, changed only where they are reserved or invalid."""
    taken, found = set(names), []
    for original in names:
        name = unicodedata.normalize("NFKC", original)  # as Python does with identifiers
        is_private = name.startswith("_")  # mangled in classes, and kept for the imports
        if is_private or keyword.iskeyword(name) or name in reserved or name != original:
            name = f"x{name}" if is_private else f"{name}_"
            while name in taken or name in reserved:
                name += "_"
            taken.add(name)
        found.append(name)
    return found

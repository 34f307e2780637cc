"""A parsed Avro schema: a graph in which every name is resolved."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pystreams.errors import ConfigError
from pystreams.serdes.avro.logical import LogicalType, parse_logical_type

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
NAMED = ("record", "enum", "fixed")
# Records that nest each other twice over describe a vast value in a few lines and no bytes.
MAX_NESTED_FIELDS = 100_000


@dataclass(eq=False)
class Field:
    name: str
    schema: AvroSchema
    source: dict[str, Any]
    attribute: str  # its name on the record's dataclass

    @property
    def has_default(self) -> bool:
        return "default" in self.source


@dataclass(eq=False, repr=False)
class AvroSchema:
    """One type. It is shared, never copied, and hashes by identity: a cheap cache key."""

    type: str  # a primitive, record, enum, fixed, array, map or union
    name: str  # the full name, or else the type
    source: Any  # its JSON as written
    fields: list[Field] = field(default_factory=list)
    # A union's branches, or the one type inside an array or a map.
    parts: list[AvroSchema] = field(default_factory=list)
    logical: LogicalType | None = None
    python: Any = None  # the dataclass or Enum that stands for it
    members: dict[str, Any] = field(default_factory=dict)  # of that Enum, by symbol
    nested_field_count: int = 1

    @cached_property
    def json(self) -> Any:
        """Its JSON with every named type defined where it is first used. Do not change it."""
        return _render_json(self, "", set())

    @cached_property
    def text(self) -> str:
        return json.dumps(self.json, separators=(",", ":"))

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset(each.name for each in self.fields)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def branches(self) -> list[AvroSchema]:
        return self.parts if self.type == "union" else [self]

    @property
    def is_nullable(self) -> bool:
        return any(branch.type == "null" for branch in self.branches)

    @cached_property
    def dict_branches(self) -> list[AvroSchema]:
        return [branch for branch in self.branches if branch.type in ("record", "map")]

    @property
    def has_several_dicts(self) -> bool:
        """Whether a dict alone may not tell which branch it belongs to."""
        return len(self.dict_branches) > 1

    @property
    def takes_no_bytes(self) -> bool:
        if self.type == "record":
            return all(each.schema.takes_no_bytes for each in self.fields)
        return self.type == "null" or (self.type == "fixed" and self.source["size"] == 0)

    def find_named_branch(self, name: str) -> AvroSchema | None:
        """The branch that reads a type of this name: by full name, alias, or name alone."""
        tests: tuple[Callable[[AvroSchema], bool], ...] = (
            lambda branch: branch.name == name,
            lambda branch: name in branch._aliases,
            lambda branch: branch.short_name == name.rpartition(".")[2],
        )
        return next((branch for test in tests for branch in self.branches if test(branch)), None)

    def walk(self) -> Iterator[AvroSchema]:
        """This type and every type within it, once each."""
        found, seen = [self], {self}
        for each in found:
            yield each
            for inner in (*each.parts, *(member.schema for member in each.fields)):
                if inner not in seen:
                    seen.add(inner)
                    found.append(inner)

    @cached_property
    def _aliases(self) -> list[str]:
        aliases = self.source.get("aliases", ()) if self.type in NAMED else ()
        return [qualify_name(alias, get_namespace(self.name)) for alias in aliases]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_schema, (self.json,)

    def __repr__(self) -> str:
        if self.type == "union":
            return f"[{', '.join(map(repr, self.parts))}]"
        if self.logical:
            return str(self.source["logicalType"])
        return f"{self.type}<{self.parts[0]!r}>" if self.parts else self.name


def qualify_name(name: str, namespace: str | None) -> str:
    return (f"{namespace}.{name}" if namespace and "." not in name else name).removeprefix(".")


def get_namespace(name: str) -> str:
    return name.rpartition(".")[0]


def parse_schema(
    source: Any, find_definition: Callable[[str], Any] = lambda name: None
) -> AvroSchema:
    """`define` gives the JSON of a name that the schema uses but does not define, or None."""
    try:
        return _Parser(find_definition).parse(source, "")
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ConfigError(f"invalid Avro schema: {problem}") from error


class _Parser:
    def __init__(self, find_definition: Callable[[str], Any]) -> None:
        self._find_definition = find_definition
        self._named: dict[str, AvroSchema] = {}

    def parse(self, source: Any, namespace: str) -> AvroSchema:
        if isinstance(source, list):
            branches = [self.parse(branch, namespace) for branch in source]
            return AvroSchema("union", "union", source, parts=branches)
        if isinstance(source, str):
            if source in PRIMITIVES:
                return AvroSchema(source, source, source)
            return self._find(source, namespace)
        kind = source["type"]
        if kind in PRIMITIVES:
            return AvroSchema(kind, kind, source, logical=parse_logical_type(source))
        if kind in ("array", "map"):
            inner = self.parse(source[_get_item_key(kind)], namespace)
            return AvroSchema(kind, kind, source, parts=[inner])
        if kind in NAMED or kind == "error":
            name = qualify_name(source["name"], source.get("namespace", namespace))
            return self._named.get(name) or self._declare(name, source)
        return self.parse(kind, namespace)

    def _find(self, name: str, namespace: str) -> AvroSchema:
        for candidate in (qualify_name(name, namespace), name):
            if (
                candidate not in self._named
                and (source := self._find_definition(candidate)) is not None
            ):
                self.parse(source, "")
            if candidate in self._named:
                return self._named[candidate]
        raise ConfigError(f"the Avro schema uses the type {name!r}, which nothing defines")

    def _declare(self, name: str, source: dict[str, Any]) -> AvroSchema:
        kind = "record" if source["type"] == "error" else source["type"]
        if kind == "fixed" and not (type(source["size"]) is int and source["size"] >= 0):
            raise TypeError(f"the size of {name} must be a whole number")
        if kind == "enum" and not all(isinstance(each, str) for each in source["symbols"]):
            raise TypeError(f"the symbols of {name} must be strings")
        schema = self._named[name] = AvroSchema(
            kind, name, source, logical=parse_logical_type(source)
        )
        if kind == "record":
            for each in source["fields"]:
                inner = self.parse(each["type"], get_namespace(name))
                if type(field_name := each["name"]) is str:
                    field_name = sys.intern(field_name)  # so dict lookups match by identity
                schema.fields.append(Field(field_name, inner, each, field_name))
            schema.nested_field_count += sum(
                each.schema.nested_field_count for each in schema.fields
            )
            if schema.nested_field_count > MAX_NESTED_FIELDS:
                raise TypeError(f"{name} has over {MAX_NESTED_FIELDS} fields, nested ones included")
            if len(schema.field_names) < len(schema.fields):
                raise TypeError(f"{name} has two fields of one name")
        return schema


def _get_item_key(kind: str) -> str:
    return "items" if kind == "array" else "values"


def _render_json(schema: AvroSchema, namespace: str, defined: set[str]) -> Any:
    if schema.type == "union":
        return [_render_json(branch, namespace, defined) for branch in schema.parts]
    if schema.parts:
        inner = _render_json(schema.parts[0], namespace, defined)
        return {**schema.source, _get_item_key(schema.type): inner}
    if schema.type not in NAMED:
        return schema.source
    own = get_namespace(schema.name)
    if schema.name in defined:
        return schema.short_name if own == namespace else schema.name
    defined.add(schema.name)
    source = dict(schema.source)
    if qualify_name(source["name"], source.get("namespace", namespace)) != schema.name:
        source["namespace"] = own
    if schema.type == "record":
        source["fields"] = [
            {**each.source, "type": _render_json(each.schema, own, defined)}
            for each in schema.fields
        ]
    return source

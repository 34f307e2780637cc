"""Dataclasses as Avro schemas."""

import dataclasses
import json
import types
import typing
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

from pystreams.errors import ConfigError
from pystreams.serdes.avro.schema import AvroSchema, parse_schema, qualify_name

SCALARS: dict[Any, Any] = {
    type(None): "null",
    bool: "boolean",
    int: "long",
    float: "double",
    bytes: "bytes",
    str: "string",
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    datetime: {"type": "long", "logicalType": "timestamp-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}


class AvroType:
    """Sets the Avro type of a dataclass field: `Annotated[int, AvroType("int")]`.

    Args:
        type: The type's name, or its schema as parsed JSON.
        **properties: Further attributes of the type, such as `logicalType` and `precision`.
    """

    def __init__(self, type: Any, **properties: Any) -> None:
        self.json = {"type": type, **properties} if properties else type


def derive_schema(annotation: Any) -> AvroSchema:
    """The schema of a dataclass or a union of them, bound so that reading gives instances."""
    deriver = _SchemaDeriver()
    schema = parse_schema(deriver.derive(annotation, "the schema"))
    for each in schema.walk():
        each.python = python = deriver.classes.get(each.name)
        if python and each.type == "enum":
            each.members = {get_symbol(member): member for member in python}
            _check_same(python, set(each.members), set(each.source["symbols"]))
        elif python:
            attributes = _get_attributes(python)
            _check_same(python, set(attributes), {field.name for field in each.fields})
            for field in each.fields:
                field.attribute = attributes[field.name]
    return schema


@cache
def get_avro_name(cls: type) -> str:
    return str(vars(cls).get("__avro_name__", cls.__name__))


def get_field_values(instance: object) -> dict[str, Any]:
    cls: type = type(instance)
    return {name: getattr(instance, attribute) for name, attribute in _get_attributes(cls).items()}


def get_symbol(member: Enum) -> str:
    value = member.value
    if hasattr(member, "__avro_schema__"):  # generated
        return str(value)
    is_symbol = isinstance(value, str) and value.isascii() and value.isidentifier()
    return str(value) if is_symbol else member.name


@cache
def _get_attributes(cls: type) -> dict[str, str]:
    return {each.metadata.get("name", each.name): each.name for each in dataclasses.fields(cls)}


def _check_same(cls: type, in_class: set[str], in_schema: set[str]) -> None:
    if difference := in_class ^ in_schema:
        raise ConfigError(
            f"{cls.__name__} and the schema it carries differ in {sorted(difference)}; "
            "change the schema file and generate the class again"
        )


class _SchemaDeriver:
    def __init__(self) -> None:
        self.classes: dict[str, Any] = {}
        self._derived: dict[type, dict[str, Any]] = {}
        self._namespace = ""  # a class without one takes that of the record that first uses it

    def derive(self, annotation: Any, where: str) -> Any:
        """Every use of a class repeats its definition, of which the parser takes the first."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            given = [each.json for each in arguments if isinstance(each, AvroType)]
            return given[0] if given else self.derive(arguments[0], where)
        if origin in (typing.Union, types.UnionType):
            return [self.derive(each, where) for each in arguments]
        if origin is list:
            return {"type": "array", "items": self.derive(arguments[0], where)}
        if origin is dict and arguments[0] is str:
            return {"type": "map", "values": self.derive(arguments[1], where)}
        if annotation is None:
            return "null"
        if isinstance(annotation, type):
            if annotation in SCALARS:
                return SCALARS[annotation]
            if issubclass(annotation, Enum) or dataclasses.is_dataclass(annotation):
                return self._derived.get(annotation) or self._derive_named(annotation)
        if annotation is Decimal:
            raise ConfigError(
                f"{where}: give the Decimal its digits, as in Annotated[Decimal, "
                'serdes.AvroType("bytes", logicalType="decimal", precision=9, scale=2)]'
            )
        raise ConfigError(
            f"{where}: Avro has no type for {annotation!r}; use a dataclass, an Enum, list[...], "
            "dict[str, ...] or a scalar, or name one with Annotated[..., serdes.AvroType(...)]"
        )

    def _derive_named(self, cls: type) -> dict[str, Any]:
        embedded_schema, outer = vars(cls).get("__avro_schema__"), self._namespace
        name = get_avro_name(cls) if embedded_schema else qualify_name(get_avro_name(cls), outer)
        if self.classes.setdefault(name, cls) is not cls:
            raise ConfigError(f"two classes are named {name}; set __avro_name__ on one of them")
        self._namespace, _, short = name.rpartition(".")
        source = self._derived[cls] = {"type": "record", "name": short}
        if self._namespace:
            source["namespace"] = self._namespace
        body: dict[str, Any]
        if issubclass(cls, Enum):
            body = {"type": "enum", "symbols": [get_symbol(member) for member in cls]}
        else:
            body = {"fields": self._derive_fields(cls, only_classes=embedded_schema is not None)}
        if embedded_schema is not None:
            source.clear()
            body = json.loads(embedded_schema)
        source.update(body)
        self._namespace = outer
        return source

    def _derive_fields(self, cls: type, *, only_classes: bool) -> list[dict[str, Any]]:
        try:
            hints = typing.get_type_hints(cls, include_extras=True)
        except NameError:
            hints = _get_local_class_hints(cls)
        fields = []
        for each in dataclasses.fields(cls):
            where = f"{cls.__name__}.{each.name}"
            if not each.init:
                raise ConfigError(f"{where} has init=False, so it could not be read back")
            if only_classes:
                self._visit(hints[each.name])
                continue
            field = {"name": each.name, "type": self.derive(hints[each.name], where)}
            field |= {key: each.metadata[key] for key in _FIELD_KEYS if key in each.metadata}
            # Any other factory may give a new value each time, which a schema cannot say.
            if each.default_factory in (list, dict):
                _set_default(field, hints[each.name], each.default_factory(), where)
            elif each.default is not dataclasses.MISSING:
                _set_default(field, hints[each.name], each.default, where)
            fields.append(field)
        return fields

    def _visit(self, annotation: Any) -> None:
        if isinstance(annotation, type) and hasattr(annotation, "__avro_name__"):
            self.derive(annotation, annotation.__name__)
        for argument in get_args(annotation):
            self._visit(argument)


_FIELD_KEYS = ("name", "doc", "aliases")


def _get_local_class_hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise ConfigError(
            f"cannot resolve the annotations of {cls.__name__} ({error}); "
            "define the classes that it uses at the top level of a module"
        ) from error


def _set_default(field: dict[str, Any], annotation: Any, value: object, where: str) -> None:
    """Also moves the default's branch to the front of a union, where older readers want it."""
    is_union = isinstance(field["type"], list)
    branches = field["type"] if is_union else [field["type"]]
    pythons = get_args(annotation) if is_union else [annotation]
    for index, python in enumerate(pythons):
        while get_origin(python) is Annotated:
            python = get_args(python)[0]
        if type(value) is (get_origin(python) or python) or (python, type(value)) == (float, int):
            branches.insert(0, branches.pop(index))
            field["default"] = _encode_default(branches[0], value)
            return
    raise ConfigError(f"{where}: the default is not of the field's type")


def _encode_default(source: Any, value: Any) -> Any:
    if isinstance(value, Enum):
        return get_symbol(value)
    if dataclasses.is_dataclass(value):
        values = get_field_values(value)
        return {f["name"]: _encode_default(f["type"], values[f["name"]]) for f in source["fields"]}
    if (
        isinstance(source, dict)
        and "logicalType" in source
        and (logical := parse_schema(source).logical)
    ):
        value = logical.dump(value)
    return value.decode("latin-1") if isinstance(value, bytes) else value

"""Schemas from JSON, files, classes and a registry."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pystreams.errors import ConfigError
from pystreams.serdes.avro.classes import derive_schema
from pystreams.serdes.avro.defaults import get_default
from pystreams.serdes.avro.errors import CONVERSION_ERRORS
from pystreams.serdes.avro.schema import NAMED, AvroSchema, parse_schema, qualify_name
from pystreams.serdes.registry.base import Registry, Schema
from pystreams.serdes.sources import is_path, parse_json, read_json


def load_schema(given: Any, name: str | None = None) -> AvroSchema:
    """A schema of the user's own, checked. `name` picks one of the named types in it."""
    if isinstance(given, AvroSchema):
        schemas = [given]
    elif is_path(given):
        schemas = load_files([given], main_only=name is None)
    elif isinstance(given, str | dict | list):
        schemas = [validate_schema(parse_schema(parse_json(given)))]
    else:
        schemas = [validate_schema(derive_schema(given))]
    if name is None and len(schemas) == 1:
        return schemas[0]
    named = {each.name: each for schema in schemas for each in schema.walk() if each.type in NAMED}
    found = [each for each in named.values() if name in (each.name, each.short_name)]
    if name in named or len(found) == 1:
        return named.get(name or "") or found[0]
    raise ConfigError(f"say which type to use with name=, one of: {', '.join(named)}")


def load_files(
    paths: Iterable[str | os.PathLike[str]], *, main_only: bool = False
) -> list[AvroSchema]:
    """The top-level types of .avsc and .avdl files, which may use each other's.

    A type that none of them defines is looked for beside them, in `<its name>.avsc`. `main_only`
    keeps an IDL file's `schema`, or else those of its records that no other one uses.
    """
    files = [Path(path) for path in paths]
    definitions: dict[str, Any] = {}
    requested: list[tuple[Path, list[Any], bool]] = []
    for path in files:
        if path.suffix == ".avdl":
            from pystreams.serdes.avro.idl import read_idl

            main, declared = read_idl(path)
        else:
            main = read_json(path)
            declared = main if isinstance(main, list) else [main]
        for source in declared:
            definitions = _collect_definitions(source, "") | definitions
        if main is not None and (main_only or not declared):
            requested.append((path, [main], False))
        else:
            requested.append((path, declared, main_only))

    def find_definition(name: str) -> Any:
        if name in definitions or not _is_full_name(name):
            return definitions.get(name)
        stems = (name, name.rpartition(".")[2])
        sibling_paths = (path.with_name(f"{stem}.avsc") for path in files for stem in stems)
        return next((read_json(path) for path in sibling_paths if path.is_file()), None)

    return [schema for each in requested for schema in _parse_all(*each, find_definition)]


def load_registered_schema(schema: Schema, registry: Registry) -> AvroSchema:
    """Someone else's schema, so not checked: old ones often have defaults that are invalid."""
    definitions: dict[str, Any] = {}
    for each in registry.referenced(schema).values():
        definitions = _collect_definitions(parse_json(each.text), "") | definitions
    return parse_schema(parse_json(schema.text), definitions.get)


def validate_schema(schema: AvroSchema) -> AvroSchema:
    """Refuses what other Avro libraries would, before it reaches a registry."""
    for each in schema.walk():
        symbols = each.source["symbols"] if each.type == "enum" else []
        names = [*each.name.split("."), *symbols, *(field.name for field in each.fields)]
        if invalid_names := [
            name for name in names if not (isinstance(name, str) and name.isidentifier())
        ]:
            raise ConfigError(f"invalid Avro schema: {invalid_names[0]!r} is not a valid name")
        choices = symbols or [branch.name for branch in each.branches]
        if len(set(choices)) < len(choices) or any(b.type == "union" for b in each.branches):
            raise ConfigError(f"invalid Avro schema: {each!r} repeats a choice or nests a union")
        if symbols and each.source.get("default", symbols[0]) not in symbols:
            raise ConfigError(f"invalid Avro schema: the default of {each!r} is not a symbol of it")
        for field in each.fields:
            try:
                if field.has_default:
                    get_default(field)
            except (*CONVERSION_ERRORS, RecursionError) as error:
                raise ConfigError(f"invalid Avro schema: {each!r}.{field.name}: {error}") from None
    return schema


def _parse_all(
    path: Path, sources: list[Any], roots_only: bool, find_definition: Callable[[str], Any]
) -> list[AvroSchema]:
    try:
        schemas = [validate_schema(parse_schema(source, find_definition)) for source in sources]
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error
    if not roots_only:
        return schemas
    used = {inner.name for each in schemas for inner in each.walk() if inner is not each}
    return [each for each in schemas if each.type == "record" and each.name not in used] or schemas


def _collect_definitions(source: Any, namespace: str) -> dict[str, Any]:
    """Every named type that the JSON defines, however deep, each able to stand alone."""
    found: dict[str, Any] = {}
    inner = source if isinstance(source, list) else []
    if isinstance(source, dict):
        if source.get("type") in (*NAMED, "error") and isinstance(source.get("name"), str):
            name = qualify_name(source["name"], source.get("namespace", namespace))
            is_self_contained = qualify_name(source["name"], source.get("namespace")) == name
            namespace = name.rpartition(".")[0]
            found[name] = source if is_self_contained else {**source, "namespace": namespace}
        inner = [source.get(key) for key in ("type", "items", "values", "fields")]
    for each in inner:
        found = _collect_definitions(each, namespace) | found
    return found


def _is_full_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))

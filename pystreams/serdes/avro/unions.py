"""Chooses the branch of a union that a value is written as."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, lru_cache
from typing import Any

from pystreams.serdes.avro.classes import get_avro_name
from pystreams.serdes.avro.coercion import Coercer, Strictness, is_record, make_coercer
from pystreams.serdes.avro.errors import CONVERSION_ERRORS, SchemaMismatchError, make_type_error
from pystreams.serdes.avro.schema import AvroSchema
from pystreams.serdes.avro.values import AvroRecord, TaggedScalar
from pystreams.serdes.numpy_scalars import convert_numpy_scalar

_SCALAR_TYPES: dict[str, type] = {
    "null": type(None),
    "boolean": bool,
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "string": str,
    "enum": str,
    "bytes": bytes,
    "fixed": bytes,
}
# Where a scalar fits several branches, the more specific and the lossless ones have priority.
_PRIORITY = {"long": 1, "string": 1, "bytes": 1, "double": 2, "float": 3}
# Classes that a type's coercer may accept, besides the one in _SCALAR_TYPES.
_OTHER_CLASSES = {"float": int, "double": int, "enum": Enum, "bytes": bytearray, "fixed": bytearray}
# Types that hold every value of their class.
_UNBOUNDED_TYPES = ("null", "boolean", "double", "string", "bytes")

_find_named_branch = lru_cache(maxsize=1024)(AvroSchema.find_named_branch)


def make_branch_chooser(union: AvroSchema, strictness: Strictness) -> Callable[[Any], int]:
    """The result returns the index of a value's branch, or raises SchemaMismatchError."""
    indexes = {branch: index for index, branch in enumerate(union.parts)}
    array_index = next((index for each, index in indexes.items() if each.type == "array"), None)
    find_scalar_branch = _make_scalar_finder(union, strictness)

    def choose_branch(value: Any) -> int:
        if isinstance(value, dict):
            return indexes[choose_record(union, value)]
        if isinstance(value, (list, tuple)) and array_index is not None:
            return array_index
        if branch := find_scalar_branch(value):
            return indexes[branch]
        if is_record(value):
            return indexes[choose_record(union, value)]
        raise make_type_error(f"a value that fits {union!r}", value)

    return choose_branch


@lru_cache(maxsize=1024)
def _make_scalar_finder(
    schema: AvroSchema, strictness: Strictness
) -> Callable[[Any], AvroSchema | None]:
    """The result returns the first scalar branch of `schema` that accepts a value."""

    @cache
    def get_candidates(value_type: type) -> list[tuple[AvroSchema, Coercer | None]]:
        """A branch has no coercer if it accepts every value of `value_type`."""
        return [
            (each, None if _accepts_all(each, value_type) else make_coercer(each, strictness))
            for each in _rank_scalar_branches(schema, value_type)
            if _might_accept(each, value_type)
        ]

    def find_branch(value: Any) -> AvroSchema | None:
        value = convert_numpy_scalar(value)
        for branch, coerce in get_candidates(value.__class__):
            try:
                if coerce:
                    coerce(value)
            except CONVERSION_ERRORS:
                continue
            return branch
        return None

    return find_branch


def _accepts_all(scalar: AvroSchema, value_type: type) -> bool:
    is_unbounded = scalar.type in _UNBOUNDED_TYPES and not scalar.logical
    return is_unbounded and value_type is _SCALAR_TYPES[scalar.type]


def _might_accept(scalar: AvroSchema, value_type: type) -> bool:
    """False saves a call to a coercer that would raise."""
    if scalar.logical:
        return value_type is not type(None) and not is_dataclass(value_type)
    return issubclass(value_type, (_SCALAR_TYPES[scalar.type], _OTHER_CLASSES.get(scalar.type, ())))


def is_shadowed(branch: AvroSchema, union: AvroSchema) -> bool:
    """Return True if an untagged value of `branch` could be written as another branch."""
    if union.type != "union" or branch.type not in _SCALAR_TYPES:
        return False
    python_type = _get_python_type(branch)
    ranked = _rank_scalar_branches(union, python_type)
    return any(_get_python_type(each) is python_type for each in ranked[: ranked.index(branch)])


def choose_record(union: AvroSchema, value: Any) -> AvroSchema:
    """Return the record or map of `union` that a dict or a dataclass belongs to."""
    options = union.dict_branches
    if not options:
        raise make_type_error(repr(union), value)
    if len(options) == 1:
        return options[0]
    if (name := _get_record_name(value)) is not None:
        if (branch := _find_named_branch(union, name)) not in options:
            raise SchemaMismatchError(f"{union!r} has no record {name}")
        return branch
    records = [each for each in options if each.type == "record" and _matches_record(each, value)]
    if len(records) == 1:
        return records[0]
    complete = [each for each in records if len(each.fields) == len(value)]
    matches = complete or records or [each for each in options if each.type == "map"]
    if not matches:
        raise SchemaMismatchError(f"the fields {list(value)} fit no record of {union!r}")
    if len(matches) > 1:
        raise SchemaMismatchError(
            f"it fits each of {matches}; say which with serdes.AvroRecord.named(name, fields)"
        )
    return matches[0]


def _get_python_type(scalar: AvroSchema) -> type:
    return scalar.logical.python if scalar.logical else scalar.python or _SCALAR_TYPES[scalar.type]


def _rank_scalar_branches(union: AvroSchema, value_type: type) -> list[AvroSchema]:
    tagged_branch = None
    if issubclass(value_type, TaggedScalar):
        tagged_branch, value_type = union.find_named_branch(value_type.branch), value_type.base_type

    def get_rank(branch: AvroSchema) -> tuple[bool, bool, int]:
        needs_conversion = bool(branch.logical or branch.python) and (
            _get_python_type(branch) is not value_type
        )
        return branch is not tagged_branch, needs_conversion, _PRIORITY.get(branch.type, 0)

    return sorted((each for each in union.branches if each.type in _SCALAR_TYPES), key=get_rank)


def _get_record_name(value: Any) -> str | None:
    if isinstance(value, AvroRecord):
        return value.branch or (value.schema.name if value.schema else None)
    return None if isinstance(value, (dict, Mapping)) else get_avro_name(value.__class__)


def _matches_record(record: AvroSchema, value: Mapping[str, Any]) -> bool:
    """Compares names and scalars only: trying nested unions too would take exponential time."""
    if not record.field_names.issuperset(value):
        return False
    for field in record.fields:
        is_given = field.name in value
        if not (_might_match(field.schema, value[field.name]) if is_given else field.has_default):
            return False
    return True


def _might_match(schema: AvroSchema, value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(branch.type == "array" for branch in schema.branches)
    if _make_scalar_finder(schema, Strictness.LOSSLESS)(value):
        return True
    return bool(schema.dict_branches) and is_record(value)

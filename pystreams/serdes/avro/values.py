"""Values that know their Avro type."""

from copy import deepcopy
from datetime import time
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self
from uuid import UUID

if TYPE_CHECKING:
    from pystreams.serdes.avro.schema import AvroSchema


class AvroRecord(dict[str, Any]):
    """A dict that remembers its Avro type. Copies remember it too, and equality ignores it.

    Attributes:
        schema: The schema that it was written with, if it was read by a serde that has none.
        branch: Its type's name, if it belongs to a union of several records.
    """

    # Defaults on the class keep construction in C.
    schema: AvroSchema | None = None
    branch: str | None = None

    @classmethod
    def named(cls, branch: str, fields: dict[str, Any]) -> Self:
        """Return a record of one branch of a union, for when its fields fit several.

        Args:
            branch: The record type's name.
            fields: The field values.
        """
        record = cls(fields)
        record.branch = branch
        return record

    def copy(self) -> Self:
        """Return a shallow copy with the same `schema` and `branch`."""
        duplicate = type(self)(self)
        duplicate.schema, duplicate.branch = self.schema, self.branch
        return duplicate

    def __or__(self, other: dict[str, Any]) -> Self:  # type: ignore[override]
        duplicate = self.copy()
        duplicate.update(other)
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = self.copy()
        for name, value in self.items():
            if type(value) not in SCALAR_TYPES:
                duplicate[name] = deepcopy(value, memo)
        return duplicate


class AvroList(list[Any]):
    """A whole value that is an array, with the schema it was written with."""

    schema: AvroSchema | None = None


SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_TAGGABLE = frozenset({str, int, float, bytes, Decimal, UUID, time})


class TaggedScalar:
    """Mixin for a scalar from a union that has several branches of its Python type.

    In `["int", "long"]`, 17 alone would be written as an int. If it was read from the long branch
    it is an instance of a subclass of `int`, whose `branch` is "long".
    """

    __slots__ = ()
    base_type: ClassVar[type]
    branch: ClassVar[str]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return tag_scalar, (self.branch, untag_scalar(self))


def tag_scalar(branch: str, value: Any) -> Any:
    if type(value) not in _TAGGABLE:
        return value
    return _convert_scalar(value, _get_tagged_class(value.__class__, branch))


def untag_scalar(value: Any) -> Any:
    return _convert_scalar(value, value.base_type) if isinstance(value, TaggedScalar) else value


def attach_schema(schema: AvroSchema, value: Any) -> Any:
    """Return a dict or a list as one that carries `schema`, and any other value unchanged."""
    if type(value) is dict:
        value = AvroRecord(value)
    elif type(value) is list:
        value = AvroList(value)
    elif type(value) is not AvroRecord:
        return value
    value.schema = schema
    return value


def get_attached_schema(value: Any) -> AvroSchema | None:
    return value.schema if type(value) is AvroRecord or type(value) is AvroList else None


@cache
def _get_tagged_class(base_type: type, branch: str) -> type:
    attributes = {"__slots__": (), "base_type": base_type, "branch": branch}
    return type(base_type.__name__, (TaggedScalar, base_type), attributes)


def _convert_scalar(value: Any, scalar_class: Any) -> Any:
    if issubclass(scalar_class, time):
        return scalar_class.fromisoformat(value.isoformat())
    return scalar_class(int=value.int) if issubclass(scalar_class, UUID) else scalar_class(value)

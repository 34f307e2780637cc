"""The Parquet columns of an Avro schema."""

import json
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final

import msgspec
import pyarrow as pa

from pystreams.errors import SerializationError
from pystreams.serdes.avro.coercion import Strictness
from pystreams.serdes.avro.defaults import get_default
from pystreams.serdes.avro.errors import CONVERSION_ERRORS, SchemaMismatchError
from pystreams.serdes.avro.logical import LogicalType
from pystreams.serdes.avro.reader import Reader, compile_reader
from pystreams.serdes.avro.schema import AvroSchema, Field
from pystreams.serdes.avro.writer import compile_writer

MAX_COLUMNS = 20_000
MAX_COLUMN_DEPTH = 30  # Parquet readers refuse schemas that nest much further
MAX_JSON_DEPTH = 100

NO_DEFAULT: Final[Any] = object()

_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
} | {
    f"{prefix}timestamp-{name}": pa.timestamp(unit, zone)
    for prefix, zone in (("", "UTC"), ("local-", None))
    for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
}


@dataclass(frozen=True)
class Column:
    type: pa.DataType
    # Takes the same bytes as the Avro type, and is read as what Arrow takes for the column.
    stored: AvroSchema
    parts: tuple[Column, ...] = ()  # a struct's members, or the one type in a list or map
    name: str = "value"
    nullable: bool = False
    is_union: bool = False  # a struct with a member for each branch
    source: Field | None = field(default=None, repr=False)

    @property
    def arrow(self) -> pa.Field:
        return pa.field(self.name, self.type, self.nullable)

    @property
    def aliases(self) -> list[str]:
        return self.source.source.get("aliases", []) if self.source else []

    def reader(self) -> Reader:
        return compile_reader(self.stored, self.stored, typed=False)

    def default(self) -> Any:
        """Return the value for a row that was written without this column."""
        if self.source and self.source.has_default:
            # Registries hold old schemas with invalid defaults.
            with suppress(SerializationError, *CONVERSION_ERRORS):
                data = compile_writer(self.source.schema, Strictness.LOSSLESS)(
                    get_default(self.source)
                )
                return self.reader()(data, 0)[0]
        return None if self.nullable else NO_DEFAULT


class TableSchema:
    """A record's fields are the columns; any other type makes one column, `value`."""

    def __init__(self, schema: AvroSchema) -> None:
        self.schema = schema
        self.has_json = False
        self._count = 0
        self._enclosing: list[AvroSchema] = []
        root = self._create_column(schema)
        self.root = root if schema.fields else _create_struct_column("row", [root])

    def _create_column(self, schema: AvroSchema) -> Column:
        self._count += 1
        if self._count > MAX_COLUMNS or len(self._enclosing) > MAX_COLUMN_DEPTH:
            raise SerializationError(
                f"{self.schema!r} makes more than {MAX_COLUMNS:,} columns, or nests them more "
                f"than {MAX_COLUMN_DEPTH} deep: map it to something simpler before to_parquet"
            )
        if schema.type == "record" and schema in self._enclosing:  # columns cannot recur
            self.has_json = True
            return _create_converted_column(schema, pa.string(), _to_json)
        self._enclosing.append(schema)
        column = (
            self._create_nested_column(schema)
            if schema.fields or schema.parts
            else _create_scalar_column(schema)
        )
        self._enclosing.pop()
        return column

    def _create_nested_column(self, schema: AvroSchema) -> Column:
        if schema.type == "union":
            return self._create_union_column(schema)
        if schema.type == "record":
            members = [
                replace(self._create_column(f.schema), name=f.name, source=f) for f in schema.fields
            ]
            return _create_struct_column(schema.name, members)
        part = self._create_column(schema.parts[0])
        stored = replace(schema, parts=[part.stored])
        if schema.type == "array":
            return Column(pa.list_(part.arrow.with_name("element")), stored, (part,))
        return Column(pa.map_(pa.string(), part.arrow), stored, (part,))

    def _create_union_column(self, union: AvroSchema) -> Column:
        branches = {each: self._create_column(each) for each in union.parts if each.type != "null"}
        if len(branches) > 1:
            uses = Counter(each.short_name for each in branches)
            members = []
            for each, column in branches.items():
                name = each.short_name if uses[each.short_name] == 1 else each.name
                members.append(replace(column, name=name, nullable=True))
                # A record of one field takes that field's bytes, and is read with its name.
                branches[each] = _create_struct_column(f"branch{len(members)}", members[-1:])
            column = replace(_create_struct_column("union", members), is_union=True)
        else:
            column = next(iter(branches.values()), None) or _create_scalar_column(union.parts[0])
        parts = [branches[each].stored if each in branches else each for each in union.parts]
        return replace(column, stored=replace(union, parts=parts), nullable=union.is_nullable)


def _create_struct_column(name: str, members: list[Column]) -> Column:
    fields = [Field(each.name, each.stored, {}, each.name) for each in members]
    stored = AvroSchema("record", name, {}, fields)
    return Column(pa.struct([each.arrow for each in members]), stored, tuple(members))


def _create_scalar_column(schema: AvroSchema) -> Column:
    logical, source = schema.logical, schema.source
    if schema.type == "record":  # Parquet has no empty struct
        return _create_converted_column(schema, pa.bool_(), lambda _: True)
    if logical is None:
        size = source["size"] if schema.type == "fixed" else 0
        arrow_type = pa.binary(size or -1) if schema.type == "fixed" else _TYPES.get(schema.type)
        return Column(
            pa.null() if arrow_type is None else arrow_type, schema, nullable=schema.type == "null"
        )
    if logical.meaning == "decimal" and source["precision"] <= 76:
        decimal = pa.decimal128 if source["precision"] <= 38 else pa.decimal256
        return Column(decimal(source["precision"], source.get("scale", 0)), schema)
    if logical.meaning in ("decimal", "uuid"):
        return _create_converted_column(schema, pa.string(), lambda raw: str(logical.load(raw)))
    return Column(_TYPES[source["logicalType"]], replace(schema, logical=None))


def _create_converted_column(
    schema: AvroSchema, arrow_type: pa.DataType, load: Callable[[Any], Any]
) -> Column:
    return Column(arrow_type, replace(schema, logical=LogicalType("column", object, load, load)))


def _to_json(value: Any) -> str:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        nested = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for parts in nested for part in parts if isinstance(part, dict | list)]
        if not level:
            return msgspec.json.encode(_quote_non_finite(value), enc_hook=repr).decode()
    raise SchemaMismatchError(f"it nests more than {MAX_JSON_DEPTH} deep")


def _quote_non_finite(value: Any) -> Any:
    """NaN and infinity would be written as null."""
    if isinstance(value, dict):
        return {name: _quote_non_finite(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_quote_non_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value

"""Avro's schema resolution: which of the reader's types and fields receive the writer's."""

from collections.abc import Callable
from typing import Any

from pystreams.serdes.avro.defaults import round_to_float32
from pystreams.serdes.avro.errors import SchemaResolutionError
from pystreams.serdes.avro.schema import NAMED, AvroSchema, Field

_PROMOTIONS: dict[tuple[str, str], Callable[[Any], Any] | None] = {
    ("int", "long"): None,
    ("int", "float"): round_to_float32,
    ("int", "double"): float,
    ("long", "float"): round_to_float32,
    ("long", "double"): float,
    ("float", "double"): None,
    ("string", "bytes"): str.encode,
    ("bytes", "string"): bytes.decode,
}


def find_branch(writer: AvroSchema, reader: AvroSchema) -> AvroSchema | None:
    """Return `reader`, or the branch of it, that reads `writer`, which is not a union."""
    if writer.type in NAMED:
        branch = reader.find_named_branch(writer.name)
        return branch if branch and branch.type == writer.type else None
    if writer in reader.branches:  # branches may differ in their logical types alone
        return writer
    same = [each for each in reader.branches if each.type == writer.type]
    wider = [each for each in reader.branches if (writer.type, each.type) in _PROMOTIONS]
    return next(iter(same + wider), None)


def find_conversions(writer: AvroSchema, reader: AvroSchema) -> list[Callable[[Any], Any]]:
    """Return the functions that turn the writer's underlying value into the reader's value."""
    if writer.type == "fixed" and (size := writer.source["size"]) != reader.source["size"]:
        raise SchemaResolutionError(f"it was written with {size} bytes, unlike {reader!r}")
    if writer.logical and reader.logical:
        if writer.logical.meaning != reader.logical.meaning:
            raise SchemaResolutionError(f"it was written as {writer!r}, which is no {reader!r}")
        return [writer.logical.load]  # the unit and the scale are the writer's
    promote = _PROMOTIONS.get((writer.type, reader.type))
    return ([promote] if promote else []) + ([reader.logical.load] if reader.logical else [])


def pair_fields(written: list[Field], expected: list[Field]) -> dict[Field, Field]:
    """Map written fields to those they are read into. Names take priority over aliases."""
    unpaired = {each.name: each for each in written}
    pairs = {unpaired.pop(each.name): each for each in expected if each.name in unpaired}
    paired_by_name = set(pairs.values())
    for each in expected:
        alias = next((name for name in each.source.get("aliases", ()) if name in unpaired), None)
        if alias is not None and each not in paired_by_name:
            pairs[unpaired.pop(alias)] = each
    return pairs

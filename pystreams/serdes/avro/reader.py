"""Generates the function that reads one writer's schema as one reader's schema.

The two are resolved once, here. Where they do not match, the function raises only if a record
uses that part, as Avro specifies.
"""

import inspect
import struct
from annotationlib import Format
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn

from pystreams.serdes.avro import binary
from pystreams.serdes.avro.codegen import SourceBuilder
from pystreams.serdes.avro.defaults import get_default
from pystreams.serdes.avro.errors import (
    SchemaMismatchError,
    SchemaResolutionError,
    make_read_error,
)
from pystreams.serdes.avro.resolution import find_branch, find_conversions, pair_fields
from pystreams.serdes.avro.schema import AvroSchema, Field
from pystreams.serdes.avro.unions import is_shadowed
from pystreams.serdes.avro.values import AvroRecord, attach_schema, tag_scalar

# Takes bytes and a position; returns a value and the position after it.
Reader = Callable[[bytes, int], tuple[Any, int]]
Decoder = Callable[[bytes], Any]
# Takes messages, and the decoder for those of them that have another prefix.
BatchDecoder = Callable[[list[bytes], Decoder], list[Any]]

_FLOAT_STRUCTS = {name: struct.Struct(f"<{code}") for name, code in binary.FLOAT_CODES.items()}
_MAX_INTEGER_BYTES = {name: -(-bits // 7) for name, bits in binary.INTEGER_BITS.items()}
_HELPERS: dict[str, object] = {
    "encode_long": binary.encode_long,
    "read_long": binary.read_long,
    "read_span": binary.read_span,
    "read_block_count": binary.read_block_count,
    "unpack_from": struct.unpack_from,
    # Lookups are quicker than shifts and masks. Each list is indexed by a byte.
    "ONE_BYTE": [binary.read_long(bytes([byte]), 0)[0] for byte in range(128)],
    # For a length of one byte, the size of the value with it; else zero.
    "SHORT_SPAN": [0 if byte & 0x81 else (byte >> 1) + 1 for byte in range(256)],
    # For a positive count of one byte, a tuple of that length; else an empty one.
    "SHORT_BLOCK": [() if byte & 0x81 else (None,) * (byte >> 1) for byte in range(256)],
} | {
    # What an integer's nth byte adds to its magnitude.
    f"BYTE_{index}": [(byte & 127) << 7 * index >> 1 for byte in range(256)]
    for index in range(_MAX_INTEGER_BYTES["long"])
}


def compile_reader(writer: AvroSchema, reader: AvroSchema, *, typed: bool = True) -> Reader:
    """The result raises CONVERSION_ERRORS, or returns a position past the end of short input.

    Without `typed` it gives built-in types only: no dataclasses, Enums or tagged scalars.
    """
    generator = _ReaderGenerator(typed)
    return generator.source.compile_function(generator.declare_reader(writer, reader))


@lru_cache(maxsize=256)
def compile_decoder(
    writer: AvroSchema, reader: AvroSchema | None, start: int = 0, *, typed: bool = True
) -> Decoder:
    """The result reads all of a message from `start` on, and raises SerializationError.

    If `reader` is None, values are read as written, and dicts and lists carry `writer`.
    """
    generator = _ReaderGenerator(typed)
    emit_body = partial(generator.emit_decoder, writer, reader, start)
    return generator.source.compile_body("data", emit_body)


@lru_cache(maxsize=256)
def compile_batch_decoder(
    writer: AvroSchema, reader: AvroSchema | None, prefix: bytes
) -> BatchDecoder:
    """As `compile_decoder`, without a call per message that starts with `prefix`."""
    generator = _ReaderGenerator(typed=True)
    emit_body = partial(generator.emit_batch_decoder, writer, reader, prefix)
    return generator.source.compile_body("batch, decode_other", emit_body)


class _Lookup(dict[int, Any]):
    """Values by their encoded index."""

    def __init__(self, values: dict[int, Any], raise_error: Callable[[int], NoReturn]) -> None:
        super().__init__(values)
        self._raise_error = raise_error

    def __missing__(self, index: int) -> NoReturn:
        self._raise_error(index)


def _raise_invalid_index(index: int) -> NoReturn:
    raise SchemaMismatchError(f"there is no branch or symbol number {index}")


def _raise_invalid_boolean(byte: int) -> NoReturn:
    raise SchemaMismatchError("a boolean is neither 0 nor 1")


def _raise_invalid_end(position: int, length: int) -> NoReturn:
    raise IndexError if position > length else SchemaMismatchError("bytes are left after the value")


@lru_cache(maxsize=256)
def _resolve_symbols(writer: AvroSchema, reader: AvroSchema, typed: bool) -> _Lookup:
    written, known = writer.source["symbols"], set(reader.source["symbols"])
    default, values = reader.source.get("default"), {}
    for index, symbol in enumerate(written):
        resolved = symbol if symbol in known else default
        if isinstance(resolved, str) and resolved in known:
            is_member = typed and reader.python
            values[index] = reader.members[resolved] if is_member else resolved

    def raise_error(index: int) -> NoReturn:
        if not 0 <= index < len(written):
            _raise_invalid_index(index)
        raise SchemaResolutionError(
            f"{reader!r} has neither the symbol {written[index]} nor a default"
        )

    return _Lookup(values, raise_error)


def _accepts_positional_fields(record_class: type, fields: list[Field]) -> bool:
    signature = inspect.signature(record_class, annotation_format=Format.FORWARDREF)
    parameters = [(each.name, each.kind) for each in signature.parameters.values()]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return parameters == [(field.attribute, kind) for field in fields]


_BOOLEANS = _Lookup({0: False, 1: True}, _raise_invalid_boolean)


class _ReaderGenerator:
    """Emitted statements read from `data` at `position`, advance it, and assign to `target`.

    Variables that outlive a nested value are named after `target`, so any type can be inlined.
    A `reader` of None skips the value, so no logical type can reject it.
    """

    def __init__(self, typed: bool) -> None:
        self._typed = typed
        self.source = SourceBuilder(**_HELPERS)
        self._emit, self._bind = self.source.emit, self.source.bind

    def emit_decoder(self, writer: AvroSchema, reader: AvroSchema | None, start: int) -> None:
        self._emit_message(writer, reader, start)
        self._emit("return value")

    def emit_batch_decoder(
        self, writer: AvroSchema, reader: AvroSchema | None, prefix: bytes
    ) -> None:
        self._emit("decoded = []")
        with self.source.open_block("for data in batch:"):
            with self.source.open_block(f"if data.startswith({self._bind(prefix)}):"):
                self._emit_message(writer, reader, len(prefix))
            self._emit("else: value = decode_other(data)", "decoded.append(value)")
        self._emit("return decoded")

    def _emit_message(self, writer: AvroSchema, reader: AvroSchema | None, start: int) -> None:
        expected = reader or writer
        if writer.type == "bytes":  # Confluent's format omits the length of a top-level value
            self._emit(f"data = encode_long(len(data) - {start:d}) + data[{start:d}:]")
            start = 0
        self._emit(f"position = {start:d}")
        with self.source.open_block("try:"):
            self._emit_value(writer, expected, "value")
            self._emit(
                "if position != len(data):",
                f"    {self._bind(_raise_invalid_end)}(position, len(data))",
            )
        self._emit(
            "except (*CONVERSION_ERRORS, RecursionError) as error:",
            f"    raise {self._bind(partial(make_read_error, expected))}(error) from None",
        )
        if reader is None and writer.type == "record":
            self._emit(
                f"value = {self._bind(AvroRecord)}(value)", f"value.schema = {self._bind(writer)}"
            )
        elif reader is None:
            self._emit_conversion(partial(attach_schema, writer), "value")

    def declare_reader(self, writer: AvroSchema, reader: AvroSchema | None) -> str:
        return self._declare_function(self._emit_value, writer, reader)

    def _declare_function(
        self, emit: Callable[..., None], writer: AvroSchema, reader: AvroSchema | None
    ) -> str:
        def emit_body() -> None:
            emit(writer, reader, "value")
            self._emit("return value, position")

        return self.source.declare_function((emit, writer, reader), "data, position", emit_body)

    def _emit_value(self, writer: AvroSchema, reader: AvroSchema | None, target: str) -> None:
        if writer.type == "union":
            return self._emit_union(writer, reader, target)
        if reader is None:
            return self._emit_underlying(writer, None, target)
        branch = find_branch(writer, reader)
        if branch is None:
            return self._emit_failure(f"it was written as {writer!r}, which {reader!r} cannot read")
        try:
            conversions = find_conversions(writer, branch)
        except SchemaResolutionError as error:
            return self._emit_failure(error.problem)
        self._emit_underlying(writer, branch, target)
        is_dict = branch.type in ("record", "map") and not (self._typed and branch.python)
        if is_dict and reader.has_several_dicts:
            conversions.append(partial(AvroRecord.named, branch.name))
        elif self._typed and is_shadowed(branch, reader):
            conversions.append(partial(tag_scalar, branch.name))
        for convert in conversions:
            self._emit_conversion(convert, target)

    def _emit_conversion(self, convert: Callable[[Any], Any], target: str) -> None:
        self._emit(f"{target} = {self._bind(convert)}({target})")

    def _emit_failure(self, problem: str) -> None:
        self._emit(f"raise {self._bind(partial(SchemaResolutionError, problem))}()")

    def _emit_underlying(self, writer: AvroSchema, reader: AvroSchema | None, target: str) -> None:
        match writer.type:
            case "null":
                self._emit(f"{target} = None")
            case "boolean":
                self._emit(f"{target} = {self._bind(_BOOLEANS)}[data[position]]", "position += 1")
            case "int" | "long":
                self._emit_integer(writer.type, _MAX_INTEGER_BYTES[writer.type], target)
            case "float" | "double":
                layout = _FLOAT_STRUCTS[writer.type]
                self._emit(
                    f"{target}, = {self._bind(layout.unpack_from)}(data, position)",
                    f"position += {layout.size}",
                )
            case "bytes" | "string":
                self._emit_bytes(target, is_text=writer.type == "string")
            case "fixed":
                size = self._bind(writer.source["size"])
                self._emit(f"{target} = data[position:position + {size}]", f"position += {size}")
            case "enum":
                self._emit_integer("long", 1, "index")
                symbols = _resolve_symbols(writer, reader or writer, self._typed)
                self._emit(f"{target} = {self._bind(symbols)}[index]")
            case _:
                emit = self._emit_record if writer.type == "record" else self._emit_blocks
                if self.source.can_inline(key := (emit, writer, reader)):
                    with self.source.inline(key):
                        emit(writer, reader, target)
                else:
                    name = self._declare_function(emit, writer, reader)
                    self._emit(f"{target}, position = {name}(data, position)")

    def _emit_integer(self, type_name: str, inline_bytes: int, target: str) -> None:
        bits = binary.INTEGER_BITS[type_name]
        call = f"{target}, position = read_long(data, position, {bits})"
        if not self.source.should_inline:
            return self._emit(call)
        self._emit(
            "if (byte_0 := data[position]) < 128:",
            f"    {target} = ONE_BYTE[byte_0]",
            "    position += 1",
        )
        for last in range(1, inline_bytes):
            magnitude = " + ".join(f"BYTE_{index}[byte_{index}]" for index in range(last + 1))
            limit = 1 << min(7, bits - 7 * last)
            self._emit(
                f"elif (byte_{last} := data[position + {last}]) < {limit}:",
                f"    {target} = {magnitude}",
                f"    if byte_0 & 1: {target} = ~{target}",
                f"    position += {last + 1}",
            )
        self._emit(f"else: {call}")

    def _emit_bytes(self, target: str, *, is_text: bool) -> None:
        suffix = ".decode()" if is_text else ""
        call = "start, position = read_span(data, position)"
        assignment = f"{target} = data[start:position]{suffix}"
        if not self.source.should_inline:
            return self._emit(call, assignment)
        self._emit(
            "if span := SHORT_SPAN[data[position]]:",
            f"    {target} = data[position + 1:(position := position + span)]{suffix}",
            "else:",
            "    if not (byte_0 := data[position]) & 1 and (byte_1 := data[position + 1]) < 128:",
            "        start = position + 2",
            "        position = start + BYTE_0[byte_0] + BYTE_1[byte_1]",
            "        if position > len(data): raise IndexError",
            f"    else: {call}",
            f"    {assignment}",
        )

    def _emit_union(self, writer: AvroSchema, reader: AvroSchema | None, target: str) -> None:
        self._emit_integer("long", 1, "index")
        with self.source.open_block("match index:"):
            for index, branch in enumerate(writer.parts):
                with self.source.open_block(f"case {index}:"):
                    if branch.type == "union":  # invalid, but registries do not all check
                        name = self.declare_reader(branch, reader)
                        self._emit(f"{target}, position = {name}(data, position)")
                    else:
                        self._emit_value(branch, reader, target)
            self._emit("case _:", f"    {self._bind(_raise_invalid_index)}(index)")

    def _emit_blocks(self, writer: AvroSchema, reader: AvroSchema | None, target: str) -> None:
        self._emit(f"{target} = {'{}' if writer.type == 'map' else '[]'}")
        with self.source.open_block("while byte_0 := data[position]:"):
            self._emit(
                "if steps := SHORT_BLOCK[byte_0]:",
                "    position += 1",
                "else:",
                "    count, position = read_block_count(data, position)",
                "    if not count: break",  # a zero in several bytes
                "    steps = range(count)",
            )
            with self.source.annotate_errors(f"f'[{{len({target})}}]'"):
                self._emit_items(writer, reader.parts[0] if reader else None, target)
        self._emit("else: position += 1")

    def _emit_items(self, writer: AvroSchema, item_reader: AvroSchema | None, target: str) -> None:
        """Add the `len(steps)` items of one block to the list or dict in `target`."""
        is_map, item_writer = writer.type == "map", writer.parts[0]
        code = binary.FLOAT_CODES.get(item_writer.type)
        if code and not is_map and item_reader and item_reader.type == item_writer.type:
            return self._emit(
                f"{target} += unpack_from(f'<{{len(steps)}}{code}', data, position)",
                f"position += len(steps) * {_FLOAT_STRUCTS[item_writer.type].size}",
            )
        key, item = f"{target}_key", f"{target}_item"
        with self.source.open_block("for _ in steps:"):
            if is_map:
                self._emit_bytes(key, is_text=True)
            elif item_writer.takes_no_bytes:
                self._emit_failure(binary.EMPTY_ITEMS_MESSAGE)
            self._emit_value(item_writer, item_reader, item)
            self._emit(f"{target}[{key}] = {item}" if is_map else f"{target}.append({item})")

    def _emit_record(self, writer: AvroSchema, reader: AvroSchema | None, target: str) -> None:
        record_class = reader.python if reader and self._typed else None
        fields = reader.fields if reader else []
        variables = {field: f"{target}_{index}" for index, field in enumerate(fields)}
        pairs = pair_fields(writer.fields, fields)
        for written in writer.fields:
            field = pairs.get(written)
            with self.source.annotate_errors(self._bind(f".{(field or written).name}")):
                if field:
                    self._emit_value(written.schema, field.schema, variables[field])
                else:
                    self._emit_value(written.schema, None, f"{target}_skipped")
        paired = set(pairs.values())
        for field in fields:
            if field not in paired:
                with self.source.annotate_errors(self._bind(f".{field.name}")):
                    self._emit_default(field, variables[field])
        if record_class and _accepts_positional_fields(record_class, fields):
            arguments = ", ".join(variables.values())
            return self._emit(f"{target} = {self._bind(record_class)}({arguments})")
        entries = ", ".join(
            f"{self._bind(field.attribute if record_class else field.name)}: {variable}"
            for field, variable in variables.items()
        )
        if record_class:
            self._emit(f"{target} = {self._bind(record_class)}(**{{{entries}}})")
        else:
            self._emit(f"{target} = {{{entries}}}")

    def _emit_default(self, field: Field, target: str) -> None:
        make_default = partial(get_default, field, typed=self._typed)
        if not field.has_default:
            self._emit_failure("the writer's schema lacks it, and the reader's gives it no default")
        elif isinstance(field.source["default"], list | dict):  # records must not share it
            self._emit(f"{target} = {self._bind(make_default)}()")
        else:
            self._emit(f"{target} = {self._bind(make_default())}")

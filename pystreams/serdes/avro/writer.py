"""Generates the function that validates and encodes the values of one schema."""

import struct
from collections.abc import Callable
from datetime import UTC
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from pystreams.serdes.avro import binary
from pystreams.serdes.avro.codegen import SourceBuilder
from pystreams.serdes.avro.coercion import Strictness, make_coercer
from pystreams.serdes.avro.errors import make_write_error
from pystreams.serdes.avro.schema import AvroSchema, parse_schema
from pystreams.serdes.avro.unions import make_branch_chooser
from pystreams.serdes.avro.values import AvroRecord

Encoder = Callable[[Any], bytes]

_MAP_KEY = parse_schema("string")
_INTEGERS = {name: parse_schema(name) for name in binary.INTEGER_BITS}
# A value of this class is written without a call to its type's coercer.
_NATIVE_CLASSES = {
    "boolean": "bool",
    "int": "int",
    "long": "int",
    "float": "float",
    "double": "float",
    "string": "str",
    "bytes": "bytes",
    "fixed": "bytes",
}
_HELPERS: dict[str, object] = {
    # Integers are encoded by lookup, two bytes at a time: 13 bits and the sign, then 14 bits each.
    "SIGNED": binary.FINAL_BYTES[::2] + binary.FINAL_BYTES[::-2],  # indexed from -8192 to 8191
    "UNSIGNED": binary.FINAL_BYTES[::2],
    "FIRST": binary.CONTINUED_BYTES[::2],
    "MIDDLE": binary.CONTINUED_BYTES,
    "LAST": binary.FINAL_BYTES,
    "AvroRecord": AvroRecord,
    "UTC": UTC,
    "encode_long": binary.encode_long,
    "join": b"".join,
} | {f"pack_{name}": struct.Struct(f"<{code}").pack for name, code in binary.FLOAT_CODES.items()}


@lru_cache(maxsize=256)
def compile_writer(schema: AvroSchema, strictness: Strictness, prefix: bytes = b"") -> Encoder:
    """The result returns `prefix` and a value's Avro encoding, or raises SerializationError."""
    generator = _WriterGenerator(strictness)
    return generator.source.compile_body("value", partial(generator.emit_writer, schema, prefix))


def compile_encoder(schema: AvroSchema, strictness: Strictness, prefix: bytes = b"") -> Encoder:
    """As `compile_writer`, in Confluent's format, where top-level bytes have no length."""
    if schema.type != "bytes":
        return compile_writer(schema, strictness, prefix)
    write = compile_writer(schema, strictness)

    def encode(value: Any) -> bytes:
        data = write(value)
        return prefix + data[binary.read_span(data, 0)[0] :]

    return encode


class _WriterGenerator:
    """Emitted statements encode the value in `variable`, which they may overwrite. Each method
    returns the expressions that then hold the bytes.

    Other variables are named after `variable`, so any type can be inlined. A value that does not
    have its type's usual class goes through a coercer first.
    """

    def __init__(self, strictness: Strictness) -> None:
        self._strictness = strictness
        self.source = SourceBuilder(**_HELPERS)
        self._emit, self._bind = self.source.emit, self.source.bind

    def emit_writer(self, schema: AvroSchema, prefix: bytes) -> None:
        with self.source.open_block("try:"):
            parts = self._emit_value(schema, "value")
            self._emit(f"return {_concatenate([self._bind(prefix), *parts])}")
        self._emit(
            "except (*CONVERSION_ERRORS, RecursionError) as error:",
            f"    raise {self._bind(partial(make_write_error, schema))}(error) from None",
        )

    def _bind_coercer(self, schema: AvroSchema) -> str:
        return self._bind(make_coercer(schema, self._strictness))

    def _emit_call(
        self, emit: Callable[[AvroSchema, str], list[str]], schema: AvroSchema, variable: str
    ) -> list[str]:
        def emit_body() -> None:
            self._emit(f"return {_concatenate(emit(schema, 'value'))}")

        name = self.source.declare_function(schema, "value", emit_body)
        self._emit(f"{variable} = {name}({variable})")
        return [variable]

    def _emit_value(self, schema: AvroSchema, variable: str) -> list[str]:
        if schema.type == "union":
            return self._emit_union(schema, variable)
        if schema.type == "enum":
            return self._emit_enum(schema, variable)
        if schema.type not in ("record", "array", "map"):
            return self._emit_scalar(schema, variable)
        emit = self._emit_record if schema.type == "record" else self._emit_block
        if not self.source.can_inline(schema):
            return self._emit_call(emit, schema, variable)
        with self.source.inline(schema):
            return emit(schema, variable)

    def _emit_enum(self, schema: AvroSchema, variable: str) -> list[str]:
        encodings, coerce = self._bind(_encode_symbols(schema)), self._bind_coercer(schema)
        self._emit(
            f"{variable} = type({variable}) is {self._bind(schema.python or str)}"
            f" and {encodings}.get({variable}) or encode_long({coerce}({variable}))"
        )
        return [variable]

    def _emit_scalar(self, schema: AvroSchema, variable: str) -> list[str]:
        self._emit_coercion(schema, variable)
        match schema.type:
            case "null":
                return []
            case "boolean":
                return [f"LAST[{variable}]"]
            case "float" | "double":
                self._emit(f"{variable} = pack_{schema.type}({variable})")
            case "int" | "long":
                self._emit_integer(schema.type, variable)
            case "string" | "bytes":
                if schema.type == "string":
                    self._emit(f"{variable} = {variable}.encode()")
                self._emit_length(variable)
                return [f"{variable}_length", variable]
        return [variable]

    def _emit_coercion(self, schema: AvroSchema, variable: str) -> None:
        """Replace a scalar with its underlying value. A number's range is left to be checked."""
        coercion = f"{variable} = {self._bind_coercer(schema)}({variable})"
        if logical := schema.logical:
            condition = f"type({variable}) is {self._bind(logical.python)}"
            if logical.meaning == "timestamp" and self._strictness is Strictness.EXACT:
                condition += f" and {variable}.tzinfo is UTC"
            dump = self._bind(logical.dump)
            self._emit(f"if {condition}: {variable} = {dump}({variable})", f"else: {coercion}")
        elif self._checks_rounding(schema):
            self._emit(coercion)
        elif schema.type == "null":
            self._emit(f"if {variable} is not None: {coercion}")
        else:
            condition = f"type({variable}) is not {_NATIVE_CLASSES[schema.type]}"
            if schema.type == "fixed":
                condition += f" or len({variable}) != {self._bind(schema.source['size'])}"
            self._emit(f"if {condition}: {coercion}")

    def _checks_rounding(self, schema: AvroSchema) -> bool:
        return schema.type == "float" and self._strictness is Strictness.EXACT

    def _emit_integer(self, type_name: str, variable: str) -> None:
        # The coercer checks the range of what the lookups do not cover.
        call = f"encode_long({self._bind_coercer(_INTEGERS[type_name])}({variable}))"
        if not self.source.should_inline:
            return self._emit(f"{variable} = {call}")
        self._emit(
            f"if {variable} < 8192:",
            f"    {variable} = SIGNED[{variable}] if {variable} >= -8192 else {call}",
        )
        parts, shifted = [f"FIRST[{variable} & 8191]"], f"{variable} >> 13"
        for bits_left in range(binary.INTEGER_BITS[type_name] - 14, 0, -14):
            high = f"high_{len(parts)}"
            self._emit(
                f"elif ({high} := {shifted}) < {1 << min(bits_left, 14)}:",
                f"    {variable} = {_concatenate([*parts, f'LAST[{high}]'])}",
            )
            parts.append(f"MIDDLE[{high} & 16383]")
            shifted = f"{high} >> 14"
        self._emit(f"else: {variable} = {call}")

    def _emit_length(self, variable: str) -> None:
        self._emit(
            f"try: {variable}_length = UNSIGNED[len({variable})]",
            f"except IndexError: {variable}_length = encode_long(len({variable}))",
        )

    def _emit_union(self, union: AvroSchema, variable: str) -> list[str]:
        types = [branch.type for branch in union.parts]
        if len(types) == 2 and "null" in types:
            null_index = types.index("null")
            self._emit(f"if {variable} is None: {variable} = UNSIGNED[{null_index}]")
            with self.source.open_block("else:"):
                self._emit_branch(union, 1 - null_index, variable)
        elif len(types) == 1:
            self._emit_branch(union, 0, variable)
        else:
            choose_branch = self._bind(make_branch_chooser(union, self._strictness))
            with self.source.open_block(f"match {choose_branch}({variable}):"):
                for index in range(len(types)):
                    with self.source.open_block(f"case {index}:"):
                        self._emit_branch(union, index, variable)
                if not types:  # the chooser always raises
                    self._emit("case _: pass")
        return [variable]

    def _emit_branch(self, union: AvroSchema, index: int, variable: str) -> None:
        branch = union.parts[index]
        if branch.type == "union":  # invalid, but registries do not all check
            parts = self._emit_call(self._emit_union, branch, variable)
        else:
            parts = self._emit_value(branch, variable)
        self._emit(f"{variable} = {_concatenate([self._bind(binary.encode_long(index)), *parts])}")

    def _emit_block(self, schema: AvroSchema, variable: str) -> list[str]:
        is_map, coerce = schema.type == "map", self._bind_coercer(schema)
        if is_map or not schema.parts[0].takes_no_bytes:
            self._emit(f"if type({variable}) is not {'dict' if is_map else 'list'}:")
            self._emit(f"    {variable} = {coerce}({variable})")
        else:
            self._emit(f"{variable} = {coerce}({variable})")
        self._emit(f"if not {variable}: {variable} = UNSIGNED[0]")
        code = binary.FLOAT_CODES.get(schema.parts[0].type)
        if code and not is_map and not self._checks_rounding(schema.parts[0]):
            encode_floats = self._bind(partial(binary.encode_floats, code))
            self._emit(f"elif encoded := {encode_floats}({variable}): {variable} = encoded")
        with self.source.open_block("else:"):
            self._emit_items(schema, variable)
        return [variable]

    def _emit_items(self, schema: AvroSchema, variable: str) -> None:
        """Replace a list or a dict that is not empty with its encoding."""
        output, index, key, item = (
            f"{variable}_{name}" for name in ("parts", "index", "key", "item")
        )
        is_map = schema.type == "map"
        loop = f"{index}, {item} in {variable}.items()" if is_map else f"{item} in {variable}"
        self._emit_length(variable)
        self._emit(f"{output} = [{variable}_length]")
        with self.source.open_block("try:"), self.source.open_block(f"for {loop}:"):
            if is_map:
                self._emit(f"{key} = {index}")
            parts = self._emit_scalar(_MAP_KEY, key) if is_map else []
            parts += self._emit_value(schema.parts[0], item)
            self._emit(*(f"{output}.append({part})" for part in parts))
        if not is_map:  # the number of items written so far
            index = f"(len({output}) - 1) // {len(parts) or 1}"
        self.source.emit_error_handler(f"f'[{{{index}!r}}]'")
        self._emit(f"{output}.append(UNSIGNED[0])", f"{variable} = join({output})")

    def _emit_record(self, schema: AvroSchema, variable: str) -> list[str]:
        variables = [f"{variable}_{index}" for index in range(len(schema.fields))]
        self._emit_unpacking(schema, variable, variables)
        parts = []
        for field, field_variable in zip(schema.fields, variables, strict=True):
            with self.source.annotate_errors(self._bind(f".{field.name}")):
                parts += self._emit_value(field.schema, field_variable)
        return parts

    def _emit_unpacking(self, schema: AvroSchema, variable: str, targets: list[str]) -> None:
        """Assign a record's field values to `targets`."""
        coerced = f"[{', '.join(targets)}] = {self._bind_coercer(schema)}({variable})"
        if not targets:
            return self._emit(coerced)
        if schema.python:
            get_values = self._bind(attrgetter(*(field.attribute for field in schema.fields)))
            self._emit(
                f"if type({variable}) is {self._bind(schema.python)}:",
                f"    {', '.join(targets)} = {get_values}({variable})",
            )
        else:
            self._emit(
                f"if (type({variable}) is dict or type({variable}) is AvroRecord)"
                f" and len({variable}) == {len(targets)}:",
                "    try:",
                *(
                    f"        {target} = {variable}[{self._bind(field.name)}]"
                    for target, field in zip(targets, schema.fields, strict=True)
                ),
                f"    except KeyError: {coerced}",
            )
        self._emit(f"else: {coerced}")


@lru_cache(maxsize=256)
def _encode_symbols(enum: AvroSchema) -> dict[Any, bytes]:
    """Map each value that reading `enum` gives to its encoding."""
    coerce = make_coercer(enum, Strictness.EXACT)
    values = enum.members.values() if enum.python else enum.source["symbols"]
    return {value: binary.encode_long(coerce(value)) for value in values}


def _concatenate(parts: list[str]) -> str:
    return f"join(({', '.join(parts)}))" if len(parts) > 3 else " + ".join(parts) or "b''"

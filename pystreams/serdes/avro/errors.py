"""Errors that carry the path of the field that caused them."""

import struct

from pystreams.errors import SerializationError


class SchemaMismatchError(Exception):
    """A value or its bytes do not match a schema. Each enclosing type prepends to `path`."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def __str__(self) -> str:
        path = self.path.removeprefix(".")
        return f"field {path}: {self.problem}" if path else self.problem


class SchemaResolutionError(SchemaMismatchError):
    """The bytes are valid, but the reader's schema cannot represent them."""


class IncompatibleSchemaError(SerializationError):
    """A `SchemaResolutionError` as it is reported to users."""


# What readers and conversions raise for an invalid value or invalid bytes.
CONVERSION_ERRORS = (SchemaMismatchError, ValueError, IndexError, ArithmeticError, struct.error)


def prepend_path(segment: str, error: Exception) -> SchemaMismatchError:
    if not isinstance(error, SchemaMismatchError):
        is_truncated = isinstance(error, IndexError | struct.error)
        error = SchemaMismatchError("the bytes end too early" if is_truncated else str(error))
    error.path = segment + error.path
    return error


def make_type_error(expected: str, value: object) -> SchemaMismatchError:
    actual = "None" if value is None else type(value).__name__
    return SchemaMismatchError(f"expected {expected}, got {actual}")


def make_read_error(schema: object, error: Exception) -> SerializationError:
    is_incompatible = isinstance(error, SchemaResolutionError)
    error_class = IncompatibleSchemaError if is_incompatible else SerializationError
    return error_class(f"cannot read Avro as {schema!r}: {_describe_error(error)}")


def make_write_error(schema: object, error: Exception) -> SerializationError:
    return SerializationError(f"cannot write Avro as {schema!r}: {_describe_error(error)}")


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return str(prepend_path("", error))

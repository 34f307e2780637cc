"""Operands: the values of an aggregation's field, and their stored forms."""

import datetime as dt
import math
import struct
from collections.abc import Callable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from functools import partial
from hashlib import blake2b
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec.msgpack import Ext

from pystreams.errors import SerializationError
from pystreams.serdes.avro.values import SCALAR_TYPES, untag_scalar
from pystreams.state.layout import escape_key

_MAX_DECIMAL_EXPONENT = 400  # exact sums expand the exponent into digits
MAX_SUMMAND = 1e290  # so that no sum overflows a float
_MAX_DECIMAL_SUMMAND = Decimal(str(MAX_SUMMAND))
EXACT_CONTEXT = Context(prec=2000)  # the thread's own context would round Decimals
_MAX_MEMBER_BYTES = 64
_MICROSECOND = dt.timedelta(microseconds=1)
_encode = msgspec.msgpack.Encoder().encode


def bind_field_getter(value: Any) -> Callable[[str], Any]:
    """A key that a mapping lacks is None. An attribute that an object lacks is an error."""
    return value.get if isinstance(value, Mapping) else partial(getattr, value)


def normalize(operand: Any) -> Any:
    """Return an Avro or NumPy scalar as the built-in value that it equals."""
    if type(operand).__module__ == "numpy":
        operand = operand.tolist()
    operand = untag_scalar(operand)
    is_nan_or_infinite = (type(operand) is float and not math.isfinite(operand)) or (
        type(operand) is Decimal and not operand.is_finite()
    )
    if is_nan_or_infinite:
        raise ValueError(f"cannot aggregate {operand}: replace it with None, or use where=")
    return operand


def to_number(operand: Any) -> int | float | Decimal:
    number = normalize(operand)
    if type(number) is Decimal and abs(number.adjusted()) > _MAX_DECIMAL_EXPONENT:
        raise ValueError(f"the exponent of {number:.3e} exceeds {_MAX_DECIMAL_EXPONENT}")
    if type(number) is float or type(number) is Decimal:
        return number
    if isinstance(number, int):
        return int(number)
    raise TypeError(f"expected an int, a float or a Decimal, not the {_describe(number)}")


def to_summand(operand: Any) -> int | float | Decimal:
    """A result that overflows is computed too late to reject only the record that caused it."""
    number = to_number(operand)
    # Ordering a Decimal against a float raises if the thread's context traps FloatOperation.
    limit = _MAX_DECIMAL_SUMMAND if type(number) is Decimal else MAX_SUMMAND
    if not -limit < number < limit:
        raise ValueError(
            f"cannot sum a number whose magnitude is {MAX_SUMMAND} or more: replace it with None, "
            "or use where="
        )
    return number


def _describe(operand: Any) -> str:
    return f"{type(operand).__name__} {operand!r:.40}"


# Exact serialization. The index of a type in this table is its MessagePack extension code.


def _split_datetime(instant: dt.datetime) -> tuple[str, str | None]:
    return instant.isoformat(), getattr(instant.tzinfo, "key", None)


def _join_datetime(parts: list[Any]) -> dt.datetime:
    instant = dt.datetime.fromisoformat(parts[0])
    return instant.astimezone(ZoneInfo(parts[1])) if parts[1] else instant


_EXTENSIONS: list[tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (int, hex, partial(int, base=16)),
    (Decimal, str, Decimal),
    (dt.datetime, _split_datetime, _join_datetime),
    (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    (dt.timedelta, lambda span: hex(span // _MICROSECOND), lambda n: int(n, 16) * _MICROSECOND),
    (UUID, str, UUID),
    (tuple, lambda parts: [_to_msgpack(part) for part in parts], tuple),
]
_CODES = {extension[0]: code for code, extension in enumerate(_EXTENSIONS)}


def _to_msgpack(operand: Any) -> Any:
    kind = type(operand)
    if kind is str or (kind is int and operand.bit_length() < 64):
        return operand
    kind = type(operand := normalize(operand))
    if kind in SCALAR_TYPES and (kind is not int or operand.bit_length() < 64):
        return operand
    if (code := _CODES.get(kind)) is not None:
        return Ext(code, _encode(_EXTENSIONS[code][1](operand)))
    if isinstance(operand, dict):
        return {_to_msgpack(name): _to_msgpack(part) for name, part in operand.items()}
    if isinstance(operand, list):
        return [_to_msgpack(part) for part in operand]
    raise _create_type_error(operand)


def _create_type_error(operand: Any) -> SerializationError:
    return SerializationError(
        f"an aggregation cannot store the {_describe(operand)}: give it a field that is a number, "
        "str, bytes, date, time, UUID, or a tuple, list or dict of those"
    )


def pack(operand: Any) -> bytes:
    """Serialize `operand` so that `unpack` returns an equal value of the same types."""
    return _encode(_to_msgpack(operand))


unpack: Callable[[bytes | memoryview], Any] = msgspec.msgpack.Decoder(
    ext_hook=lambda code, data: _EXTENSIONS[code][2](unpack(data))
).decode


class Boxed:
    """An immutable snapshot of an operand that plain MessagePack would not give back unchanged."""

    __slots__ = ("data", "value")

    def __init__(self, data: bytes) -> None:
        self.data, self.value = data, unpack(data)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == _get_value(other))

    def __lt__(self, other: Any) -> bool:
        return bool(self.value < _get_value(other))

    def __gt__(self, other: Any) -> bool:
        return bool(self.value > _get_value(other))

    def __add__(self, other: Any) -> Any:
        one, other = self.value, _get_value(other)
        is_decimal = type(one) is Decimal or type(other) is Decimal
        return box(EXACT_CONTEXT.add(one, other) if is_decimal else one + other)

    __radd__ = __add__


def _get_value(operand: Any) -> Any:
    return operand.value if type(operand) is Boxed else operand


def box(operand: Any) -> Any:
    """Return `operand` in the form that an accumulator holds."""
    operand = normalize(operand)
    return operand if type(operand) in SCALAR_TYPES else Boxed(pack(operand))


def unbox(operand: Any) -> Any:
    return unpack(operand.data) if type(operand) is Boxed else operand


def get_boxed_type(operand: Boxed) -> object:
    """Return equal results for two operands only if it is certain that they can be compared."""
    value = operand.value
    if isinstance(value, dt.datetime | dt.time):
        return type(value), value.utcoffset() is None
    return object() if isinstance(value, tuple | list | dict) else type(value)


# Sort keys: equal for equal operands, ordered as they are, and never a prefix of one another.

_DOUBLE, _BITS = struct.Struct(">d"), struct.Struct(">Q")
_INVERTED_BYTES = bytes(range(255, -1, -1))
_EPOCH = dt.datetime(1970, 1, 1)


def _encode_double(number: float) -> bytes:
    (bits,) = _BITS.unpack(_DOUBLE.pack(number + 0.0))
    return _BITS.pack(bits ^ (2**64 - 1 if bits >> 63 else 2**63))


def _encode_number(number: int | float | Decimal | Fraction) -> bytes:
    """The nearest double, then the sign of the remainder, then the remainder likewise."""
    nearest = float(number)
    if nearest == number or not nearest:
        return _encode_double(nearest) + b"\x01"
    remainder = Fraction(number) - Fraction(nearest)
    sign = b"\x02" if remainder > 0 else b"\x00"
    return _encode_double(nearest) + sign + _encode_number(remainder)


def to_sort_key(operand: Any) -> bytes:
    kind = type(operand)
    if kind is not int and kind is not str:
        kind = type(operand := normalize(operand))
    if kind is str:
        return b"s" + escape_key(operand.encode())
    if kind is int or kind is float:
        return b"n" + _encode_number(operand)
    match operand:
        case None:
            return b"0"
        case bool():
            return b"b1" if operand else b"b0"
        case Decimal():
            return b"n" + _encode_number(to_number(operand))
        case bytes():
            return b"x" + escape_key(operand)
        case dt.datetime():
            offset = operand.utcoffset()
            elapsed = operand.replace(tzinfo=None) - _EPOCH - (offset or dt.timedelta())
            return (b"L" if offset is None else b"I") + _encode_number(elapsed // _MICROSECOND)
        case dt.date() | dt.time():
            return b"D" + escape_key(operand.isoformat().encode())
        case dt.timedelta():
            return b"T" + _encode_number(operand // _MICROSECOND)
        case UUID():
            return b"U" + operand.bytes
        case tuple() | list():
            return b"[" + b"".join(map(to_sort_key, operand)) + b"\x00"
        case dict():
            return b"{" + b"".join(sorted(map(to_sort_key, operand.items()))) + b"\x00"
    raise _create_type_error(operand)


def to_descending_sort_key(operand: Any) -> bytes:
    return to_sort_key(operand).translate(_INVERTED_BYTES)


def to_member(operand: Any) -> bytes:
    """Return short bytes that identify `operand` in a set. Equal numbers are one member."""
    kind = type(operand)
    if kind is not int and kind is not str:
        kind = type(operand := normalize(operand))
        if kind in (float, Decimal) and to_number(operand) == (integer := int(operand)):
            operand, kind = integer, int
    if kind is str or (kind is int and operand.bit_length() < 64):
        member = _encode(operand)
    else:  # 0xC1 begins no MessagePack value
        member = b"\xc1" + (b"%x" % operand if kind is int else b"\x00" + to_sort_key(operand))
    if len(member) > _MAX_MEMBER_BYTES:
        return b"\xc1\xc1" + blake2b(member, digest_size=32).digest()
    return member

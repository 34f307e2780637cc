"""Serdes whose bytes equal those of Java's `Serdes`."""

import struct
import uuid
from typing import ClassVar

from pystreams.errors import SerializationError
from pystreams.serdes.base import BuiltinSerde, Codec, SerdeTarget
from pystreams.serdes.canonical import normalize_float
from pystreams.serdes.numpy_scalars import convert_numpy_scalar


class String(BuiltinSerde[str]):
    """UTF-8 text."""

    format = "text"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return Codec(str.encode, bytes.decode)


class Bytes(BuiltinSerde[bytes]):
    """Bytes as they are."""

    format = "bytes"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return Codec(_copy_buffer, bytes)


class Uuid(BuiltinSerde[uuid.UUID]):
    """A `uuid.UUID` as text."""

    format = "text"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        # Other producers may write upper case, or omit the hyphens.
        canonicalize = _canonicalize_uuid if is_key and target == "topic" else None
        return Codec(_encode_uuid, _decode_uuid, canonicalize=canonicalize)


class Boolean(BuiltinSerde[bool]):
    """One byte, 0 or 1."""

    format = "boolean"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        return Codec(_encode_boolean, _decode_boolean)


class _Number[T](BuiltinSerde[T]):
    _layout: ClassVar[struct.Struct]

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        unpack = self._layout.unpack
        return Codec(self._layout.pack, lambda data: unpack(data)[0])


class Short(_Number[int]):
    """A big-endian 16-bit integer."""

    format = "int16"
    _layout = struct.Struct(">h")


class Int(_Number[int]):
    """A big-endian 32-bit integer."""

    format = "int32"
    _layout = struct.Struct(">i")


class Long(_Number[int]):
    """A big-endian 64-bit integer."""

    format = "int64"
    _layout = struct.Struct(">q")


class _FloatingPoint(_Number[float]):
    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        codec = super().codec(topic, is_key=is_key, target=target)
        return codec._replace(canonicalize=self._canonicalize) if is_key else codec

    def _canonicalize(self, data: bytes) -> bytes:
        return self._layout.pack(normalize_float(*self._layout.unpack(data)))


class Float(_FloatingPoint):
    """IEEE 754 single precision: values are rounded to it, except in state, which refuses them."""

    format = "float32"
    _layout = struct.Struct(">f")

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        rounding = super().codec(topic, is_key=is_key, target=target)

        def encode_exactly(value: float) -> bytes:
            data = rounding.encode(value)
            if rounding.decode(data) != value == value:  # NaN is not rounded
                raise SerializationError(
                    "this number would come back rounded from Float(); use serdes.Double()"
                )
            return data

        return rounding if is_key or target == "topic" else rounding._replace(encode=encode_exactly)


class Double(_FloatingPoint):
    """IEEE 754 double precision."""

    format = "float64"
    _layout = struct.Struct(">d")


def _copy_buffer(value: bytes) -> bytes:
    # bytes(5) would give five zeros.
    return value if type(value) is bytes else bytes(memoryview(value))


def _encode_uuid(value: object) -> bytes:
    if not isinstance(value, uuid.UUID):
        raise TypeError("expected a uuid.UUID")
    return str(value).encode()


def _decode_uuid(data: bytes) -> uuid.UUID:
    return uuid.UUID(data.decode())


def _canonicalize_uuid(data: bytes) -> bytes:
    return _encode_uuid(_decode_uuid(data))


def _encode_boolean(value: object) -> bytes:
    if not isinstance(convert_numpy_scalar(value), bool):
        raise TypeError("expected True or False")
    return b"\x01" if value else b"\x00"


def _decode_boolean(data: bytes) -> bool:
    if data not in (b"\x00", b"\x01"):
        raise ValueError("a boolean is one byte, 0 or 1")
    return data == b"\x01"


SCALAR_SERDES = (String, Bytes, Uuid, Boolean, _Number)

"""Windowed keys in Java's layouts. They are partitioned by their inner key."""

import struct
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from pystreams.calendar_windows import CalendarWindows
from pystreams.record import Windowed
from pystreams.serdes.base import (
    BuiltinSerde,
    Codec,
    Serde,
    SerdeTarget,
    get_codec,
    get_format,
    get_key_shape,
)

_START = struct.Struct(">q")
_END_AND_START = struct.Struct(">qq")


class _Windowed[K](BuiltinSerde[Windowed[K]]):
    inner: Serde

    @property
    def key_shape(self) -> str | None:
        return get_key_shape(self.inner)


class TimeWindowed[K = Any](_Windowed[K]):
    """`Windowed` keys of time windows, in Java's layout: the key, then the window's start.

    Args:
        inner: The serde of the key inside the `Windowed`.
        size: The windows' length, or their `CalendarWindows`, since the bytes lack the end.
    """

    def __init__(self, inner: Serde[K], size: timedelta | CalendarWindows) -> None:
        self.inner = inner
        self.calendar = size if isinstance(size, CalendarWindows) else None
        self.size = size // timedelta(milliseconds=1) if isinstance(size, timedelta) else 0

    @property
    def format(self) -> str:
        windows = self.calendar or f"{self.size} ms windows"
        return f"{get_format(self.inner) or 'custom'} in {windows}"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        inner = get_codec(self.inner, topic, is_key=is_key, target=target)

        def encode(windowed: Windowed, encode_key: Callable[[Any], bytes] = inner.encode) -> bytes:
            return encode_key(windowed.key) + _START.pack(windowed.start)

        def decode(data: bytes) -> Windowed:
            (start,) = _START.unpack(data[-8:])
            end = self.calendar.get_end(start) if self.calendar else start + self.size
            return Windowed(inner.decode(data[:-8]), start, end)

        return _wrap_codec(inner, encode, decode, _START.size)

    def __repr__(self) -> str:
        return f"TimeWindowed({self.inner!r}, {self.calendar or f'{self.size} ms'})"


class SessionWindowed[K = Any](_Windowed[K]):
    """`Windowed` keys of sessions, in Java's layout: the key, then the session's end and start.

    Args:
        inner: The serde of the key inside the `Windowed`.
    """

    def __init__(self, inner: Serde[K]) -> None:
        self.inner = inner

    @property
    def format(self) -> str:
        return f"{get_format(self.inner) or 'custom'} in sessions"

    def codec(self, topic: str, *, is_key: bool, target: SerdeTarget) -> Codec:
        inner = get_codec(self.inner, topic, is_key=is_key, target=target)

        def encode(windowed: Windowed, encode_key: Callable[[Any], bytes] = inner.encode) -> bytes:
            return encode_key(windowed.key) + _END_AND_START.pack(windowed.end, windowed.start)

        def decode(data: bytes) -> Windowed:
            end, start = _END_AND_START.unpack(data[-16:])
            return Windowed(inner.decode(data[:-16]), start, end)

        return _wrap_codec(inner, encode, decode, _END_AND_START.size)

    def __repr__(self) -> str:
        return f"SessionWindowed({self.inner!r})"


def _wrap_codec(
    inner: Codec,
    encode: Callable[..., bytes],
    decode: Callable[[bytes], Windowed],
    suffix_size: int,
) -> Codec:
    get_partition_key, canonicalize = inner.get_partition_key or bytes, inner.canonicalize
    codec = Codec(
        encode, decode, inner.merge_headers, lambda data: get_partition_key(data[:-suffix_size])
    )
    if encode_as_producers := inner.encode_as_producers:
        codec = codec._replace(encode_as_producers=partial(encode, encode_key=encode_as_producers))
    if canonicalize is None:
        return codec
    return codec._replace(
        canonicalize=lambda data: canonicalize(data[:-suffix_size]) + data[-suffix_size:]
    )

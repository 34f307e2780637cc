from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

import pytest

from pystreams import serdes
from pystreams.errors import SerializationError
from pystreams.record import Windowed
from pystreams.serdes.base import get_format
from tests.serdes.samples import NOON, codec

TIME_WINDOWED = serdes.TimeWindowed(serdes.String(), timedelta(milliseconds=10))
SESSION_WINDOWED = serdes.SessionWindowed(serdes.String())


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("serde", "value", "data"),
    [
        (serdes.String(), "é", b"\xc3\xa9"),
        (serdes.String(), "", b""),
        (serdes.Bytes(), b"\xff", b"\xff"),
        (serdes.Boolean(), True, b"\1"),
        (serdes.Boolean(), False, b"\0"),
        (serdes.Short(), -2, b"\xff\xfe"),
        (serdes.Int(), 258, b"\0\0\1\2"),
        (serdes.Long(), -(2**63), b"\x80" + bytes(7)),
        (serdes.Float(), 1.5, b"\x3f\xc0\0\0"),
        (serdes.Double(), -2.0, b"\xc0" + bytes(7)),
        (serdes.Uuid(), UUID(int=10), b"00000000-0000-0000-0000-00000000000a"),
        (serdes.Json(), 3, b"3"),
        (serdes.Json(), {"a": [1.5, None, "null"]}, b'{"a":[1.5,null,"null"]}'),
        (serdes.Json(type=Point), Point(1), b'{"x":1}'),
        (serdes.Json(type=tuple[int, str]), (1, "a"), b'[1,"a"]'),
        (serdes.Json(type=datetime), NOON, b'"2024-02-29T12:00:00Z"'),
        (TIME_WINDOWED, Windowed("k", 20, 30), b"k" + (20).to_bytes(8)),
        (SESSION_WINDOWED, Windowed("k", 1, 2), b"k" + (2).to_bytes(8) + (1).to_bytes(8)),
    ],
)
def test_known_bytes(serde, value, data):
    assert (serde.serialize(value, "t"), serde.deserialize(data, "t")) == (data, value)
    assert serde.serialize(None, "t") is serde.deserialize(None, "t") is None
    for target in ("repartition", "store"):
        encode, decode, *_ = codec(serde, target)
        assert decode(encode(value)) == value


@pytest.mark.parametrize(
    ("serde", "value"),
    [
        (serdes.String(), 5),
        (serdes.Bytes(), 5),
        (serdes.Bytes(), "a"),
        (serdes.Boolean(), 1),
        (serdes.Short(), 2**15),
        (serdes.Int(), 1.5),
        (serdes.Long(), "1"),
        (serdes.Float(), 1e300),
        (serdes.Uuid(), str(UUID(int=1))),
        (serdes.Json(), object()),
        (TIME_WINDOWED, "k"),
    ],
)
def test_a_value_of_another_type_is_refused_with_the_fix(serde, value):
    with pytest.raises(SerializationError, match="key_serde="):
        serde.serialize(value, "t", is_key=True)


@pytest.mark.parametrize(
    ("serde", "data"),
    [
        (serdes.String(), b"\xff"),
        (serdes.Boolean(), b"\2"),
        (serdes.Int(), bytes(8)),
        (serdes.Uuid(), b"no"),
        (serdes.Json(), b"{"),
        (serdes.Json(), b"[" * 100_000),
        (serdes.Json(type=Point), b'{"x":"1"}'),
        (SESSION_WINDOWED, bytes(9)),
    ],
    ids=lambda given: repr(given)[:30],
)
def test_bad_bytes_are_refused(serde, data):
    with pytest.raises(SerializationError, match="cannot decode"):
        serde.deserialize(data, "t")


@pytest.mark.parametrize(
    ("type", "value"),
    [
        *[(None, each) for each in ((1,), {1}, {1: 1}, b"a", NOON, Point(1), float("nan"))],
        *[(None, each) for each in ({"a": (1,)}, [[{1}]], {"a": float("inf")}, [1, float("nan")])],
        (Point, {"x": 1}),
        (Point, Point("1")),
        (list[list[int]], [(1,)]),
    ],
)
@pytest.mark.parametrize("target", ["repartition", "store"])
def test_state_refuses_json_that_would_come_back_changed(type, value, target):
    with pytest.raises(SerializationError, match=r"serde"):
        codec(serdes.Json(type=type), target).encode(value)


def test_floats_are_rounded_in_topics_but_not_in_state():
    assert serdes.Float().serialize(0.1, "t") == b"\x3d\xcc\xcc\xcd"
    with pytest.raises(SerializationError, match=r"use serdes\.Double"):
        codec(serdes.Float(), "store").encode(0.1)


@pytest.mark.parametrize("serde", [TIME_WINDOWED, SESSION_WINDOWED])
def test_windowed_keys_are_placed_by_their_inner_key(serde):
    keys = codec(serde, is_key=True)
    assert keys.get_partition_key(keys.encode(Windowed("key", 0, 10))) == b"key"


class Tagged:
    def serialize(self, value, topic, *, is_key=False):
        return f"{topic}:{is_key}:{value}".encode() if value else "text"

    def deserialize(self, data, topic, *, is_key=False):
        return topic, is_key, data


class UpperCaseString(serdes.String):
    def serialize(self, value, topic, *, is_key=False):
        return super().serialize(value.upper(), topic, is_key=is_key)


def test_a_serde_of_ones_own():
    encode, decode, *_ = codec(Tagged(), is_key=True)
    assert (encode(1), decode(b"a")) == (b"t:True:1", ("t", True, b"a"))
    with pytest.raises(SerializationError, match="must return bytes"):
        encode(0)
    assert codec(UpperCaseString()).encode("a") == b"A"
    assert get_format(Tagged()) is get_format(UpperCaseString()) is None

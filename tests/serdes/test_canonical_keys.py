"""Encoded keys have the same canonical bytes exactly when their values are equal."""

import itertools
import json
import random
import struct
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgspec
import pydantic
import pytest
from google.protobuf import struct_pb2

from pystreams import Windowed, serdes
from pystreams.serdes.base import get_codec

TARGETS = ["topic", "repartition", "store"]


@dataclass(frozen=True)
class Point:
    y: float
    x: Decimal


class StructKey(msgspec.Struct, rename="camel"):
    unit_price: Decimal
    created_at: datetime
    points: frozenset[Point]
    rates: dict[Decimal, int]


class ArrayKey(msgspec.Struct, array_like=True, tag=True):
    price: Decimal
    tags: set[int]


class ModelKey(pydantic.BaseModel):
    unit_price: Decimal = pydantic.Field(alias="unitPrice")
    created_at: datetime
    tags: set[int]


def make_decimal(rng):
    return Decimal(rng.choice(["71", "71.00", "7.1E+1", "0", "-0.00", "0.50", "0.5"]))


def make_instant(rng):
    zone = timezone(timedelta(hours=rng.choice([0, 2, -5])))
    return datetime(2024, 5, 1, rng.choice([7, 9]), tzinfo=UTC).astimezone(zone)


def make_float(rng):
    return rng.choice([0.0, -0.0, 12.0, 0.5, 1e22])


def make_set(rng):
    return set(rng.sample([0, 8, 16], rng.choice([2, 3])))  # these collide, so order varies


def make_dict(rng):
    items = [("b", rng.choice([12, 12.0, 0, -0.0])), ("a", rng.choice(["é", [1.0], [1]]))]
    return dict(rng.sample(items, 2))


def make_struct(rng):
    points = frozenset(Point(y, Decimal(rng.choice(["1", "1.0"]))) for y in (0.5, 12.0))
    rates = {Decimal(rng.choice(["2", "2.0"])): 1}
    return StructKey(make_decimal(rng), make_instant(rng), points, rates)


def make_model(rng):
    return ModelKey(unitPrice=make_decimal(rng), created_at=make_instant(rng), tags=make_set(rng))


def make_message(rng):
    message = struct_pb2.Struct()
    message.update(dict(rng.sample([("a", rng.choice([0.5, 12.0])), ("b", "text")], 2)))
    return message


def make_avro_key(rng):
    return {"price": make_decimal(rng), "at": make_instant(rng), "map": {"a": make_float(rng)}}


AVRO_KEY = {
    "type": "record",
    "name": "Key",
    "fields": [
        {
            "name": "price",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        },
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "map", "type": {"type": "map", "values": "double"}},
    ],
}
CASES = {
    "untyped": (serdes.Json(), make_dict),
    "decimal": (serdes.Json(type=Decimal), make_decimal),
    "int or decimal": (
        serdes.Json(type=int | Decimal),
        lambda rng: rng.choice([71, 0, make_decimal(rng)]),
    ),
    "float or decimal": (
        serdes.Json(type=tuple[float | Decimal]),
        lambda rng: (rng.choice([71.0, 0.5, 0.1, Decimal("0.1"), make_decimal(rng)]),),
    ),
    "instant": (serdes.Json(type=datetime), make_instant),
    "set": (serdes.Json(type=set[int]), make_set),
    "float names": (serdes.Json(type=dict[float, int]), lambda rng: {make_float(rng): 1}),
    "struct": (serdes.Json(type=StructKey), make_struct),
    "array": (serdes.Json(type=ArrayKey), lambda rng: ArrayKey(make_decimal(rng), make_set(rng))),
    "pydantic": (serdes.Json(type=ModelKey), make_model),
    "double": (serdes.Double(), make_float),
    "json-schema": (serdes.JsonSchema({}, registry=serdes.InMemoryRegistry()), make_dict),
    "avro": (serdes.Avro(AVRO_KEY, registry=serdes.InMemoryRegistry()), make_avro_key),
    "protobuf": (
        serdes.Protobuf(struct_pb2.Struct, registry=serdes.InMemoryRegistry()),
        make_message,
    ),
    "session": (
        serdes.SessionWindowed(serdes.Json()),
        lambda rng: Windowed(make_dict(rng), 0, rng.choice([1, 2])),
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_canonical_bytes_are_equal_exactly_when_keys_are(case, target):
    serde, make_key = CASES[case]
    codec, rng = get_codec(serde, "keys", is_key=True, target=target), random.Random(1)
    keys = [make_key(rng) for _ in range(60)]
    pairs = [(key, codec.canonicalize(codec.encode(key))) for key in keys]
    for key, canonical in pairs:
        assert codec.decode(canonical) == key
        assert codec.canonicalize(canonical) == canonical
    for (key, canonical), (other_key, other_canonical) in itertools.combinations(pairs, 2):
        assert (key == other_key) == (canonical == other_canonical)
    assert 1 < len({canonical for _, canonical in pairs}) < len(pairs)


@pytest.mark.parametrize("key", [7, -7, 2**70, "tea", 'é"\n', {"a": 1, "b": ["x", None, 0.5]}])
def test_ordinary_json_keys_are_already_canonical(key):
    codec = get_codec(serdes.Json(), "keys", is_key=True, target="store")
    assert codec.canonicalize(codec.encode(key)) == codec.encode(key)


@pytest.mark.parametrize("key", ["é", 12, {"b": 1, "a": [2]}])
def test_whitespace_and_escapes_are_ignored(key):
    codec = get_codec(serdes.Json(), "keys", is_key=True)
    padded = f" {json.dumps(key, indent=2)}\n".encode()
    assert codec.canonicalize(padded) == codec.canonicalize(codec.encode(key))


def test_uuid_case_is_ignored():
    codec, key = get_codec(serdes.Uuid(), "keys", is_key=True), UUID(int=0xABC)
    assert codec.canonicalize(str(key).upper().encode()) == codec.encode(key)


def test_every_nan_is_one_key():
    codec = get_codec(serdes.Double(), "keys", is_key=True)
    assert codec.canonicalize(b"\xff" * 8) == struct.pack(">d", float("nan"))


def test_negative_zero_in_a_protobuf_key_is_zero():
    serde = serdes.Protobuf(struct_pb2.Struct, registry=serdes.InMemoryRegistry())
    codec = get_codec(serde, "keys", is_key=True, target="store")
    positive, negative = struct_pb2.Struct(), struct_pb2.Struct()
    positive.update({"a": [0.0]})
    negative.update({"a": [-0.0]})
    assert codec.canonicalize(codec.encode(negative)) == codec.encode(positive)


@pytest.mark.parametrize("serde", [serdes.String(), serdes.Bytes(), serdes.Long()])
def test_keys_with_one_encoding_need_no_canonical_form(serde):
    assert get_codec(serde, "keys", is_key=True, target="store").canonicalize is None

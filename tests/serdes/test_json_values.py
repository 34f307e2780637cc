"""A value keeps its meaning through JSON, or is rejected with its field named."""

import json
import math
import random
import re
import struct
from collections import Counter
from dataclasses import dataclass, make_dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import msgspec
import numpy
import pydantic
import pytest

from pystreams import serdes
from pystreams.errors import SerializationError
from tests.serdes.samples import NOON, codec

TARGETS = ["topic", "repartition", "store"]
PRECISE = "41.123456789012345678"


@dataclass
class Reading:
    levels: tuple[float | None, ...]


class ReadingStruct(msgspec.Struct):
    levels: list[float | None]


class ReadingModel(pydantic.BaseModel):
    levels: list[float | None]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(
    ("value_type", "make_value"),
    [
        (None, lambda levels: {"levels": levels}),
        (dict[str, Any], lambda levels: {"levels": levels}),
        (Reading, lambda levels: Reading(tuple(levels))),
        (ReadingStruct, ReadingStruct),
        (ReadingModel, lambda levels: ReadingModel(levels=levels)),
    ],
)
def test_non_finite_number_is_rejected(value_type, make_value, number, target):
    encode, decode, *_ = codec(serdes.Json(type=value_type), target)
    assert decode(encode(make_value([None, 1.5]))) == make_value([None, 1.5])
    with pytest.raises(SerializationError, match=rf"field levels\[1\]: JSON cannot hold {number}"):
        encode(make_value([None, number]))


@pytest.mark.parametrize(
    "value",
    [math.inf, {1: math.nan}, {math.inf}, [NOON, msgspec.Raw(b"null"), Reading((math.nan,))]],
)
def test_non_finite_number_is_found_among_other_types(value):
    for serde in (serdes.Json(), serdes.JsonSchema({}, registry=serdes.InMemoryRegistry())):
        with pytest.raises(SerializationError, match="JSON cannot hold"):
            serde.serialize(value, "t")


def test_model_may_write_infinity_as_a_string():
    class Limit(ReadingModel):
        model_config = pydantic.ConfigDict(ser_json_inf_nan="strings")

    data = serdes.Json(type=Limit).serialize(Limit(levels=[None, math.inf]), "t")
    assert data == b'{"levels":[null,"Infinity"]}'


class Pair(NamedTuple):
    rate: Decimal
    ratio: float


@pydantic.dataclasses.dataclass
class Fee:
    rate: Decimal


class Exact(pydantic.BaseModel):
    kind: Literal["exact"]
    rate: Decimal


class Rounded(pydantic.BaseModel):
    kind: Literal["rounded"]
    rate: float


class Rates(TypedDict):
    rate: Decimal


@pytest.mark.parametrize(
    ("annotation", "document", "get_decimal"),
    [
        (Decimal, "%s", lambda value: value),
        (Decimal | None, "%s", lambda value: value),
        (int | Decimal, "%s", lambda value: value),
        (Annotated[Decimal, pydantic.Field(strict=True, gt=0)], "%s", lambda value: value),
        (Annotated[Decimal, pydantic.AfterValidator(Decimal)], "%s", lambda value: value),
        (list[Decimal], "[41.123456789012345679, %s]", lambda value: value[1]),
        (tuple[float, Decimal], "[NaN, %s]", lambda value: value[1]),
        (dict[str, set[Decimal]], '{"a": [%s]}', lambda value: value["a"].pop()),
        (Pair, "[%s, 0.5]", lambda value: value.rate),
        (Fee, '{"rate": %s}', lambda value: value.rate),
        (Rates, '{"rate": %s}', lambda value: value["rate"]),
        (pydantic.RootModel[Decimal], "%s", lambda value: value.root),
        (
            Annotated[Rounded | Exact, pydantic.Field(discriminator="kind")],
            '{"kind": "exact", "rate": %s}',
            lambda value: value.rate,
        ),
    ],
)
@pytest.mark.parametrize("number", [PRECISE, "19.90", "1E-400"])
def test_pydantic_decimal_keeps_its_digits(annotation, document, get_decimal, number):
    model = pydantic.create_model("Model", field=annotation, other=Any)
    data = f'{{"field": {document % number}, "other": 0.1}}'.encode()
    decoded = serdes.Json(type=model).deserialize(data, "t")
    assert (str(get_decimal(decoded.field)), decoded.other) == (number, 0.1)


def test_pydantic_decimal_is_found_through_aliases_and_recursion():
    class Node(pydantic.BaseModel):
        rate: Decimal = pydantic.Field(
            validation_alias=pydantic.AliasChoices("Rate", pydantic.AliasPath("rates", 1))
        )
        child: Node | None = None

    data = f'{{"Rate": {PRECISE}, "child": {{"rates": [0, {PRECISE}]}}}}'.encode()
    node = serdes.Json(type=Node).deserialize(data, "t")
    assert node.rate == node.child.rate == Decimal(PRECISE)


def test_multiple_of_is_exact():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"price": {"multipleOf": 0.01}, "qty": {"type": "integer"}},
        "additionalProperties": {"$ref": "#"},
    }
    serde, rng = serdes.JsonSchema(schema, registry=serdes.InMemoryRegistry()), random.Random(1)
    for price in [19.99, 0.07, 1e300, *(rng.randrange(10**8) / 100 for _ in range(100))]:
        value = {"price": price, "qty": 2.0, "nested": {"price": price}}
        assert serde.deserialize(serde.serialize(value, "t"), "t") == value
    with pytest.raises(SerializationError, match=r"price.*19\.995 is not a multiple of 0\.01"):
        serde.serialize({"price": 19.995}, "t")
    with pytest.raises(SerializationError, match="more than 1000 digits"):
        serde.deserialize(b'\0\0\0\0\1{"price": 1e99999999}', "t")


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"total": Decimal("1.5")}, "field total: "),
        ({"count": 1, "lines": [{"total": Decimal("1.5"), "at": NOON}]}, "field lines[0].total: "),
        ([(1, "a")], "field [0]: "),
        ({1: {2}}, ""),
        (Reading((1.5,)), ""),
        ({"model": ReadingModel(levels=[])}, "field model: "),
    ],
)
def test_suggested_type_stores_the_value(value, path):
    with pytest.raises(SerializationError, match=f"^{re.escape(path)}a ") as rejected:
        codec(serdes.Json(), "store").encode(value)
    suggestion = re.search(r"value_serde=(.*) \(key_serde", str(rejected.value))[1]
    encode, decode, *_ = codec(eval(suggestion, globals() | {"datetime": datetime}), "store")
    assert decode(encode(value)) == value


class Color(StrEnum):
    RED = "red"


@pytest.mark.parametrize("part", [Color.RED, Counter(a=1), {Color.RED: 1}])
def test_subclass_that_equals_its_json_is_not_stored(part):
    with pytest.raises(SerializationError, match=r"field parts\[1\]: .*come back changed"):
        codec(serdes.Json(), "store").encode({"parts": ["a", part]})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("part", [numpy.complex64(1), numpy.zeros(2)])
def test_unsupported_numpy_value_is_rejected_with_its_field(part, target):
    with pytest.raises(Exception, match=r"field scores\[0\]\.mean: .*numpy\."):
        codec(serdes.Json(), target).encode({"scores": [{"mean": part}]})


def test_typed_state_names_the_field_that_would_change():
    with pytest.raises(SerializationError, match="field levels: a list would come back changed"):
        codec(serdes.Json(type=Reading), "store").encode(Reading([1.5]))


def make_document(rng, depth=3):
    match rng.randrange(3 if depth else 1):
        case 0:
            return rng.choice([None, True, "null", "é\n", -0.0, 2**70, rng.gauss(0, 1e9)])
        case 1:
            return [make_document(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {rng.choice("abcd"): make_document(rng, depth - 1) for _ in range(rng.randrange(4))}


@pytest.mark.parametrize("target", TARGETS)
def test_copy_changes_nothing(target):
    rng = random.Random(1)
    encode, decode, *_ = codec(serdes.Json(), target)
    for _ in range(300):
        document = make_document(rng)
        assert repr(json.loads(encode(decode(json.dumps(document).encode())))) == repr(document)


@pytest.mark.parametrize("seed", range(3))
def test_number_is_rejected_exactly_if_its_bits_are_not_finite(seed):
    rng = random.Random(seed)
    encode, decode, *_ = codec(serdes.Json())
    for _ in range(500):
        high_bytes = rng.choice([b"\x7f", b"\xff"]) + bytes([rng.randrange(0xE0, 0x100)])
        (number,) = struct.unpack(">d", high_bytes + rng.choice([bytes(6), rng.randbytes(6)]))
        # 0xCB7FF000 has the bytes that start a NaN in MessagePack, which cannot hold 2**70.
        value = {"other": rng.choice([None, 0xCB7FF000, 2**70]), "numbers": [None, number]}
        if math.isfinite(number):
            assert decode(encode(value)) == value
        else:
            with pytest.raises(SerializationError, match=r"field numbers\[1\]: JSON cannot hold"):
                encode(value)


@dataclass(frozen=True)
class Quantity:
    amount: int = 1


@dataclass
class Basket:
    quantities: dict[str, list[Quantity | None]]
    parent: Basket | None = None


def test_a_decoded_dataclass_is_encoded_with_its_defaults():
    serde = serdes.Json(type=Basket)
    basket = serde.deserialize(b'{"quantities":{},"parent":{"quantities":{"a":[{},null]}}}', "t")
    expected = Basket({}, Basket({"a": [Quantity(), None]}))
    assert serde.serialize(basket, "t") == serde.serialize(expected, "t")


def test_fields_with_non_ascii_names_are_read():
    # The names are computed, so that nothing has encoded these str objects before.
    price, count = "".join(["价", "格", "1"]), "".join(["größe", "1"])
    line = make_dataclass("Line", [(price, int, 0)], slots=True)
    order = TypedDict("Order", {count: int, "lines": list[line]}, total=False)
    data = '{"größe1":2,"lines":[{"价格1":3}]}'.encode()
    assert serdes.Json(type=order).deserialize(data, "in") == {count: 2, "lines": [line(3)]}

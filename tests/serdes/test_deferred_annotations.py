"""Users' classes may name types that are defined later, or only in a function."""

from dataclasses import dataclass
from datetime import date

import msgspec
import pydantic
import pytest

from pystreams import serdes
from pystreams.errors import ConfigError
from tests.serdes.samples import avro, codec

TODAY = date(2024, 1, 2)
SERDE_FACTORIES = [
    serdes.Json,
    lambda value_type: serdes.JsonSchema(type=value_type, registry=serdes.InMemoryRegistry()),
]


def assert_round_trips(serde, value):
    for target in ("topic", "store"):
        encode, decode, *_ = codec(serde, target)
        assert decode(encode(value)) == value


@pytest.mark.parametrize("make_serde", [*SERDE_FACTORIES, avro])
@pytest.mark.parametrize("slots", [False, True])
def test_dataclass(make_serde, slots):
    @dataclass(slots=slots)
    class Order:
        lines: list[Line]
        parent: Order | None = None

    @dataclass(slots=slots)
    class Line:
        date: date

    assert_round_trips(make_serde(Order), Order([Line(TODAY)], Order([])))


@pytest.mark.parametrize("make_serde", SERDE_FACTORIES)
@pytest.mark.parametrize("base", [msgspec.Struct, pydantic.BaseModel])
def test_struct_and_model(make_serde, base):
    order_class = {msgspec.Struct: OrderStruct, pydantic.BaseModel: OrderModel}[base]
    line_class = {msgspec.Struct: LineStruct, pydantic.BaseModel: LineModel}[base]
    serde = make_serde(order_class)
    assert_round_trips(serde, order_class(lines=[line_class(day=TODAY)]))


class OrderStruct(msgspec.Struct):
    lines: list[LineStruct]
    parent: OrderStruct | None = None


class LineStruct(msgspec.Struct):
    day: date


class OrderModel(pydantic.BaseModel):
    lines: list[LineModel]
    parent: OrderModel | None = None


class LineModel(pydantic.BaseModel):
    day: date


@pytest.mark.parametrize("make_serde", [*SERDE_FACTORIES, avro])
def test_undefined_name_is_a_config_error(make_serde):
    @dataclass
    class Order:
        line: Undefined  # noqa: F821

    with pytest.raises(ConfigError, match=r"Order.*Undefined"):
        make_serde(Order)


def test_struct_field_that_hides_its_type_is_a_config_error():
    class Line(msgspec.Struct):
        date: date

    with pytest.raises(ConfigError, match=r"date: datetime\.date"):
        serdes.Json(type=Line)

"""A Protobuf record is read only as the message that it was written as."""

import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.protobuf_schema import list_messages
from tests.serdes.protos import Line, Place
from tests.serdes.samples import avro, record

CART_SOURCE = """
syntax = "proto3"; // message Commented {}
option go_package = "message Quoted {";
/* message Hidden { } */
message Empty {}
enum Kind { UNKNOWN = 0; }
message Other { option (custom) = { message: { a: 1 } }; string message = 1; }
message Cart {
  oneof choice { int32 a = 1; }
  message Coupon { message Line {} }
  message Line { int32 qty = 1; }
}
package shop;
"""


@pytest.fixture
def registry():
    return serdes.InMemoryRegistry()


def test_messages_are_listed_from_source():
    assert list_messages(CART_SOURCE) == {
        (0,): "shop.Empty",
        (1,): "shop.Other",
        (2,): "shop.Cart",
        (2, 0): "shop.Cart.Coupon",
        (2, 0, 0): "shop.Cart.Coupon.Line",
        (2, 1): "shop.Cart.Line",
    }


@pytest.mark.parametrize("options", [{"use_latest": True}, {"schema_id": 1}])
def test_indexes_are_those_of_the_registered_file(registry, options):
    registry.register("t-value", serdes.Schema(CART_SOURCE, "PROTOBUF"))
    serde = serdes.Protobuf(Line, registry=registry, **options)
    data = serde.serialize(Line(qty=3), "t")
    assert data == b"\0\0\0\0\1" + b"\4\4\2" + b"\x08\3"
    assert serde.deserialize(data, "t") == Line(qty=3)
    with pytest.raises(ConfigError, match=r"has no message geo\.Place"):
        serdes.Protobuf(Place, registry=registry, **options).serialize(Place(), "t")


@pytest.mark.parametrize(
    ("indexes", "message"),
    [
        (b"\0", r"a shop\.Empty"),
        (b"\6\4\0\0", r"a shop\.Cart\.Coupon\.Line"),
        (b"\2\x10", r"unknown message \[8\]"),
        (b"\1", "message indexes"),
        (b"\x7e", "message indexes"),
    ],
)
def test_another_message_of_the_file_is_rejected(registry, indexes, message):
    registry.register("t-value", serdes.Schema(CART_SOURCE, "PROTOBUF"))
    with pytest.raises(SerializationError, match=message):
        serdes.Protobuf(Line, registry=registry).deserialize(b"\0\0\0\0\1" + indexes, "t")


def test_records_of_other_files_and_formats_are_rejected(registry):
    lines = serdes.Protobuf(Line, registry=registry)
    place = serdes.Protobuf(Place, registry=registry).serialize(Place(city="Oslo"), "a")
    with pytest.raises(SerializationError, match=r"geo\.Place"):
        lines.deserialize(place, "a")
    avro_record = avro(record(a="int"), registry=registry).serialize({"a": 0}, "b")
    for serde in (lines, serdes.JsonSchema({}, registry=registry)):
        with pytest.raises(SerializationError, match="is AVRO"):
            serde.deserialize(avro_record, "b")
    with pytest.raises(SerializationError, match="no schema with id 9"):
        lines.deserialize(b"\0\0\0\0\x09\0", "t")

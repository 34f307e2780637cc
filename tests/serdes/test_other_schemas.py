"""Pydantic models, JSON Schema and Protobuf."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime

import pydantic
import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from tests.serdes.protos import Line, Order, Place
from tests.serdes.samples import NOON, avro, codec

TARGETS = ["topic", "repartition", "store"]
ITEM = {"title": "Item", "type": "object", "properties": {"qty": {"type": "integer", "minimum": 1}}}


class Model(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    at: datetime = NOON


class Wider(Model):
    more: int = 0


@dataclass
class Plain:
    qty: int


@pytest.fixture
def registry():
    return serdes.InMemoryRegistry()


@pytest.mark.parametrize("target", TARGETS)
def test_pydantic_models(target):
    encode, decode, *_ = codec(serdes.Json(type=Model), target)
    assert encode(Model(userId=1)) == b'{"userId":1,"at":"2024-02-29T12:00:00Z"}'
    assert decode(b'{"userId":1}') == Model(userId=1)
    with pytest.raises(SerializationError, match=r"^userId: .*integer$"):
        decode(b'{"userId":"private"}')
    encode, decode, *_ = codec(serdes.Json(type=list[Model]), target)
    assert decode(encode([Model(userId=1)])) == [Model(userId=1)]


@pytest.mark.parametrize("value", [Wider(userId=1), {"userId": 1}])
def test_state_refuses_what_is_not_the_model(value):
    with pytest.raises(SerializationError, match="come back changed"):
        codec(serdes.Json(type=Model), "store").encode(value)


@pytest.mark.parametrize("target", TARGETS)
def test_json_schema_checks_what_is_written(registry, target):
    encode, decode, *_ = codec(serdes.JsonSchema(ITEM, registry=registry), target)
    assert decode(encode({"qty": 1})) == {"qty": 1}
    with pytest.raises(SerializationError, match=r"\$\.qty does not fit"):
        encode({"qty": 0})
    assert registry.subjects() == (["t-value"] if target == "topic" else [])


def test_json_schema_checks_what_is_read(registry):
    serde = serdes.JsonSchema(ITEM, registry=registry)
    for data in (b'\0\0\0\0\1{"qty":"1"}', b'{"qty":1}', b"\0\0\0\0\1{"):
        with pytest.raises(SerializationError):
            serde.deserialize(data, "t")
    with pytest.raises(SerializationError, match="is JSON"):
        avro(registry=registry).deserialize(serde.serialize({}, "t"), "t")


def test_stored_json_keys_ignore_the_order_of_fields(registry):
    encode = codec(serdes.JsonSchema({}, registry=registry), "store", is_key=True).encode
    assert encode({"a": 1, "b": 2}) == encode({"b": 2, "a": 1})


@pytest.mark.parametrize("value", [Model(userId=1), Plain(1)])
def test_a_json_schema_is_derived_from_a_type(registry, value):
    serde = serdes.JsonSchema(type=type(value), registry=registry, subject="record")
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value
    assert "integer" in registry.version(type(value).__name__).schema.text


def test_json_references_come_from_the_registry_alone(registry, mock):
    address = f"{mock.url}/item.json"
    registry.register("item", serdes.Schema(json.dumps(ITEM), "JSON"))
    schema = {"type": "array", "items": {"$ref": address}}
    serde = serdes.JsonSchema(schema, registry=registry, references=[(address, "item", 1)])
    with pytest.raises(SerializationError, match=r"\$\[0\]\.qty"):
        serde.serialize([{"qty": 0}], "t")
    with pytest.raises(ConfigError, match="references="):
        serdes.JsonSchema(schema, registry=registry).serialize([{}], "t")
    assert mock.requests == []


@pytest.mark.parametrize("target", TARGETS)
def test_protobuf(registry, target):
    encode, decode, *_ = codec(serdes.Protobuf(Line, registry=registry), target)
    framing = b"\0\0\0\0\1\4\2\0" if target == "topic" else b""
    assert encode(Line(qty=3)) == framing + b"\x08\3"
    assert decode(encode(Line())) == Line()
    with pytest.raises(SerializationError, match="cannot write a Place"):
        encode(Place())


def test_protobuf_imports_become_references(registry):
    serde, value = serdes.Protobuf(Order, registry=registry), Order(to=Place(city="Oslo"))
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value
    assert registry.version("t-value").schema.references == (("place.proto", "place.proto", 1),)


def test_mistakes_in_setting_up(registry, monkeypatch):
    with pytest.raises(ConfigError, match="invalid JSON Schema"):
        serdes.JsonSchema({"type": "nonsense"}, registry=registry)
    with pytest.raises(ConfigError, match="message class"):
        serdes.Protobuf(dict, registry=registry)
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    with pytest.raises(ConfigError, match="`json-schema` extra"):
        serdes.JsonSchema(ITEM, registry=registry)


def test_libraries_are_imported_only_when_needed():
    program = """
import sys
from pystreams import serdes
assert "pystreams.serdes.avro.serde" not in sys.modules
assert all(getattr(serdes, name) for name in serdes.__all__)
serdes.Avro("int", registry="http://127.0.0.1:1")
print({"avro", "google.protobuf", "httpx", "jsonschema", "lark", "pydantic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"

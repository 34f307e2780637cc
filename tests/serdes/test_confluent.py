"""confluent-kafka's serializers read what ours write, and the reverse, through a real registry."""

import json
import random
from datetime import timedelta

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from pystreams import serdes
from tests.serdes.protos import Line, Place
from tests.serdes.samples import SCALARS, codec, random_type, record

BY_TOPIC = {"subject.name.strategy": confluent.topic_subject_name_strategy}


@pytest.fixture(scope="module")
def theirs(apicurio):
    return confluent.SchemaRegistryClient({"url": apicurio})


@pytest.fixture
def ours(apicurio):
    return serdes.RegistryClient(apicurio, timeout=timedelta(seconds=30))


def both_ways(serde, serialize, deserialize, value, topic, *, is_key=False):
    context = SerializationContext(topic, "key" if is_key else "value")
    written = serialize(value, context)
    assert serde.deserialize(written, topic, is_key=is_key) == value
    assert deserialize(serde.serialize(value, topic, is_key=is_key), context) == value
    return written


def cases():
    rng = random.Random(0)
    yield "string", "ab"
    yield "bytes", b"ab"
    every = {f"f{n}": each for n, each in enumerate(SCALARS)}
    yield record(**{k: v[0] for k, v in every.items()}), {k: v[1](rng) for k, v in every.items()}
    for _ in range(8):
        schema, make_value = random_type(rng, kinds=["record"])
        yield schema, make_value(rng)


@pytest.mark.parametrize(("schema", "value"), list(cases()))
@pytest.mark.parametrize("is_key", [False, True])
def test_avro(ours, theirs, unique, schema, value, is_key):
    serialize = AvroSerializer(theirs, json.dumps(schema), conf=BY_TOPIC)
    deserialize = AvroDeserializer(theirs, conf=BY_TOPIC)
    for serde in (serdes.Avro(schema, registry=ours), serdes.Avro(registry=ours)):
        both_ways(serde, serialize, deserialize, value, unique, is_key=is_key)


@pytest.mark.parametrize("strategy", ["topic", "record", "topic_record"])
def test_the_same_schema_gets_the_same_subject_and_bytes(ours, theirs, unique, strategy):
    schema = {**record("Key", id="long"), "namespace": unique}
    conf = {"subject.name.strategy": getattr(confluent, f"{strategy}_subject_name_strategy")}
    context = SerializationContext(unique, "key")
    written = AvroSerializer(theirs, json.dumps(schema), conf=conf)({"id": 1}, context)
    for auto_register in (False, True):
        serde = serdes.Avro(schema, registry=ours, subject=strategy, auto_register=auto_register)
        assert serde.serialize({"id": 1}, unique, is_key=True) == written


def test_each_reads_the_others_version(ours, theirs, unique):
    v1, v2 = record(id="int"), record(id="int", tier=("string", "basic"))
    context, serde = SerializationContext(unique, "value"), serdes.Avro(v2, registry=ours)
    old = AvroSerializer(theirs, json.dumps(v1), conf=BY_TOPIC)({"id": 1}, context)
    assert serde.deserialize(old, unique) == {"id": 1, "tier": "basic"}
    new = serde.serialize({"id": 2, "tier": "gold"}, unique)
    assert AvroDeserializer(theirs, json.dumps(v1), conf=BY_TOPIC)(new, context) == {"id": 2}


def test_references(ours, theirs, unique, request):
    ours.set_compatibility("NONE")  # Apicurio's compatibility check cannot follow references
    request.addfinalizer(lambda: ours.set_compatibility("BACKWARD"))
    ours.register(unique, serdes.Schema(json.dumps(record("geo.City", name="string"))))
    schema, reference = record("Trip", to="geo.City"), ("geo.City", unique, 1)
    with_reference = confluent.Schema(
        json.dumps(schema), "AVRO", [confluent.SchemaReference(*reference)]
    )
    both_ways(
        serdes.Avro(schema, registry=ours, references=[reference]),
        AvroSerializer(theirs, with_reference, conf=BY_TOPIC),
        AvroDeserializer(theirs, conf=BY_TOPIC),
        {"to": {"name": "Oslo"}},
        unique,
    )


def test_their_guid_header():
    """Apicurio has no GUIDs, so their own mock issues one."""
    client = confluent.SchemaRegistryClient.new_client({"url": "mock://"})
    conf = {**BY_TOPIC, "schema.id.serializer": confluent.header_schema_id_serializer}
    context = SerializationContext("t", "value", [])
    body = AvroSerializer(client, '"string"', conf=conf)("ab", context)

    class ByGuid(serdes.InMemoryRegistry):
        def schema(self, id, subject=None):
            return serdes.Schema(client.get_schema_by_guid(str(id)).schema_str)

    _, decode, absorb, *_ = codec(serdes.Avro(registry=ByGuid()))
    data, headers = absorb(body, context.headers)
    assert (decode(data), headers) == ("ab", [])


def test_json_schema(ours, theirs, unique):
    schema = {"title": "Order", "type": "object", "properties": {"qty": {"type": "integer"}}}
    both_ways(
        serdes.JsonSchema(schema, registry=ours),
        JSONSerializer(json.dumps(schema), theirs, conf=BY_TOPIC),
        JSONDeserializer(json.dumps(schema), schema_registry_client=theirs, conf=BY_TOPIC),
        {"qty": 2, "note": "é"},
        unique,
    )


@pytest.mark.parametrize("value", [Place(city="Oslo"), Line(qty=3)])
def test_protobuf(ours, theirs, unique, value):
    serde = serdes.Protobuf(type(value), registry=ours)
    written = both_ways(
        serde,
        ProtobufSerializer(type(value), theirs, conf=BY_TOPIC),
        ProtobufDeserializer(type(value), conf=BY_TOPIC),
        value,
        unique,
    )
    assert serde.serialize(value, unique) == written

"""The generated readers and writers, at the boundaries of their inlined cases."""

import io
import json
import math
import random
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

import fastavro
import pytest

from pystreams import serdes
from pystreams.errors import SerializationError
from pystreams.serdes.avro import codegen
from tests.serdes.samples import array, avro, codec, enum, logical, mapping, random_type, record


def encode_with_fastavro(schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return b"\0\0\0\0\1" + body.getvalue()


def assert_agrees_with_fastavro(schema, values):
    topic = codec(avro(schema))
    encode, decode = topic.encode, topic.decode
    for value in values:
        assert encode(value) == encode_with_fastavro(schema, value)
        assert decode(encode(value)) == value
    assert topic.decode_many([encode(value) for value in values]) == values


@pytest.mark.parametrize(("type_name", "bits"), [("int", 32), ("long", 64)])
def test_integers_of_every_length(type_name, bits):
    magnitudes = {2**exponent + offset for exponent in range(bits - 1) for offset in (-1, 0, 1)}
    magnitudes.add(2 ** (bits - 1) - 1)
    assert_agrees_with_fastavro(type_name, [*magnitudes, *(~each for each in magnitudes)])


def test_strings_and_arrays_of_every_length_prefix():
    lengths = [0, 63, 64, 8191, 8192]
    values = [{"text": "a" * length, "flags": [True] * length} for length in lengths]
    assert_agrees_with_fastavro(record(text="string", flags=array("boolean")), values)


@pytest.mark.parametrize("type_name", ["float", "double"])
def test_float_arrays_of_every_length_prefix(type_name):
    values = [[index / 4 for index in range(length)] for length in (0, 1, 63, 64, 8192)]
    assert_agrees_with_fastavro(array(type_name), [*values, [0.5, 2, math.inf]])


@pytest.mark.parametrize("item", [True, "1", None, 1e300])
def test_invalid_item_of_float_array_is_rejected_with_its_index(item):
    with pytest.raises(SerializationError, match=r"field a\[2\]: "):
        avro(record(a=array("float"))).serialize({"a": [0.5, 1.5, item]}, "t")


def test_state_rejects_float_array_that_would_be_rounded():
    with pytest.raises(SerializationError, match=r"field a\[1\]: it would be rounded"):
        codec(avro(record(a=array("float"))), "store").encode({"a": [0.5, 0.1]})


def test_float_array_may_have_several_blocks():
    serde = avro(array("float"))
    serde.serialize([], "t")
    body = bytes.fromhex("02 0000803f 0108 00000040 8000")
    assert serde.deserialize(b"\0\0\0\0\1" + body, "t") == [1.0, 2.0]


@pytest.mark.parametrize("pattern", ["{}", "{{{}}}", "urn:uuid:{}"])
def test_uuid_is_read_in_every_format_of_python(pattern):
    identifier, plain = UUID(int=2**100 + 171), avro("string")
    serde = avro(logical("string", "uuid"), registry=plain.registry)
    for text in (str(identifier).upper(), identifier.hex):
        assert serde.deserialize(plain.serialize(pattern.format(text), "t"), "t") == identifier


@dataclass
class KeywordFirst:
    first: int = field(kw_only=True)
    second: int


def test_dataclass_whose_parameters_are_in_another_order():
    serde, value = avro(KeywordFirst), KeywordFirst(2, first=1)
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value


def test_wide_record_and_wide_union():
    fields = {f"field_{index}": "long" for index in range(500)}
    value = dict.fromkeys(fields, -(2**40)) | {"text": "abc"}
    assert_agrees_with_fastavro(record(**fields, text="string"), [value])
    union = [enum(f"Enum{index}", f"S{index}") for index in range(100)]
    assert_agrees_with_fastavro(record(a=union), [{"a": "S0"}, {"a": "S99"}])


def test_nesting_beyond_the_block_limit_of_python():
    schema, value = "int", 1
    for _ in range(40):
        schema, value = array(["null", schema]), [None, value]
    assert_agrees_with_fastavro(schema, [value])


@pytest.mark.parametrize("depth", range(1, 8))
def test_nesting_around_the_inlining_limit(depth):
    schema, value = array("string"), ["a"]
    for level in range(depth):
        schema, value = record(f"Level{level}", a=schema, b="long"), {"a": value, "b": level}
    for _ in range(4):
        schema, value = mapping(schema), {"first": value, "second": value}
    assert_agrees_with_fastavro(schema, [value])


def test_no_schema_text_becomes_code(monkeypatch):
    sources = []

    def record_source(source, *arguments):
        sources.append(source)
        return compile(source, *arguments)

    monkeypatch.setattr(codegen, "compile", record_source, raising=False)
    text = "marker'\"\\\n{}"
    schema = record(f"{text}Record", **{text: (enum(f"{text}Enum", text), text)})
    serde = avro()
    serde.registry.register("t-value", serdes.Schema(json.dumps(schema)))
    value = serde.deserialize(b"\0\0\0\0\1\0", "t")
    assert value == {text: text}
    assert serde.serialize(value, "t") == b"\0\0\0\0\1\0"
    assert len(sources) == 2 and "marker" not in "".join(sources)


def test_batch_may_mix_schemas_but_not_join_records():
    serde = avro()
    batch = [
        avro(schema, registry=serde.registry).serialize(value, "t")
        for schema, value in (("string", "ab"), ("int", 1))
    ]
    decode_many = codec(serde).decode_many
    assert decode_many(batch) == ["ab", 1]
    with pytest.raises(SerializationError, match="end too early"):
        decode_many([batch[0][:-1], batch[0] + b"b"])


def get_outcome(decode_many, batch):
    try:
        return repr(list(decode_many(batch)))
    except SerializationError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(3))
def test_batch_has_the_outcome_of_its_records(seed):
    rng = random.Random(seed)
    for _ in range(15):
        schema, make_value = random_type(rng)
        writer = avro(schema)
        topic = codec(avro(rng.choice([schema, None]), registry=writer.registry))
        batch = [codec(writer).encode(make_value(rng)) for _ in range(3)]
        for _ in range(20):
            index = rng.randrange(5, len(batch[1]) + 1)
            suffix = rng.choice([b"", rng.randbytes(1) + batch[1][index + 1 :], batch[1][index:]])
            damaged = [batch[0], batch[1][:index] + suffix, batch[2]]
            expected = get_outcome(partial(map, topic.decode), damaged)
            assert get_outcome(topic.decode_many, damaged) == expected

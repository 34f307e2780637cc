"""Reading an Avro record and writing it again changes nothing."""

import copy
import io
import json
import random
from datetime import date, time
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pystreams import StreamsBuilder, serdes
from pystreams.errors import SerializationError
from pystreams.serdes.avro.binary import encode_long
from pystreams.testing import TopologyTestDriver
from tests.serdes.samples import (
    MILLIS,
    MONEY,
    NOON,
    array,
    avro,
    codec,
    enum,
    logical,
    mapping,
    random_type,
    read_with_schema,
    record,
)

MICROS = logical("long", "timestamp-micros")
INFINITY = 9_223_372_036_825_200_000
# Each group's branches can all hold its value.
AMBIGUOUS_BRANCHES = [
    (17, ["int", "long"]),
    (0.5, ["float", "double"]),
    ("A", ["string", enum("First", "A"), enum("Second", "B", "A")]),
    (b"ab", ["bytes", {"type": "fixed", "name": "Pair", "size": 2}]),
    (Decimal("1.25"), [MONEY, {**MONEY, "type": "fixed", "name": "Money", "size": 4}]),
    (UUID(int=7), [logical("string", "uuid"), logical("fixed", "uuid", name="Id", size=16)]),
    (time(1, 2), [logical("int", "time-millis"), logical("long", "time-micros")]),
    ({"id": 1}, [record("Opened", id="int"), record("Closed", id="int"), mapping("int")]),
]


def frame(registry, schema, body):
    return (
        b"\0" + registry.register("in-value", serdes.Schema(json.dumps(schema))).to_bytes(4) + body
    )


def encode_branch(branches, index, value):
    field = avro(record(a=branches[index])).serialize({"a": value}, "t")[5:]
    return encode_long(index) + field


def copy_through_state(registry, schema, data):
    """Return `data` after a fork, a repartition topic, a store and an output topic."""
    builder = StreamsBuilder()
    stream = builder.stream("in", value_serde=avro(schema, registry=registry))
    stream.repartition().group_by_key().reduce(lambda old, new: new).to_stream().to("out")
    stream.foreach(lambda key, value: None)
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in", value_serde=serdes.Bytes()).pipe("key", data)
        return driver.output("out", value_serde=serdes.Bytes()).read()[0].value


@pytest.mark.parametrize(("value", "branches"), AMBIGUOUS_BRANCHES)
@pytest.mark.parametrize("is_declared", [False, True])
def test_union_keeps_its_branch(value, branches, is_declared):
    rng = random.Random(1)
    for _ in range(2):
        union = rng.sample(["null", *branches], len(branches) + 1)
        items = [encode_branch(union, union.index(each), value) for each in branches]
        schema, registry = record(items=array(union)), serdes.InMemoryRegistry()
        data = frame(registry, schema, encode_long(len(items)) + b"".join(items) + b"\0")
        assert copy_through_state(registry, schema if is_declared else None, data) == data
        decoded = avro(registry=registry).deserialize(data, "in")
        assert decoded == copy.deepcopy(decoded) == {"items": [value] * len(items)}


@pytest.mark.parametrize(("value", "branches"), AMBIGUOUS_BRANCHES[:-1])
def test_value_from_any_branch_works_with_other_serdes(value, branches):
    for index in range(len(branches)):
        source = avro()
        data = frame(source.registry, record(a=branches), encode_branch(branches, index, value))
        decoded, expected = {**source.deserialize(data, "in")}, {"a": value}
        cases = [(serdes.Json(), "topic", False), (source, "store", True)]
        cases += [(avro(record(a=branches[0])), "store", False)]
        if type(value) in (int, float, str):
            cases += [(serdes.Json(), "store", False)]
        for serde, target, is_key in cases:
            encode = codec(serde, target, is_key=is_key).encode
            assert encode(decoded) == encode(expected)


@pytest.mark.parametrize(("value", "branches"), AMBIGUOUS_BRANCHES)
def test_parquet_keeps_the_branch(tmp_path, value, branches):
    bodies = [encode_branch(branches, index, value) for index in range(len(branches))]
    rows = write_parquet(tmp_path, record(a=branches), bodies)["a"].to_pylist()
    assert [[member is not None for member in row.values()] for row in rows] == [
        [column == row for column in range(len(branches))] for row in range(len(branches))
    ]


def write_parquet(directory, schema, bodies):
    builder, serde = StreamsBuilder(), avro()
    builder.stream("in", value_serde=serde).to_parquet(str(directory))
    with TopologyTestDriver(builder.build(), partitions=1) as driver:
        for body in bodies:
            data = frame(serde.registry, schema, body)
            driver.input("in", value_serde=serdes.Bytes()).pipe(None, data)
    (path,) = directory.rglob("*.parquet")
    return pq.ParquetFile(path).read()


def test_parquet_json_column_keeps_infinity(tmp_path):
    schema = record("Node", weight="double", next=["null", "Node"])
    value = {"weight": 1.0, "next": {"weight": float("inf"), "next": None}}
    table = write_parquet(tmp_path, schema, [avro(schema).serialize(value, "t")[5:]])
    assert table["next"].to_pylist() == ['{"weight":"Infinity","next":null}']


OUT_OF_RANGE = [
    (MICROS, INFINITY),
    (MILLIS, -(2**63)),
    (MILLIS, 253_402_300_800_000),  # the first instant of the year 10000
    (logical("long", "local-timestamp-micros"), 2**63 - 1),
    (logical("int", "date"), 2**31 - 1),
    (logical("int", "date"), -719_163),  # the last day before the year 1
    (logical("long", "time-micros"), 86_400_000_000),
]


@pytest.mark.parametrize(("field_type", "count"), OUT_OF_RANGE)
def test_out_of_range_time_is_copied(tmp_path, field_type, count):
    schema, registry = record(a=["null", field_type]), serdes.InMemoryRegistry()
    body = b"\2" + encode_long(count)
    data = frame(registry, schema, body)
    assert copy_through_state(registry, None, data) == data
    column = write_parquet(tmp_path, schema, [body])["a"]
    assert (
        column.cast(pa.int32() if field_type["type"] == "int" else pa.int64())[0].as_py() == count
    )
    key = avro(registry=registry).deserialize(data, "in")
    keys = codec(avro(schema), "store", is_key=True)
    assert keys.decode(keys.canonicalize(keys.encode(key))) == key


def test_out_of_range_time_is_ordered_and_never_rounded():
    never = serdes.OutOfRangeTime("timestamp", INFINITY)
    assert serdes.OutOfRangeTime("timestamp", -INFINITY) < NOON < never != NOON
    assert date.max < serdes.OutOfRangeTime("date", 2**62)
    assert read_with_schema({"a": never}, record(a=MICROS), record(a=MILLIS)) == {"a": never}
    for field_type, value in [
        (MILLIS, serdes.OutOfRangeTime("timestamp", INFINITY + 1)),
        (MICROS, serdes.OutOfRangeTime("timestamp", 2**63)),
        (logical("int", "date"), never),
    ]:
        with pytest.raises(SerializationError, match="field a"):
            avro(record(a=field_type)).serialize({"a": value}, "t")
    with pytest.raises(SerializationError, match=r"field a: .*OutOfRangeTime"):
        serdes.Json().serialize({"a": never}, "t")


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        ("int", b"\2"),
        ("float", b"\0\0\0\x3f"),
        (enum("E", "A", "B"), b"\2"),
        (MONEY, b"\x7d"),
        (MILLIS, b"\2"),
        (["int", "long"], b"\2\2"),
    ],
)
def test_top_level_scalar_keeps_its_schema(schema, body):
    registry = serdes.InMemoryRegistry()
    data = frame(registry, schema, body)
    assert copy_through_state(registry, None, data) == data


@pytest.mark.parametrize("seed", range(5))
def test_random_records_keep_their_bytes(seed):
    rng = random.Random(seed)
    for _ in range(10):
        (schema, make_value), serde = random_type(rng, kinds=["record"]), avro()
        batch = []
        for _ in range(5):
            body = io.BytesIO()
            fastavro.schemaless_writer(body, schema, make_value(rng))
            batch.append(frame(serde.registry, schema, body.getvalue()))
        topic, store = codec(serde), codec(serde, "store")
        copies = (store.decode(store.encode(each)) for each in topic.decode_many(batch))
        assert list(map(topic.encode, copies)) == batch

import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

from pystreams import StreamsBuilder, serdes
from pystreams.errors import ProcessingError
from pystreams.testing import TopologyTestDriver
from tests.serdes.samples import array, logical, random_type
from tests.sinks.helpers import Archive, contents
from tests.sinks.schemas import record

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
ID = UUID(int=7)
NODE = record(("next", ["null", "Node"]), name="Node")


def as_avro_would_give(cell, schema):
    if cell is None:
        return None
    if isinstance(schema, list):
        branches = [each for each in schema if each != "null"]
        if len(branches) == 1:
            return as_avro_would_give(cell, branches[0])
        members = zip(cell.values(), branches, strict=True)
        (chosen,) = [(member, branch) for member, branch in members if member is not None]
        return as_avro_would_give(*chosen)
    match schema:
        case {"type": "record", "fields": fields}:
            return {f["name"]: as_avro_would_give(cell[f["name"]], f["type"]) for f in fields}
        case {"type": "array", "items": items}:
            return [as_avro_would_give(item, items) for item in cell]
        case {"type": "map", "values": values}:
            return {key: as_avro_would_give(value, values) for key, value in cell}
        case {"logicalType": "uuid"}:
            return UUID(cell)
    return cell


@pytest.mark.parametrize("seed", range(100))
def test_random_values_of_random_schemas_come_back(tmp_path, seed):
    r = random.Random(seed)
    schema, draw = random_type(r, 4, kinds=["record"])
    values = [draw(r) for _ in range(8)]
    with Archive(tmp_path) as archive:
        topic = archive.topic(schema)
        for value in values:
            topic.pipe(None, value)
    (rows,) = contents(tmp_path)
    assert [as_avro_would_give(row, schema) for row in rows] == values


def fixed(size, **more):
    return {"type": "fixed", "name": "F", "size": size, **more}


@pytest.mark.parametrize(
    ("kind", "value", "column", "cell"),
    [
        ("null", None, pa.null(), None),
        (["null"], None, pa.null(), None),
        (["int"], 1, pa.int32(), 1),
        (record(name="Empty"), {}, pa.bool_(), True),
        (fixed(0), b"", pa.binary(), b""),
        (fixed(16, logicalType="uuid"), ID, pa.string(), str(ID)),
        (fixed(12, logicalType="duration"), bytes(12), pa.binary(12), bytes(12)),
        (logical("long", "timestamp-nanos"), 5, pa.timestamp("ns", "UTC"), 5),
        (logical("long", "local-timestamp-millis"), 5, pa.timestamp("ms"), 5),
        (logical("bytes", "decimal", precision=50), 10**49, pa.decimal256(50, 0), Decimal(10**49)),
        (logical("bytes", "decimal", precision=80), 10**79, pa.string(), str(10**79)),
    ],
)
def test_types_that_parquet_has_no_exact_match_for(tmp_path, kind, value, column, cell):
    with Archive(tmp_path) as archive:
        archive.send(record(("a", kind)), {"a": value})
    (file,) = tmp_path.rglob("*.parquet")
    assert pq.ParquetFile(file).read()["a"][0] == pa.scalar(cell, column)


def linked(length):
    return {"next": linked(length - 1)} if length else None


def test_a_record_that_recurs_is_json_from_there_on(tmp_path):
    with Archive(tmp_path) as archive:
        archive.send(NODE, linked(50))
        with pytest.raises(ProcessingError, match=r"offset 1.*nests more than 100"):
            archive.send(NODE, linked(150))
    ((row,),) = contents(tmp_path)
    assert json.loads(row["next"]) == linked(49)


@pytest.mark.parametrize(("depth", "is_written"), [(29, True), (31, False)])
def test_the_deepest_columns_can_be_read(tmp_path, depth, is_written):
    kind, value = "int", 1
    for _ in range(depth):
        kind, value = array(kind), [value]
    with Archive(tmp_path, on_error="skip") as archive:
        archive.send(record(("a", kind)), {"a": value})
    assert contents(tmp_path) == ([[{"a": value}]] if is_written else [])


class Size(Enum):
    SMALL = "SMALL"


@dataclass
class Order:
    at: datetime
    size: Size
    note: str | None = None
    tags: list[str] = field(default_factory=list)


class OrderStruct(msgspec.Struct):
    at: datetime
    size: Size


class OrderModel(pydantic.BaseModel):
    at: datetime
    size: Size


def write(directory, serde, value, **options):
    builder = StreamsBuilder()
    builder.stream("in", value_serde=serde).to_parquet(directory, **options)
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("key", value)
    return contents(directory)


@pytest.mark.parametrize(
    ("serde", "value", "schema"),
    [
        (serdes.Json(), {"at": int(NOON.timestamp()) * 10**6, "size": "SMALL"}, Order),
        (serdes.Json(Order), Order(NOON, Size.SMALL), None),
        (serdes.Json(OrderStruct), OrderStruct(NOON, Size.SMALL), Order),
        (serdes.Json(OrderModel), OrderModel(at=NOON, size=Size.SMALL), Order),
        (serdes.Avro(Order, registry=serdes.InMemoryRegistry()), Order(NOON, Size.SMALL), None),
    ],
)
def test_json_and_typed_values(tmp_path, serde, value, schema):
    row = {"at": NOON, "size": "SMALL", "note": None, "tags": []}
    assert write(tmp_path, serde, value, schema=schema) == [[row]]


@pytest.mark.parametrize(("serde", "value"), [(serdes.String(), "a"), (serdes.Bytes(), b"ab")])
def test_a_value_that_is_no_record_makes_one_column(tmp_path, serde, value):
    assert write(tmp_path, serde, value) == [[{"value": value}]]

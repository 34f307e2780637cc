import io
import random
from collections import OrderedDict
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from uuid import UUID

import fastavro
import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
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
    record,
)

ID_1 = b"\0\0\0\0\1"
CHAIN = record("Link", next=["null", "Link"])


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_fastavro_on_random_schemas(seed):
    rng = random.Random(seed)
    for _ in range(20):
        schema, make_value = random_type(rng, kinds=["record"])
        serde, parsed = avro(schema), fastavro.parse_schema(schema)
        for value in (make_value(rng) for _ in range(5)):
            ours, theirs = serde.serialize(value, "t"), io.BytesIO()
            fastavro.schemaless_writer(theirs, parsed, value)
            assert fastavro.schemaless_reader(io.BytesIO(ours[5:]), parsed) == value
            assert serde.deserialize(ID_1 + theirs.getvalue(), "t") == value
            store = codec(serde, "store")
            assert repr(store.decode(store.encode(value))) == repr(serde.deserialize(ours, "t"))


@pytest.mark.parametrize("seed", range(5))
def test_damaged_bytes_give_a_value_that_fits_or_a_serialization_error(seed):
    rng = random.Random(seed)
    for _ in range(30):
        schema, make_value = random_type(rng, kinds=["record"])
        encode, decode, *_ = codec(avro(schema))
        data = encode(make_value(rng))
        with pytest.raises(SerializationError):
            decode(data[: rng.randrange(len(data))])
        for _ in range(20):
            at = rng.randrange(5, len(data))
            garbage = rng.choice([rng.randbytes(1), b"\xff" * rng.randrange(12)])
            try:
                value = decode(data[:at] + garbage + data[at + 1 :])
            except SerializationError:
                continue
            encode(value)


@pytest.mark.parametrize(
    ("schema", "value", "body"),
    [
        ("bytes", b"ab", "6162"),
        ("bytes", b"", ""),
        ("bytes", b"a" * 300, "61" * 300),
        ("string", "ab", "046162"),
        ("int", -(2**31), "ffffffff0f"),
        ("long", 2**63 - 1, "feffffffffffffffff01"),
        ("long", -64, "7f"),
        ("long", 64, "8001"),
        (record(), {}, ""),
        (array("long"), [3, 27], "04063600"),
        (record(a=MONEY), {"a": Decimal("-1.28")}, "0280"),
        (
            record(a=logical("fixed", "uuid", name="U", size=16)),
            {"a": UUID(int=1)},
            "00" * 15 + "01",
        ),
        (logical("fixed", "decimal", name="D", size=3, precision=4), Decimal(-2), "fffffe"),
        (logical("long", "timestamp-nanos"), 5, "0a"),
        (logical("long", "unheard-of"), 5, "0a"),
        (["double", "long"], 2**60 + 1, "02828080808080808020"),
        (["float", "double"], 0.5, "02000000000000e03f"),
        (["string", logical("int", "date")], date(1970, 1, 2), "0202"),
        ([logical("int", "date"), "long"], 1, "0202"),
        ([logical("int", "date"), MILLIS], NOON, "0280d8e2cbbe63"),
    ],
)
def test_known_bytes(schema, value, body):
    serde = avro(schema)
    assert serde.serialize(value, "t").hex() == ID_1.hex() + body
    assert serde.deserialize(ID_1 + bytes.fromhex(body), "t") == value


def test_null_stays_null_and_needs_no_registry():
    serde = avro("string")
    assert serde.serialize(None, "t") is serde.deserialize(None, "t") is None
    assert serde.registry.subjects() == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[("int", each) for each in (2**31, -(2**31) - 1, 1.0, True, "1", None)],
        *[("long", each) for each in (2**63, -(2**63) - 1)],
        *[("boolean", each) for each in (1, "false", None)],
        *[("double", each) for each in ("1.5", True, 2**53 + 1, 10**400, Decimal(1))],
        *[("float", each) for each in (1e300, 2**24 + 1)],
        *[("string", each) for each in (b"a", 1, "\ud800")],
        ("bytes", "a"),
        ("null", 5),
        (array("string"), "abc"),
        (array("int"), {1}),
        (array("null"), [None]),
        (mapping("int"), {1: 1}),
        (enum("E", "A"), "B"),
        (enum("E", "A", default="A"), "B"),
        ({"type": "fixed", "name": "F", "size": 2}, b"abc"),
        (["null", "int", "string"], 1.5),
        (["int", "string"], None),
        (["int", "string"], {}),
        (record("Inner"), [1]),
        (MILLIS, datetime(2024, 1, 1)),
        (MILLIS, NOON.replace(microsecond=1)),
        (MILLIS, 2**62),
        (logical("long", "local-timestamp-millis"), NOON),
        (logical("int", "date"), NOON),
        (logical("int", "date"), "2024-01-01"),
        (logical("int", "time-millis"), time(1, tzinfo=NOON.tzinfo)),
        (logical("string", "uuid"), "no uuid"),
        *[(MONEY, Decimal(each)) for each in ("0.001", "10000", "NaN", "1e999999", "1e-999999")],
        (MONEY, 1.5),
    ],
)
def test_a_value_that_does_not_fit_is_refused(kind, value):
    with pytest.raises(SerializationError, match=r"field a\b"):
        avro(record(a=kind)).serialize({"a": value}, "t")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"qty": "2"}, r"field lines\[1\]\['x'\].qty: expected int, got str"),
        ({"qty": 2, "note": None}, r"lines\[1\]\['x'\].note: Line has no such field"),
        ({"qyt": 2}, r"\.qyt: Line has no such field"),
        ({}, r"\.qty: it is missing"),
    ],
)
def test_errors_give_the_path(line, message):
    serde = avro(record(lines=array(mapping(["null", record("Line", qty="int")]))))
    with pytest.raises(SerializationError, match=message):
        serde.serialize({"lines": [{}, {"x": line}]}, "t")


class Colour(StrEnum):
    RED = "RED"


@pytest.mark.parametrize(
    ("kind", "given", "read"),
    [
        (array("int"), (1,), [1]),
        (mapping("int"), OrderedDict(a=1), {"a": 1}),
        ("bytes", bytearray(b"a"), b"a"),
        ("float", 0.1, pytest.approx(0.1)),
        ("string", Colour.RED, "RED"),
        (enum("E", "RED"), Colour.RED, "RED"),
        (MILLIS, int(NOON.timestamp() * 1000), NOON),
        (MILLIS, NOON.astimezone(timezone(timedelta(hours=2))), NOON),
        (MONEY, 3, Decimal(3)),
        (logical("string", "uuid"), str(UUID(int=7)), UUID(int=7)),
        (
            record("Inner", b=("bytes", "\u00ff"), c=(MILLIS, 1709208000000)),
            {},
            {"b": b"\xff", "c": NOON},
        ),
    ],
)
@pytest.mark.parametrize("target", ["store", "repartition"])
def test_what_would_come_back_changed_reaches_topics_but_not_state(kind, given, read, target):
    serde = avro(record(a=kind))
    assert serde.deserialize(serde.serialize({"a": given}, "t"), "t") == {"a": read}
    with pytest.raises(SerializationError, match=r"field a.*what was put in; \w+"):
        codec(serde, target).encode({"a": given})


def test_records_of_one_shape_keep_their_branch():
    serde = avro(record(event=[record("Opened", id="int"), record("Closed", id="int")]))
    with pytest.raises(SerializationError, match=r"AvroRecord\.named"):
        serde.serialize({"event": {"id": 1}}, "t")
    data = serde.serialize({"event": serdes.AvroRecord.named("Closed", {"id": 1})}, "t")
    read = serde.deserialize(data, "t")
    assert (read, read["event"].branch) == ({"event": {"id": 1}}, "Closed")
    assert serde.serialize(read, "t") == data == ID_1 + b"\2\2"


def test_a_plain_dict_finds_its_record_by_names_and_types():
    serde = avro(
        [record("A", x="int"), record("B", x="string"), record("C", y="int"), mapping("int")]
    )
    values = [{"x": 1}, {"x": "1"}, {"y": 1}, {"z": 1}]
    branches = [serde.deserialize(serde.serialize(each, "t"), "t").branch for each in values]
    assert branches == ["A", "B", "C", "map"]


@pytest.mark.parametrize(
    ("schema", "body", "message"),
    [
        ("int", "0200", "bytes are left"),
        ("int", "ffffffff1f", "more than 32 bits"),
        ("long", "80" * 11 + "00", "more than 64 bits"),
        ("string", "01", "negative"),
        ("string", "feffffffffffffff7f", "end too early"),
        ("string", "8001c3", "end too early"),
        ("string", "02ff", "utf-8"),
        ("boolean", "02", "neither"),
        (["null", "int"], "01", "no branch"),
        (enum("E", "A"), "02", "no branch or symbol"),
        (array("null"), "0200", "take no bytes"),
        (array({"type": "fixed", "name": "F", "size": 1}), "feffffff7f", "more items than bytes"),
        (record(at=MILLIS), "feffffffffffffffff02", "field at"),
        pytest.param(CHAIN, "02" * 200_000 + "00", "nested too deeply", id="deep"),
    ],
)
def test_bad_bytes_are_refused(schema, body, message):
    serde = avro(schema)
    serde.registry.register("t-value", serdes.Schema(serde.schema.text))
    with pytest.raises(SerializationError, match=message):
        serde.deserialize(ID_1 + bytes.fromhex(body), "t")


def test_blocks_that_give_their_size_are_read():
    serde = avro(array("int"))
    serde.serialize([], "t")
    assert serde.deserialize(ID_1 + bytes.fromhex("03040204020600"), "t") == [1, 2, 3]


@pytest.mark.parametrize("data", [b"", b"\0\0", b'{"a": 1}', b'{"json": "longer than a GUID"}'])
def test_bytes_without_a_prefix_are_named_as_such(data):
    with pytest.raises(SerializationError, match="do not start with a schema id"):
        avro().deserialize(data, "t")


def test_recursive_values_work_and_cyclic_ones_are_refused():
    serde, value = avro(CHAIN), {"next": {"next": None}}
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value
    value["next"] = value
    with pytest.raises(SerializationError, match="nested too deeply"):
        serde.serialize(value, "t")


def doubling(levels):
    return (
        record(f"R{levels}", a=doubling(levels - 1), b=f"R{levels - 1}") if levels else record("R0")
    )


@pytest.mark.parametrize(
    "schema",
    [
        "{not json",
        "missing.avsc",
        {"type": "record", "name": "R"},
        record(a="Unknown"),
        record("bad name"),
        record(a=("int", "zero")),
        record(a=("string", None)),
        ["int", "int"],
        ["null", ["int"]],
        enum("E", "A", "A"),
        enum("E", "A", default="B"),
        {"type": "fixed", "name": "F", "size": -1},
        doubling(40),
        5,
    ],
)
def test_an_invalid_schema_is_refused_at_once(schema):
    with pytest.raises(ConfigError):
        avro(schema)

import copy
import json
import pickle
import random
from datetime import date
from decimal import Decimal

import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.base import get_format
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

V1 = record("shop.Customer", id="int", name="string")
V2 = record("shop.Customer", id="long", name="string", tier=("string", "basic"))
OPENED, CLOSED = record("x.Opened", id="int"), record("x.Closed", id="int")


@pytest.mark.parametrize(
    ("writer", "value", "reader", "read"),
    [
        ("int", 1, "long", 1),
        ("int", 1, "double", 1.0),
        ("long", 2**24 + 1, "float", 2.0**24),
        ("float", 0.5, "double", 0.5),
        ("string", "é", "bytes", "é".encode()),
        ("bytes", b"a", "string", "a"),
        ("int", 1, ["null", "double", "int"], 1),
        ("int", 1, ["null", "string", "double"], 1.0),
        (["null", "int"], 1, "long", 1),
        (array("int"), [1], array("double"), [1.0]),
        (mapping("int"), {"k": 1}, mapping(["null", "long"]), {"k": 1}),
        (enum("E", "A", "B"), "B", enum("E", "B", "A"), "B"),
        (enum("E", "A", "NEW"), "NEW", enum("E", "A", "OTHER", default="OTHER"), "OTHER"),
        (enum("a.Old", "A"), "A", enum("a.New", "A", aliases=["Old"]), "A"),
        (record("a.N", x="int"), {"x": 1}, record("b.N", x="int"), {"x": 1}),
        (MILLIS, NOON, logical("long", "timestamp-micros"), NOON),
        (MILLIS, NOON, "long", 1709208000000),
        ("long", 1709208000000, MILLIS, NOON),
        (MONEY, Decimal("1.25"), {**MONEY, "scale": 3}, Decimal("1.25")),
    ],
)
def test_a_type_is_read_as_another(writer, value, reader, read):
    assert repr(read_with_schema({"a": value}, record(a=writer), record(a=reader))) == repr(
        {"a": read}
    )


@pytest.mark.parametrize(
    ("writer", "value", "reader"),
    [
        ("long", 1, "int"),
        (["null", "int"], None, "int"),
        (enum("E", "A", "B"), "B", enum("E", "A")),
        (record("One"), {}, record("Other")),
        (record("N"), {}, record("N", added=["null", "int"])),
        (
            {"type": "fixed", "name": "F", "size": 1},
            b"a",
            {"type": "fixed", "name": "F", "size": 2},
        ),
        (logical("int", "date"), date(2024, 1, 1), MILLIS),
    ],
)
def test_what_cannot_be_resolved_names_the_field(writer, value, reader):
    with pytest.raises(SerializationError, match="field a"):
        read_with_schema({"a": value}, record(a=writer), record(a=reader))


def test_fields_are_added_dropped_renamed_and_reordered():
    reader = record(
        new=("int", ..., {"aliases": ["old"]}),
        kept=("int", ..., {"aliases": ["gone"]}),
        at=(MILLIS, 1709208000000),
        raw=("bytes", "\u00ff"),
        inner=(record("Inner", x=("int", 5), y="int"), {"y": 6}),
        late=(["null", "string"], "any branch"),
    )
    read = read_with_schema(
        {"gone": 0, "kept": 1, "old": 2}, record(gone="int", kept="int", old="int"), reader
    )
    assert list(read.items()) == [
        *[("new", 2), ("kept", 1), ("at", NOON), ("raw", b"\xff")],
        *[("inner", {"x": 5, "y": 6}), ("late", "any branch")],
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_dropped_field_is_passed_over(seed):
    rng = random.Random(seed)
    for _ in range(30):
        schema, make_value = random_type(rng)
        assert read_with_schema(
            {"a": make_value(rng), "b": 7}, record(a=schema, b="int"), record(b="int")
        ) == {"b": 7}


def test_records_do_not_share_a_mutable_default():
    old = avro(record())
    new, data = avro(record(tags=(array("int"), [])), registry=old.registry), old.serialize({}, "t")
    new.deserialize(data, "t")["tags"].append(1)
    assert new.deserialize(data, "t") == {"tags": []}


def test_a_writer_with_an_invalid_default_is_still_read():
    serde = avro()
    serde.registry.register("t-value", serdes.Schema(json.dumps(record(a=("string", None)))))
    assert serde.deserialize(b"\0\0\0\0\1\2x", "t") == {"a": "x"}


@pytest.mark.parametrize(
    ("strategy", "subjects"),
    [
        ("topic", ["t-value"]),
        ("record", ["x.Closed", "x.Opened"]),
        ("topic_record", ["t-x.Closed", "t-x.Opened"]),
        (lambda topic, is_key, name: f"{name}/{is_key}", ["x.Closed/False", "x.Opened/False"]),
    ],
)
def test_several_record_types_share_a_topic(strategy, subjects):
    registry = serdes.InMemoryRegistry()
    declared = avro([OPENED, CLOSED], registry=registry, subject=strategy)
    as_written = avro(registry=registry, subject=strategy)
    for name in ("x.Opened", "x.Closed"):
        data = declared.serialize(serdes.AvroRecord.named(name, {"id": 1}), "t")
        for serde in (declared, as_written):
            value = serde.deserialize(data, "t")
            assert serde.schema_of(value).name == name
            assert serde.serialize(value, "t") == declared.serialize(value, "t") == data
    assert registry.subjects() == subjects


def test_a_record_of_a_type_that_the_union_lacks_is_not_passed_off_as_another():
    source = avro([OPENED, CLOSED])
    closed = source.deserialize(
        source.serialize(serdes.AvroRecord.named("Closed", {"id": 1}), "t"), "t"
    )
    with pytest.raises(SerializationError, match=r"no record x\.Closed"):
        avro([OPENED, record("x.Paid", id="int")]).serialize(closed, "t")


def test_references_are_followed_in_both_directions():
    registry = serdes.InMemoryRegistry()
    city = serdes.Reference("geo.City", "city", 1)
    registry.register("city", serdes.Schema(json.dumps(record("geo.City", name="string"))))
    registry.register(
        "at", serdes.Schema(json.dumps(record("geo.At", city="City")), references=(city,))
    )
    references = [serdes.Reference("geo.At", "at", 1), city]
    serde = avro(record(a=array("geo.At"), b="geo.City"), registry=registry, references=references)
    value = {"a": [{"city": {"name": "Oslo"}}], "b": {"name": "Rome"}}
    data = serde.serialize(value, "t")
    assert registry.version("t-value").schema.references == tuple(references)
    reader = avro(registry=registry)
    assert serde.deserialize(data, "t") == value
    standalone = reader.schema_of(reader.deserialize(data, "t")).json
    assert avro(standalone, registry=registry).deserialize(data, "t") == value


class TestAsWritten:
    @pytest.fixture
    def serde(self):
        return avro(registry=serdes.InMemoryRegistry())

    @pytest.fixture
    def value(self, serde):
        data = avro(V1, registry=serde.registry).serialize({"id": 1, "name": "Ann"}, "in")
        return serde.deserialize(data, "in")

    def test_copies_share_the_schema(self, serde, value):
        assert serde.schema_of(value).json == V1
        for duplicate in (copy.deepcopy(value), copy.copy(value), value.copy(), value | {}):
            assert duplicate == value and duplicate is not value
            assert serde.schema_of(duplicate) is serde.schema_of(value)
        assert serde.schema_of(pickle.loads(pickle.dumps(value))).json == V1

    def test_a_deep_copy_is_deep(self):
        value = serdes.AvroRecord(tags=[1])
        copy.deepcopy(value)["tags"].append(2)
        assert value == {"tags": [1]}

    @pytest.mark.parametrize("target", ["topic", "store", "repartition"])
    def test_a_changed_field_is_written_and_an_added_one_refused(self, serde, value, target):
        encode, decode, *_ = codec(serde, target)
        value["name"] = "Bo"
        assert decode(encode(value)) == {"id": 1, "name": "Bo"}
        assert serde.schema_of(decode(encode(value))).json == V1
        with pytest.raises(SerializationError, match="field extra"):
            encode(value | {"extra": 1})
        with pytest.raises(SerializationError, match=r"pass serdes\.Avro\(schema"):
            codec(serde, target, topic="new").encode({**value})

    def test_state_needs_no_registration(self, serde, value):
        codec(serde, "store").encode(value)
        assert serde.registry.subjects() == ["in-value"]

    def test_another_registry_gets_the_schema_not_the_id(self, value):
        other = avro()
        other.serialize("takes id 1", "first")
        encode, decode, *_ = codec(other, "store")
        assert decode(encode(value)) == value

    def test_plain_json_stores_it(self, value):
        assert codec(serdes.Json(), "store").encode(value) == b'{"id":1,"name":"Ann"}'
        assert codec(serdes.Json(type=dict[str, int | str]), "store").encode(value)
        with pytest.raises(SerializationError, match="datetime"):
            codec(serdes.Json(), "store").encode(value | {"at": NOON})

    def test_a_plain_dict_takes_the_subjects_latest_schema(self, serde, value):
        assert serde.serialize({**value}, "in") == serde.serialize(value, "in")
        with pytest.raises(SerializationError, match="field name"):
            serde.serialize({"id": 1}, "in")

    @pytest.mark.parametrize(
        ("schema", "given"), [("string", "a"), ("long", 1), (array("int"), [1])]
    )
    def test_other_types_pass_through(self, serde, schema, given):
        data = avro(schema, registry=serde.registry).serialize(given, "in")
        assert serde.serialize(copy.deepcopy(serde.deserialize(data, "in")), "out") == data


@pytest.mark.parametrize("target", ["store", "repartition"])
class TestState:
    def test_it_is_read_after_an_upgrade_and_after_a_rollback(self, target):
        registry = serdes.InMemoryRegistry("FULL")
        v1 = record("C", name="string")
        old = codec(avro(v1, registry=registry, subject="record"), target)
        new = codec(avro(record("C", name="string", n=("int", 0)), registry=registry), target)
        assert new.decode(old.encode({"name": "a"})) == {"name": "a", "n": 0}
        assert old.decode(new.encode({"name": "a", "n": 1})) == {"name": "a"}
        assert all(each.startswith(f"t-{target}.") for each in registry.subjects())

    def test_unreadable_state_is_not_blamed_on_a_record(self, target):
        old = avro(V1)
        data = codec(old, target).encode({"id": 1, "name": "a"})
        with pytest.raises(ConfigError, match=r"field age.*defaults"):
            codec(avro(record("Customer", age="int"), registry=old.registry), target).decode(data)
        with pytest.raises(ConfigError, match="registry that it ran with"):
            codec(avro(V1), target).decode(data)


def test_the_format_does_not_follow_the_schema():
    assert get_format(avro(V1)) == get_format(avro(V2)) == get_format(avro())


def test_serdes_are_equal_if_they_are_set_up_alike():
    def make(schema=V1, registry="http://127.0.0.1:1", **options):
        return serdes.Avro(schema, registry=registry, **options)

    assert make() == make(json.dumps(V1)) and make(None) == make(None)
    assert make() not in [make(V2), make(None), make(subject="record"), avro(V1)]

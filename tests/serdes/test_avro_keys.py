import random
from dataclasses import dataclass
from datetime import timedelta

import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from pystreams.record import Windowed
from pystreams.serdes.base import get_key_shape
from tests.serdes.samples import avro, codec, mapping, random_type, record

KEY = record("Key", id="int", region="string")


@dataclass(frozen=True)
class Key:
    id: int
    region: str


ALIKE = [
    KEY,
    {**KEY, "doc": "Another id."},
    record("other.Key", region=("string", "eu"), id="long"),
    record("Key", id="int", region="string", shelf=(["null", "int"], None)),
    Key,
]


def keys(serde, target="store"):
    return codec(serde, target, is_key=True)


def test_equal_keys_get_equal_bytes_and_one_partition_whoever_wrote_or_reads_them():
    registry = serdes.InMemoryRegistry("NONE")
    written = [
        avro(schema, registry=registry).serialize({"id": 7, "region": "eu"}, "t", is_key=True)
        for schema in ALIKE
    ]
    assert len({data[:5] for data in written}) == len(ALIKE)
    readers = [avro(schema, registry=registry) for schema in (*ALIKE[:2], *ALIKE[3:], None)]
    decoded = [
        each.deserialize(data, "t", is_key=True) for each in readers[-1:] for data in written
    ]
    decoded += [each.deserialize(written[0], "t", is_key=True) for each in readers]
    stored, placed = set(), set()
    for serde in readers:
        for key in decoded:
            if serde.schema is None and isinstance(key, Key):
                continue
            stored.add(keys(serde).encode(key))
            moving = keys(serde, "repartition")
            placed.add(moving.get_partition_key(moving.encode(key)))
    # Stored state depends on these very bytes.
    assert stored == placed == {b"\x02\x82\xa2id\x07\xa6region\xa2eu"}


@pytest.mark.parametrize("seed", range(5))
def test_random_keys_come_back_and_differ_only_if_they_do(seed):
    rng = random.Random(seed)
    for _ in range(25):
        schema, make_value = random_type(rng, 2)
        declared = avro(schema)
        as_written = avro(registry=declared.registry)
        seen = {}
        for key in (each for each in (make_value(rng) for _ in range(6)) if each is not None):
            raw = keys(declared).encode(key)
            assert seen.setdefault(raw, key) == key == keys(declared).decode(raw)
            read = as_written.deserialize(
                declared.serialize(key, "t", is_key=True), "t", is_key=True
            )
            assert keys(as_written).encode(read) == raw
            assert keys(as_written).decode(raw) == key


def test_scans_give_keys_in_the_present_schema():
    raw = keys(avro(KEY)).encode({"id": 7, "region": "eu"})
    assert keys(avro(ALIKE[3])).decode(raw) == {"id": 7, "region": "eu", "shelf": None}
    assert keys(avro(Key)).decode(raw) == Key(7, "eu")
    with pytest.raises(ConfigError, match="optional fields"):
        keys(avro(record("Key", id="int"))).decode(raw)


def test_keys_that_differ_only_in_nulls_or_branches_stay_apart():
    encode = keys(avro(mapping(["null", "int"]))).encode
    assert encode({}) != encode({"a": None})
    encode = keys(avro([record("A", id="int"), record("B", id="int")])).encode
    assert len({encode(serdes.AvroRecord.named(name, {"id": 1})) for name in "AB"}) == 2


def test_a_key_that_does_not_fit_is_refused():
    with pytest.raises(SerializationError, match="field id"):
        keys(avro(KEY)).encode({"id": "7", "region": "eu"})


def test_a_key_read_as_written_can_be_written_after_a_repartition_or_a_store():
    producer = avro(KEY)
    data = producer.serialize({"id": 7, "region": "eu"}, "in", is_key=True)
    here, there = avro(registry=producer.registry), avro(registry=producer.registry)
    key = here.deserialize(data, "in", is_key=True)
    key = keys(there, "repartition").decode(keys(here, "repartition").encode(key))
    key = keys(there).decode(keys(there).encode(key))
    assert there.serialize(key, "out", is_key=True) == data


def test_the_shape_changes_only_when_keys_can_no_longer_be_equal():
    assert {get_key_shape(avro(schema)) for schema in ALIKE} == {"{id: long, region: string}"}
    for other in (record(id="int"), record(id="double", region="string"), "string"):
        assert get_key_shape(avro(other)) != get_key_shape(avro(KEY))
    assert get_key_shape(avro()) is get_key_shape(serdes.String()) is None


def test_windowed_keys_are_placed_by_the_inner_key_without_its_id():
    producer = avro(KEY)
    inner = avro(registry=producer.registry)
    data = producer.serialize({"id": 7, "region": "eu"}, "t", is_key=True)
    key = inner.deserialize(data, "t", is_key=True)
    for serde in (serdes.TimeWindowed(inner, timedelta(seconds=1)), serdes.SessionWindowed(inner)):
        moving = keys(serde, "repartition")
        assert moving.get_partition_key(moving.encode(Windowed(key, 0, 1000))) == keys(
            inner
        ).encode(key)


def test_keys_can_be_encoded_as_a_topics_producers_do_without_registering():
    producer, key = avro(KEY), {"id": 7, "region": "eu"}
    data = producer.serialize(key, "t", is_key=True)
    for schema in (*ALIKE[:2], *ALIKE[3:], None):
        ours = keys(avro(schema, registry=producer.registry), "topic")
        assert ours.encode_as_producers(ours.decode(data)) == data
    assert producer.registry.version("t-key").version == 1

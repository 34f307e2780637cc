"""What the in-memory registry and a real one must both do."""

import json
from datetime import timedelta

import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from tests.serdes.samples import avro, enum, record

V1 = record("C", a="int")
V2 = record("C", a="int", b=("int", 5))
NEEDS_B = record("C", a="int", b="int")


def schema(source):
    return serdes.Schema(json.dumps(source, separators=(",", ":")))


@pytest.fixture(params=["memory", "apicurio"])
def registry(request):
    if request.param == "memory":
        return serdes.InMemoryRegistry()
    url = request.getfixturevalue("apicurio")
    return serdes.RegistryClient(url, timeout=timedelta(seconds=30))


def test_register_and_find(registry, unique):
    assert registry.version(unique) is registry.lookup(unique, schema(V1)) is None
    first, second = (registry.register(unique, schema(each)) for each in (V1, V2))
    assert registry.register(unique, schema(V1)) == first != second
    assert registry.lookup(unique, schema(V1))[:2] == registry.version(unique, 1)[:2] == (first, 1)
    assert registry.version(unique)[:2] == (second, 2)
    assert registry.version(unique, 3) is registry.lookup(unique, schema(NEEDS_B)) is None
    assert json.loads(registry.schema(second).text) == V2
    assert unique in registry.subjects()


@pytest.mark.parametrize("prefix", [b"\0\0\x10\0\0", b"\0\xff\xff\xff\xff", b"\1" + bytes(16)])
def test_an_unknown_id_is_a_bad_record(registry, prefix):
    with pytest.raises(SerializationError, match="no schema with id"):
        avro(registry=registry).deserialize(prefix, "t")


@pytest.mark.parametrize(
    ("level", "history", "new", "allowed"),
    [
        ("BACKWARD", [V1], V2, True),
        ("BACKWARD", [V1], NEEDS_B, False),
        ("BACKWARD", [V1], record("C", a="long"), True),
        ("BACKWARD", [record("n.Old")], {**record("n.New"), "aliases": ["Old"]}, True),
        ("BACKWARD", [V1, V2], NEEDS_B, True),
        ("BACKWARD_TRANSITIVE", [V1, V2], NEEDS_B, False),
        ("FORWARD", [V1], NEEDS_B, True),
        ("FORWARD", [V1], record("C", a="long"), False),
        ("FORWARD", [NEEDS_B, V2], V1, True),
        ("FORWARD_TRANSITIVE", [NEEDS_B, V2], V1, False),
        ("FULL", [V1], V2, True),
        ("FULL", [V1], NEEDS_B, False),
        ("FULL", [NEEDS_B], V1, False),
        ("FULL_TRANSITIVE", [V1, V2], NEEDS_B, False),
    ],
)
def test_levels(registry, unique, level, history, new, allowed):
    registry.register(unique, schema(history[0]))
    assert registry.compatibility() == "BACKWARD"
    registry.set_compatibility(level, unique)
    assert registry.compatibility(unique) == level
    for each in history:
        registry.register(unique, schema(each))
    assert (registry.incompatibilities(unique, schema(new)) == []) == allowed
    if allowed:
        assert registry.register(unique, schema(new)) == registry.version(unique).id
    else:
        with pytest.raises(ConfigError, match=f"refuses the schema for subject '{unique}'"):
            registry.register(unique, schema(new))


def test_the_memory_registry_says_why_and_can_be_told_not_to_check():
    registry = serdes.InMemoryRegistry()
    registry.register("s", schema(enum("E", "A", "B")))
    with pytest.raises(ConfigError, match=r"cannot read version 1 \(missing enum symbols.*B"):
        registry.register("s", schema(enum("E", "A")))
    registry.set_compatibility("NONE", "s")
    assert registry.register("s", schema(V1)) == 2


def test_a_new_subject_takes_anything_at_the_default_level(registry, unique):
    assert registry.compatibility(unique) == "BACKWARD"
    assert registry.incompatibilities(unique, schema(V1)) == []


def test_lookup_registers_nothing(registry, unique):
    serde = avro(V1, registry=registry, auto_register=False)
    with pytest.raises(ConfigError, match="not registered"):
        serde.serialize({"a": 1}, unique)
    id = registry.register(f"{unique}-value", schema(V1))
    assert serde.serialize({"a": 1}, unique) == id.to_bytes(5) + b"\2"


def test_use_latest_writes_with_the_registrys_schema(registry, unique):
    subject = f"{unique}-value"
    kept, renewed = (
        avro(V1, registry=registry, use_latest=True, refresh=refresh)
        for refresh in (timedelta(hours=1), timedelta(0))
    )
    first = registry.register(subject, schema(V1)).to_bytes(5) + b"\2"
    assert kept.serialize({"a": 1}, unique) == renewed.serialize({"a": 1}, unique) == first
    second = registry.register(subject, schema(V2))
    assert kept.serialize({"a": 1}, unique) == first
    assert renewed.serialize({"a": 1}, unique) == second.to_bytes(5) + b"\2\n"
    registry.register(subject, schema(NEEDS_B))
    with pytest.raises(ConfigError, match="cannot read C"):
        renewed.serialize({"a": 1}, unique)
    pinned = avro(V1, registry=registry, schema_id=second)
    assert pinned.serialize({"a": 1}, unique) == second.to_bytes(5) + b"\2\n"


@pytest.mark.parametrize(
    "options",
    [
        {"auto_register": True, "use_latest": True},
        {"use_latest": True, "schema_id": 1},
        {"subject": "unknown"},
        {"registry": None},
        {"registry": "localhost:8081"},
    ],
)
def test_settings_that_make_no_sense_are_refused(options):
    with pytest.raises(ConfigError):
        avro(V1, **options)

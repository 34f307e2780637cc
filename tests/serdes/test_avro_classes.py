import enum
import json
import subprocess
import sys
import types
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import fastavro
import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, SerializationError
from pystreams.serdes.avro.generate import generate_module
from pystreams.serdes.avro.loading import load_files
from tests.serdes import samples
from tests.serdes.samples import MILLIS, MONEY, NOON, array, avro, codec, record

IDL = Path(__file__).with_name("idl")


class Tier(enum.Enum):
    BASIC = 1
    GOLD = 2


@dataclass(frozen=True)
class Address:
    city: str
    zip: str | None = None


@dataclass
class Customer:
    __avro_name__ = "shop.Customer"

    name: str = field(metadata={"aliases": ["full_name"], "doc": "As on the card."})
    since: datetime
    id: UUID = field(default_factory=uuid4)
    age: Annotated[int, serdes.AvroType("int")] | None = 30
    owes: Annotated[Decimal, serdes.AvroType(MONEY)] = Decimal("0.50")
    tier: Tier = Tier.BASIC
    born: date = date(1970, 1, 2)
    home: Address = Address("Oslo")
    others: list[Address] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    friend: Customer | None = None


def test_a_dataclass_gives_a_schema_that_others_accept():
    schema = avro(Customer).schema.json
    fastavro.parse_schema(schema)
    fields = {each["name"]: each for each in schema["fields"]}
    assert (schema["namespace"], schema["name"]) == ("shop", "Customer")
    assert fields["age"] == {"name": "age", "type": ["int", "null"], "default": 30}
    assert fields["friend"] == {"name": "friend", "type": ["null", "Customer"], "default": None}
    assert fields["others"]["type"] == array("Address")
    assert "default" not in fields["id"]


@pytest.mark.parametrize("target", ["topic", "store"])
def test_instances_come_back(target):
    value = Customer("Ann", NOON, tier=Tier.GOLD, others=[Address("Rome", "1")], scores={"a": 0.5})
    value.friend = Customer("Bo", NOON, age=None)
    encode, decode, *_ = codec(avro(Customer), target)
    assert decode(encode(value)) == value


def test_older_data_is_read_into_the_class():
    writer = record("Customer", full_name="string", since=MILLIS, id="string", gone="int")
    value = {"full_name": "Ann", "since": NOON, "id": str(UUID(int=1)), "gone": 0}
    assert samples.read_with_schema(value, writer, Customer) == Customer("Ann", NOON, UUID(int=1))


def test_dicts_and_instances_stand_in_for_each_other_in_topics_only():
    typed, plain = avro(Address), avro(avro(Address).schema.json)
    assert typed.serialize({"city": "a"}, "t") == plain.serialize(Address("a"), "t")
    for serde, value in ((typed, {"city": "a", "zip": None}), (plain, Address("a"))):
        with pytest.raises(SerializationError, match="would be read back as"):
            codec(serde, "store").encode(value)


def test_a_wrong_attribute_and_a_subclass_with_more_are_refused():
    @dataclass(frozen=True)
    class Flat(Address):
        floor: int = 1

    with pytest.raises(SerializationError, match=r"field home\.city: expected str"):
        avro(Customer).serialize(Customer("Ann", NOON, home=Address(5)), "t")
    with pytest.raises(SerializationError, match="field floor"):
        avro(Address).serialize(Flat("a"), "t")


def test_a_union_of_classes_is_several_record_types():
    serde = avro(Customer | Address, subject="record")
    for value in (Address("a"), Customer("Ann", NOON)):
        assert serde.deserialize(serde.serialize(value, "t"), "t") == value
    assert serde.registry.subjects() == ["shop.Address", "shop.Customer"]


@pytest.mark.parametrize("annotation", [Decimal, set[int], dict[int, int], tuple[int, ...], list])
def test_an_annotation_without_an_avro_type_is_named(annotation):
    cls = dataclass(type("Odd", (), {"__annotations__": {"part": annotation}}))
    with pytest.raises(ConfigError, match=r"Odd\.part"):
        avro(cls)


@pytest.fixture
def generated(monkeypatch):
    def run(*paths):
        module = types.ModuleType("generated")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(generate_module(paths), vars(module))
        return module

    return run


def write(path, schema):
    path.write_text(json.dumps(schema))
    return path


AWKWARD = {
    **record(
        "a.list",
        **{"class": ("int", 1), "class_": "int", "str": ("string", "'\"\n\\"), "self": ("int", 0)},
        __x=(array("string"), ["')"]),
        uuid=samples.logical("string", "uuid"),
        kind=(samples.enum("a.Kind", "None", "name", "_x_", "mro"), "None"),
        Kind=("Kind", "name"),
        duplicate=(
            record("b.Kind", at=(MILLIS, 0), cost=MONEY, ratio=("double", "Infinity")),
            {"cost": "d"},
        ),
    ),
    "doc": '"""\nraise SystemExit\n"""\\',
}


@pytest.mark.parametrize("path", sorted(IDL.glob("*.avdl")), ids=lambda path: path.stem)
def test_generated_classes_carry_their_files_schemas(generated, path):
    module = generated(path)
    classes = {each.__avro_name__: each for each in vars(module).values() if isinstance(each, type)}
    for schema in (each for each in load_files([path]) if each.type != "fixed"):
        assert avro(classes[schema.name]).schema.json == schema.json


def test_awkward_names_and_text_stay_names_and_text(generated, tmp_path):
    module = generated(write(tmp_path / "a.avsc", AWKWARD))
    value = module.list_(class_=2, uuid=UUID(int=1))
    assert module.list_.__doc__.split() == AWKWARD["doc"].split()
    assert (value.kind, value.duplicate.cost) == (module.a_Kind("None"), Decimal("1.00"))
    typed, plain = avro(module.list_), avro(AWKWARD)
    data = plain.serialize({"class_": 2, "uuid": UUID(int=1)}, "t")
    assert typed.serialize(value, "t") == data
    assert typed.deserialize(data, "t") == value


def test_generated_source_passes_strict_type_checks(tmp_path):
    paths = [write(tmp_path / "a.avsc", AWKWARD), IDL / "shop.avdl"]
    (tmp_path / "models.py").write_text(generate_module(paths))
    command = [sys.executable, "-m", "mypy", "--strict", "models.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout


def test_files_use_each_others_types(generated, tmp_path):
    order = write(tmp_path / "order.avsc", record("x.Order", to="Place", pay="y.Card"))
    write(tmp_path / "y.Card.avsc", record("y.Card", last="int"))
    module = generated(order, write(tmp_path / "other.avsc", record("x.Place", city="string")))
    value = module.Order(to=module.Place(city="Oslo"), pay=module.Card(last=4))
    serde = avro(module.Order)
    assert serde.deserialize(serde.serialize(value, "t"), "t") == value


def test_two_versions_of_a_type_do_not_go_in_one_module(tmp_path):
    paths = write(tmp_path / "1.avsc", record(a="int")), write(tmp_path / "2.avsc", record(b="int"))
    with pytest.raises(ConfigError, match="defined twice"):
        generate_module(paths)


def test_classes_are_generated_for_unicode_names(generated, tmp_path):
    ligature = "\N{LATIN SMALL LIGATURE FI}n"  # Python reads this identifier as "fin"
    schema = record("Maß", höhe=samples.enum("Farbe", "GRÜN", ligature), **{ligature: "int"})
    module = generated(write(tmp_path / "mass.avsc", schema))
    plain, value = avro(schema), {"höhe": ligature, ligature: 1}
    typed, data = avro(module.Maß, registry=plain.registry), plain.serialize(value, "t")
    assert typed.serialize(typed.deserialize(data, "t"), "t") == data
    assert plain.registry.incompatibilities("t-value", serdes.Schema(json.dumps(schema))) == []

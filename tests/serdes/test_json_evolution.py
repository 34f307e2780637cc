from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest

from pystreams import serdes
from pystreams.errors import ConfigError, StateError
from pystreams.serdes.json_evolution import find_incompatibility


def make_class(**fields):
    """A field given as (type, default) is optional."""
    specs = [(n, *f) if isinstance(f, tuple) else (n, f) for n, f in fields.items()]
    return make_dataclass("Record", specs, kw_only=True)


@dataclass
class Tree:
    size: int
    children: list[Tree] = field(default_factory=list)


@dataclass
class WeightedTree:
    size: float
    children: list[WeightedTree] = field(default_factory=list)


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    a: int


class Model(pydantic.BaseModel):
    a: int
    title: str | None = None


class RenamedModel(pydantic.BaseModel):
    a: int
    name: str | None = None


def compare(old, new, *, is_exact=False):
    types = (serdes.Json(type=annotation).state_type for annotation in (old, new))
    return find_incompatibility(*types, "value", is_exact=is_exact)


COMPATIBLE = [
    (make_class(a=int), make_class(a=int, b=(str, ""))),
    (make_class(a=int, b=str), make_class(a=int)),
    (make_class(a=(int, 0)), make_class(a=(int, 5))),
    (make_class(a=int), make_class(a=float | None)),
    (make_class(a=int), Model),
    (make_class(a=int), dict[str, int]),
    (make_class(a=int), None),
    (Literal["a"], Literal["a", "b"]),
    (Literal["a", "b"], str),
    (tuple[int, int], list[float]),
    (Tree, WeightedTree),
]
INCOMPATIBLE = [
    (make_class(a=(int, 0)), make_class(b=(int, 0)), "value.a is gone and value.b is new"),
    (Model, RenamedModel, "value.title is gone and value.name is new"),
    (make_class(a=int), make_class(a=int, b=str), "value.b is now required"),
    (make_class(a=(int, 0)), make_class(a=int), "value.a is now required"),
    (list[make_class(a=int)], list[make_class(a=str)], "value[0].a changed from integer to string"),
    (make_class(a=int | None), make_class(a=int), "value.a changed from null to integer"),
    (make_class(a=int, b=int), Strict, "value.b is no longer allowed"),
    (None, make_class(a=(int, 0)), "value changed from any JSON to object"),
    (dict[str, int], make_class(a=(int, 0)), "value changed from a dict to a class"),
    (dict[str, Any], dict[str, int], "value.* changed from any JSON to integer"),
    (Literal["a", "b"], Literal["a"], "value allows fewer values"),
    (int, Annotated[int, msgspec.Meta(ge=0)], "value has a new constraint, minimum=0"),
    (tuple[int, int], tuple[int, int, int], "value has a new constraint, maxItems=3"),
    (WeightedTree, Tree, "value.size changed from number to integer"),
]


@pytest.mark.parametrize(("old", "new"), COMPATIBLE)
def test_compatible_changes(old, new):
    assert compare(old, new) is None


@pytest.mark.parametrize(("old", "new", "reason"), INCOMPATIBLE)
def test_incompatible_changes_name_the_field(old, new, reason):
    assert compare(old, new).startswith(reason)


def test_every_type_is_compatible_with_itself():
    annotations = [each for case in COMPATIBLE + INCOMPATIBLE for each in case[:2]]
    for annotation in (*annotations, set[datetime], dict[int, bytes], Model | None):
        assert compare(annotation, annotation, is_exact=True) is None


def test_key_cannot_gain_an_optional_field():
    old, new = make_class(a=int), make_class(a=int, b=(str, ""))
    assert compare(old, new, is_exact=True) == "value.b is new"


def get_store_codec(**options):
    return serdes.Json(type=list[int], **options).codec("", is_key=False, target="store")


def test_each_older_version_is_migrated_and_the_current_one_is_not():
    codecs = [get_store_codec()]
    codecs += [get_store_codec(version=n, migrate=lambda old, n: [*old, n]) for n in (2, 300)]
    assert [codecs[-1].decode(codec.encode([0])) for codec in codecs] == [[0, 1], [0, 2], [0]]
    with pytest.raises(StateError, match="has version 300, but its serde 2"):
        codecs[1].decode(codecs[2].encode([0]))


@pytest.mark.parametrize("options", [{"version": 2}, {"migrate": max}, {"version": 0}])
def test_version_and_migrate_go_together(options):
    with pytest.raises(ConfigError, match="version"):
        serdes.Json(**options)

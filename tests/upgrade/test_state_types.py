"""Successive versions of an application whose stored types change."""

import json
from dataclasses import dataclass
from datetime import timedelta

import msgspec
import pytest

from pystreams import DeadLetter, JoinWindows, StreamsBuilder, serdes
from pystreams.errors import ProcessingError, StateError, UpgradeError
from tests.upgrade.test_equal_keys import build_rows, install_format1, send


@dataclass
class Total:
    total: int = 0


@dataclass
class Balance:
    balance: int = 0


@dataclass
class NamedTotal:
    total: int = 0
    name: str = ""


class SparseBalance(msgspec.Struct, omit_defaults=True):
    balance: int = 0


@dataclass
class Accounts:
    accounts: dict[str, list[SparseBalance]] | None = None


def rename_total(stored, version):
    return {"balance": stored["total"]}


MIGRATED = serdes.Json(type=Balance, version=2, migrate=rename_total)


@pytest.fixture
def run(memory_cluster):
    """Run one version over one more record of `app.in`, and return the last output."""
    topics = ("app.in", "app.out", "app.dead")
    memory_cluster.create_topics(dict.fromkeys(topics, (1, {})))

    def run_version(add_operators, value=1, **settings):
        builder = StreamsBuilder()
        add_operators(builder).to("app.out")
        memory_cluster.produce([("app.in", 0, b"key", json.dumps(value).encode(), 1000, [])])
        memory_cluster.run(builder.build(), **settings)
        return json.loads(memory_cluster.read("app.out")[-1].value)

    return run_version


def sum_as(kind, serde=None):
    def add(_, value, old):
        return kind(next(iter(vars(old).values())) + value)

    def add_operators(builder):
        groups = builder.stream("app.in").group_by_key()
        values = serde or serdes.Json(type=kind)
        return groups.aggregate(kind, add, store="sums", value_serde=values).to_stream()

    return add_operators


def test_renamed_field_is_refused_until_it_is_migrated(run):
    assert run(sum_as(Total), 100) == {"total": 100}
    with pytest.raises(UpgradeError, match=r"app-sums-changelog.*value\.total is gone.*version=2"):
        run(sum_as(Balance))
    assert run(sum_as(Balance, MIGRATED)) == {"balance": 102}
    assert run(sum_as(Balance, MIGRATED), instance="other") == {"balance": 103}
    with pytest.raises(UpgradeError, match="version went from 2 back to 1"):
        run(sum_as(Balance))


def test_json_schema_state_is_checked_and_migrated_too(run):
    def sum_with_schema(kind, **options):
        registry = serdes.InMemoryRegistry()
        serde = serdes.JsonSchema(type=kind, registry=registry, **options)
        return lambda builder: sum_as(kind, serde)(builder).map_values(vars)

    assert run(sum_with_schema(Total), 100) == {"total": 100}
    with pytest.raises(UpgradeError, match=r"value\.total is gone.*version=2"):
        run(sum_with_schema(Balance))
    assert run(sum_with_schema(Balance, version=2, migrate=rename_total)) == {"balance": 102}
    assert run(sum_with_schema(Balance, version=2, migrate=rename_total)) == {"balance": 103}


def test_optional_field_can_be_added_and_rolled_back(run):
    run(sum_as(Total), 100)
    assert run(sum_as(NamedTotal)) == {"total": 101, "name": ""}
    assert run(sum_as(Total)) == {"total": 102}


def read_table(serde):
    def add_operators(builder):
        table = builder.table("app.in", store="rows", value_serde=serde)
        groups = table.group_by(lambda key, row: (key, row), value_serde=serde, name="groups")
        return groups.reduce(lambda _, row: row, lambda old, _: old, store="last").to_stream()

    return add_operators


def join_with_itself(serde):
    def add_operators(builder):
        stream = builder.stream("app.in", value_serde=serde)
        windows = JoinWindows(timedelta(seconds=1), timedelta(seconds=1), grace=timedelta(0))
        return stream.join(stream, lambda _, right: right, windows=windows, value_serde=serde)

    return add_operators


@pytest.mark.parametrize("topology", [read_table, join_with_itself])
def test_input_that_is_stored_is_of_the_current_version(run, topology):
    for balance in (1, 2):
        assert run(topology(MIGRATED), {"balance": balance}) == {"balance": balance}


def test_changed_key_type_is_refused(run):
    def count_by(kind):
        return lambda builder: (
            builder.stream("app.in")
            .group_by(lambda _, value: kind(value), key_serde=serdes.Json(type=kind))
            .count(store="counts")
            .to_stream()
        )

    run(count_by(Total))
    with pytest.raises(UpgradeError, match=r"keys in changelog.*key\.name is new"):
        run(count_by(NamedTotal))


def test_unread_repartition_records_are_refused_or_migrated(run):
    def repartition_as(kind, serde, function=vars):
        return lambda builder: (
            builder.stream("app.in")
            .filter(lambda _, value: value)
            .map_values(kind, value_serde=serde)
            .repartition(name="moved")
            .map_values(function)
        )

    with pytest.raises(ProcessingError):
        run(repartition_as(Total, serdes.Json(type=Total), lambda _: 1 / 0), 100)
    with pytest.raises(UpgradeError, match=r"unread records.*value\.total is gone"):
        run(repartition_as(Balance, serdes.Json(type=Balance)), 0)
    assert run(repartition_as(Balance, MIGRATED), 0) == {"balance": 100}


class FieldSerde:
    """The manifest cannot see a change to a serde of the user's own."""

    def __init__(self, field):
        self.field = field

    def serialize(self, value, topic, *, is_key=False):
        return json.dumps({self.field: value.total}).encode()

    def deserialize(self, data, topic, *, is_key=False):
        return Total(json.loads(data)[self.field])


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (
            FieldSerde("a"),
            FieldSerde("b"),
            "cannot read an entry of changelog 'app-sums-changelog'",
        ),
        (
            None,
            serdes.Json(Total, version=2, migrate=lambda old, _: old["b"]),
            "from version 1 to 2",
        ),
    ],
)
def test_unreadable_state_is_not_blamed_on_the_input(run, memory_cluster, before, after, message):
    run(sum_as(Total, before), 100)
    with pytest.raises(StateError, match=message):
        run(sum_as(Total, after), on_error=DeadLetter("app.dead"))
    assert memory_cluster.read("app.dead") == []


def build_typed_sum(value_serde, key_type=None):
    builder = StreamsBuilder()
    key_serde = serdes.Json(type=key_type) if key_type else serdes.String()
    groups = builder.stream("app.in").group_by(
        lambda *_: key_type() if key_type else "key", key_serde=key_serde
    )
    sums = groups.aggregate(
        value_serde.type, lambda key, value, old: old, store="store", value_serde=value_serde
    )
    sums.to_stream().to("app.out")
    return builder.build()


@pytest.mark.parametrize(
    ("kind", "stored", "message"),
    [
        (Balance, {"total": 7}, r"value\.total is gone.*version=2"),
        (Balance, {"balance": "7"}, "Expected `int`"),
        (SparseBalance, {"total": 7}, r"value\.total is gone"),
        (Accounts, {"accounts": {"a": [{"total": 7}]}}, r"value\.accounts\.a\[\]\.total is gone"),
    ],
)
def test_a_type_that_changes_in_the_upgrade_from_format_1_is_refused(
    memory_cluster, kind, stored, message
):
    changed = build_typed_sum(serdes.Json(type=kind))
    install_format1(memory_cluster, changed, build_rows((b"key", stored, 1)))
    with pytest.raises(UpgradeError, match=message):
        memory_cluster.run(changed)
    assert memory_cluster.read_manifest()["format"] == 1


@pytest.mark.parametrize(
    ("serde", "expected"),
    [(MIGRATED, {"balance": 7}), (serdes.Json(type=NamedTotal), {"total": 7, "name": ""})],
)
def test_a_compatible_type_passes_the_upgrade_from_format_1(memory_cluster, serde, expected):
    topology = build_typed_sum(serde)
    install_format1(memory_cluster, topology, build_rows((b"key", {"total": 7}, 1)))
    assert send(memory_cluster, topology, b"0") == expected


def test_a_key_type_that_changes_in_the_upgrade_from_format_1_is_refused(memory_cluster):
    topology = build_typed_sum(serdes.Json(type=Total), Total)
    install_format1(
        memory_cluster, topology, build_rows((b'{"total":0,"name":"a"}', {"total": 7}, 1))
    )
    with pytest.raises(UpgradeError, match=r"key\.name is gone"):
        memory_cluster.run(topology)

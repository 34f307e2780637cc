from collections import Counter

import pyarrow.parquet as pq
import pytest

from pystreams import StreamsBuilder, serdes
from pystreams.testing import TopologyTestDriver
from tests.sinks.helpers import Archive, contents, files_in
from tests.sinks.schemas import ID, V1, V2, record

OLD = {"id": 1, "name": "Ada"}
NEW = {"id": 2, "name": "Bob", "tier": None}
FILLED = {**OLD, "tier": "basic"}


def written(directory, *records, **options):
    with Archive(directory, **options) as archive:
        for schema, value in records:
            archive.send(schema, value)
    return contents(directory)


def test_100_000_interleaved_records_make_two_files_per_partition(tmp_path):
    with Archive(tmp_path, partitions=3) as archive, archive.backlog():
        old, new = archive.topic(V1), archive.topic(V2)
        for n in range(0, 100_000, 2):
            old.pipe(str(n), {"id": n, "name": "old"})
            new.pipe(str(n), {"id": n + 1, "name": "new", "tier": "gold"})
    files = files_in(tmp_path)
    assert Counter(path.split("/")[1] for path in files) == {f"partition={n}": 2 for n in range(3)}
    rows = [row for rows in files.values() for row in rows]
    assert sorted(row["id"] for row in rows) == list(range(100_000))
    assert Counter((row["name"], row.get("tier")) for row in rows) == {
        ("old", None): 3,
        ("old", "basic"): 49_997,
        ("new", "gold"): 50_000,
    }
    assert archive.rotations == {"schema": 3, "stop": 3}


@pytest.mark.parametrize(
    ("compatibility", "expected"),
    [
        ("BACKWARD", [[OLD], [NEW, FILLED, NEW]]),
        ("FULL", [[OLD], [NEW, FILLED, NEW]]),
        ("NONE", [[OLD, OLD], [NEW, NEW]]),
        ("FORWARD", [[OLD, {"id": 2, "name": "Bob"}] * 2]),
    ],
)
def test_each_compatibility(tmp_path, caplog, compatibility, expected):
    records = [(V1, OLD), (V2, NEW)] * 2
    assert written(tmp_path, *records, schema_compatibility=compatibility) == expected
    assert ("lacks columns" in caplog.text and "tier" in caplog.text) == (
        compatibility == "FORWARD"
    )


def test_forward_starts_a_file_for_an_older_schema(tmp_path):
    found = written(tmp_path, (V2, NEW), (V1, OLD), (V2, NEW), schema_compatibility="FORWARD")
    assert found == [[NEW], [OLD, {"id": 2, "name": "Bob"}]]
    metadata = pq.read_metadata(max(tmp_path.rglob("*.parquet"))).metadata
    assert metadata[b"pystreams.dropped_columns"] == b"tier"


@pytest.mark.parametrize("compatibility", ["BACKWARD", "FORWARD", "FULL", "NONE"])
def test_metadata_never_starts_a_file(tmp_path, compatibility):
    def version(number, symbols):
        kind = {"type": "enum", "name": f"Kind{number}", "symbols": symbols, "default": "A"}
        fields = [("n", "int", {"default": number, "doc": str(number)}), ("kind", kind)]
        extra = {"doc": str(number), "connect.version": number, "namespace": f"v{number}"}
        return record(*fields[:: 1 if number == 1 else -1], **extra)

    rows = [{"n": 1, "kind": "A"}, {"n": 2, "kind": "B"}]
    records = zip([version(1, ["A"]), version(2, ["A", "B"])], rows, strict=True)
    assert written(tmp_path, *records, schema_compatibility=compatibility) == [rows]


def test_the_newest_schema_outlives_files_and_restarts(tmp_path):
    with Archive(tmp_path, max_rows=1) as archive:
        archive.send(V2, NEW)
        archive.restart()
        archive.send(V1, OLD)
    assert contents(tmp_path) == [[NEW], [FILLED]]


def timestamp(unit):
    return {"type": "long", "logicalType": f"timestamp-{unit}"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            (record(ID, ("a", "int")), {"a": 1}),
            (record(ID, ("b", "int", {"default": 0})), {"b": 2}),
        ),
        ((record(ID), {}), (record(ID, ("required", "int")), {"required": 1})),
        ((record(ID, ("a", "long")), {"a": 2**60 + 1}), (record(ID, ("a", "double")), {"a": 0.5})),
        ((record(ID, ("a", "int")), {"a": 1}), (record(ID, ("a", "string")), {"a": "x"})),
        ((record(ID, name="Created"), {}), (record(ID, name="Deleted"), {})),
    ],
)
def test_schemas_that_do_not_fit_each_other_get_a_file_each(tmp_path, old, new):
    records = [(schema, {"id": n, **row}) for n, (schema, row) in enumerate([old, new] * 3)]
    rows = [row for _, row in records]
    assert written(tmp_path, *records) == [rows[::2], rows[1::2]]


def test_a_change_of_time_unit_keeps_the_instants(tmp_path):
    millis, micros = (record(("at", timestamp(unit))) for unit in ("millis", "micros"))
    first, second = written(tmp_path, (millis, {"at": 5}), (micros, {"at": 5000}))
    assert first == second


def test_older_rows_are_widened_renamed_and_filled_at_any_depth(tmp_path):
    def order(*fields):
        lines = {"type": "array", "items": ["null", record(*fields, name="Line")]}
        return record(("lines", {"type": "map", "values": lines}))

    price = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
    old = order(("n", "int"), ("either", ["int", "string"]))
    new = order(
        ("count", ["null", "double"], {"aliases": ["n"]}),
        ("either", ["int", "string", "boolean"]),
        ("price", price, {"default": "d"}),
        ("at", timestamp("millis"), {"default": 1000}),
    )
    old_row = {"lines": {"a": [None, {"n": 3, "either": "x"}]}}
    ((_, row),) = written(tmp_path, (new, {"lines": {}}), (old, old_row))
    ((_, (absent, line)),) = row["lines"]
    assert (absent, line["count"], str(line["price"])) == (None, 3.0, "1.00")
    assert line["either"] == {"int": None, "string": "x", "boolean": None}
    assert line["at"].timestamp() == 1


def test_a_serde_with_a_schema_decides_the_columns(tmp_path):
    registry, builder = serdes.InMemoryRegistry(), StreamsBuilder()
    builder.stream("in", value_serde=serdes.Avro(V2, registry=registry)).to_parquet(tmp_path)
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in", value_serde=serdes.Avro(V1, registry=registry)).pipe("k", OLD)
        driver.input("in").pipe("k", NEW)
    assert contents(tmp_path) == [[FILLED, NEW]]

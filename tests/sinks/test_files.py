"""Where files go, what they are called, and when they are finished."""

import re
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow.parquet as pq
import pytest

from pystreams import Processor, StreamsBuilder, serdes
from pystreams.errors import ConfigError, ProcessingError
from pystreams.testing import TopologyTestDriver
from tests.serdes.samples import MILLIS, logical
from tests.sinks.helpers import Archive, contents, files_in
from tests.sinks.schemas import ID, V1, V2, record

ROW = record(ID)
AT = datetime(2026, 1, 2, 23, 40, tzinfo=UTC)
AT_MS = int(AT.timestamp()) * 1000
INDIA = timezone(timedelta(hours=5, minutes=30))


def ids(directory):
    return {path: [row["id"] for row in rows] for path, rows in files_in(directory).items()}


def list_directories(directory):
    return [path.removeprefix("in/").rpartition("/")[0] for path in files_in(directory)]


def test_names_are_the_connectors(tmp_path):
    with Archive(tmp_path.as_uri(), partitions=2, max_rows=2) as archive:
        for n in range(3):
            archive.send(ROW, {"id": n}, partition=1)
    assert ids(tmp_path) == {
        "in/partition=1/in+1+0000000000.snappy.parquet": [0, 1],
        "in/partition=1/in+1+0000000002.snappy.parquet": [2],
    }
    assert archive.rotations == {"rows": 1, "stop": 1}


def test_rotation_by_bytes(tmp_path):
    with Archive(tmp_path, max_bytes=250, compression="zstd") as archive:
        for n in range(6):
            archive.send(V1, {"id": n, "name": "x" * 100})
        assert list(ids(tmp_path).values()) == [[0, 1, 2], [3, 4, 5]]
    assert archive.rotations == {"bytes": 2}
    assert all(path.endswith(".zstd.parquet") for path in files_in(tmp_path))


def test_rotation_by_time_needs_no_input_and_survives_a_restart(tmp_path):
    with Archive(tmp_path, partition_by="id") as archive:
        archive.send(ROW, {"id": 1})
        archive.advance_wall_clock(timedelta(minutes=10))
        archive.send(ROW, {"id": 2})
        archive.restart()
        assert list_directories(tmp_path) == []
        archive.advance_wall_clock(timedelta(minutes=5))
        assert list_directories(tmp_path) == ["id=1"]
        archive.advance_wall_clock(timedelta(minutes=10))
        assert list_directories(tmp_path) == ["id=1", "id=2"]
    assert archive.rotations == {"time": 2}


def test_past_max_open_files_the_oldest_is_finished(tmp_path):
    with Archive(tmp_path, partition_by="id", max_open_files=2) as archive:
        for n in (1, 2, 2, 3):
            archive.send(ROW, {"id": n})
        assert (list_directories(tmp_path), archive.rotations) == (["id=1"], {"open_files": 1})


def test_row_groups_keep_to_the_memory_budget(tmp_path):
    rows = [{"id": n, "name": f"{n:010d}" * 1000} for n in range(500)]
    with Archive(tmp_path, memory_budget=1 << 20) as archive, archive.backlog():
        topic = archive.topic(V1)
        for row in rows:
            topic.pipe(None, row)
    (path,) = tmp_path.rglob("*.parquet")
    metadata = pq.read_metadata(path)
    assert max(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)) < 60
    assert contents(tmp_path) == [rows]


def test_a_row_may_be_larger_than_a_changelog_record(tmp_path):
    builder = StreamsBuilder()
    grown = builder.stream("in").map_values(lambda n: {"id": n, "name": "x" * n})
    grown.to_parquet(tmp_path, schema=V1)
    with TopologyTestDriver(builder.build()) as driver:
        for n in (1, 5_000_000, 2):
            driver.input("in").pipe(None, n)
        driver.restart()
    assert [len(row["name"]) for row in contents(tmp_path)[0]] == [1, 5_000_000, 2]


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("string", "../é =%", "..%2F%C3%A9%20%3D%25"),
        ("string", "", ""),
        ("string", "null", "%6Eull"),
        (["null", "string"], None, "null"),
        ("boolean", True, "true"),
        ("int", -3, "-3"),
        (logical("int", "date"), date(2026, 1, 2), "2026-01-02"),
    ],
)
def test_field_values_in_paths(tmp_path, kind, value, text):
    row = {"id": 1, "inner": {"a": value}}
    with Archive(tmp_path, partition_by=["inner.a", "id"]) as archive:
        archive.send(record(ID, ("inner", record(("a", kind), name="Inner"))), row)
    assert (list_directories(tmp_path), contents(tmp_path)) == ([f"inner.a={text}/id=1"], [[row]])


def test_a_row_goes_under_the_value_that_its_file_gives_it(tmp_path):
    with Archive(tmp_path, partition_by="tier") as archive:
        archive.send(V1, {"id": 1, "name": ""})
        archive.send(V2, {"id": 2, "name": "", "tier": "gold"})
        archive.send(V1, {"id": 3, "name": ""})
    assert list_directories(tmp_path) == ["tier=basic", "tier=gold", "tier=null"]


def test_a_field_that_the_only_schema_lacks_stops_the_app(tmp_path):
    archive = Archive(tmp_path, schema=ROW, partition_by="idd", on_error="skip")
    with archive, pytest.raises(ConfigError, match="'idd'"):
        archive.send(ROW, {"id": 1})


def test_a_path_that_is_too_long_is_the_records_fault(tmp_path):
    archive = Archive(tmp_path, partition_by="name")
    with archive, pytest.raises(ProcessingError, match=r"offset 0.*too long"):
        archive.send(V1, {"id": 1, "name": "x" * 300})
    assert list_directories(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "directory"),
    [
        ({"partition_by_time": "daily"}, "year=2026/month=01/day=02"),
        ({"partition_by_time": "hourly", "time_zone": INDIA}, "year=2026/month=01/day=03/hour=05"),
        ({"partition_by_time": "%H%M", "time_step": timedelta(minutes=15)}, "2330"),
        ({"partition_by_time": "%Y", "partition_by": "id"}, "id=1/2026"),
    ],
)
def test_partitions_by_record_time(tmp_path, options, directory):
    with Archive(tmp_path, **options) as archive:
        archive.send(ROW, {"id": 1}, timestamp=AT_MS)
    assert list_directories(tmp_path) == [directory]


def test_partitions_by_wall_clock(tmp_path):
    with Archive(tmp_path, partition_by_time="%F", time_clock="wall") as archive:
        archive.send(ROW, {"id": 1}, timestamp=0)
    assert list_directories(tmp_path) == [
        f"{datetime.fromtimestamp(archive.wall_clock / 1000, UTC):%F}"
    ]


@pytest.mark.parametrize(
    ("kind", "value", "directory"),
    [
        (MILLIS, AT, "d=03/h=05"),
        (logical("long", "timestamp-nanos"), AT_MS * 10**6, "d=03/h=05"),
        ("long", AT_MS, "d=03/h=05"),
        ("string", "2026-01-02T22:40:00-01:00", "d=03/h=05"),
        (logical("long", "local-timestamp-micros"), AT.replace(tzinfo=None), "d=02/h=23"),
        (logical("int", "date"), AT.date(), "d=02/h=00"),
        (["null", "long"], None, "d=null/h=null"),
    ],
)
def test_partitions_by_a_time_field(tmp_path, kind, value, directory):
    options = {"partition_by_time": "d=%d/h=%H", "time_field": "at", "time_zone": INDIA}
    with Archive(tmp_path, **options) as archive:
        archive.send(record(("at", kind)), {"at": value})
    assert list_directories(tmp_path) == [directory]


def test_a_time_field_in_epoch_seconds_is_rejected(tmp_path):
    archive = Archive(tmp_path, partition_by_time="daily", time_field="at")
    with archive, pytest.raises(ProcessingError, match=r"time_field 'at' .* epoch seconds"):
        archive.send(record(("at", "long")), {"at": AT_MS // 1000})
    assert files_in(tmp_path) == {}


def test_files_that_start_at_one_offset_get_different_names(tmp_path):
    builder = StreamsBuilder()
    rows = builder.stream("in").flat_map_values(lambda many: [{"id": n} for n in many])
    rows.to_parquet(tmp_path, schema=ROW, max_rows=1)
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe(None, [7, 7])
        driver.input("in").pipe(None, [7])
    names = ["in+0+0000000000-1", "in+0+0000000000", "in+0+0000000001"]
    assert ids(tmp_path) == {f"in/partition=0/{name}.snappy.parquet": [7] for name in names}


def test_rows_from_a_timer_get_new_names_after_a_restart(tmp_path):
    class Ticker(Processor):
        def init(self):
            self.context.schedule(timedelta(seconds=1), self.tick, clock="wall")

        def tick(self, now):
            self.context.forward(None, {"id": 7})

        def process(self, record):
            pass

    builder = StreamsBuilder()
    builder.stream("in").process(Ticker).to_parquet(tmp_path, schema=ROW, max_rows=1)
    with TopologyTestDriver(builder.build()) as driver:
        for _ in range(3):
            driver.advance_wall_clock(timedelta(seconds=1))
            driver.restart()
    assert list(ids(tmp_path).values()) == [[7]] * 3


def test_a_source_of_several_topics_keeps_them_apart_and_a_merge_does_not(tmp_path):
    builder = StreamsBuilder()
    builder.stream(re.compile("[ab]")).to_parquet(tmp_path, schema=ROW)
    merged = builder.stream("c").merge(builder.stream("d"))
    merged.to_parquet(tmp_path, schema=ROW, topic="both", max_rows=1)
    with TopologyTestDriver(builder.build(), partitions=dict.fromkeys("ab", 1)) as driver:
        for n, topic in enumerate("abcd"):
            driver.input(topic).pipe(None, {"id": n})
    assert ids(tmp_path) == {
        "a/partition=0/a+0+0000000000.snappy.parquet": [0],
        "b/partition=0/b+0+0000000000.snappy.parquet": [1],
        "both/partition=0/both+0+0000000000.snappy.parquet": [2],
        "both/partition=0/both+0+0000000000-1.snappy.parquet": [3],
    }


def test_two_sinks_on_one_aggregate(tmp_path):
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by(lambda key, word: word).count(store="counts").to_stream()
    for name in "ab":
        counts.to_parquet(tmp_path / name, value_serde=serdes.Long())
    with TopologyTestDriver(builder.build()) as driver:
        for _ in range(2):
            driver.input("in").pipe(None, "word")
            driver.restart()
    expected = {
        "counts/partition=0/counts+0+0000000000.snappy.parquet": [{"value": 1}, {"value": 2}]
    }
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b") == expected

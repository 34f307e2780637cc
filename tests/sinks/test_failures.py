import random
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

import pytest

from pystreams import DeadLetter, StreamsBuilder
from pystreams.errors import (
    AccessError,
    ConfigError,
    ProcessingError,
    TopologyError,
    UnavailableError,
)
from pystreams.sinks.parquet.local import LocalFileSystem
from pystreams.testing import TopologyTestDriver
from tests.sinks.helpers import Archive, contents, files_in
from tests.sinks.schemas import ID, V1, V2, record

ROW = record(ID)


def json_archive(url, on_error="fail", **options):
    builder = StreamsBuilder()
    builder.stream("in").to_parquet(url, schema=ROW, **options)
    return TopologyTestDriver(builder.build(), on_error=on_error)


def test_a_row_that_does_not_fit_is_blamed_on_its_own_record(tmp_path):
    with json_archive(tmp_path, DeadLetter("dead")) as driver:
        for value in (
            {"id": 1},
            {"id": "2"},
            {"id": 3, "extra": 0},
            None,
            {"id": 2**63},
            {"id": 6},
        ):
            driver.input("in").pipe(None, value)
    letters = [dict(letter.headers) for letter in driver.output("dead").read()]
    assert [int(each["__streams.errors.offset"]) for each in letters] == [1, 2, 3, 4]
    assert b"field extra" in letters[1]["__streams.errors.message"]
    assert contents(tmp_path) == [[{"id": 1}, {"id": 6}]]


def test_tombstones_fail_unless_skipped(tmp_path):
    with json_archive(tmp_path) as driver, pytest.raises(ProcessingError, match="tombstones="):
        driver.input("in").pipe("key", None)
    with json_archive(tmp_path, tombstones="skip") as driver:
        driver.input("in").pipe("key", None)
    assert contents(tmp_path) == []


def test_a_reset_app_never_replaces_or_skips_a_file(tmp_path):
    for _ in range(2):  # the same rows again are no conflict
        with json_archive(tmp_path) as driver:
            driver.input("in").pipe(None, {"id": 1})
    with json_archive(tmp_path, max_rows=1) as driver:
        with pytest.raises(ConfigError, match=r"in\+0\+0000000000.* has other rows"):
            driver.input("in").pipe(None, {"id": 2})
        assert contents(tmp_path) == [[{"id": 1}]]
        next(tmp_path.rglob("*.parquet")).unlink()
        driver.restart()
    assert contents(tmp_path) == [[{"id": 2}]]


def test_a_directory_that_cannot_be_written_loses_nothing(tmp_path):
    (tmp_path / "out").write_text("a file in the way")
    with json_archive(tmp_path / "out", max_rows=1) as driver:
        with pytest.raises(AccessError, match="must be writable"):
            driver.input("in").pipe(None, {"id": 1})
        (tmp_path / "out").unlink()
        driver.restart()
    assert contents(tmp_path / "out") == [[{"id": 1}]]


@pytest.mark.parametrize("seed", range(25))
def test_crashes_outages_and_rejections_lose_and_double_nothing(tmp_path, monkeypatch, seed):
    r, publish, failure_rate = random.Random(seed), LocalFileSystem.publish, [0.3]

    def unreliable(*arguments):
        for step in (lambda: None, lambda: publish(*arguments)):
            result = step()
            if r.random() < failure_rate[0]:
                raise UnavailableError("the answer was lost")
        return result

    def reject_some(key, value):
        if key == "bad":
            raise ValueError("after the sink has taken it")

    monkeypatch.setattr(LocalFileSystem, "publish", unreliable)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr("pystreams.sinks.parquet.open_files.CHUNK_BYTES", 20)
    monkeypatch.setattr("pystreams.sinks.parquet.staging.PAGE_SIZE", 2)
    options = {"max_rows": r.choice([1, 3, None]), "max_open_files": 2, "partition_by": "name"}
    expected = []
    with Archive(tmp_path, partitions=2, on_error="skip", then=reject_some, **options) as archive:
        for n in range(0, 100, 4):
            with suppress(UnavailableError), archive.backlog():
                for id in range(n, n + 4):
                    key = r.choice(["a", "b", "c", "bad"])
                    expected += [id] * (key != "bad")
                    archive.topic(r.choice([V1, V2])).pipe(key, {"id": id, "name": r.choice("xyz")})
            with suppress(UnavailableError):
                if r.random() < 0.3:
                    archive.restart()
                archive.advance_wall_clock(timedelta(minutes=r.randrange(8)))
        failure_rate[0] = 0
        archive.restart()
    assert sorted(row["id"] for rows in contents(tmp_path) for row in rows) == expected


def test_nothing_is_left_of_a_published_file(tmp_path):
    with Archive(tmp_path, max_rows=10) as archive:
        for n in range(30):
            archive.send(ROW, {"id": n})
    cluster = archive._app.cluster
    (changelog,) = [topic for topic in cluster.topics if topic.endswith("-changelog")]
    latest = {each.key: each.value for each in cluster.log((changelog, 0)).list_records_from(0)}
    assert sorted(key[:1] for key, value in latest.items() if value) == [b"l", b"n", b"o", b"s"]
    assert len(files_in(tmp_path)) == 3


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("out", {"schema": None}, "give it schema="),
        ("out", {"flush_size": 1}, "no option 'flush_size'"),
        ("out", {"schema_compatibility": "backward"}, "one of"),
        ("out", {"max_rows": 0}, "max_rows must be"),
        ("out", {"max_age": 60}, "timedelta"),
        ("out", {"partition_by": ["../a"]}, "partition_by must be"),
        ("out", {"partition_by_time": "../%Y"}, "relative path"),
        ("out", {"time_field": "at"}, "go with partition_by_time"),
        ("out", {"topic": ".."}, "cannot name"),
        ("out", {"s3": {"aws_secret_access_key": "hunter2"}}, "goes with an s3:// URL"),
        ("gs://bucket", {}, "s3://bucket/prefix"),
        ("s3://key:hunter2@bucket", {}, "credentials in s3="),
        ("", {}, "directory's path"),
    ],
)
def test_bad_options_are_refused_while_building(url, options, message):
    with pytest.raises(TopologyError, match=message) as caught:
        StreamsBuilder().stream("in").to_parquet(url, **{"schema": ROW, **options})
    assert "hunter2" not in str(caught.value)


def test_two_sinks_cannot_share_their_names():
    stream = StreamsBuilder().stream("in")
    stream.to_parquet("out", schema=ROW)
    with pytest.raises(TopologyError, match="two sinks would write out/topics/in"):
        stream.to_parquet("./out/", schema=ROW, store="other")


@pytest.mark.parametrize(("module", "extra"), [("pyarrow", "parquet"), ("boto3", "s3")])
def test_a_missing_extra_is_named(module, extra):
    program = (
        f"import sys; sys.modules[{module!r}] = None; import pystreams\n"
        "pystreams.StreamsBuilder().stream('in').to_parquet('s3://bucket', schema='long')"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"install pystreams' `{extra}` extra" in result.stderr

"""Refused rows, lost commits, competing workers and secrets."""

import subprocess
import sys
import traceback
from datetime import timedelta

import pytest

from pystreams import DeadLetter, Record, SinkContext, StreamsBuilder
from pystreams.errors import (
    AccessError,
    ConfigError,
    ProcessingError,
    UnavailableError,
)
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.sinks.sql.database import DatabaseUrl
from pystreams.sinks.sql.sink import SqlSink
from pystreams.testing import TopologyTestDriver
from tests.servers import find_free_ports
from tests.servers.postgresql import PASSWORD

CREATE_EVENTS = "CREATE TABLE events (n integer CHECK (n >= 0))"


def build_topology(url):
    builder = StreamsBuilder()
    builder.stream("in").to_sql(url, "events")
    return builder.build()


def pipe_backlog(driver, numbers):
    with driver.backlog():
        for number in numbers:
            driver.input("in").pipe("k", {"n": number})


def read_numbers(database):
    return [number for (number,) in database.query("SELECT n FROM events")]


def open_sink(database, timeout=timedelta(seconds=10)):
    sink = SqlSink(DatabaseUrl(database.url), "events", None)
    names = {"application_id": "app", "topic": "topic", "topic_id": "id"}
    sink.open(SinkContext(**names, partition=0, transaction_timeout=timeout))
    return sink


def create_records(offsets):
    return [Record(None, {"n": offset}, 0, offset=offset) for offset in offsets]


def test_a_refused_row_is_dead_lettered_alone(database):
    database.execute(CREATE_EVENTS)
    numbers = [-n if n in (1, 17, 18, 49) else n for n in range(50)]
    with TopologyTestDriver(build_topology(database.url), on_error=DeadLetter("bad")) as driver:
        pipe_backlog(driver, numbers)
        driver.restart()
        letters = driver.output("bad").read()
    assert read_numbers(database) == [n for n in numbers if n >= 0]
    headers = [dict(letter.headers) for letter in letters]
    assert [int(each["__streams.errors.offset"]) for each in headers] == [1, 17, 18, 49]
    assert headers[0]["__streams.errors.topic"] == b"in"
    assert letters[0].value == b'{"n":-1}'


def test_under_fail_the_rows_before_a_refused_one_are_written(database):
    database.execute(CREATE_EVENTS)
    with TopologyTestDriver(build_topology(database.url)) as driver:
        with pytest.raises(ProcessingError, match=r"(?i)check constraint") as caught:
            pipe_backlog(driver, [1, 2, 3, -4, 5])
        assert caught.value.topic == "app-in-sql-events-repartition"
    assert read_numbers(database) == [1, 2, 3]


@pytest.mark.parametrize("commit_number", range(1, 5))
def test_a_crash_before_any_commit_repeats_and_loses_nothing(sqlite, monkeypatch, commit_number):
    sqlite.execute(CREATE_EVENTS)
    seal, commit_numbers = StreamTask.seal, iter(range(1, 1000))

    def seal_or_crash(task):
        if task.id.sub_topology == 1 and next(commit_numbers) == commit_number:
            raise SystemExit
        return seal(task)

    with TopologyTestDriver(build_topology(sqlite.url), on_error=DeadLetter("bad")) as driver:
        monkeypatch.setattr(StreamTask, "seal", seal_or_crash)
        with pytest.raises(SystemExit):
            pipe_backlog(driver, [1, -2, 3, 4, -5, 6])
        driver.restart()
        assert [each.value for each in driver.output("bad").read()] == [b'{"n":-2}', b'{"n":-5}']
    assert read_numbers(sqlite) == [1, 3, 4, 6]


def test_two_workers_with_the_same_records_write_each_once(database):
    database.execute(CREATE_EVENTS)
    zombie, successor = open_sink(database), open_sink(database)
    successor.write(create_records(range(4)))
    zombie.write(create_records(range(2)))
    assert read_numbers(database) == [0, 1, 2, 3]
    zombie.write(create_records(range(2, 6)))
    successor.write(create_records(range(4, 8)))
    assert read_numbers(database) == list(range(8))


def test_the_lock_of_a_suspended_worker_expires(postgres, monkeypatch):
    postgres.execute(CREATE_EVENTS)
    zombie, successor = open_sink(postgres, timedelta(milliseconds=300)), open_sink(postgres)
    write_rows = zombie._table.write

    def write_after_successor(connection, records):
        successor.write(create_records(range(3)))  # waits for the zombie's lock
        write_rows(connection, records)

    monkeypatch.setattr(zombie._table, "write", write_after_successor)
    with pytest.raises(UnavailableError):
        zombie.write(create_records(range(2)))
    assert read_numbers(postgres) == [0, 1, 2]


@pytest.mark.parametrize("is_purged", [False, True])
def test_rows_that_the_database_lost_are_written_again_or_reported(sqlite, monkeypatch, is_purged):
    sqlite.execute(CREATE_EVENTS)
    monkeypatch.setattr("pystreams.runtime.intervals.Periodic.is_due", lambda *_: False)
    with TopologyTestDriver(build_topology(sqlite.url)) as driver:
        pipe_backlog(driver, range(5))
        if is_purged:
            loop = driver._app._worker.loop
            loop.maintenance.purge_repartition_topics(loop.committer.committed_offsets)
        sqlite.execute(
            "DELETE FROM events WHERE n >= 2", "UPDATE pystreams_offsets SET next_offset = 2"
        )
        if is_purged:
            with pytest.raises(ProcessingError, match="lost the records from offset 2 to 4"):
                pipe_backlog(driver, [5])
        else:
            pipe_backlog(driver, [5])
    assert read_numbers(sqlite) == list(range(2 if is_purged else 6))


def test_an_error_that_no_row_caused_skips_nothing(database):
    database.execute(CREATE_EVENTS)
    with TopologyTestDriver(build_topology(database.url), on_error="skip") as driver:
        database.execute("ALTER TABLE events RENAME TO moved")
        with pytest.raises(ConfigError, match="events"):
            pipe_backlog(driver, [1, 2])
        database.execute("ALTER TABLE moved RENAME TO events")
        driver.restart()
    assert read_numbers(database) == [1, 2]


SECRET = "hunter2"


@pytest.mark.parametrize(
    ("template", "error_type"),
    [
        ("postgresql://tester:{secret}@127.0.0.1:{port}/postgres", AccessError),
        ("postgresql://tester@127.0.0.1:{port}/postgres?password={secret}", AccessError),
        ("postgresql://tester:{secret}@127.0.0.1:{closed_port}/postgres", UnavailableError),
        ("postgresql://tester:{password}@127.0.0.1:{port}/missing", ConfigError),
        ("postgresql://tester:a@{secret}@127.0.0.1:{port}/postgres", ConfigError),
        ("postgresql://tester:{secret}", ConfigError),
        ("postgresql:tester:{secret}@127.0.0.1", ConfigError),
        ("postgresql+missing://tester:{secret}@127.0.0.1:{port}/postgres", ConfigError),
    ],
)
def test_errors_have_no_password(postgres_server, caplog, template, error_type):
    ports = {"port": postgres_server.port, "closed_port": find_free_ports(1)[0]}
    url = template.format(secret=SECRET, password=PASSWORD, **ports)
    with caplog.at_level("DEBUG"), pytest.raises(error_type) as caught:
        TopologyTestDriver(build_topology(url), on_error="skip")
    text = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert SECRET not in text
    assert PASSWORD not in text


def test_descriptions_have_no_password():
    topology = build_topology(f"postgresql://tester:{SECRET}@127.0.0.1/shop")
    assert "(to: postgresql table events)" in topology.describe()
    assert SECRET not in topology.describe() + repr(topology.graph)


def test_a_run_on_files_writes_rows_and_quotes_no_password(sqlite, tmp_path):
    def run_on_file(url, table):
        (tmp_path / "app.py").write_text(
            "from pystreams import StreamsBuilder\nbuilder = StreamsBuilder()\n"
            f"builder.stream('in').to_sql({url!r}, {table!r})\n"
        )
        command = [sys.executable, "-m", "pystreams", "run", "app.py", "--input", "in.csv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    sqlite.execute(CREATE_EVENTS)
    (tmp_path / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(4500)))
    assert run_on_file(sqlite.url, "events").returncode == 0
    assert read_numbers(sqlite) == list(range(4500))
    stderr = run_on_file(f"postgresql://tester:{SECRET}@127.0.0.1/shop", "").stderr
    assert "tester:***@127.0.0.1" in stderr
    assert SECRET not in stderr


def test_the_error_of_a_refused_row_quotes_no_frame_of_the_runtime(sqlite, make_driver):
    sqlite.execute(CREATE_EVENTS)
    with pytest.raises(ProcessingError, match="CHECK constraint") as caught:
        pipe_backlog(make_driver(build_topology(sqlite.url)), [-1])
    assert 'File "' not in str(caught.value)

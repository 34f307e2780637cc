import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.examples.test_examples import command, run
from tests.helpers import wait_until
from tests.sinks.helpers import contents

COUNTS = ["basic: 1", "gold: 1", "basic: 2", "gold: 2"]
FILES = [
    [{"name": "Ada", "country": "GB"}],
    [
        {"name": "Bob", "country": "US", "tier": "gold", "email": "bob@example.com"},
        {"name": "Eve", "country": "FR", "tier": "basic", "email": None},
        {"name": "Kim", "country": "KR", "tier": "gold", "email": None},
    ],
]


@pytest.fixture(autouse=True)
def defaults(monkeypatch):
    for name in ("SCHEMA_REGISTRY_URL", "ARCHIVE_URL"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def on_kafka(name, kafka, directory):
    arguments = command(name, "--bootstrap-servers", kafka, "--state-dir", "state")
    with subprocess.Popen(arguments, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_customers_with_no_broker():
    assert run("customers_avro").stdout.splitlines() == COUNTS


def test_archive_with_no_broker():
    lines = run("archive_parquet").stdout.splitlines()
    assert lines == [
        line
        for offset, rows in enumerate(FILES)
        for line in (
            f"topics/customers/partition=0/customers+0+{offset:010d}.snappy.parquet",
            *(f"  {row}" for row in rows),
        )
    ]


def test_both_on_kafka(kafka, tmp_path):
    with on_kafka("archive_parquet", kafka, tmp_path):
        wait_until(lambda: len(list(tmp_path.glob("archive/**/*.parquet"))) == 2, "both files")
    assert contents(tmp_path / "archive") == FILES
    with on_kafka("customers_avro", kafka, tmp_path) as process:
        assert [process.stdout.readline().strip() for _ in COUNTS] == COUNTS

from contextlib import ExitStack

from tests.cluster.fixture import ClusterFixture
from tests.sql import application
from tests.sql.faults import FaultRun


def test_rows_are_written_once_through_a_kill_and_a_database_restart(
    kafka, unique, tmp_path, monkeypatch, postgres_server, postgres
):
    monkeypatch.setenv(application.URL_VARIABLE, postgres.url)
    with ExitStack() as stack:
        fixture = ClusterFixture(kafka, unique, tmp_path, stack)
        run = FaultRun(fixture, postgres_server, postgres, events_per_fault=1500, seed=0)
        run.run(kill_count=1, has_zombie=False)

"""Rows a second from a backlog in Kafka to PostgreSQL, beside plain bulk loads of the same rows."""

import json
import time

from tests.helpers import wait_until
from tests.sql import application

_BATCH_SIZE = 10_000
_TIMEOUT_SECONDS = 1800
_STORED_OFFSETS = "SELECT coalesce(sum(next_offset), 0) FROM pystreams_offsets WHERE topic LIKE %s"


def create_records(row_count):
    return ((f"k{number}", application.create_event(number)) for number in range(row_count))


def measure_sink(fixture, server, topology, table, row_count):
    """Timed from the app's first `running` state until the table has every row."""
    fixture.create(partitions=4)
    fixture.send(create_records(row_count))
    app = fixture.spawn(topology)
    app.await_running()
    started_at = time.monotonic()
    with server.connect() as connection:

        def query(statement, *parameters):
            return connection.execute(statement, parameters).fetchone()[0]

        def is_complete():  # counting is costly, and the offsets include the markers
            return (
                query("SELECT to_regclass('pystreams_offsets')")
                and query(_STORED_OFFSETS, f"{fixture.name}-%") >= row_count
                and query(f"SELECT count(*) FROM {table}") == row_count
            )

        wait_until(is_complete, f"all rows of {table}", app, timeout=_TIMEOUT_SECONDS)
    rate = row_count / (time.monotonic() - started_at)
    app.stop()
    return rate


def measure_bulk_load(server, table, row_count, *, uses_copy):
    """One connection parses the same JSON and loads it, in transactions of 10,000 rows."""
    lines = [(key, json.dumps(event)) for key, event in create_records(row_count)]
    has_key = table == "latest"
    placeholders = ", ".join(["%s"] * (4 + has_key))
    with server.connect() as connection, connection.cursor() as cursor:
        started_at = time.monotonic()
        for start in range(0, row_count, _BATCH_SIZE):
            rows = [
                (*[key] * has_key, *json.loads(line).values())
                for key, line in lines[start : start + _BATCH_SIZE]
            ]
            with connection.transaction():
                if uses_copy:
                    with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                        for row in rows:
                            copy.write_row(row)
                else:
                    cursor.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
        return row_count / (time.monotonic() - started_at)

"""The apps of `python -m tests.sql`, and the rows that they must produce."""

import os
from collections import Counter

from pystreams import DeadLetter

URL_VARIABLE = "PYSTREAMS_TEST_DATABASE_URL"
KEY_COUNT = 5000
_COLUMNS = "id bigint, customer text, amount integer CHECK (amount >= 0), note text"
CREATE_TABLES = [
    "DROP TABLE IF EXISTS events, latest, counts",
    f"CREATE TABLE events ({_COLUMNS})",  # no unique key, so that a repeated row would show
    f"CREATE TABLE latest (key text PRIMARY KEY, {_COLUMNS})",
    "CREATE TABLE counts (key text PRIMARY KEY, value bigint)",
]


def create_event(number):
    customer = f"c{number * 7919 % KEY_COUNT}"
    return {"id": number, "customer": customer, "amount": number % 1000, "note": f"note {number}"}


def is_refused(number):
    return number % 997 == 0


def is_deletion(number):
    return number % 7 == 0


def append_events(builder, name):
    builder.stream(f"{name}.in").to_sql(os.environ[URL_VARIABLE], "events")


def mirror_events(builder, name):
    builder.table(f"{name}.in").to_sql(os.environ[URL_VARIABLE], "latest", key_columns=["key"])


def write_all_tables(builder, name):
    url, events = os.environ[URL_VARIABLE], builder.stream(f"{name}.in")
    events.map_values(lambda e: e | {"amount": -1} if is_refused(e["id"]) else e).to_sql(
        url, "events"
    )
    latest = events.map_values(lambda event: None if is_deletion(event["id"]) else event)
    latest.to_table(store="latest").to_sql(url, "latest", key_columns=["key"])
    counts = events.group_by(lambda _, event: f"a{event['amount']}").count(store="counts")
    counts.to_sql(url, "counts", key_columns=["key"])


def use_dead_letters(app):
    app.configure(on_error=DeadLetter(f"{app.config.application_id}.out"))


def compute_tables(event_count):
    """Return the sorted rows of each table of `write_all_tables`."""
    rows = [tuple(create_event(number).values()) for number in range(event_count)]
    latest = {row[1]: row for row in rows}
    return {
        "events": [row for row in rows if not is_refused(row[0])],
        "latest": sorted((key, *row) for key, row in latest.items() if not is_deletion(row[0])),
        "counts": sorted(Counter(f"a{row[2]}" for row in rows).items()),
    }

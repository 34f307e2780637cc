"""Calendar windows and offsets, with every kind of aggregate."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import duckdb
import pytest

from pystreams import (
    CalendarWindows,
    HoppingWindows,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    serdes,
    stores,
)
from pystreams import aggregations as ag
from pystreams.errors import TopologyError
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms, pairs

HOUR, DAY = 3_600_000, 86_400_000
NO_GRACE = timedelta(0)


def to_millis(text, zone="UTC"):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000)


def build_counts(windows, emit="update", **options):
    builder = StreamsBuilder()
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit=emit)
    windowed.count(**options).to_stream().to("out")
    windowed.late_records().to("late")
    return builder.build()


@pytest.mark.parametrize("unit", ["day", "week", "month", "year"])
@pytest.mark.parametrize("mode", ["update", "final", "suppress", "agg"])
def test_counts_equal_those_of_duckdb(unit, mode):
    rng, builder = random.Random(unit + mode), StreamsBuilder()
    zone = rng.choice(
        ["America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu", "Europe/London"]
    )
    span = {"day": 40, "week": 300, "month": 700, "year": 2000}[unit] * DAY
    first = to_millis("2020-03-01")
    rows = [(rng.choice("ab"), first + time) for time in sorted(rng.sample(range(span), 150))]
    windowed = (
        builder.stream("in")
        .group_by(lambda key, value: value)
        .windowed_by(
            CalendarWindows(unit, time_zone=zone, grace=NO_GRACE),
            emit="update" if mode in ("update", "suppress") else "final",
        )
    )
    if mode == "agg":
        counts = windowed.agg(n=ag.count()).map_values(lambda row: row["n"])
    else:
        counts = windowed.count()
    (counts.suppress("window_closes") if mode == "suppress" else counts).to_stream().to("out")

    with TopologyTestDriver(builder.build(), partitions=2, cache_bytes=0) as driver:
        for part in (rows[:70], [*rows[70:], ("end", first + span + 400 * DAY)]):
            driver.restart()
            with driver.backlog():
                for key, time in part:
                    driver.input("in").pipe("source", key, timestamp=time)
        updates = [update for update in pairs(driver) if update[0].key != "end"]

    query = f"""
        SELECT key, epoch_ms(timezone($zone, start)),
            epoch_ms(timezone($zone, start + INTERVAL 1 {unit})), count(*)
        FROM (
            SELECT unnest($keys) AS key,
                date_trunc('{unit}', timezone($zone, to_timestamp(unnest($seconds)))) AS start
        ) GROUP BY key, start"""
    columns = {"keys": [key for key, _ in rows], "seconds": [time // 1000 for _, time in rows]}
    expected = duckdb.connect().execute(query, {"zone": zone, **columns}).fetchall()
    assert dict(updates) == {Windowed(*row[:3]): row[3] for row in expected}
    assert mode == "update" or len(updates) == len(expected)


@pytest.mark.parametrize(
    ("zone", "instant", "start", "hours"),
    [
        ("Europe/Berlin", "2026-03-29 12:00", "2026-03-28 23:00", 23),
        ("Europe/Berlin", "2026-10-25 22:59", "2026-10-24 22:00", 25),
        ("America/Sao_Paulo", "2018-11-04 03:00", "2018-11-04 03:00", 23),  # has no 00:00
        ("America/Havana", "2025-11-02 05:30", "2025-11-02 04:00", 25),  # has two
        ("America/St_Johns", "2006-10-29 03:00", "2006-10-29 02:30", 25),  # 00:01 became 23:01
        ("Pacific/Apia", "2011-12-30 09:59", "2011-12-29 10:00", 24),  # the 30th was skipped
        ("Pacific/Apia", "2011-12-30 10:00", "2011-12-30 10:00", 24),
        ("America/New_York", "1970-01-01 00:00", "1969-12-31 05:00", 24),
    ],
)
def test_a_day_closes_at_its_own_end(zone, instant, start, hours):
    days = CalendarWindows("day", time_zone=zone, grace=ms(5))
    window = Windowed("a", to_millis(start), to_millis(start) + hours * HOUR)
    with TopologyTestDriver(build_counts(days, "final", store="days")) as driver:
        pipe = driver.input("in").pipe
        pipe("a", 1, timestamp=to_millis(instant))
        pipe("b", 1, timestamp=window.end + 4)
        pipe("a", 1, timestamp=window.end - 1)
        assert pairs(driver) == []
        assert list(driver.store("days").fetch("a")) == [(window, 2)]
        pipe("b", 1, timestamp=window.end + 5)
        assert pairs(driver) == [(window, 2)]
        driver.restart()
        pipe("a", 1, timestamp=window.end - 1)
        assert (pairs(driver), pairs(driver, "late")) == ([], [("a", 1)])


def test_queries_select_by_start_and_retention_counts_from_it():
    months = CalendarWindows("month", time_zone=UTC, grace=NO_GRACE)
    spec = stores.window("months", retention=timedelta(days=100))
    starts = [to_millis(f"2026-{month:02}-01") for month in range(1, 8)]
    with TopologyTestDriver(build_counts(months, store=spec)) as driver:
        for start in starts[:-1]:
            driver.input("in").pipe("a", 1, timestamp=start)
        store = driver.store("months")
        assert [window.start for window, _ in store.all()] == starts[2:-1]
        assert [w.start for w, _ in store.fetch("a", starts[3], starts[4])] == starts[3:5]
        assert list(store.fetch("a", starts[3] + 1, starts[4] - 1)) == []
        assert store.get(Windowed("a", starts[3], starts[4])) == 1
        assert store.get(Windowed("a", starts[3] + 1, starts[4])) is None


def test_calendar_tables_join_and_their_keys_cross_a_topic():
    builder, days = StreamsBuilder(), CalendarWindows("day", time_zone="Europe/Berlin", grace=ms(0))
    windowed = builder.stream("in").group_by_key().windowed_by(days, emit="final")
    joined = windowed.count().join(windowed.agg(total=ag.sum(int)), lambda n, row: row["total"] / n)
    joined.to_stream().to("days")
    builder.stream("days", key_serde=serdes.TimeWindowed(serdes.String(), days)).map(
        lambda day, mean: (day.key, [(day.end - day.start) // HOUR, mean])
    ).to("out")
    with TopologyTestDriver(builder.build()) as driver:
        for value, instant in [(1, "2025-10-26 00:00"), (2, "2025-10-26 23:59"), (0, "2025-10-27")]:
            driver.input("in").pipe("a", value, timestamp=to_millis(instant, "Europe/Berlin"))
        assert pairs(driver) == [("a", [25, 1.5])]


@pytest.mark.parametrize("emit", ["update", "final"])
@pytest.mark.parametrize(("advance", "offset"), [(30, 7), (30, -7), (10, 33), (12, 5)])
def test_offsets_shift_fixed_windows(advance, offset, emit):
    windows = HoppingWindows(ms(30), ms(advance), grace=NO_GRACE, offset=ms(offset))
    if advance == 30:
        windows = TumblingWindows(ms(30), grace=NO_GRACE, offset=ms(offset))
    times = range(0, 200, 3)
    with TopologyTestDriver(build_counts(windows, emit)) as driver, driver.backlog():
        for time in [*times, 10_000]:
            driver.input("in").pipe("a", 1, timestamp=time)
    assert {window: count for window, count in pairs(driver) if window.end < 1000} == Counter(
        Windowed("a", start, start + 30)
        for time in times
        for start in range(max(time - 29, 1 - advance), time + 1)
        if (start - offset) % advance == 0
    )


def test_arguments_are_validated():
    fixed = CalendarWindows("week", time_zone=timezone(timedelta(hours=2), "any"), grace=NO_GRACE)
    assert str(fixed) == "calendar weeks in UTC+02:00"
    for unit, zone, message in [
        ("hour", "UTC", "unit must be"),
        ("day", "Europe/Atlantis", "unknown time_zone"),
        ("day", "../etc", "unknown time_zone"),
        ("day", None, "IANA name"),
    ]:
        with pytest.raises(TopologyError, match=message):
            CalendarWindows(unit, time_zone=zone, grace=NO_GRACE)
    with pytest.raises(TopologyError, match="offset must be"):
        TumblingWindows(ms(10), grace=NO_GRACE, offset=5)

"""Days, weeks, months and years in a time zone."""

from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pystreams.durations import END_OF_TIME, EPOCH, MILLISECOND, to_millis
from pystreams.errors import TopologyError
from pystreams.windows import AlignedWindows, PaneBounds

type Unit = Literal["day", "week", "month", "year"]

_DAY = 86_400_000
_DAY_COUNTS = {"day": (1, 1), "week": (7, 7), "month": (28, 31), "year": (365, 366)}
_MAX_CLOCK_SETBACK = 3 * 3_600_000
_LAST_TIME = (datetime(9997, 1, 1, tzinfo=UTC) - EPOCH) // MILLISECOND


class CalendarWindows(AlignedWindows):
    """Consecutive windows from one local midnight to another, so a day may have 23 or 25 hours.

    Args:
        unit: `"day"`, `"week"` (from Monday), `"month"` or `"year"`.
        time_zone: An IANA name, a `ZoneInfo` or a `datetime.timezone`.
        grace: How long after its end, in event time, a window still accepts records.

    Raises:
        TopologyError: If `unit` or `time_zone` is unknown.

    Examples:
        >>> days = CalendarWindows("day", time_zone="Europe/Berlin", grace=timedelta(0))
        >>> builder.stream("in").group_by_key().windowed_by(days).count().to_stream().foreach(
        ...     lambda day, count: print(timedelta(milliseconds=day.end - day.start))
        ... )
        >>> with TopologyTestDriver(builder.build()) as driver:
        ...     driver.input("in").pipe("a", 5, timestamp=1743336000000)
        23:00:00
    """

    kind = "calendar"
    is_shifted = True

    def __init__(
        self, unit: Unit, *, time_zone: str | ZoneInfo | timezone, grace: timedelta
    ) -> None:
        if not isinstance(unit, str) or unit not in _DAY_COUNTS:
            raise TopologyError(f"unit must be 'day', 'week', 'month' or 'year', not {unit!r}")
        self.unit, self.time_zone = unit, _resolve_time_zone(time_zone)
        self.grace = self.closes_after = to_millis(grace, "grace")
        min_days, max_days = _DAY_COUNTS[unit]
        self.min_size = (min_days - 1) * _DAY + 1  # some zones have skipped a whole day
        self.size = self.advance = max_days * _DAY + _MAX_CLOCK_SETBACK
        self.retention = self.size + self.grace

    def find_pane(self, timestamp: int, closed_until: int) -> PaneBounds:
        start, end = _find_window(self.unit, self.time_zone, timestamp)
        return PaneBounds(start, end, [start] if end > closed_until else [])

    def get_end(self, start: int) -> int:
        return _find_window(self.unit, self.time_zone, start)[1]

    def get_start(self, end: int) -> int:
        return _find_window(self.unit, self.time_zone, end - 1)[0]

    def get_first_end(self, low: int) -> int:
        if low > _LAST_TIME:
            return END_OF_TIME
        return self.get_end(self.get_end(max(low, -self.size) - 1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CalendarWindows) and (str(self), self.grace) == (
            str(other),
            other.grace,
        )

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        zone = self.time_zone
        name = zone.key if isinstance(zone, ZoneInfo) else timezone(zone.utcoffset(None))
        return f"calendar {self.unit}s in {name}"


def _resolve_time_zone(time_zone: object) -> ZoneInfo | timezone:
    if isinstance(time_zone, timezone) or (isinstance(time_zone, ZoneInfo) and time_zone.key):
        return time_zone
    if not isinstance(time_zone, str):
        raise TopologyError(
            "time_zone must be an IANA name such as 'Europe/Berlin', a ZoneInfo of one, or a "
            f"datetime.timezone, not {time_zone!r}"
        )
    try:
        return ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise TopologyError(
            f"unknown time_zone {time_zone!r}: use an IANA name such as 'Europe/Berlin'. If the "
            "system has no time zone database, pip install tzdata"
        ) from error


@lru_cache(maxsize=1024)  # decoding a key asks for its window's end
def _find_window(unit: Unit, zone: ZoneInfo | timezone, timestamp: int) -> tuple[int, int]:
    day = (EPOCH + timestamp * MILLISECOND).astimezone(zone).date()
    while True:
        first_day, day = _get_period(unit, day)
        # A clock that is set back across midnight shows the previous date again.
        if timestamp < (end := _get_midnight(day, zone)):
            return _get_midnight(first_day, zone), end


def _get_period(unit: Unit, day: date) -> tuple[date, date]:
    """Return the first day of the period that contains `day`, and that of the next period."""
    match unit:
        case "day":
            return day, day + timedelta(days=1)
        case "week":
            monday = day - timedelta(days=day.weekday())
            return monday, monday + timedelta(days=7)
        case "month":
            return day.replace(day=1), date(day.year + day.month // 12, day.month % 12 + 1, 1)
        case "year":
            return date(day.year, 1, 1), date(day.year + 1, 1, 1)


def _get_midnight(day: date, zone: ZoneInfo | timezone) -> int:
    """A repeated midnight gives its first occurrence, and a skipped one the time of the change."""
    return (datetime(day.year, day.month, day.day, tzinfo=zone) - EPOCH) // MILLISECOND

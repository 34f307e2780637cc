"""Parses the value of a timestamp field to epoch milliseconds."""

import re
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal

from pystreams.cli.files.input_file import abbreviate
from pystreams.durations import EPOCH, MILLISECOND, looks_like_epoch_seconds

# Milliseconds per unit.
TIME_UNITS: dict[str, int | Decimal] = {
    "seconds": 1000,
    "millis": 1,
    "micros": Decimal("1e-3"),
    "nanos": Decimal("1e-6"),
}

_MAX_MILLIS = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MILLISECOND
_is_number = re.compile(r"\d{1,20}(\.\d{1,20})?", re.ASCII).fullmatch


def parse_timestamp(value: object, time_format: str | None, zone: tzinfo | None) -> int:
    """`time_format` is a unit of TIME_UNITS or a strptime pattern. Raises `ValueError`."""
    if type(value) is int and time_format is None and 10**10 <= value <= _MAX_MILLIS:
        return value
    pattern = None if time_format in TIME_UNITS else time_format
    if pattern is None:
        if isinstance(value, str) and _is_number(value):
            value = int(value) if value.isdigit() else Decimal(value)
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return _convert_epoch(value, time_format)
    millis = (_apply_zone(_parse_datetime(value, pattern), value, zone) - EPOCH) // MILLISECOND
    if millis < 0:
        raise ValueError(f"the time {abbreviate(value)} is before 1970, which Kafka cannot store")
    return millis


def _convert_epoch(number: int | float | Decimal, unit: str | None) -> int:
    if unit is None and looks_like_epoch_seconds(number):
        raise ValueError(
            f"the time {number} looks like seconds: give --time-format seconds (or millis)"
        )
    if not 0 <= number < 10**20:  # also NaN
        raise ValueError(f"the time {abbreviate(number)} is out of range")
    exact = Decimal(repr(number)) if isinstance(number, float) else number
    millis = int(exact * TIME_UNITS[unit or "millis"])
    if millis > _MAX_MILLIS:
        raise ValueError(
            f"the time {number} is after the year 9999 in {unit or 'millis'}: "
            f"give its unit with --time-format {', '.join(TIME_UNITS)}"
        )
    return millis


def _parse_datetime(value: object, pattern: str | None) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if value is None:
        raise ValueError("the time is missing")
    try:
        text = str(value)
        return datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
    except ValueError, re.error:
        expected = f"as {pattern!r}" if pattern else "as ISO 8601 or epoch milliseconds"
        raise ValueError(
            f"cannot read the time {abbreviate(value)} {expected}: describe it, as in "
            "--time-format '%d/%m/%Y %H:%M'"
        ) from None


def _apply_zone(parsed: datetime, value: object, zone: tzinfo | None) -> datetime:
    if parsed.tzinfo is not None:
        return parsed
    if zone is None:
        raise ValueError(
            f"the time {abbreviate(value)} names no zone: give one, as in --time-zone UTC"
        )
    if zone.utcoffset(parsed) != zone.utcoffset(parsed.replace(fold=1)):
        raise ValueError(
            f"clocks in {zone} skip or repeat the time {abbreviate(value)}: add its UTC offset"
        )
    return parsed.replace(tzinfo=zone)

"""One representative for each class of equal scalars, shared by the canonical key encodings."""

import math
from datetime import UTC, date, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
# Longer integers keep their exponent, so that 1E+999999 is not expanded.
_MAX_EXPANDED_DIGITS = 100
_ANY_DAY = date(2000, 1, 2)


def normalize_float(number: float) -> float:
    """Return 0.0 for -0.0, and the same NaN for every NaN."""
    return number + 0.0 if number == number else math.nan


def normalize_number(number: float) -> int | float:
    """Return the equal int if there is one."""
    return int(number) if number.is_integer() else normalize_float(number)


def normalize_decimal(number: Decimal) -> Decimal:
    """Remove trailing zeros after the decimal point, and the sign of zero."""
    if not number.is_finite():
        return number
    if not number:
        return Decimal(0)
    if number.adjusted() < _MAX_EXPANDED_DIGITS and number == (integer := int(number)):
        return Decimal(integer)
    return number.normalize(UNROUNDED)


def normalize_datetime(instant: datetime) -> datetime:
    """Convert an aware datetime to UTC, unless that is outside the years 1 to 9999."""
    try:
        return instant if instant.utcoffset() is None else instant.astimezone(UTC)
    except OverflowError:
        return instant


def normalize_time(time_of_day: time) -> time:
    """Convert an aware time to UTC, unless that crosses midnight and so changes its value."""
    in_utc = normalize_datetime(datetime.combine(_ANY_DAY, time_of_day)).timetz()
    return in_utc if in_utc == time_of_day else time_of_day

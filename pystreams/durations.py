"""Durations are `timedelta` in the API and milliseconds inside."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pystreams.errors import TopologyError

MILLISECOND = timedelta(milliseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST = timedelta(days=365 * 1000)

# Past every timestamp, and still safe to add a duration to within 64 bits.
END_OF_TIME = 2**62
NO_TIME = -1


def to_millis(duration: timedelta, label: str, *, at_least: int = 0) -> int:
    if not isinstance(duration, timedelta):
        raise TopologyError(f"{label} must be a datetime.timedelta, not {duration!r}")
    if duration % MILLISECOND:
        raise TopologyError(f"{label} must be a whole number of milliseconds, not {duration}")
    if not at_least * MILLISECOND <= duration <= _LONGEST:
        raise TopologyError(f"{label} must be between {at_least} ms and 1000 years, not {duration}")
    return duration // MILLISECOND


def is_instant(value: object) -> bool:
    """Return True for a datetime that has a time zone, and that Kafka's timestamps can hold."""
    return isinstance(value, datetime) and value.utcoffset() is not None and value >= EPOCH


def to_epoch_millis(instant: datetime) -> int:
    """Round up, so that the same timestamps are below the result as below `instant`."""
    return -((EPOCH - instant) // MILLISECOND)


def looks_like_epoch_seconds(timestamp: float | Decimal) -> bool:
    """Ten digits are the years 2001 to 2286 in seconds, and early 1970 in milliseconds."""
    return 10**9 <= timestamp < 10**10

"""Logical types: the Python values that stand for some ints, strings and bytes."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import total_ordering
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from pystreams.serdes.avro.errors import SchemaMismatchError
from pystreams.serdes.canonical import UNROUNDED

_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_UNIT = {"millis": 1000, "micros": 1}
_MICROSECONDS_PER_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1)
_EPOCH_DAY = _EPOCH.toordinal()
MAX_DECIMAL_DIGITS = 1000


@total_ordering
class OutOfRangeTime:
    """A valid Avro timestamp, date or time that `datetime` cannot represent.

    Databases use such values for infinity, and 24:00:00 for the end of a day. It is written back
    unchanged, and is ordered before or after every value of the corresponding `datetime` class.

    Args:
        logical_type: `"timestamp"`, `"local-timestamp"`, `"date"` or `"time"`.
        microseconds: The time since the epoch, or for a time since midnight.
    """

    __slots__ = ("logical_type", "microseconds")

    def __init__(self, logical_type: str, microseconds: int) -> None:
        self.logical_type = logical_type
        self.microseconds = microseconds

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OutOfRangeTime):
            return NotImplemented
        return (self.logical_type, self.microseconds) == (other.logical_type, other.microseconds)

    def __hash__(self) -> int:
        return hash(self.microseconds)

    def __lt__(self, other: object) -> bool:
        if isinstance(other, OutOfRangeTime):
            return self.microseconds < other.microseconds
        if isinstance(other, time if self.logical_type == "time" else date):
            return self.microseconds < 0
        return NotImplemented

    def __repr__(self) -> str:
        return f"OutOfRangeTime({self.logical_type!r}, {self.microseconds})"


class LogicalType(NamedTuple):
    meaning: str  # types of one meaning can read each other, whatever their unit
    python: type
    load: Callable[[Any], Any]
    dump: Callable[[Any], Any]


def parse_logical_type(source: dict[str, Any]) -> LogicalType | None:
    """None for an unknown or invalid one, which Avro says to ignore."""
    name = source.get("logicalType")
    match source["type"], name:
        case "int", "date":
            return LogicalType("date", date, _load_date, _dump_date)
        case ("int", "time-millis") | ("long", "time-micros"):
            return _make_time(name)
        case "long", "timestamp-millis" | "timestamp-micros":
            return _make_timestamp(name, _EPOCH.replace(tzinfo=UTC))
        case "long", "local-timestamp-millis" | "local-timestamp-micros":
            return _make_timestamp(name, _EPOCH)
        case "long", "timestamp-nanos" | "local-timestamp-nanos":
            return LogicalType(name, int, int, int)  # a datetime would lose the nanoseconds
        case "string", "uuid":
            return LogicalType("uuid", UUID, _load_uuid, msgspec.to_builtins)
        case "fixed", "uuid" if source.get("size") == 16:
            return LogicalType("uuid", UUID, lambda raw: UUID(bytes=raw), lambda uuid: uuid.bytes)
        case "bytes" | "fixed", "decimal":
            return _make_decimal(
                source.get("precision"), source.get("scale", 0), source.get("size")
            )
    return None


def _load_uuid(text: str) -> UUID:
    try:
        return msgspec.convert(text, UUID)
    except msgspec.ValidationError:
        return UUID(text)  # slower, but it also accepts braces and URNs


def _load_date(days: int) -> date | OutOfRangeTime:
    try:
        return date.fromordinal(days + _EPOCH_DAY)
    except ValueError, OverflowError:
        return OutOfRangeTime("date", days * _MICROSECONDS_PER_DAY)


def _dump_date(value: date | OutOfRangeTime) -> int:
    if isinstance(value, OutOfRangeTime):
        return _count_units(value.microseconds, _MICROSECONDS_PER_DAY)
    return value.toordinal() - _EPOCH_DAY


def _count_units(microseconds: int, unit: int) -> int:
    count, remainder = divmod(microseconds, unit)
    if remainder:
        raise SchemaMismatchError("its microseconds do not fit the field's unit; round them first")
    return count


def _make_time(name: str) -> LogicalType:
    unit = _MICROSECONDS_PER_UNIT[name[-6:]]

    def load(count: int) -> time | OutOfRangeTime:
        if not 0 <= (microseconds := count * unit) < _MICROSECONDS_PER_DAY:
            return OutOfRangeTime("time", microseconds)
        return (_EPOCH + _MICROSECOND * microseconds).time()

    def dump(value: time | OutOfRangeTime) -> int:
        if isinstance(value, OutOfRangeTime):
            return _count_units(value.microseconds, unit)
        if value.tzinfo is not None:
            raise SchemaMismatchError(f"{name} has no time zone")
        return _count_units((datetime.combine(_EPOCH, value) - _EPOCH) // _MICROSECOND, unit)

    return LogicalType("time", time, load, dump)


def _make_timestamp(name: str, epoch: datetime) -> LogicalType:
    meaning, unit = name[:-7], _MICROSECONDS_PER_UNIT[name[-6:]]
    is_local, unit_duration = epoch.tzinfo is None, _MICROSECOND * unit
    units_per_second = 1_000_000 // unit

    def load(count: int) -> datetime | OutOfRangeTime:
        try:
            return epoch + unit_duration * count
        except OverflowError:
            return OutOfRangeTime(meaning, count * unit)

    def dump(value: datetime | OutOfRangeTime) -> int:
        if isinstance(value, OutOfRangeTime):
            return _count_units(value.microseconds, unit)
        try:
            elapsed = value - epoch
        except TypeError:  # one is naive and the other aware
            raise SchemaMismatchError(
                f"{name} needs a datetime {'without' if is_local else 'with'} a time zone"
            ) from None
        whole_seconds = elapsed.days * 86_400 + elapsed.seconds
        return whole_seconds * units_per_second + _count_units(elapsed.microseconds, unit)

    return LogicalType(meaning, datetime, load, dump)


def _make_decimal(precision: object, scale: object, size: int | None) -> LogicalType | None:
    if type(precision) is not int or type(scale) is not int:
        return None
    if not 0 <= scale <= precision <= MAX_DECIMAL_DIGITS or precision == 0:
        return None
    limit = 10**precision
    if size is not None and (limit - 1).bit_length() >= 8 * size:
        return None
    multiply, quantum, factor = UNROUNDED.multiply, Decimal(f"1e-{scale}"), Decimal(f"1e{scale}")
    too_long = f"it has more than {precision} digits, counting {scale} after the point"

    def load(raw: bytes) -> Decimal:
        unscaled = int.from_bytes(raw, signed=True)
        if not -limit < unscaled < limit:
            raise SchemaMismatchError(too_long)
        return multiply(unscaled, quantum)

    def dump(value: Decimal) -> bytes:
        if not value.is_finite():
            raise SchemaMismatchError("a decimal must be finite")
        if value and value.adjusted() >= precision - scale:
            raise SchemaMismatchError(too_long)
        shifted = multiply(value, factor)
        unscaled = int(shifted)
        if unscaled != shifted:
            raise SchemaMismatchError(
                f"it has more than {scale} digits after the point; quantize it first"
            )
        shortest = (~unscaled if unscaled < 0 else unscaled).bit_length() // 8 + 1
        return unscaled.to_bytes(size or shortest, signed=True)

    return LogicalType("decimal", Decimal, load, dump)

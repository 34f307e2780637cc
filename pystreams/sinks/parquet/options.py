"""The options of `KStream.to_parquet`, checked. docs/parquet.md explains each."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, timedelta, tzinfo
from typing import Any, Literal, TypedDict

from pystreams.durations import to_millis
from pystreams.errors import TopologyError

Compatibility = Literal["BACKWARD", "FORWARD", "FULL", "NONE"]
Compression = Literal["snappy", "gzip", "zstd", "lz4", "brotli"]
Url = str | os.PathLike[str]

_MINUTE = timedelta(minutes=1)


class ParquetOptions(TypedDict, total=False):
    """The fields of `Options`, as keyword arguments."""

    schema_compatibility: Compatibility
    tombstones: Literal["fail", "skip"]
    partition_by: str | Sequence[str]
    partition_by_time: str | None
    time_field: str | None
    time_clock: Literal["record", "wall"]
    time_step: timedelta
    time_zone: tzinfo
    max_rows: int | None
    max_bytes: int
    max_age: timedelta
    max_open_files: int
    memory_budget: int
    compression: Compression | None
    s3: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Options:
    schema_compatibility: Compatibility = "BACKWARD"
    tombstones: Literal["fail", "skip"] = "fail"
    partition_by: str | Sequence[str] = ()
    partition_by_time: str | None = None
    time_field: str | None = None
    time_clock: Literal["record", "wall"] = "record"
    time_step: timedelta = _MINUTE
    time_zone: tzinfo = UTC
    max_rows: int | None = None
    max_bytes: int = 128 << 20
    max_age: timedelta = timedelta(minutes=15)
    max_open_files: int = 10_000
    memory_budget: int = 64 << 20
    compression: Compression | None = "snappy"
    s3: Mapping[str, Any] = field(default_factory=dict, repr=False)  # it may hold secrets

    @staticmethod
    def of(given: ParquetOptions) -> Options:
        known = ParquetOptions.__annotations__
        for name in given.keys() - known:
            raise TopologyError(f"to_parquet has no option {name!r}: there are {', '.join(known)}")
        return Options(**given)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {choices}")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            is_valid = low <= value <= high if type(value) is int else (name, value) == _NO_LIMIT
            self._require(name, is_valid, f"from {low:,} to {high:,}")
        to_millis(self.max_age, "max_age", at_least=1)
        step = to_millis(self.time_step, "time_step", at_least=60_000)
        self._require("time_step", step % 60_000 == 0, "a whole number of minutes")
        self._require("time_zone", isinstance(self.time_zone, tzinfo), "a tzinfo, as ZoneInfo is")
        are_names = isinstance(self.partition_by, Sequence) and all(map(_is_name, self.fields))
        self._require("partition_by", are_names, "a field's name, or a list of them")
        self._require("time_field", self.time_field is None or _is_name(self.time_field), "a name")
        if self.partition_by_time is not None:
            is_pattern = isinstance(self.partition_by_time, str) and "%" in self.time_pattern
            self._require("partition_by_time", is_pattern, "'daily', 'hourly' or a strftime format")
            is_relative = all(part.strip(".") for part in self.time_pattern.split("/"))
            self._require("partition_by_time", is_relative, "a relative path without . or ..")
        elif self.time_field or self.time_clock == "wall":
            raise TopologyError("time_field and time_clock go with partition_by_time")
        if self.time_field and self.time_clock == "wall":
            raise TopologyError("give either time_field or time_clock='wall'")
        if not isinstance(self.s3, Mapping):
            raise TopologyError("s3 must be a dict of arguments for boto3's client")

    @property
    def fields(self) -> Sequence[str]:
        return [self.partition_by] if isinstance(self.partition_by, str) else self.partition_by

    @property
    def time_pattern(self) -> str:
        given = self.partition_by_time or ""
        return _TIME_PATTERNS.get(given, given)

    def _require(self, name: str, is_valid: object, expected: str) -> None:
        if not is_valid:
            raise TopologyError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def _is_name(name: object) -> bool:
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))


_TIME_PATTERNS = {
    "daily": "year=%Y/month=%m/day=%d",
    "hourly": "year=%Y/month=%m/day=%d/hour=%H",
}
_CHOICES = {
    "schema_compatibility": ("BACKWARD", "FORWARD", "FULL", "NONE"),
    "tombstones": ("fail", "skip"),
    "time_clock": ("record", "wall"),
    "compression": ("snappy", "gzip", "zstd", "lz4", "brotli", None),
}
_RANGES = {
    "max_rows": (1, 1 << 62),
    "max_bytes": (1, 2 << 30),  # a file goes to S3 in one request, which takes 5 GB
    "max_open_files": (1, 1_000_000),
    "memory_budget": (1 << 20, 2 << 30),
}
_NO_LIMIT = ("max_rows", None)

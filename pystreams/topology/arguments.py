"""Checks on what users pass while they build a topology."""

import re
from collections.abc import Iterable

from pystreams.config import START_FROM_RULE, StartFrom, is_valid_start
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.names import NAME_RULE, is_legal
from pystreams.operators.source_sink import Source, TimestampExtractor
from pystreams.partitioning import Partitioner, resolve_partitioner
from pystreams.serdes import Serde
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE

Topics = str | Iterable[str] | re.Pattern[str]

MAX_PARTITIONS = 100_000


def validate_name(name: str, what: str) -> str:
    if not is_legal(name):
        raise TopologyError(f"{name!r} cannot name {what}: {NAME_RULE}")
    return name


def validate_serde(serde: Serde | None) -> Serde | None:
    if isinstance(serde, type):
        raise TopologyError(f"pass a serde instance, such as {serde.__name__}(), not its class")
    if serde is not None and not (hasattr(serde, "serialize") and hasattr(serde, "deserialize")):
        raise TopologyError(f"{serde!r} is no serde: it needs serialize and deserialize methods")
    return serde


def validate_partitioner(partitioner: Partitioner | None) -> Partitioner | None:
    if callable(partitioner):
        validate_callable(partitioner, "a partitioner", "key_bytes", "partition_count")
    resolve_partitioner(partitioner)
    return partitioner


def validate_partition_count(count: int | None) -> int | None:
    if count is not None and not (type(count) is int and 1 <= count <= MAX_PARTITIONS):
        raise TopologyError(f"partitions must be from 1 to {MAX_PARTITIONS:,}, not {count!r}")
    return count


def create_source(
    topics: Topics,
    key_serde: Serde | None,
    value_serde: Serde | None,
    timestamp_extractor: TimestampExtractor | None,
    partitions: int | None = None,
    partitioner: Partitioner | None = None,
    *,
    is_global: bool = False,
    start_from: StartFrom | None = None,
) -> Source:
    if start_from is not None and not is_valid_start(start_from):
        raise TopologyError(f"start_from must be {START_FROM_RULE}, not {start_from!r}")
    if not isinstance(topics, re.Pattern):
        names = [topics] if isinstance(topics, str) else topics
        topics = tuple(dict.fromkeys(validate_name(name, "a topic") for name in names))
        if not topics:
            raise TopologyError("a source needs at least one topic")
    if timestamp_extractor is not None:
        validate_callable(timestamp_extractor, "a timestamp extractor", "record")
    return Source(
        topics,
        validate_serde(key_serde) or DEFAULT_KEY_SERDE,
        validate_serde(value_serde) or DEFAULT_VALUE_SERDE,
        timestamp_extractor,
        validate_partition_count(partitions),
        validate_partitioner(partitioner),
        is_global=is_global,
        start_from=start_from,
    )

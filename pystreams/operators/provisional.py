"""Repartitioning before the partition of a key can be known.

A repartition topic that is joined to a user's topic must partition as that topic's producers do,
and they hash a schema id with each key. Until they register a schema there is no id, and the
user's topic is empty.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pystreams.errors import ConfigError, SerializationError
from pystreams.operators.base import Forward, TaskContext
from pystreams.record import Headers
from pystreams.serdes.base import UnknownKeySchemaError


def write_provisionally(task: TaskContext, write: Forward, fallback: Forward) -> Forward:
    """Send records to `fallback` while the id is unknown. The registry is asked once per commit."""
    is_unknown = False

    def reset() -> bool:
        nonlocal is_unknown
        is_unknown = False
        return False

    task.before_commit(reset)

    def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        nonlocal is_unknown
        if not is_unknown or key is None:
            try:
                return write(key, value, timestamp, headers)
            except UnknownKeySchemaError:
                is_unknown = True
        fallback(key, value, timestamp, headers)

    return process


def write_or_wait(write: Forward, register_schema: Callable[[Any], object]) -> Forward:
    """For records that become state, which cannot move later.

    A serde that has a schema for the key registers it, so that producers of the same schema get
    its id. Otherwise the error reaches the task, which retries the record.
    """

    def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        try:
            return write(key, value, timestamp, headers)
        except UnknownKeySchemaError:
            with suppress(ConfigError, SerializationError):
                register_schema(key)
        write(key, value, timestamp, headers)

    return process

"""Records, and the places they come from."""

from typing import Any, NamedTuple

import msgspec

Headers = list[tuple[str, bytes | None]]


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"topic {self.topic!r} partition {self.partition}"


class Record[K = Any, V = Any](msgspec.Struct):
    """A decoded record. Inside a topology, the last three fields locate the input that it came
    from.

    Attributes:
        key: The key, or None.
        value: The value, or None.
        timestamp: Epoch milliseconds.
        headers: `(name, bytes or None)` pairs.
        topic: The topic that it was read from.
        partition: Its partition.
        offset: Its offset.
    """

    key: K
    value: V
    timestamp: int
    headers: Headers = []
    topic: str = ""
    partition: int = -1
    offset: int = -1


class Windowed[K = Any](NamedTuple):
    """The key of a windowed result.

    Attributes:
        key: The key that the records were grouped by.
        start: The window's start, in epoch milliseconds.
        end: The window's end. Sliding windows and sessions include it, and other windows exclude
            it.
    """

    key: K
    start: int
    end: int


# A record on its way to a topic: destination, timestamp, key, value, headers.
Outgoing = tuple[TopicPartition, int, bytes | None, bytes | None, Headers]


# The runtime's own headers on repartition records. Operators never see them.
INTERNAL_HEADER_PREFIX = "__pystreams."


def remove_internal_headers(headers: Headers) -> Headers:
    return [header for header in headers if not header[0].startswith(INTERNAL_HEADER_PREFIX)]

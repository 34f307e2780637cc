"""What an `on_error` function is told about a bad record."""

from dataclasses import dataclass

from pystreams.record import Headers


@dataclass(frozen=True, kw_only=True)
class ErrorContext:
    """What an `on_error` function receives: the error, and the record as its dead letter has it.

    Attributes:
        error: The exception.
        operator: The name of the operator that raised it.
        topic: The input record's topic.
        partition: Its partition.
        offset: Its offset, or -1 for a buffered record.
        timestamp: Its timestamp, in epoch milliseconds.
        key: Its undecoded key.
        value: Its undecoded value.
        headers: Its headers.
    """

    error: Exception
    operator: str
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers

"""The interface of a sink that writes to an external system."""

from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pystreams.record import Record


class ForeignKeyError(ValueError):
    """A SQL foreign key refused a row. Another sink's rows may make it valid."""


@dataclass(frozen=True, kw_only=True)
class SinkContext:
    """The partition of the internal topic that a `Sink` reads.

    Attributes:
        application_id: The app's setting.
        topic: The internal topic's name.
        topic_id: Offsets are valid for one id only. It differs on every cluster, in every test
            driver and file run, and after `pystreams reset`.
        partition: The partition's number.
        transaction_timeout: The app's setting.
    """

    application_id: str
    topic: str
    topic_id: str
    partition: int
    transaction_timeout: timedelta


class Sink:
    """Writes one partition's committed records to an external system.

    Each method may be a coroutine. Calls never overlap, and plain methods run on one thread.
    """

    def open(self, context: SinkContext) -> int | Awaitable[int | None] | None:
        """Acquire resources, before the first `write`.

        Args:
            context: The partition that this sink reads.

        Returns:
            The offset to resume at, if the sink stores it (that of the last record written plus
                one, or 0). With None, the sink resumes at the app's committed offset.

        Raises:
            UnavailableError: Raise it to be called again. Any other error stops the app.
        """
        return None

    def write(self, records: list[Record[Any, Any]]) -> Awaitable[None] | None:
        """Write a batch, and return once it is durable.

        After an error that is not an outage, the records are written again in smaller batches, and
        one that fails alone goes to the app's `on_error` policy.

        Args:
            records: The records, in offset order.

        Raises:
            UnavailableError: Raise it for an outage, and the call is retried. `ConnectionError` and
                `TimeoutError` are outages too.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement write(records)")

    def close(self) -> Awaitable[None] | None:
        """Release what `open` acquired. Called when the partition moves or the app stops."""
        return None

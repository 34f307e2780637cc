"""Retry backoff and deadlines."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pystreams.errors import MissingTopicError, UnavailableError
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError
from pystreams.transport.protocol import Outage

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.001, 0.5
TOPIC_PROPAGATION_SECONDS = 2  # for a new topic to reach every broker's metadata
# A healthy broker returns these until a dead producer's transaction times out.
_OPEN_TRANSACTION_CODES = (ErrorCode.UNSTABLE_OFFSET_COMMIT, ErrorCode.CONCURRENT_TRANSACTIONS)


class UnknownPartitionError(RetriableError):
    """The cluster's metadata does not list the partition."""


class RetryBackoff:
    """The backoff and deadline of one series of failures.

    The backoff is proportional to the time since the first failure, starting at a millisecond.
    """

    def __init__(
        self, action: str, timeout: float, outages: dict[RetryBackoff, Outage] | None = None
    ) -> None:
        """`outages` has an entry for this backoff from its first failure until `reset`."""
        self._outages = {} if outages is None else outages
        self._action = action
        self._timeout = timeout
        self.last_failed_at = 0.0
        self._failing_since: float | None = None
        self._unknown_since: float | None = None

    @property
    def elapsed_seconds(self) -> float:
        """The time since the first failure."""
        return 0 if self._failing_since is None else time.monotonic() - self._failing_since

    def reset(self) -> None:
        self._failing_since = self._unknown_since = None
        self._outages.pop(self, None)

    async def sleep(self, error: RetriableError) -> None:
        """Sleep before the next attempt, or raise if the deadline has passed."""
        now = self.last_failed_at = time.monotonic()
        self._failing_since = self._failing_since or now
        waited = now - self._failing_since
        if error.code not in _OPEN_TRANSACTION_CODES:
            self._outages[self] = Outage(self._failing_since, f"cannot {self._action} ({error})")
        if isinstance(error, UnknownPartitionError):
            self._unknown_since = self._unknown_since or now
            if now - self._unknown_since >= min(TOPIC_PROPAGATION_SECONDS, self._timeout):
                raise MissingTopicError(f"Cannot {self._action}: {error}. Create it first.")
        else:
            self._unknown_since = None
            if waited >= self._timeout:
                raise UnavailableError(
                    f"Cannot {self._action}, after trying for {self._timeout:g} s: {error}. "
                    "Check the brokers and the network."
                ) from error
        await asyncio.sleep(min(max(waited / 4, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS))

    async def retry[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            while True:
                try:
                    return await attempt()
                except RetriableError as error:
                    await self.sleep(error)
        finally:
            self.reset()


async def gather_all(*steps: Awaitable[Any]) -> None:
    """Run all steps to completion, then raise an error if any, preferring a non-retriable one."""
    if len(steps) == 1:
        await steps[0]
        return
    outcomes = await asyncio.gather(*steps, return_exceptions=True)
    if errors := [item for item in outcomes if isinstance(item, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, RetriableError))

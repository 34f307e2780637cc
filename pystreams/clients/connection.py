"""Adapts a transport to the user's event loop."""

import asyncio
from collections.abc import Collection, Coroutine
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, cast

from pystreams.config import DEFAULT_MAX_BATCH_BYTES
from pystreams.errors import ConfigError, MissingTopicError, StreamsError
from pystreams.record import TopicPartition
from pystreams.security import Security
from pystreams.transport.kafka import KafkaTransport

DEFAULT_OUTAGE_TIMEOUT = timedelta(minutes=2)


class Connection:
    """Usable between `open` and `close`. It cannot be reopened."""

    def __init__(
        self,
        bootstrap_servers: str,
        security: Security | None,
        outage_timeout: timedelta,
        compression: str | None = None,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
    ) -> None:
        if not isinstance(security, Security | None):  # its value may hold a secret
            raise ConfigError("security must be a pystreams.Security")
        if not isinstance(outage_timeout, timedelta) or outage_timeout <= timedelta(0):
            raise ConfigError(f"outage_timeout must be a positive timedelta: {outage_timeout!r}")
        self._servers, self._security, self._compression = bootstrap_servers, security, compression
        self._outage_timeout = outage_timeout.total_seconds()
        self._max_batch_bytes = max_batch_bytes
        self._transport: KafkaTransport | None = None
        self._was_opened = False

    @property
    def transport(self) -> KafkaTransport:
        if self._transport is None:
            raise StreamsError("a Producer or Consumer works only inside its `async with` block")
        return self._transport

    def open(self) -> None:
        if self._was_opened:
            raise StreamsError("a Producer or Consumer is entered only once: make a new one")
        self._was_opened = True
        self._transport = KafkaTransport(
            self._servers,
            security=self._security,
            compression=self._compression,
            max_batch_bytes=self._max_batch_bytes,
            connect_timeout=min(15, self._outage_timeout),
            outage_timeout=self._outage_timeout,
        )

    def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()

    def start[T](self, job: Coroutine[Any, Any, T]) -> Future[T]:
        return cast(Future[T], self.transport.start(job))

    async def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self.start(job))

    async def wait_for_event(self, seconds: float) -> None:
        transport = self.transport
        try:
            await asyncio.to_thread(transport.wait, seconds)
        except asyncio.CancelledError:
            transport.wake()  # otherwise the abandoned thread consumes the next wakeup
            raise

    async def list_partitions(self, topics: Collection[str]) -> list[TopicPartition]:
        found = await self.run(self.transport.describe_topics(topics))
        for topic in topics:
            if topic not in found:
                raise MissingTopicError(f"topic {topic!r} does not exist: create it")
        return [TopicPartition(t, number) for t in topics for number in range(found[t].partitions)]

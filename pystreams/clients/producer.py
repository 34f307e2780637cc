"""Writing records from async code."""

import asyncio
import itertools
import random
import threading
import time
from concurrent.futures import Future
from datetime import timedelta
from types import TracebackType
from typing import Any, Self

from pystreams.clients.connection import DEFAULT_OUTAGE_TIMEOUT, Connection
from pystreams.config import Compression
from pystreams.durations import END_OF_TIME
from pystreams.errors import StreamsError
from pystreams.operators.base import Destination
from pystreams.operators.source_sink import (
    count_header_bytes,
    create_too_large_error,
    get_max_record_bytes,
)
from pystreams.partitioning import Partitioner, resolve_partitioner
from pystreams.record import Headers, Outgoing
from pystreams.security import Security
from pystreams.serdes import Serde
from pystreams.serdes.binding import bind_codec
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE
from pystreams.topology.arguments import validate_name, validate_partitioner, validate_serde
from pystreams.transport.protocol import TransactionalProducer

# `send` blocks when this much is queued behind the batch in flight.
_BUFFER_BYTES = 4 << 20
_RECORD_OVERHEAD = 200
# Partitions can be added at any time.
_METADATA_REFRESH_SECONDS = 60


class _Route:
    def __init__(self, destination: Destination, key_serde: Serde, value_serde: Serde) -> None:
        topic, partitions = destination[:2]
        self.destination = destination
        self.keys = bind_codec(key_serde, topic, is_key=True)
        self.values = bind_codec(value_serde, topic, is_key=False)
        self.round_robin = itertools.cycle(random.sample(range(len(partitions)), len(partitions)))
        self.expires = time.monotonic() + _METADATA_REFRESH_SECONDS


class Producer[K, V]:
    """Writes to existing topics, in order and without duplicates from its own retries.

    Use it with `async with`; leaving the block flushes. Once a delivery has failed, every later
    call raises that error, and so does leaving the block.

    Args:
        bootstrap_servers: `host:port` pairs, separated by commas.
        key_serde: The keys' serde; `String()` by default.
        value_serde: The values' serde; `Json()` by default.
        partitioner: A `Partitioner`; `"murmur2"` by default.
        compression: The codec for record batches, or None.
        security: TLS and SASL settings.
        outage_timeout: How long an outage is retried before `UnavailableError` is raised.

    Raises:
        TopologyError: If a serde or the partitioner is invalid.
    """

    _producer: TransactionalProducer

    def __init__(
        self,
        bootstrap_servers: str,
        *,
        key_serde: Serde | None = None,
        value_serde: Serde | None = None,
        partitioner: Partitioner | None = None,
        compression: Compression | None = None,
        security: Security | None = None,
        outage_timeout: timedelta = DEFAULT_OUTAGE_TIMEOUT,
    ) -> None:
        self._key_serde = validate_serde(key_serde) or DEFAULT_KEY_SERDE
        self._value_serde = validate_serde(value_serde) or DEFAULT_VALUE_SERDE
        self._compute_partition = resolve_partitioner(validate_partitioner(partitioner))
        self._connection = Connection(bootstrap_servers, security, outage_timeout, compression)
        self._routes: dict[str, _Route] = {}
        self._lookup_lock = asyncio.Lock()
        self._delivery_lock = asyncio.Lock()  # on the I/O thread: keeps deliveries in order
        self._queue_lock = threading.Lock()  # guards `_queue` and `_queued_bytes`
        self._queue: list[Outgoing] = []
        self._queued_bytes = 0
        self._in_flight: Future[None] | None = None
        self._latest_delivery: Future[None] | None = None
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        connection = self._connection
        connection.open()
        try:
            self._producer = await connection.run(connection.transport.create_producer(None))
        except BaseException:
            connection.close()
            raise
        return self

    async def __aexit__(
        self,
        exception_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None or (isinstance(error, Exception) and error is not self._failure):
                await self.flush()
        finally:
            self._failure = self._failure or StreamsError("this Producer has been closed")
            self._connection.close()

    async def send(
        self,
        topic: str,
        key: K | None,
        value: V | None,
        *,
        timestamp: int | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
    ) -> None:
        """Queue a record, waiting only while the queue is full. `flush` confirms delivery.

        Args:
            topic: The topic's name.
            key: The key, or None.
            value: The value, or None.
            timestamp: Epoch milliseconds; by default the current time.
            headers: `(str, bytes or None)` pairs.
            partition: By default the partitioner chooses, and null keys go round-robin.

        Raises:
            MissingTopicError: If the topic does not exist.
            SerializationError: If the key or value does not fit its serde.
            RecordTooLargeError: If the record is larger than the topic accepts.
            ValueError: If `timestamp` or `partition` is invalid.
        """
        route = self._routes.get(topic)
        if route is None or route.expires < time.monotonic():
            route = await self._load_route(topic)
        if timestamp is None:
            timestamp = time.time_ns() // 1_000_000
        elif type(timestamp) is not int or not 0 <= timestamp < END_OF_TIME:
            raise ValueError(f"timestamp must be an int of epoch milliseconds, not {timestamp!r}")
        raw_key = None if key is None else route.keys.encode(key)
        raw_value = None if value is None else route.values.encode(value)
        size = len(raw_key or b"") + len(raw_value or b"")
        headers = [_validate_header(header) for header in headers] if headers else []
        if headers:
            size += count_header_bytes(headers)
        if size > route.destination.max_record_bytes:
            raise create_too_large_error(size, route.destination)
        target = route.destination.partitions[self._choose_partition(route, raw_key, partition)]

        while self._queued_bytes > _BUFFER_BYTES and not self._failure:
            await _wait_for_delivery(self._in_flight)
        if self._failure:
            raise self._failure
        with self._queue_lock:
            if not self._queue:
                self._in_flight = self._latest_delivery
                self._latest_delivery = self._connection.start(self._deliver())
            self._queue.append((target, timestamp, raw_key, raw_value, headers))
            self._queued_bytes += size + _RECORD_OVERHEAD

    async def flush(self) -> None:
        """Wait until Kafka has acknowledged every record sent so far.

        Raises:
            StreamsError: The error of a failed delivery, such as `UnavailableError`.
        """
        await _wait_for_delivery(self._latest_delivery)
        if self._failure:
            raise self._failure

    def _choose_partition(self, route: _Route, key: bytes | None, partition: int | None) -> int:
        topic, count = route.destination.topic, len(route.destination.partitions)
        if partition is not None:
            if type(partition) is not int or not 0 <= partition < count:
                raise ValueError(f"{topic!r} has partitions 0 to {count - 1}, not {partition!r}")
            return partition
        if key is None:
            return next(route.round_robin)
        get_partition_key = route.keys.get_partition_key
        return self._compute_partition(get_partition_key(key) if get_partition_key else key, count)

    async def _load_route(self, topic: str) -> _Route:
        connection = self._connection
        async with self._lookup_lock:
            route = self._routes.get(topic)
            if route is None or route.expires < time.monotonic():
                partitions = await connection.list_partitions([validate_name(topic, "a topic")])
                configs = await connection.run(connection.transport.describe_topic_configs([topic]))
                destination = Destination(
                    topic, partitions, get_max_record_bytes(configs.get(topic, {}))
                )
                route = _Route(destination, self._key_serde, self._value_serde)
                self._routes[topic] = route
            return route

    async def _deliver(self) -> None:
        """Send all records that are queued when the lock is acquired. Runs on the I/O thread."""
        async with self._delivery_lock:
            with self._queue_lock:
                records, self._queue, self._queued_bytes = self._queue, [], 0
            try:
                if not self._failure:
                    accumulator = self._connection.transport.create_accumulator()
                    accumulator.add(records)
                    await self._producer.send(accumulator)
            except Exception as error:
                self._failure = error


async def _wait_for_delivery(delivery: Future[None] | None) -> None:
    """Cancelling this wait does not cancel the delivery."""
    if delivery is None or delivery.done():
        await asyncio.sleep(0)
    else:
        await asyncio.wait([asyncio.wrap_future(delivery)])


def _validate_header(header: Any) -> tuple[str, bytes | None]:
    match header:
        case (str(name), bytes() | None as value):
            return name, value
    raise TypeError("headers must be a list of (str, bytes or None) pairs")

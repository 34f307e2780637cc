"""Reading records from async code."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from types import TracebackType
from typing import Any, Self

from pystreams.clients.connection import DEFAULT_OUTAGE_TIMEOUT, Connection
from pystreams.clients.group import Group
from pystreams.config import DEFAULT_MAX_BATCH_BYTES, End
from pystreams.durations import END_OF_TIME
from pystreams.errors import (
    AccessError,
    ConfigError,
    SerializationError,
    StreamsError,
    UnavailableError,
)
from pystreams.record import Record, TopicPartition
from pystreams.security import Security
from pystreams.serdes import Serde
from pystreams.serdes.base import Codec, get_codec
from pystreams.state.spec import DEFAULT_KEY_SERDE, DEFAULT_VALUE_SERDE
from pystreams.topology.arguments import validate_name, validate_serde
from pystreams.transport.protocol import (
    CommitFailedError,
    OffsetAndMetadata,
    PartitionReader,
    RawRecord,
)

_MAINTENANCE_INTERVAL_SECONDS = 0.5
_METADATA_REFRESH_SECONDS = 30


class _Cursor:
    """The consumer's position in one partition."""

    def __init__(
        self, partition: TopicPartition, reader: PartitionReader, position: int, end: int
    ) -> None:
        self.partition, self.reader, self.position, self.end = partition, reader, position, end
        self.head: RawRecord | None = None
        self._records: Iterator[RawRecord] = iter(())
        self._fetched_end = position
        self._failure: StreamsError | None = None

    def peek(self) -> RawRecord | None:
        """Return the next record of the current fetch, without consuming it."""
        if self._failure:
            raise self._failure
        if self.head is None:
            try:
                self.head = next(self._records, None)
            except StreamsError as error:  # continuing would skip the rest of the fetched records
                self._failure = error
                raise
            self.position = min(self.head.offset if self.head else self._fetched_end, self.end)
        return self.head if self.position < self.end else None

    def poll_reader(self) -> bool:
        fetched = self.reader.poll() if self.position < self.end else None
        if fetched:
            self._records, self._fetched_end = iter(fetched.records), fetched.next_offset
        return fetched is not None


class Consumer[K, V]:
    """Reads committed records, each partition in order. Use it with `async with` and `async for`.

    Waiting for a record is safe to cancel.

    Args:
        bootstrap_servers: `host:port` pairs, separated by commas.
        topics: A name, or several names.
        key_serde: The keys' serde; `String()` by default.
        value_serde: The values' serde; `Json()` by default.
        start: Where to start if the group has no offsets. `"latest"` is the end at the time that
            the block is entered.
        until_end: Stop after the records that existed when the block was entered.
        group: Share the partitions with this group's other consumers, and resume from its offsets.
            A record is done once the next is requested, or the block is left without an exception.
        security: TLS and SASL settings.
        outage_timeout: How long an outage is retried before `UnavailableError` is raised.
        max_batch_bytes: The maximum size to which a record batch may decompress.

    Raises:
        ConfigError: If `topics` is empty, or `start` is invalid.
        MissingTopicError: On entering the block, if a topic does not exist.
        SerializationError: From iteration, if a record does not decode. The next iteration
            continues after that record.
    """

    def __init__(
        self,
        bootstrap_servers: str,
        topics: str | Iterable[str],
        *,
        key_serde: Serde | None = None,
        value_serde: Serde | None = None,
        start: End = "earliest",
        until_end: bool = False,
        group: str | None = None,
        security: Security | None = None,
        outage_timeout: timedelta = DEFAULT_OUTAGE_TIMEOUT,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
    ) -> None:
        names = [topics] if isinstance(topics, str) else topics
        self._topics = list(dict.fromkeys(validate_name(name, "a topic") for name in names))
        if not self._topics:
            raise ConfigError("a Consumer needs at least one topic")
        if start not in ("earliest", "latest"):
            raise ConfigError(f"start must be 'earliest' or 'latest', not {start!r}")
        keys = validate_serde(key_serde) or DEFAULT_KEY_SERDE
        values = validate_serde(value_serde) or DEFAULT_VALUE_SERDE
        self._codecs = {
            topic: (get_codec(keys, topic, is_key=True), get_codec(values, topic, is_key=False))
            for topic in self._topics
        }
        self._start, self._until_end = start, until_end
        self._group_name = None if group is None else validate_name(group, "a group")
        self._connection = Connection(
            bootstrap_servers, security, outage_timeout, max_batch_bytes=max_batch_bytes
        )
        self._group: Group | None = None
        self._partitions: list[TopicPartition] = []
        self._initial_end_offsets: dict[TopicPartition, int] = {}
        self._cursors: deque[_Cursor] = deque()
        self._is_assigned = False
        self._maintenance_due_at = self._refresh_at = 0.0

    async def __aenter__(self) -> Self:
        connection = self._connection
        connection.open()
        try:
            transport = connection.transport
            self._partitions = await connection.list_partitions(self._topics)
            self._refresh_at = monotonic() + _METADATA_REFRESH_SECONDS
            # Readers need cleanup.policy to verify a gap at the end of a log.
            await connection.run(transport.describe_topic_configs(self._topics))
            self._initial_end_offsets = await connection.run(
                transport.list_offsets(self._partitions, "stable")
            )
            if self._group_name:
                self._group = Group(connection, self._group_name)
            await self._assign()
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
            if self._group and error is None:
                await self._commit_if_allowed()
        finally:
            self._cursors.clear()
            self._maintenance_due_at = 0
            try:
                if self._group:
                    await self._group.leave()
            finally:
                self._connection.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record[K, V]:
        """Safe to cancel. A record that does not decode raises `SerializationError`; the next call
        continues after it."""
        while True:
            if monotonic() >= self._maintenance_due_at:
                await self._run_maintenance()
            cursors = self._cursors
            if cursors and (raw := cursors[0].peek()) is not None:
                return self._decode_record(cursors[0], raw)
            for _ in cursors.copy():
                cursors.rotate(-1)
                if cursors[0].peek() is not None or cursors[0].poll_reader():
                    await asyncio.sleep(0)  # a backlog must not starve the caller's other tasks
                    break
            else:
                if self._until_end and all(item.position >= item.end for item in cursors):
                    raise StopAsyncIteration
                await self._connection.wait_for_event(_MAINTENANCE_INTERVAL_SECONDS)

    async def commit(self) -> None:
        """Commit the group's offsets past every record returned so far.

        Raises:
            ConfigError: If the consumer has no `group`.
        """
        if self._group is None:
            raise ConfigError("only a Consumer with a group= has offsets to commit")
        await self._group.commit(self._get_positions())

    def _get_positions(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            cursor.partition: OffsetAndMetadata(
                cursor.position, "", cursor.reader.get_leader_epoch(cursor.position)
            )
            for cursor in self._cursors
        }

    def _decode_record(self, cursor: _Cursor, raw: RawRecord) -> Record[K, V]:
        record = Record[Any, Any](
            raw.key, raw.value, raw.timestamp, list(raw.headers), *cursor.partition, raw.offset
        )
        keys, values = self._codecs[record.topic]
        try:
            record.key = _decode(keys, record.key, record)
            record.value = _decode(values, record.value, record)
        except UnavailableError, AccessError, ConfigError:
            raise  # not caused by the record, so the position does not advance
        except Exception as error:
            cursor.head, cursor.position = None, raw.offset + 1
            raise SerializationError(
                f"cannot decode the record at offset {raw.offset} of {cursor.partition}: {error}"
            ) from error
        cursor.head, cursor.position = None, raw.offset + 1
        return record

    async def _run_maintenance(self) -> None:
        if not self._until_end and monotonic() >= self._refresh_at:
            partitions = await self._connection.list_partitions(self._topics)
            if len(partitions) > len(self._partitions):
                self._partitions, self._is_assigned = partitions, False
            self._refresh_at = monotonic() + _METADATA_REFRESH_SECONDS
        if self._group:
            await self._commit_if_allowed()
            self._is_assigned &= not self._group.membership.must_rejoin
        if not self._is_assigned:
            await self._assign()
        self._maintenance_due_at = monotonic() + _MAINTENANCE_INTERVAL_SECONDS

    async def _commit_if_allowed(self) -> None:
        with suppress(CommitFailedError):  # the partitions' next owner reads those records again
            await self.commit()

    async def _assign(self) -> None:
        connection, transport = self._connection, self._connection.transport
        assignment: Mapping[TopicPartition, OffsetAndMetadata | None]
        if self._group:
            assignment = await self._group.join(self._partitions)
        else:
            positions = self._get_positions()
            assignment = {partition: positions.get(partition) for partition in self._partitions}
        starts = (
            await connection.run(transport.list_offsets(assignment, "start")) if assignment else {}
        )
        if self._start == "latest":  # a partition added since holds only later records
            starts |= self._initial_end_offsets
        while self._cursors:
            self._cursors.pop().reader.close()
        for partition, known in assignment.items():
            position, _, leader_epoch = known or OffsetAndMetadata(starts[partition], "")
            end = self._initial_end_offsets[partition] if self._until_end else END_OF_TIME
            reader = transport.open_reader(partition, position, leader_epoch)
            self._cursors.append(_Cursor(partition, reader, position, max(end, position)))
        self._is_assigned = True


def _decode(codec: Codec, data: bytes | None, record: Record[Any, Any]) -> Any:
    if data is None:
        return None
    if record.headers and codec.merge_headers:
        data, record.headers = codec.merge_headers(data, record.headers)
    return codec.decode(data)

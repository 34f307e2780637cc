"""Fetches for the readers whose partitions one broker serves, with one request in flight."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from pystreams.record import TopicPartition
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.fetch import (
    MAX_PARTITION_FETCH_BYTES,
    FetchPosition,
    FetchResult,
    send_fetch,
)
from pystreams.transport.kafka.partition_reader import KafkaPartitionReader, PrefetchBudget
from pystreams.transport.kafka.retries import RetryBackoff
from pystreams.transport.kafka.settings import Address

# A Fetch request cannot be changed once sent. Polls are therefore short for a period after a reader
# is added or resumed, and such a change cancels a long poll with its connection.
LONG_POLL_SECONDS = 1.0
SHORT_POLL_SECONDS = 0.01
SHORT_POLL_SECONDS_PER_READER = 0.00005  # each reader adds to the cost of a request
SHORT_POLL_PERIOD_SECONDS = 1.0
MAX_BACKLOG_POLL_SECONDS = 0.05  # while another reader is full

MIN_FETCH_BYTES, MAX_FETCH_BYTES = 256 << 10, 8 << 20
OVER_BUDGET_DELAY_SECONDS = 0.1


@dataclass
class PartitionFetchState:
    reader: KafkaPartitionReader
    leader_epoch: int
    backoff: RetryBackoff
    failure: asyncio.Future[None]
    fetch_bytes: int = 0  # grows while the partition's batches exceed the reader's budget


class BrokerFetcher:
    def __init__(
        self,
        cluster: Cluster,
        address: Address,
        budget: PrefetchBudget,
        wake_task_thread: Callable[[], None],
        *,
        is_follower: bool,
    ) -> None:
        self._cluster = cluster
        self._address = address
        self._is_follower = is_follower
        self._budget = budget
        self._wake_task_thread = wake_task_thread
        self._states: dict[TopicPartition, PartitionFetchState] = {}  # least recently served first
        self._task: asyncio.Task[None] | None = None
        self._woken_at = -math.inf
        self._interrupt: asyncio.Timeout | None = None

    def __contains__(self, partition: TopicPartition) -> bool:
        return partition in self._states

    async def fetch_until_error(
        self, reader: KafkaPartitionReader, leader_epoch: int, backoff: RetryBackoff
    ) -> None:
        failure = asyncio.get_running_loop().create_future()
        self._states[reader.partition] = PartitionFetchState(reader, leader_epoch, backoff, failure)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        self.wake()
        try:
            await failure
        finally:
            del self._states[reader.partition]

    def wake(self) -> None:
        """Interrupt a long poll, because the set of fetchable readers has changed."""
        self._woken_at = time.monotonic()
        interrupt, self._interrupt = self._interrupt, None
        if interrupt:
            interrupt.reschedule(0)

    async def _run(self) -> None:
        while states := [state for state in self._states.values() if not state.failure.done()]:
            try:
                await self._run_once(states)
            except Exception as error:
                for state in states:
                    if not state.failure.done():
                        state.failure.set_exception(error)

    async def _run_once(self, states: list[PartitionFetchState]) -> None:
        unused_bytes = self._budget.rebalance()
        fetchable = [state for state in states if not state.reader.pause_if_full()]
        if not fetchable:
            await self._run_until_woken(asyncio.sleep(LONG_POLL_SECONDS))
        elif (elapsed := time.monotonic() - self._woken_at) < SHORT_POLL_PERIOD_SECONDS:
            wait_seconds = SHORT_POLL_SECONDS + len(fetchable) * SHORT_POLL_SECONDS_PER_READER
            if len(fetchable) < len(states):
                # The longer no full reader has resumed, the slower they are being drained.
                wait_seconds = max(wait_seconds, min(elapsed, MAX_BACKLOG_POLL_SECONDS))
            await self._fetch(fetchable, unused_bytes, wait_seconds)
        else:
            await self._run_until_woken(self._fetch(fetchable, unused_bytes, LONG_POLL_SECONDS))
        if unused_bytes <= 0 and [state for state in fetchable if state.reader.pause_if_full()]:
            # Empty readers are fetched even over budget, but no faster than others are drained.
            await self._run_until_woken(asyncio.sleep(OVER_BUDGET_DELAY_SECONDS))

    async def _run_until_woken(self, step: Awaitable[None]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._interrupt:
                try:
                    await step
                finally:
                    self._interrupt = None

    async def _fetch(
        self, states: list[PartitionFetchState], unused_bytes: int, wait_seconds: float
    ) -> None:
        reader_bytes = self._budget.reader_bytes
        positions = {}
        for state in states:
            state.fetch_bytes = min(max(state.fetch_bytes, reader_bytes), MAX_PARTITION_FETCH_BYTES)
            positions[state.reader.partition] = FetchPosition(
                state.leader_epoch, state.reader.position, state.fetch_bytes
            )
        max_bytes = min(max(unused_bytes, MIN_FETCH_BYTES), MAX_FETCH_BYTES)
        results = await send_fetch(
            self._cluster,
            self._address,
            positions,
            wait_seconds,
            max_bytes,
            is_follower=self._is_follower,
        )

        response_bytes = sum(r.size for r in results.values() if isinstance(r, FetchResult))
        has_changed = False
        for state in states:
            partition = state.reader.partition
            result = results.get(partition)
            if state.failure.done():  # the reader was closed during the request
                continue
            if result is None:  # throttled
                state.backoff.reset()
                state.reader.is_at_end = False
                continue
            if isinstance(result, Exception):
                state.failure.set_exception(result)
                continue
            has_changed |= state.reader.receive(result)
            if result.batches or result.is_at_end:
                state.backoff.reset()
            if result.batches:
                self._states[partition] = self._states.pop(partition)
                state.fetch_bytes -= state.fetch_bytes // 8
            elif response_bytes < max_bytes / 2 and not result.is_at_end:
                state.fetch_bytes *= 2
        if has_changed:
            self._wake_task_thread()

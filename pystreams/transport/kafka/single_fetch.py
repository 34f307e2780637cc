"""Fetches of one partition outside a reader, and verification of a gap at the end of its log.

Compaction can remove the last batches of a log, so that no fetch reaches its end. A broker under
memory pressure sends the same empty response for records that exist. An empty response alone
therefore never advances a position.
"""

import asyncio
import time

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.error_codes import RetriableError
from pystreams.transport.kafka.fetch import (
    MAX_PARTITION_FETCH_BYTES,
    EmptyFetchError,
    FetchPosition,
    send_fetch,
)
from pystreams.transport.kafka.offsets import search_by_timestamp
from pystreams.transport.kafka.retries import RetryBackoff
from pystreams.transport.protocol import FetchedRecords

FETCH_WAIT_SECONDS = 0.05
GAP_VERIFICATION_DELAY_SECONDS = 1  # of empty responses, before a gap is verified
GAP_VERIFICATION_SECONDS = 3
_MAX_TIMESTAMP = 2**63 - 1


async def fetch_records(cluster: Cluster, partition: TopicPartition, offset: int) -> FetchedRecords:
    backoff = cluster.create_backoff(f"read {partition}")

    async def attempt() -> FetchedRecords:
        try:
            return await _fetch_once(cluster, partition, offset)
        except RetriableError as error:
            if isinstance(error, EmptyFetchError) and await verify_gap(
                cluster, partition, offset, backoff
            ):
                return FetchedRecords((), error.last_stable_offset)
            cluster.invalidate_leaders([partition])
            raise

    return await backoff.retry(attempt)


async def verify_gap(
    cluster: Cluster, partition: TopicPartition, offset: int, backoff: RetryBackoff
) -> bool:
    """Return True if compaction has removed all stable records from `offset` on.

    The broker's time index must have its newest record below `offset`, and the broker must keep
    serving that record while it serves nothing at `offset`.
    """
    is_compacted = "compact" in cluster.get_cleanup_policy(partition.topic)
    if not is_compacted or backoff.elapsed_seconds < GAP_VERIFICATION_DELAY_SECONDS:
        return False
    newest_offset = await _find_newest_record(cluster, partition)
    if newest_offset is not None and newest_offset >= offset:
        return False
    deadline = time.monotonic() + GAP_VERIFICATION_SECONDS
    while time.monotonic() < deadline:
        try:
            if newest_offset is not None:
                control = await _fetch_once(cluster, partition, newest_offset)
                if not newest_offset < control.next_offset <= offset:
                    return False
        except RetriableError:
            return False
        try:
            await _fetch_once(cluster, partition, offset)
        except EmptyFetchError:
            await asyncio.sleep(FETCH_WAIT_SECONDS)
            continue
        except RetriableError:
            pass
        return False
    return True


async def _find_newest_record(cluster: Cluster, partition: TopicPartition) -> int | None:
    """Return the offset of the first stable record with the highest timestamp, by binary search."""
    low, high, offset = 0, _MAX_TIMESTAMP, None
    while low <= high:
        middle = (low + high) // 2
        rows = await search_by_timestamp(cluster, [partition], middle, apis.READ_COMMITTED)
        row = rows[partition]
        if row.offset < 0:
            high = middle - 1
        else:
            low, offset = max(middle, row.timestamp) + 1, row.offset
    return offset


async def _fetch_once(cluster: Cluster, partition: TopicPartition, offset: int) -> FetchedRecords:
    leader = await cluster.get_leader(partition)
    positions = {partition: FetchPosition(leader.epoch, offset, MAX_PARTITION_FETCH_BYTES)}
    results = await send_fetch(
        cluster, leader.address, positions, FETCH_WAIT_SECONDS, MAX_PARTITION_FETCH_BYTES
    )
    result = results.get(partition)
    if isinstance(result, Exception):
        raise result
    return result.batches.records if result and result.batches else FetchedRecords((), offset)

"""One Fetch request, and its result for each partition."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pystreams.errors import OffsetError, StreamsError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.batch_decoder import DecodedBatches, decode_batches
from pystreams.transport.kafka.cluster import Cluster
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError, check_error_code
from pystreams.transport.kafka.settings import Address, to_milliseconds
from pystreams.transport.kafka.wire import Request, group_by_topic, iter_partitions

MAX_PARTITION_FETCH_BYTES = 1 << 20


class FetchPosition(NamedTuple):
    current_leader_epoch: int
    offset: int
    max_bytes: int  # the first partition with records gets a complete batch of any size


class FetchResult(NamedTuple):
    batches: DecodedBatches | None
    size: int
    is_at_end: bool
    high_watermark: int
    last_stable_offset: int


class EmptyFetchError(RetriableError):
    """No records were returned below the last stable offset, although no size limit applied."""

    def __init__(self, offset: int, last_stable_offset: int) -> None:
        super().__init__(
            f"the broker returns no records at offset {offset}, "
            f"although the last stable offset is {last_stable_offset}"
        )
        self.last_stable_offset = last_stable_offset


def build_fetch_request(
    positions: Mapping[TopicPartition, FetchPosition],
    wait_seconds: float,
    max_bytes: int,
    rack: str | None,
) -> Request:
    """Without a `rack`, only the partitions' leader serves it."""
    return (apis.FETCH if rack is None else apis.REPLICA_FETCH)(
        replica=-1,
        wait_ms=to_milliseconds(wait_seconds),
        min_bytes=1,
        max_bytes=max_bytes,
        isolation=apis.READ_COMMITTED,
        session=0,
        session_epoch=-1,
        topics=group_by_topic(
            (partition, epoch, offset, -1, size)
            for partition, (epoch, offset, size) in positions.items()
        ),
        forgotten=[],
        rack=rack,
    )


async def send_fetch(
    cluster: Cluster,
    address: Address,
    positions: Mapping[TopicPartition, FetchPosition],
    wait_seconds: float,
    max_bytes: int,
    *,
    is_follower: bool = False,
) -> dict[TopicPartition, FetchResult | Exception]:
    """A throttled response omits partitions."""
    rack = cluster.settings.client_rack if is_follower else None
    request = build_fetch_request(positions, wait_seconds, max_bytes, rack)
    timeout = wait_seconds + cluster.settings.request_timeout
    response = await cluster.pool.send_request(address, request, timeout)
    check_error_code(response.error, f"fetch from {address}")
    results: dict[TopicPartition, FetchResult | Exception] = {}
    is_unlimited = not response.throttle_ms
    for partition, row in iter_partitions(response):
        offset = positions[partition].offset
        is_behind = offset < row.last_stable_offset
        if is_unlimited and is_behind and not (row.records or row.error):
            results[partition] = EmptyFetchError(offset, row.last_stable_offset)
        else:
            try:
                results[partition] = _parse_partition(cluster, partition, offset, row)
            except (StreamsError, RetriableError) as error:
                results[partition] = error
        # A read from tiered storage counts against max_bytes even if it returns nothing.
        is_unlimited = is_unlimited and not (row.records or row.error or is_behind)
    return results


def _parse_partition(
    cluster: Cluster, partition: TopicPartition, offset: int, row: Any
) -> FetchResult:
    if row.error == ErrorCode.OFFSET_OUT_OF_RANGE:
        raise OffsetError(
            f"Offset {offset} is not in {partition}: "
            "its records were deleted, or the topic was truncated or created again."
        )
    if row.error:
        check_error_code(row.error, f"read {partition} at offset {offset}")
    high_watermark, stable = row.high_watermark, row.last_stable_offset
    if row.records:
        max_batch_bytes = cluster.settings.max_batch_bytes
        batches = decode_batches(partition, offset, row.records, row.aborted or (), max_batch_bytes)
        if (end := batches.records.next_offset) > offset:
            return FetchResult(batches, len(row.records), end >= stable, high_watermark, stable)
    return FetchResult(None, 0, offset >= stable, high_watermark, stable)

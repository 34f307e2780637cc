"""Offset lookups on partition leaders: log boundaries, timestamps and truncation."""

from collections.abc import Collection, Mapping
from typing import Any

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.cluster import Cluster, Leader
from pystreams.transport.kafka.error_codes import check_error_code
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import group_by_topic, iter_partitions
from pystreams.transport.protocol import OffsetAndMetadata, OffsetSpec

_LATEST, _EARLIEST = -1, -2


async def list_offsets(
    cluster: Cluster, partitions: Collection[TopicPartition], spec: OffsetSpec
) -> dict[TopicPartition, int]:
    timestamp = _EARLIEST if spec == "start" else _LATEST
    isolation = apis.READ_COMMITTED if spec == "stable" else apis.READ_UNCOMMITTED
    rows = await search_by_timestamp(cluster, partitions, timestamp, isolation)
    return {partition: row.offset for partition, row in rows.items()}


async def find_offsets_by_time(
    cluster: Cluster, partitions: Collection[TopicPartition], timestamp: int
) -> dict[TopicPartition, int]:
    rows = await search_by_timestamp(cluster, partitions, timestamp, apis.READ_UNCOMMITTED)
    return {partition: row.offset for partition, row in rows.items() if row.offset >= 0}


async def search_by_timestamp(
    cluster: Cluster, partitions: Collection[TopicPartition], timestamp: int, isolation: int
) -> dict[TopicPartition, Any]:
    """Return the `offset` and `timestamp` of each first record at or after `timestamp`, or -1."""
    rows = {}

    async def send_to_broker(address: Address, leaders: dict[TopicPartition, Leader]) -> None:
        topics = group_by_topic((p, leader.epoch, timestamp) for p, leader in leaders.items())
        request = apis.LIST_OFFSETS(replica=-1, isolation=isolation, topics=topics)
        for partition, row in iter_partitions(await cluster.pool.send_request(address, request)):
            check_error_code(row.error, f"list the offsets of {partition}")
            rows[partition] = row

    await cluster.run_on_leaders("list offsets", partitions, send_to_broker)
    return rows


async def find_truncations(
    cluster: Cluster, positions: Mapping[TopicPartition, OffsetAndMetadata]
) -> dict[TopicPartition, int]:
    truncations = {}

    async def send_to_broker(address: Address, leaders: dict[TopicPartition, Leader]) -> None:
        epochs = {partition: leader.epoch for partition, leader in leaders.items()}
        truncations.update(await find_truncations_on_broker(cluster, address, epochs, positions))

    partitions = [p for p, position in positions.items() if position.leader_epoch >= 0]
    await cluster.run_on_leaders("check for log truncation", partitions, send_to_broker)
    return truncations


async def find_truncations_on_broker(
    cluster: Cluster,
    address: Address,
    current_epochs: Mapping[TopicPartition, int],
    positions: Mapping[TopicPartition, OffsetAndMetadata],
) -> dict[TopicPartition, int]:
    """Compare each position with the end of its leader epoch on the current leader (KIP-320)."""
    topics = group_by_topic(
        (partition, current_epoch, positions[partition].leader_epoch)
        for partition, current_epoch in current_epochs.items()
        if 0 <= positions[partition].leader_epoch < current_epoch
    )
    if not topics:
        return {}
    request = apis.OFFSET_FOR_LEADER_EPOCH(replica=-1, topics=topics)
    truncations = {}
    for partition, row in iter_partitions(await cluster.pool.send_request(address, request)):
        check_error_code(row.error, f"check {partition} for log truncation")
        position = positions[partition]
        is_epoch_missing = 0 <= row.leader_epoch < position.leader_epoch
        if is_epoch_missing and cluster.get_cleanup_policy(partition.topic) == "delete":
            # The logs diverge before that epoch, at an unknown offset. Compaction can also
            # remove all records of an epoch, so this applies only to other topics.
            truncations[partition] = 0
        elif 0 <= row.end_offset < position.offset:
            truncations[partition] = row.end_offset
    return truncations

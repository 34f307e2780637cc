"""Writes commit markers with WriteTxnMarkers, as a transaction coordinator does."""

import struct
from collections.abc import Collection
from functools import reduce
from typing import Any

from pystreams.errors import MissingTopicError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.cluster import Cluster, Leader, get_existing_topics
from pystreams.transport.kafka.coordinator import GROUP, TRANSACTION
from pystreams.transport.kafka.error_codes import ErrorCode, RetriableError, check_error_code
from pystreams.transport.kafka.settings import Address
from pystreams.transport.kafka.wire import group_indexes_by_topic, iter_partitions

_ACTION = "write commit markers"


async def write_commit_markers(
    cluster: Cluster,
    transactional_id: str,
    producer: tuple[int, int],
    partitions: Collection[TopicPartition],
    group: str | None,
) -> None:
    """Commit the pending records in `partitions`, and the pending offsets of `group`.

    `producer` is a producer id and an epoch in which no records are written. A partition that has
    records of a later epoch rejects the marker, so a delayed request cannot commit them. Raise
    `AccessError` without the Alter ACL on the cluster, or Describe on the coordinators' topics.
    """
    _, state_row = await _describe_coordinator_partition(
        cluster, TRANSACTION.topic, transactional_id
    )
    if group is not None:
        offsets_partition, _ = await _describe_coordinator_partition(cluster, GROUP.topic, group)
        partitions = [*partitions, offsets_partition]

    async def send_to_broker(address: Address, leaders: dict[TopicPartition, Leader]) -> None:
        # A coordinator's epoch is the leader epoch of its partition.
        marker = (*producer, True, group_indexes_by_topic(leaders), state_row.leader_epoch)
        request = apis.WRITE_TXN_MARKERS(markers=[marker])
        (result,) = (await cluster.pool.send_request(address, request)).markers
        for partition, row in iter_partitions(result):
            check_error_code(row.error, f"write a commit marker to {partition}")

    await cluster.run_on_leaders(_ACTION, partitions, send_to_broker)


def get_coordinator_partition_index(key: str, partition_count: int) -> int:
    """Return `Utils.abs(key.hashCode()) % partition_count`, as brokers compute it."""
    code_units = struct.iter_unpack(">H", key.encode("utf-16-be"))
    unsigned = reduce(lambda total, unit: (31 * total + unit[0]) % 2**32, code_units, 0)
    # Utils.abs maps Integer.MIN_VALUE to 0.
    return int(min(unsigned, 2**32 - unsigned) % 2**31 % partition_count)


async def _describe_coordinator_partition(
    cluster: Cluster, topic: str, key: str
) -> tuple[TopicPartition, Any]:
    """Return the partition of `topic` that stores `key`, and its row of the metadata."""
    description = get_existing_topics(await cluster.fetch_metadata([topic])).get(topic)
    if description is None:
        raise MissingTopicError(f"Cannot {_ACTION}: topic {topic!r} does not exist.")
    index = get_coordinator_partition_index(key, len(description.partitions))
    (row,) = (row for row in description.partitions if row.partition == index)
    if row.leader < 0:
        raise RetriableError(f"{topic} has no leader", ErrorCode.LEADER_NOT_AVAILABLE)
    return TopicPartition(topic, index), row

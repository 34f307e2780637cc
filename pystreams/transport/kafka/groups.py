"""Requests about a consumer group that need no membership."""

from collections.abc import Collection
from typing import Any

from pystreams.record import TopicPartition
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.coordinator import Coordinator
from pystreams.transport.kafka.error_codes import ErrorCode, check_error_code
from pystreams.transport.kafka.wire import Request, group_indexes_by_topic, iter_partitions
from pystreams.transport.protocol import OffsetAndMetadata


async def fetch_committed_offsets(
    group: Coordinator, partitions: Collection[TopicPartition], stable: bool
) -> dict[TopicPartition, OffsetAndMetadata]:
    action = f"read the offsets of group {group.key!r}"

    def parse_response(response: Any) -> dict[TopicPartition, OffsetAndMetadata]:
        # Otherwise a loading coordinator looks like a new group.
        check_error_code(response.error, action)
        found = {}
        for partition, row in iter_partitions(response):
            if row.error != ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                check_error_code(row.error, f"{action} for {partition}")
            if row.offset >= 0:
                found[partition] = OffsetAndMetadata(
                    row.offset, row.metadata or "", row.leader_epoch
                )
        return found

    request = apis.OFFSET_FETCH(
        group=group.key, topics=group_indexes_by_topic(partitions), stable=stable
    )
    return await group.send_request(action, request, parse_response) if partitions else {}


async def find_pending_offsets(
    group: Coordinator | None, partitions: Collection[TopicPartition]
) -> list[TopicPartition]:
    """Return those of `partitions` whose offset an open transaction has set."""
    if group is None or not partitions:
        return []
    action = f"read the offsets of group {group.key!r}"

    def parse_response(response: Any) -> list[TopicPartition]:
        check_error_code(response.error, action)
        rows = iter_partitions(response)
        return [p for p, row in rows if row.error == ErrorCode.UNSTABLE_OFFSET_COMMIT]

    topics = group_indexes_by_topic(partitions)
    request = apis.OFFSET_FETCH(group=group.key, topics=topics, stable=True)
    pending: list[TopicPartition] = await group.send_request(action, request, parse_response)
    return pending


async def list_members(group: Coordinator) -> list[str]:
    request = apis.DESCRIBE_GROUPS(groups=[group.key])
    described = await _send_group_request(group, f"describe group {group.key!r}", request)
    return [member.member_id for member in described.members]


async def delete_group(group: Coordinator) -> None:
    await _send_group_request(
        group, f"delete group {group.key!r}", apis.DELETE_GROUPS(groups=[group.key])
    )


async def _send_group_request(group: Coordinator, action: str, request: Request) -> Any:
    def parse_response(response: Any) -> Any:
        (row,) = response.groups
        if row.error != ErrorCode.GROUP_ID_NOT_FOUND:
            check_error_code(row.error, action)
        return row

    return await group.send_request(action, request, parse_response)

"""A state change whose redo log is complete, but may not have been applied. While the meta topic
names one, the application refuses to run."""

import zlib

import msgspec

from pystreams.errors import UpgradeError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.topics.manifest import Manifest, RedoLogRange
from pystreams.runtime.topics.meta_topic import MANIFEST_PARTITION, read_compacted
from pystreams.transport.protocol import Transport

_KEY = b"pending-change"


class PendingChange(msgspec.Struct):
    command: str  # the subcommand that began it
    log: RedoLogRange
    manifest: Manifest  # the one that describes the result
    offsets: list[tuple[TopicPartition, int, str]]  # to commit, with their metadata
    partition_counts: dict[str, int]  # of the internal topics to create or grow
    requeued_topics: list[str]  # their unread records are in the log


async def read_pending_change(transport: Transport, meta_topic: str) -> PendingChange | None:
    values = await read_compacted(transport, TopicPartition(meta_topic, MANIFEST_PARTITION))
    if _KEY not in values:
        return None
    pending: PendingChange | None = msgspec.json.decode(
        zlib.decompress(values[_KEY]), type=PendingChange | None
    )
    return pending


async def refuse_pending_change(transport: Transport, meta_topic: str) -> None:
    if pending := await read_pending_change(transport, meta_topic):
        raise build_pending_change_error(pending)


def build_pending_change_error(pending: PendingChange) -> UpgradeError:
    return UpgradeError(
        f"`pystreams {pending.command}` has begun to change the state, and has not finished: "
        "wait for it, or run it again if it was interrupted"
    )


def build_pending_change_record(
    meta_topic: str, pending: PendingChange | None, now: int
) -> Outgoing:
    value = zlib.compress(msgspec.json.encode(pending))
    return TopicPartition(meta_topic, MANIFEST_PARTITION), now, _KEY, value, []

"""The changelog positions that a task commits with its offsets, so that its next owner detects a
truncated changelog without any local state."""

from collections.abc import Mapping, Sized

from pystreams.errors import OffsetError
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import ChangelogPosition, OffsetMetadata, get_clock_key
from pystreams.runtime.restoration.state_manager import StorePartition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import RESET_HINT, TaskId
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata


def build_changelog_positions(
    worker: WorkerContext,
    store_partitions: Mapping[TopicPartition, StorePartition],
    store_changes: Mapping[TopicPartition, Sized],
) -> dict[str, ChangelogPosition]:
    """Return the positions for the commit that appends `store_changes` at the checkpoints."""
    return {
        _get_changelog_key(worker, changelog): ChangelogPosition(
            each.checkpoint.offsets.get(changelog.partition, 0),
            each.checkpoint.leader_epochs.get(changelog.partition, NO_LEADER_EPOCH),
            len(store_changes.get(changelog, ())),
        )
        for changelog, each in store_partitions.items()
    }


async def find_truncated_changelogs(
    worker: WorkerContext,
    input_metadata: Mapping[TaskId, list[OffsetMetadata]],
    end_offsets: Mapping[TopicPartition, int],
) -> dict[TopicPartition, TaskId]:
    """Return the changelogs that lack records which their task has committed."""
    task_ids, checkpoints, truncated = {}, {}, set()
    for task_id, metadata in input_metadata.items():
        committed = {key: at for each in metadata for key, at in each.changelogs.items()}
        for changelog in worker.layout.get_changelog_partitions(task_id):
            if (position := committed.get(_get_changelog_key(worker, changelog))) is None:
                continue
            task_ids[changelog] = task_id
            # A checkpoint counts a marker that may be unwritten, unless records have followed it.
            offset, leader_epoch, record_count = position
            checkpoints[changelog] = OffsetAndMetadata(offset - 1, "", leader_epoch)
            if end_offsets[changelog] < offset + (record_count or -1):
                truncated.add(changelog)
    truncated.update(await worker.transport.find_truncations(checkpoints))
    return {changelog: task_ids[changelog] for changelog in sorted(truncated)}


def build_truncation_error(changelog: TopicPartition) -> OffsetError:
    return OffsetError(
        f"the log of {changelog} was truncated, as by an unclean leader election: committed state "
        f"changes are gone. {RESET_HINT}. To continue without those changes, start with "
        "offset_reset='earliest'"
    )


def _get_changelog_key(worker: WorkerContext, changelog: TopicPartition) -> str:
    """A recreated topic has another key, so that no earlier position applies to it."""
    return get_clock_key(f"{worker.topics.get_identity(changelog.topic)}/{changelog.topic}")

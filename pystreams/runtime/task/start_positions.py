"""The offset and metadata with which a task resumes each input partition."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from pystreams.durations import to_epoch_millis
from pystreams.errors import OffsetError, UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import (
    OffsetMetadata,
    decode_metadata,
    get_clock_key,
    is_pystreams_metadata,
)
from pystreams.runtime.task.backfill import begin_backfill, list_format_1_tables
from pystreams.runtime.task.epoch_history import find_common_epoch_ends
from pystreams.runtime.topics.renames import list_former_names
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import RESET_HINT
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata


class StartPosition(NamedTuple):
    offset: int
    metadata: OffsetMetadata
    is_committed: bool  # False if the task's first commit must record it
    leader_epoch: int = NO_LEADER_EPOCH


async def fetch_start_positions(
    worker: WorkerContext,
    sources: Mapping[TopicPartition, str],
    format_1_changelogs: Collection[str] = (),
) -> dict[TopicPartition, StartPosition]:
    """`sources` maps each partition to its source node. Waits for commits in progress. Only the
    migration passes `format_1_changelogs`: a format-1 application that needs none had no stores."""
    transport, config = worker.transport, worker.config
    # Start offsets first, or a stall here could compare old offsets with a successor's purge.
    start_offsets = await transport.list_offsets(sources, "start")
    committed = await transport.fetch_committed_offsets(config.application_id, sources, stable=True)
    own = {p for p, entry in committed.items() if is_pystreams_metadata(entry.metadata)}
    if others := [p for p in sources if p not in own or p.topic in worker.layout.pattern_topics]:
        backups, recreated_topics = await worker.offset_backup.read(transport, others)
        for partition in others:
            backup, is_recreated = backups.get(partition), partition.topic in recreated_topics
            if partition in own:
                if is_recreated and not backup:  # committed for the topic that was deleted
                    own.remove(partition)
                    del committed[partition]
            elif backup:
                committed[partition] = _reconcile(
                    worker, partition, committed.get(partition), backup
                )
            elif sources[partition] in worker.timing.table_sources and not is_recreated:
                committed.pop(partition, None)  # a new table is read whole
    end_offsets = await transport.list_offsets(sources, "end")
    uncommitted = {p: source for p, source in sources.items() if p not in committed}
    initial_offsets = await _resolve_start_from(worker, uncommitted, end_offsets)
    truncations = await transport.find_truncations(committed)
    positions = {}
    for partition, source in sources.items():
        start, end = start_offsets[partition], end_offsets[partition]
        needs_whole_log = _needs_whole_log(worker, source)
        default = max(initial_offsets.get(partition, start), start)
        offset, text, leader_epoch = committed.get(partition, OffsetAndMetadata(default, ""))
        metadata = decode_metadata(text)
        if metadata.has_format_1_records and metadata.tables is None:
            metadata.tables = list_format_1_tables(worker, source, format_1_changelogs)
        if _rename_clocks(worker, source, metadata):
            own.discard(partition)
        if start <= offset <= end and partition not in truncations:
            positions[partition] = StartPosition(offset, metadata, partition in own, leader_epoch)
        elif config.offset_reset == "latest" and not needs_whole_log:
            metadata.epoch_ends = []
            positions[partition] = StartPosition(end, metadata, False)
        elif config.offset_reset:
            earliest = start
            if partition in truncations:
                ends = [*metadata.epoch_ends, (leader_epoch, offset)]
                metadata.epoch_ends = await find_common_epoch_ends(transport, partition, ends)
                earliest = min(max([start, *(each for _, each in metadata.epoch_ends[-1:])]), end)
            positions[partition] = StartPosition(earliest, metadata, False)
        elif partition in truncations:
            raise OffsetError(
                f"the log of {partition} was truncated below the committed offset {offset}, as by "
                "an unclean leader election: records that were processed are gone, and others may "
                "have their offsets. To read those, start with offset_reset='earliest'"
            )
        else:
            raise OffsetError(
                f"the committed offset {offset} of {partition} is not in the log, which now runs "
                f"from {start} to {end}: records were deleted before they were read. To go on "
                "without them, start with offset_reset='earliest' or 'latest'"
            )
        offset = positions[partition].offset
        if offset > start and (backfill := begin_backfill(worker, source, offset, metadata)):
            positions[partition] = StartPosition(start, backfill, False)
    return positions


def _rename_clocks(worker: WorkerContext, source: str, metadata: OffsetMetadata) -> bool:
    """Give the clocks of renamed stores their new keys. Return True if there were any."""
    clocks, is_renamed = metadata.clocks, False
    for name in worker.timing.clocks[worker.plan.sub_topology_by_node[source].number]:
        for former_key in map(get_clock_key, list_former_names(worker.plan, name)):
            if former_key in clocks and get_clock_key(name) not in clocks:
                clocks[get_clock_key(name)], is_renamed = clocks.pop(former_key), True
    return is_renamed


def _needs_whole_log(worker: WorkerContext, source: str) -> bool:
    return source in worker.plan.writers or source in worker.timing.table_sources


async def _resolve_start_from(
    worker: WorkerContext,
    sources: Mapping[TopicPartition, str],
    end_offsets: Mapping[TopicPartition, int],
) -> dict[TopicPartition, int]:
    """Return the first offsets of those partitions that are not read from their start."""
    offsets: dict[TopicPartition, int] = {}
    for source in set(sources.values()):
        default = "earliest" if _needs_whole_log(worker, source) else worker.config.start_from
        start_from = worker.plan.sources[source].start_from or default
        if start_from == "earliest":
            continue
        partitions, found = [p for p in sources if sources[p] == source], {}
        if isinstance(start_from, datetime):
            time = to_epoch_millis(start_from)
            found = await worker.transport.find_offsets_by_time(partitions, time)
        offsets |= {p: min(found.get(p, end_offsets[p]), end_offsets[p]) for p in partitions}
    return offsets


def _reconcile(
    worker: WorkerContext,
    partition: TopicPartition,
    external: OffsetAndMetadata | None,
    backup: OffsetAndMetadata,
) -> OffsetAndMetadata:
    """`external` is the group's offset, if one of Kafka's tools has set it."""
    if external is None:
        return backup
    if external.offset < backup.offset and worker.layout.changelogs:
        raise UpgradeError(
            f"the offset of {partition} was set back to {external.offset}, but the state "
            f"includes its records up to {backup.offset}: set it to that again. {RESET_HINT}"
        )
    return OffsetAndMetadata(external.offset, backup.metadata)

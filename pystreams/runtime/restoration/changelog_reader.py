"""Replays a changelog partition into a store partition, for a starting task or a standby."""

import logging
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from pystreams.errors import OffsetError
from pystreams.record import TopicPartition
from pystreams.runtime.restoration.changelog_positions import build_truncation_error
from pystreams.runtime.restoration.state_manager import StorePartition
from pystreams.runtime.topics.meta_topic import build_hanging_transaction_error
from pystreams.runtime.worker_context import WorkerContext

log = logging.getLogger(__name__)

# A replay may lag this long even if delete.retention.ms is shorter.
_MIN_TOLERATED_LAG_MS = 10_000
_get_key_and_value = attrgetter("key", "value")


class RestoreProgress(NamedTuple):
    store: str
    partition: int
    start: int  # the changelog offset at which this restore began
    position: int
    end: int
    records: int
    done: bool


class ChangelogReader:
    def __init__(
        self,
        worker: WorkerContext,
        store_partition: StorePartition,
        changelog: TopicPartition,
        start_offset: int,
        end_offset: int,
        *,
        has_diverged: bool,
    ) -> None:
        """`end_offset` is the changelog's high watermark, since a dead producer's open
        transaction may hide commits that came after it. `has_diverged` is True if leader epochs
        show other records below the checkpoint. Raise `OffsetError` if the log ends below it."""
        self._worker = worker
        self.store_partition = store_partition
        self._changelog = changelog
        self._end_offset = end_offset
        self._record_count = 0
        self._progressed_at = monotonic()
        self._tombstone_retention = worker.topics.get_tombstone_retention(changelog.topic)
        now = worker.wall_clock()
        offset = store_partition.checkpoint.offsets.get(changelog.partition)
        # A checkpoint counts its commit's marker, which the broker may not have written yet.
        if offset == end_offset + 1:
            offset = end_offset
        if offset is not None and (has_diverged or offset > end_offset):
            if offset > end_offset and not worker.config.offset_reset:
                raise build_truncation_error(changelog)
            log.error(
                "%s was truncated below offset %d; rebuilding the local state from the changelog",
                changelog,
                offset,
            )
            store_partition.reset(worker.topics.get_identity(changelog.topic), now)
            offset = None
        if offset is None or store_partition.is_stale(
            [(offset, end_offset)], self._tombstone_retention, now
        ):
            if store_partition.checkpoint.offsets:
                log.warning("the local state is too old for %s; rebuilding it", changelog)
            store_partition.reset(worker.topics.get_identity(changelog.topic), now)
            offset = start_offset
        elif offset == end_offset:
            store_partition.mark_complete(now)
        self._start_offset = self._position = min(max(offset, start_offset), end_offset)
        self._reader = worker.transport.open_reader(changelog, self._position, allows_follower=True)

    @property
    def is_done(self) -> bool:
        # By position: the last offsets may be markers, or removed by compaction.
        return self._position >= self._end_offset

    @property
    def progress(self) -> RestoreProgress:
        return RestoreProgress(
            self.store_partition.store.name,
            self._changelog.partition,
            self._start_offset,
            self._position,
            max(self._end_offset, self._position),
            self._record_count,
            self.is_done,
        )

    @property
    def is_caught_up(self) -> bool:
        return self._reader.is_caught_up

    def restore_batch(self) -> bool:
        """Apply one fetch, if one has arrived. Raise `OffsetError` if the restore must restart."""
        worker, store_partition = self._worker, self.store_partition
        now = worker.wall_clock()
        if store_partition.get_age(now) > max(self._tombstone_retention, _MIN_TOLERATED_LAG_MS):
            raise OffsetError(
                f"replaying {self._changelog} took longer than its tombstones last; "
                "if this recurs, raise the topic's delete.retention.ms"
            )
        fetched = self._reader.poll()
        if fetched is None:
            if self._reader.is_caught_up:  # compaction, too, stops at an open transaction
                store_partition.mark_complete(now)
            stalled_seconds = monotonic() - self._progressed_at
            if not self.is_done and stalled_seconds > worker.config.outage_timeout.total_seconds():
                raise build_hanging_transaction_error(self._changelog, self._position)
            return False
        entries = list(map(_get_key_and_value, fetched.records))
        self._position, self._progressed_at = fetched.next_offset, monotonic()
        self._record_count += len(entries)
        offsets = {self._changelog.partition: self._position}
        leader_epoch = self._reader.get_leader_epoch(self._position)
        store_partition.checkpoint.leader_epochs[self._changelog.partition] = leader_epoch
        complete_at = now if self.is_done and self._reader.is_caught_up else None
        store = store_partition.store
        store.replay(entries, store_partition.advance_checkpoint(offsets, complete_at))
        worker.metrics.increment("restored_records", store.name, len(entries))
        return True

    def close(self) -> None:
        self._reader.close()

"""The store partitions that a worker holds, and their checkpoints."""

import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from time import monotonic

import msgspec

from pystreams.errors import UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.restoration.store_layouts import needs_rewrite
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.backend import Backend, MemoryBackend
from pystreams.state.buffered import BufferedStore
from pystreams.state.committed import CommittedStore
from pystreams.state.rocks import Database
from pystreams.state.spec import StoreSpec
from pystreams.state.undo import UndoLog
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata

# A store's name and partition. A global store is all in partition 0.
StorePartitionId = tuple[str, int]

# Committed writes wait in memory up to this size, so that a hot key is rarely flushed.
_MAX_UNFLUSHED_BYTES = _LARGE_CACHE_BYTES = 32 << 20
_PERSIST_STEP_BYTES = 1 << 20
_MIN_RELOAD_COUNT = 64


class Checkpoint(msgspec.Struct):
    """Saved with or after the entries that it describes."""

    identity: str  # of the topic that the entries come from
    offsets: dict[int, int] = {}  # the next to apply, by that topic's partition
    complete_at: int = 0  # the wall-clock time at which it last held the whole changelog
    leader_epochs: dict[int, int] = {}  # of the records before `offsets`


_encode = msgspec.json.Encoder().encode


class StorePartition:
    def __init__(self, spec: StoreSpec, backend: Backend, identity: str, is_global: bool) -> None:
        self.is_global = is_global
        self.store = BufferedStore(spec.name, backend)
        saved = backend.checkpoint
        self.checkpoint = (
            msgspec.json.decode(saved, type=Checkpoint) if saved else Checkpoint(identity)
        )

    def open_for_writing(self, worker: WorkerContext, changelog_topic: str, undo: UndoLog) -> None:
        max_record_bytes = sys.maxsize
        if not self.is_global:
            max_record_bytes = worker.destinations.get(changelog_topic).max_record_bytes
        self.store.open_for_writing(undo, max_record_bytes)

    def flush(self) -> None:
        # A global store is replayed through its processor, which must not see newer state.
        self.store.flush(is_atomic=self.is_global)

    def get_age(self, now: int) -> int:
        """Return the milliseconds since the store last held everything in its changelog."""
        return now - self.checkpoint.complete_at

    def is_stale(
        self, unread_ranges: Collection[tuple[int, int]], tombstone_retention: int, now: int
    ) -> bool:
        """Return True if replaying these (offset, end offset) ranges might give wrong state: the
        log was truncated, or compaction may have removed tombstones that the store lacks."""
        is_expired = self.get_age(now) > tombstone_retention
        return any(offset > end or (is_expired and offset < end) for offset, end in unread_ranges)

    def mark_complete(self, now: int) -> None:
        self.checkpoint.complete_at = now

    def advance_checkpoint(self, offsets: dict[int, int], complete_at: int | None = None) -> bytes:
        """Update the checkpoint, and return it encoded for the store."""
        self.checkpoint.offsets.update(offsets)
        if complete_at is not None:
            self.mark_complete(complete_at)
        return _encode(self.checkpoint)

    def reset(self, identity: str, now: int) -> None:
        self.store.clear()
        self.checkpoint = Checkpoint(identity, {}, now)


class StateManager:
    """Without a path, all stores are kept in memory."""

    def __init__(self, path: Path | None, cache_bytes: int) -> None:
        self._path = path
        self._cache_bytes = cache_bytes
        self._database = Database(path) if path else None
        self._store_partitions: dict[StorePartitionId, StorePartition] = {}
        self._unused_since: dict[StorePartitionId, float] = {}
        self._unpersisted: list[StorePartitionId] = []

    @property
    def scratch_path(self) -> Path | None:
        """A directory for temporary files, which is covered by the state directory's lock."""
        return self._path.with_name("scratch") if self._path else None

    def open_existing(self, worker: WorkerContext) -> None:
        """Open the stores on disk. Raise `UpgradeError` if one belongs to another changelog."""
        changelogs = worker.layout.changelogs
        if self._database and self._database.is_outdated and not worker.needs_migration:
            self._remove_format1_stores(worker, self._database)
        for store, partition in self._database.list_partitions() if self._database else ():
            self._unused_since.setdefault((store, partition), monotonic())
            if store not in changelogs:
                continue
            identity = worker.topics.get_identity(changelogs[store])
            stored_identity = self.open(worker, store, partition, identity).checkpoint.identity
            if stored_identity != identity:
                same_cluster = stored_identity.startswith(f"{worker.topics.cluster_id}/")
                origin = "an earlier topic of that name" if same_cluster else "another cluster"
                raise UpgradeError(
                    f"the local state of store {store!r} does not come from {changelogs[store]!r} "
                    f"but from {origin}. Check bootstrap_servers, or if the app is meant to start "
                    f"over, delete the state directory {self._path and self._path.parent}"
                )

    def open(
        self, worker: WorkerContext, store: str, partition: int, identity: str
    ) -> StorePartition:
        if (store, partition) not in self._store_partitions:
            spec = worker.plan.graph.stores[store]
            backend: Backend = MemoryBackend()
            if self._database and not spec.in_memory:
                backend = self._database.get_backend(store, partition)
            is_global = store in worker.plan.graph.global_stores
            self._store_partitions[store, partition] = StorePartition(
                spec, backend, identity, is_global
            )
        return self._store_partitions[store, partition]

    def find_replayable(
        self, worker: WorkerContext, store: str, changelog: TopicPartition, start: int, end: int
    ) -> CommittedStore | None:
        """Return the local state, if the changelog from `start` to `end` has all that it lacks."""
        if (found := self._store_partitions.get((store, changelog.partition))) is None:
            return None
        offset = found.checkpoint.offsets.get(changelog.partition, -1)
        retention = worker.topics.get_tombstone_retention(changelog.topic)
        if offset < start or found.is_stale([(offset, end)], retention, worker.wall_clock()):
            return None
        return found.store.committed

    def get_changelog_offset(self, store: str, partition: int) -> int | None:
        store_partition = self._store_partitions.get((store, partition))
        return store_partition.checkpoint.offsets.get(partition) if store_partition else None

    def get_changelog_position(self, store: str, partition: int) -> OffsetAndMetadata | None:
        """Return the checkpoint as an argument for `Transport.find_truncations`."""
        if not (offset := self.get_changelog_offset(store, partition)):
            return None
        epochs = self._store_partitions[store, partition].checkpoint.leader_epochs
        # The offset counts a commit marker, which may have been written in a later epoch.
        return OffsetAndMetadata(offset - 1, "", epochs.get(partition, NO_LEADER_EPOCH))

    def limit_memory(self) -> None:
        """Unflushed sizes are upper bounds, so recompute them only when they exceed the limit."""
        stores = [store_partition.store for store_partition in self._store_partitions.values()]
        cached_bytes, limit = sum(store.cached_bytes for store in stores), _MAX_UNFLUSHED_BYTES
        if cached_bytes > _LARGE_CACHE_BYTES and any(store.reload_count for store in stores):
            limit //= 4  # state is read from disk, so RocksDB's own caches are full too
        if sum(store.committed.estimated_bytes for store in stores) > limit:
            for store in stores:
                store.committed.recount_bytes()
            if sum(store.committed.estimated_bytes for store in stores) > limit * 0.75:
                self._flush()
        if cached_bytes > self._cache_bytes:
            target_bytes = self._cache_bytes * 0.8
            while (cached_bytes := sum(store.cached_bytes for store in stores)) > target_bytes:
                kept_share = min(target_bytes / cached_bytes, 0.5)
                max(stores, key=_get_bytes_per_reload).evict(kept_share)
            for store in stores:
                store.reload_count //= 2

    def set_loading(self, is_loading: bool) -> None:
        if self._database:
            self._database.set_loading(is_loading)

    def begin_persist(self) -> None:
        """Have `continue_persist` write what is committed by now to disk."""
        self._unpersisted = self._unpersisted or list(self._store_partitions)

    def continue_persist(self) -> None:
        """Flush a few store partitions, so that records are processed between the calls."""
        flushed_bytes = 0
        while self._unpersisted and flushed_bytes < _PERSIST_STEP_BYTES:
            if store_partition := self._store_partitions.get(self._unpersisted.pop()):
                flushed_bytes += store_partition.store.committed.estimated_bytes
                store_partition.flush()
            if self._database and not self._unpersisted:
                self._database.persist()

    def remove_unused(self, in_use: Collection[StorePartitionId], delay: float) -> None:
        """Delete the store partitions that have been unused for `delay` seconds."""
        now = monotonic()
        known_ids = self._store_partitions.keys() | self._unused_since.keys()
        self._unused_since = {
            r: self._unused_since.get(r, now) for r in known_ids if r not in in_use
        }
        for partition_id, since in list(self._unused_since.items()):
            if now - since >= delay:
                del self._unused_since[partition_id]
                if store_partition := self._store_partitions.pop(partition_id, None):
                    store_partition.store.committed.close()
                if self._database:
                    self._database.get_backend(*partition_id).remove()

    def destroy(self) -> None:
        self.close(save=False)
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)

    def close(self, *, save: bool = True) -> None:
        try:
            if save:
                self._flush()
        finally:
            for store_partition in self._store_partitions.values():
                store_partition.store.committed.close()
            self._store_partitions = {}
            if self._database:
                self._database.close()
                self._database = None

    def _remove_format1_stores(self, worker: WorkerContext, database: Database) -> None:
        """Those that the migration has rewritten are restored from their changelogs."""
        specs = worker.plan.graph.stores
        for store, partition in database.list_partitions():
            if store not in specs or needs_rewrite(specs[store]):
                if store_partition := self._store_partitions.pop((store, partition), None):
                    store_partition.store.committed.close()
                database.get_backend(store, partition).remove()
        database.mark_current()

    def _flush(self) -> None:
        for store_partition in self._store_partitions.values():
            store_partition.flush()


def _get_bytes_per_reload(store: BufferedStore) -> float:
    """A store that does not read its evicted entries again gives its memory to those that do."""
    return store.cached_bytes / (store.reload_count + _MIN_RELOAD_COUNT)

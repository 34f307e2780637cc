"""Writes one store's entries into the partitions that their keys have after a rescale."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pystreams.errors import UpgradeError
from pystreams.runtime.changes import store_entries
from pystreams.runtime.changes.store_entries import PendingNotification, PrefixedEntry
from pystreams.runtime.restoration.migrations.format1 import Row
from pystreams.runtime.restoration.migrations.key_groups import Locate
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.restoration.migrations.store_converter import ConvertAddress, StoreConverter
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.backend import Backend
from pystreams.state.entries import ByteEntries
from pystreams.state.keys import get_spelling
from pystreams.state.layout import FINAL_FROM, GRACE, METADATA, pack_time
from pystreams.state.row_history import RowHistory
from pystreams.state.spec import StoreSpec
from pystreams.state.subscriptions import NotificationQueue
from pystreams.topology.layout import RESET_HINT

_MAX_KEY_LENGTH = 200


class StoreMover(StoreConverter):
    """Raises `UpgradeError` for an entry that is in neither of its key's partitions."""

    def __init__(
        self,
        worker: WorkerContext,
        spec: StoreSpec,
        scratch: ScratchSpace,
        locators: tuple[Locate, Locate] | None,
        old_count: int,
        convert_address: ConvertAddress | None,
    ) -> None:
        """`locators` are for the old and the new partition count. Without them, entries stay."""
        super().__init__(worker, spec, scratch, None, convert_address)
        self._locators, self._old_count = locators, old_count
        self._layout = store_entries.get_layout(spec)
        self._origin = 0  # the partition being read
        self.entry_count = self.moved_count = 0

    def move_partition(self, partition: int, old: Backend) -> Iterator[None]:
        """Yield after each batch of entries."""
        self._origin = partition
        if self._layout in ("aligned", "keyed", "join") and (grace := old.get(METADATA + GRACE)):
            for target in range(self._worker.layout.partitions[self._topic]):
                metadata = self._get_store(target).metadata
                metadata.put(GRACE, grace)
                if old.get(METADATA + FINAL_FROM):  # the windows below it get marks instead
                    metadata.put(FINAL_FROM, pack_time(0))
        store = store_entries.open_store(self._worker, self._spec, old)
        entries = store_entries.read_entries(store, old)
        yield from self.write_entries((self._find_target(entry.key), entry) for entry in entries)

    def _find_target(self, key: bytes) -> int:
        self.entry_count += 1
        if self._locators is None:
            return self._origin
        locate_old, locate_new = self._locators
        try:
            target = locate_new(key)
            is_placed_by_key = self._origin == target or self._origin == locate_old(key)
        except (TypeError, ValueError, AttributeError) as error:
            raise self._build_placement_error(key) from error
        if not is_placed_by_key:
            raise self._build_placement_error(key)
        self.moved_count += target != self._origin
        return target

    @property
    def _has_fixed_order(self) -> bool:
        return False

    def _build_placement_error(self, key: bytes) -> UpgradeError:
        return UpgradeError(
            f"store {self._spec.name!r} has the key {key[:_MAX_KEY_LENGTH]!r} in partition "
            f"{self._origin}, which is not where an input record with that key goes. If the "
            "producers use their own partitioner, declare it with partitioner= on the source. A "
            f"store with other keys than its input cannot be rescaled. {RESET_HINT}"
        )

    def _claim_key(self, partition: int, key: bytes, scope: bytes = b"") -> bytes | None:
        """Return the key if another old partition has it too. That happens if the application
        processed records of the new partitioning before it noticed the added partitions."""
        if self._locators is None or partition >= self._old_count:
            return None
        if self._locators[0](get_spelling(key) or key) == partition:
            return None  # it can only have been in this partition
        origins, origin = ByteEntries(self._get_buffer("origins", partition)), b"%d" % self._origin
        if (earlier := origins.get(scope + key)) is None:
            origins.put(bytes(scope + key), origin)
        return None if earlier in (None, origin) else bytes(key)

    def _build_conflict_error(self, one: bytes, other: bytes) -> UpgradeError:
        return UpgradeError(
            f"store {self._spec.name!r} has the key {other[:_MAX_KEY_LENGTH]!r} in two partitions, "
            "since the application was running when partitions were added, and "
            f"{self._spec.purpose} cannot be merged here. Nothing was changed. {RESET_HINT}"
        )

    def _write_subscriptions(self, partition: int, key: bytes, entry: Any) -> None:
        if not isinstance(entry, PendingNotification):
            super()._write_subscriptions(partition, key, entry)
            return
        buffer = self._get_buffer("new", partition)
        # Addresses sort by partition, so it starts again. Repeated answers repeat a join result.
        notification = msgspec.structs.replace(entry.notification, next_address=b"")
        NotificationQueue(buffer, buffer.undo_log).append(notification)

    def _write_history(self, partition: int, key: bytes, row: Row) -> None:
        RowHistory(self._get_buffer("new", partition)).put(bytes(key), row.timestamp, row.value)

    def _write_table_history(self, partition: int, key: bytes, row: Row) -> None:
        self._get_store(partition).put_update(key, row.timestamp, row.value)

    def _write_prefixed(self, partition: int, key: bytes, entry: PrefixedEntry) -> None:
        if self._claim_key(partition, key):
            raise self._build_conflict_error(key, key)
        ByteEntries(self._get_buffer("new", partition)).put(entry.entry_key, entry.entry_value)

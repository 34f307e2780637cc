"""One store partition: uncommitted writes layered over committed state."""

from collections.abc import Iterable
from itertools import batched, chain, repeat
from typing import Any
from weakref import WeakValueDictionary

from pystreams.request_priority import REQUEST_PRIORITY
from pystreams.state.backend import Backend
from pystreams.state.cache import EntryCache
from pystreams.state.committed import CommittedStore
from pystreams.state.entries import EntryFormat, MemoryListener, TakeChanges
from pystreams.state.layers import STEP_SIZE, Layer, count_bytes
from pystreams.state.layout import get_prefix_end
from pystreams.state.sealed import SealedLayer
from pystreams.state.undo import UndoLog

_MIN_WRITE_THROUGH_COUNT = 8192
_CACHE_OVERHEAD = 1024


class BufferedStore:
    """Writes go from the caches to `sealed` (being committed) to `committed`.

    Other threads may read `committed`, and nothing else.
    """

    undo_log: UndoLog

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.committed = CommittedStore(name, backend)
        # A cache with no entries lasts only while a typed store or an operator refers to it.
        self._caches = WeakValueDictionary[bytes, EntryCache[Any]]()
        self.discard()

    @property
    def is_dirty(self) -> bool:
        return bool(self.dirty_caches)

    @property
    def max_page_size(self) -> int:
        return self.committed.max_page_size

    @property
    def dirty_bytes(self) -> int:
        """An estimate of the memory that uncommitted writes will take once they are encoded."""
        return sum([cache.dirty_bytes for cache in self.dirty_caches.values()])

    @property
    def cached_bytes(self) -> int:
        """An estimate of the memory that `evict` can free."""
        size = self.clean_bytes + _CACHE_OVERHEAD * len(self.loaded_caches)
        for listener in self._listeners:
            size += listener.estimate_bytes()
        return size

    def open_for_writing(self, undo_log: UndoLog, max_record_bytes: int) -> None:
        """`max_record_bytes`: the maximum key plus value size of a changelog record."""
        self.discard()
        self.flush()  # so that the backend alone tells `open_entries` what is stored
        self.undo_log = undo_log
        self.max_record_bytes = max_record_bytes

    def open_entries[V](
        self, prefix: bytes, format: EntryFormat[V], *, is_empty: bool | None = None
    ) -> EntryCache[V]:
        if (cache := self._caches.get(prefix)) is not None:
            return cache
        highest_key = b"" if is_empty else None
        if is_empty is None:
            with self.committed.lock:
                entries = self.committed.scan_backend(prefix, get_prefix_end(prefix), True, 1)
                last = next(entries, None)
            is_empty, highest_key = last is None, last[0][len(prefix) :] if last else b""
        cache = EntryCache(self, prefix, format, is_empty=is_empty, highest_key=highest_key)
        self._caches[prefix] = cache
        return cache

    def add_listener(self, listener: MemoryListener) -> bool:
        self._listeners.append(listener)
        return True

    def add_derived_entries(self, take_changes: TakeChanges) -> None:
        self._derived_entries.append(take_changes)

    def seal(self) -> Layer:
        """Set the writes so far aside for a commit, and return them in changelog order.

        Without transactions, a crash may keep only the start of a commit. Indexes and child nodes
        have the lower prefixes, so they are written first and deleted last.
        """
        changes: Layer = {}
        deletions: list[Iterable[bytes]] = []
        for take_changes in self._derived_entries:
            written, deleted = take_changes()
            changes.update(written)
            deletions.append(deleted)
        for prefix in sorted(self.dirty_caches):
            deletions.append(self.dirty_caches[prefix].move_changes(changes))
        for keys in batched(chain(*reversed(deletions)), STEP_SIZE, strict=False):
            changes.update(zip(keys, repeat(None)))
        self.dirty_caches.clear()
        self.sealed.set_changes(changes)
        for listener in self._listeners:
            listener.on_sealed()
        return changes

    def confirm(self, checkpoint: bytes, size: int | None = None) -> None:
        """The sealed writes are committed. A caller that knows their `size` saves the count."""
        changes = self.sealed.take_changes()
        self.committed.add(changes, count_bytes(changes) if size is None else size, checkpoint)

    def replay(self, changes: list[tuple[bytes, bytes | None]], checkpoint: bytes) -> None:
        """Apply changelog records. While the store is open for writing, there must be none."""
        layer = dict(changes)
        if len(layer) < _MIN_WRITE_THROUGH_COUNT:
            self.committed.add(layer, count_bytes(layer), checkpoint)
        else:  # a third quicker now, while they are in the CPU's cache
            self.committed.add(layer, 0, checkpoint)
            self.flush()

    def discard(self) -> None:
        """Drop whatever is not committed, and stop writing."""
        for cache in list(self._caches.values()):
            cache.discard()  # a closed task refers to it until the next full garbage collection
        self._caches.clear()
        self.sealed = SealedLayer(self.committed)
        self.undo_log = []
        self.max_record_bytes = 0
        self.clean_bytes = 0
        self.reload_count = 0  # recent cache misses that found an entry
        self.dirty_caches: dict[bytes, EntryCache[Any]] = {}
        self.loaded_caches: dict[bytes, EntryCache[Any]] = {}
        self._listeners: list[MemoryListener] = []
        self._derived_entries: list[TakeChanges] = []

    def clear(self) -> None:
        self.discard()
        self.committed.clear()

    def flush(self, *, is_atomic: bool = True) -> None:
        """Move committed writes to the backend."""
        self.committed.flush(is_atomic=is_atomic)
        self.sealed.drop_order()

    def evict(self, kept_share: float = 0.5) -> None:
        """Keep only this share of the clean cache entries. Call it between records."""
        for cache in list(self.loaded_caches.values()):
            cache.evict(kept_share)
            REQUEST_PRIORITY.wait_for_requests()
        for listener in self._listeners:
            listener.evict(is_sealed=not self.is_dirty)

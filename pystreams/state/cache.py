"""A write-back cache of the objects under one key prefix of a store partition."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import batched, chain, filterfalse, islice
from typing import Any, Protocol

from sortedcontainers import SortedSet

from pystreams.errors import RecordTooLargeError
from pystreams.state.backend import get_keys_in_range
from pystreams.state.empty_range import EmptyRange
from pystreams.state.entries import EntryFormat
from pystreams.state.layers import ENTRY_OVERHEAD, UNKNOWN, Layer, overlay, split_into_steps
from pystreams.state.layout import add_prefix, get_successor, scan
from pystreams.state.sealed import SealedLayer
from pystreams.state.undo import UndoLog

# Entries may be large, so they are loaded a few at a time, and only up to this size in all.
_PREFETCH_COUNT, _MAX_PREFETCH_BYTES = 64, 4 << 20


class CacheOwner(Protocol):
    name: str
    undo_log: UndoLog
    max_record_bytes: int
    clean_bytes: int
    reload_count: int
    dirty_caches: dict[bytes, EntryCache[Any]]
    loaded_caches: dict[bytes, EntryCache[Any]]

    @property
    def max_page_size(self) -> int: ...

    @property
    def sealed(self) -> SealedLayer: ...


class EntryCache[V]:
    """Objects are encoded once per commit, and never if they are created and deleted between two.

    The cache `is_complete` until its first eviction if it began empty; it then never reads storage.
    """

    def __init__(
        self,
        owner: CacheOwner,
        prefix: bytes,
        format: EntryFormat[V],
        *,
        is_empty: bool,
        highest_key: bytes | None,
    ) -> None:
        """No stored key is above `highest_key`, which is None if that is unknown."""
        self.prefix = prefix
        self.is_complete = is_empty
        self.has_missed = False  # whether it has read storage in or since the last `prefetch`
        self.dirty_bytes = 0
        self._clean: dict[bytes, V | None] = {}  # as at the last commit; None: known to be absent
        self._dirty: dict[bytes, V | None] = {}  # written since then; None: deleted
        self._clean_bytes = 0
        self._has_deletions = False
        # The clean entries of dirty keys, if they have left `_clean` since the last commit.
        self._originals: dict[bytes, V | None] = {}
        self._owner = owner
        self._format = format
        self._undo_log = owner.undo_log
        self._max_size = owner.max_record_bytes - len(prefix)
        self._highest_key = highest_key
        # Only once scanned: all live keys if it is complete, else the live dirty keys.
        self._order: SortedSet[bytes] | None = None
        self._unordered: list[bytes] = []
        # By `reverse`, if it is not complete. A stored key in such a range is dirty.
        self._empty_ranges: dict[bool, EmptyRange] = {}
        self._cleared_below = b""

    @property
    def store_name(self) -> str:
        return self._owner.name

    def get(self, key: bytes) -> V | None:
        if key in self._dirty:
            return self._dirty[key]
        if self.is_complete:
            return self._clean.get(key)
        value: V | None = self._clean.get(key, UNKNOWN)
        return self._load(key) if value is UNKNOWN else value

    def get_all(self, key: bytes) -> list[V]:
        value = self.get(key)
        return [] if value is None else [value]

    def prefetch(self, keys: Iterable[bytes]) -> None:
        """Load the keys that are not cached. Reading them together takes a third less time."""
        uncached = () if self.is_complete else set(keys).difference(self._clean)
        missing = sorted(filterfalse(self._dirty.__contains__, uncached))
        if self._highest_key is not None:
            del missing[bisect_right(missing, self._highest_key) :]
        self.has_missed = bool(missing)
        decode, owner, max_bytes = self._format.decode, self._owner, _MAX_PREFETCH_BYTES
        for page in batched(missing, _PREFETCH_COUNT, strict=False):
            stored = owner.sealed.get_many(list(map(self.prefix.__add__, page)))
            values = [None if data is None else decode(data) for data in stored]
            entries = dict(zip(page, values, strict=True))
            owner.reload_count += len(stored) - stored.count(None)
            self._clean.update(entries)
            self._add_clean_bytes(size := self._estimate_bytes(entries))
            if (max_bytes := max_bytes - size) <= 0:
                return

    def put(self, key: bytes, value: V | None, size: int, growth: int) -> None:
        size += len(key)
        if size > self._max_size:
            raise self._create_size_error(size)
        dirty = self._dirty
        if key in dirty:
            self._undo_log.append((self, key, dirty[key]))
            self.dirty_bytes += growth
        else:
            if not dirty:
                self._owner.dirty_caches[self.prefix] = self
            self._undo_log.append((self, key, UNKNOWN))
            self.dirty_bytes += size + ENTRY_OVERHEAD
        dirty[key] = value
        if self._order is not None:
            self._unordered.append(key)

    def delete(self, key: bytes) -> None:
        is_absent = self.is_complete or self._is_absent(key)
        if self._clean.get(key, None if is_absent else UNKNOWN) is not None or (
            key in self._originals
        ):
            self._has_deletions = True
            self.put(key, None, 0, 0)
        elif key in self._dirty:  # it was created since the last commit, so needs no tombstone
            self._undo_log.append((self, key, self._dirty.pop(key)))
            self.dirty_bytes -= ENTRY_OVERHEAD
            if self._order is not None:
                self._unordered.append(key)

    def undo(self, key: bytes | None, previous: Any) -> None:
        self._owner.dirty_caches[self.prefix] = self
        if key is None:
            self._clean, self._dirty, self._originals, self._cleared_below, size = previous
            self._add_clean_bytes(size - self._clean_bytes)
            self._drop_order()
            return
        if previous is UNKNOWN:
            del self._dirty[key]
            for empty in self._empty_ranges.values():
                empty.exclude(key)
        else:
            self._dirty[key] = previous
        if self._order is not None:
            self._unordered.append(key)

    def read_page(
        self, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> list[tuple[bytes, V]]:
        if high is not None and low >= high:
            return []
        keys = get_keys_in_range(self._get_order(), low, high, reverse)
        if self.is_complete:
            found = list(islice(keys, limit))
            values = map(self._dirty.get, found, map(self._clean.get, found), strict=True)
            return list(zip(found, values, strict=True))  # type: ignore[arg-type]
        stored = self._scan_stored(low, high, reverse, limit)
        return list(islice(overlay(keys, self._dirty.__getitem__, stored, reverse), limit))

    def get_changes(self) -> Iterable[tuple[bytes, V | None, V | None]]:
        """Return each dirty key with its value at the last commit, if it was read, and now."""
        dirty = self._dirty
        originals = map(self._originals.get, dirty, map(self._clean.get, dirty), strict=True)
        return zip(dirty, originals, dirty.values(), strict=True)

    def clear_page(self) -> bool:
        """Delete all entries, or a page of them. Return True if more are left."""
        state = (self._clean, self._dirty, self._originals, self._cleared_below, self._clean_bytes)
        self._undo_log.append((self, None, state))
        if self.is_complete:
            self._dirty = dict.fromkeys(self._clean) | self._originals
            self._clean, self._originals = {}, self._dirty.copy()
            self._add_clean_bytes(-self._clean_bytes)
            self.dirty_bytes, self._has_deletions = len(self._dirty) * ENTRY_OVERHEAD, True
            self._owner.dirty_caches[self.prefix] = self
            self._drop_order()
            return False
        limit = self._owner.max_page_size
        page = self.read_page(self._cleared_below, None, False, limit)
        for key, _ in page:
            self.delete(key)
        has_more = len(page) == limit
        self._cleared_below = get_successor(page[-1][0]) if has_more else b""
        return has_more

    def move_changes(self, changes: Layer) -> Iterable[bytes]:
        """Add the encoded writes since the last call to `changes`, and return the deleted keys.
        Both have the prefix."""
        dirty: dict[bytes, Any] = self._dirty
        has_deletions, deleted = self._has_deletions, []
        if any(empty.was_scanned for empty in self._empty_ranges.values()):
            self._shrink_empty_ranges()
            self._order, self._unordered = SortedSet(), []
        elif not self.is_complete or len(self._unordered) > len(self._clean):
            self._drop_order()
        if self._format.is_logged_in_key_order:
            dirty = {key: dirty[key] for key in sorted(dirty)}
        self._dirty, self._originals, self.dirty_bytes, self._has_deletions = {}, {}, 0, False
        to_full_key = self.prefix.__add__
        for written in split_into_steps(dirty):
            if has_deletions:
                keys = [key for key, value in written.items() if value is None]
                deleted += keys
                written = {key: value for key, value in written.items() if value is not None}
                self._remove_clean(keys)
            self._update_clean(written)
            encoded = map(self._format.encode, written.values())
            changes.update(zip(map(to_full_key, written), encoded, strict=True))
        return map(to_full_key, deleted)

    def evict(self, kept_share: float) -> None:
        """Keep only this share of the clean entries: those that were cached last."""
        old, size = self._clean, 0
        self._clean = kept = {}  # a new dict, as one that shrinks keeps its table
        for entries in split_into_steps(old, len(old) - int(len(old) * kept_share)):
            kept.update(entries)
            size += self._estimate_bytes(entries)
        smaller, larger = sorted((old, self._dirty), key=len)
        self._originals |= {key: old[key] for key in smaller if key in larger and key not in kept}
        self._add_clean_bytes(size - self._clean_bytes)
        if self.is_complete:
            self.is_complete = False
            self._drop_order()

    def discard(self) -> None:
        """Free all entries, when the owner stops writing."""
        self._clean, self._dirty, self._originals = {}, {}, {}
        self.is_complete = False
        self._drop_order()

    def _is_absent(self, key: bytes) -> bool:
        return self._highest_key is not None and key > self._highest_key

    def _load(self, key: bytes) -> V | None:
        if self._is_absent(key):
            return None
        data, self.has_missed = self._owner.sealed.get(self.prefix + key), True
        value, size = None, ENTRY_OVERHEAD + len(key)
        if data is not None:
            value = self._format.decode(data)
            size += self._format.estimate_bytes((value,))
            self._owner.reload_count += 1
        self._clean[bytes(key)] = value
        self._add_clean_bytes(size)
        return value

    def _scan_stored(
        self, low: bytes, high: bytes | None, reverse: bool, page_size: int
    ) -> Iterator[tuple[bytes, V]]:
        """Return the stored entries of [low, high) that have not been deleted since."""
        empty = self._empty_ranges.get(reverse)
        entries = self._decode_range(
            *(empty.trim(low, high) if empty else (low, high)), reverse, page_size
        )
        if first := next(entries, None):
            low, high = (get_successor(first[0]), high) if reverse else (low, first[0])
        if empty:
            empty.extend(low, high)
        else:
            self._empty_ranges[reverse] = EmptyRange(low, high, reverse)
        return chain([first] if first else [], entries)

    def _decode_range(
        self, low: bytes, high: bytes | None, reverse: bool, page_size: int
    ) -> Iterator[tuple[bytes, V]]:
        if high is not None and low >= high:
            return
        start, decode, dirty = len(self.prefix), self._format.decode, self._dirty
        for full_key, data in scan(
            self._owner.sealed,
            *add_prefix(self.prefix, low, high),
            reverse=reverse,
            page_size=page_size,
            max_page_size=self._owner.max_page_size,
        ):
            if dirty.get(key := full_key[start:], UNKNOWN) is not None:
                yield key, decode(data)

    def _update_clean(self, written: dict[bytes, Any]) -> None:
        clean, estimate, count = self._clean, self._format.estimate_bytes, len(self._clean)
        size = estimate(written.values()) - estimate(filter(None, map(clean.get, written)))
        clean.update(written)
        size += _estimate_key_bytes([*islice(reversed(clean), len(clean) - count)])
        self._add_clean_bytes(size)
        if written and self._highest_key is not None:
            self._highest_key = max(self._highest_key, max(written))

    def _remove_clean(self, keys: list[bytes]) -> None:
        clean = self._clean
        removed = {key: clean.pop(key) for key in keys if key in clean}
        self._add_clean_bytes(-self._estimate_bytes(removed))

    def _add_clean_bytes(self, size: int) -> None:
        owner = self._owner
        if self._clean:
            owner.loaded_caches[self.prefix] = self
        else:
            owner.loaded_caches.pop(self.prefix, None)
            size = -self._clean_bytes
        self._clean_bytes += size
        owner.clean_bytes += size

    def _estimate_bytes(self, entries: dict[bytes, Any]) -> int:
        values = self._format.estimate_bytes(filter(None, entries.values()))
        return values + _estimate_key_bytes(entries)

    def _get_order(self) -> SortedSet[bytes]:
        dirty = self._dirty
        if self._order is None:
            self._order = SortedSet(self._clean.keys() | dirty if self.is_complete else dirty)
            if self._has_deletions:
                self._unordered += [key for key, value in dirty.items() if value is None]
        get_value = self.get if self.is_complete else dirty.get
        for key in self._unordered:
            if get_value(key) is None:
                self._order.discard(key)
            else:
                self._order.add(key)
        self._unordered.clear()
        return self._order

    def _shrink_empty_ranges(self) -> None:
        """Exclude the keys that the commit will store."""
        for empty in self._empty_ranges.values():
            empty.was_scanned = False
            for key in self._get_order():
                empty.exclude(key)

    def _drop_order(self) -> None:
        self._order = None
        self._unordered.clear()
        self._empty_ranges.clear()

    def _create_size_error(self, size: int) -> RecordTooLargeError:
        owner = self._owner
        return RecordTooLargeError(
            f"an entry of {size + len(self.prefix):,} bytes does not fit the changelog of store "
            f"{owner.name!r}, which takes {owner.max_record_bytes:,}: store less per key, or "
            "raise that topic's max.message.bytes"
        )


def has_writes(undo_log: UndoLog, store_names: Collection[str]) -> bool:
    """Return True if `undo_log` holds a write to one of these stores."""
    caches = (target for target, _, _ in undo_log if isinstance(target, EntryCache))
    return any(cache.store_name in store_names for cache in caches)


def _estimate_key_bytes(keys: Collection[bytes]) -> int:
    return sum(map(len, keys)) + ENTRY_OVERHEAD * len(keys)

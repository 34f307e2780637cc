"""All of a worker's stores in one RocksDB, so that files and memory do not grow with partitions.

Format 2. Key 0x00 holds the version. Key 0x01 + "<store>/<partition>" holds that partition's
checkpoint, and 0x02 + 8 bytes of a hash of that name prefix its entries. There is one column
family and no write-ahead log: a crash loses whole batches, which the changelog has.
"""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rocksdict

from pystreams.errors import CorruptStateError, StateError
from pystreams.state.backend import Changes
from pystreams.state.layout import Entry, get_prefix_end

log = logging.getLogger(__name__)

_VERSION_KEY, _CHECKPOINTS, _ENTRIES = b"\x00", b"\x01", b"\x02"
_VERSION, _OUTDATED_VERSION = b"2", b"1"
_MIB = 1 << 20
_WRITE_BUFFER_BYTES = 8 * _MIB
_FILES_PER_COMPACTION, _FILES_WHILE_LOADING = 8, 64


class Database:
    """Open it only while holding the directory's lock: damaged contents are deleted."""

    def __init__(self, path: Path, *, block_cache_mib: int = 16) -> None:
        self.path = path
        self._block_cache_mib = block_cache_mib
        self._is_loading = False
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = True  # type: ignore[method-assign, assignment]
        self._write_options.memtable_insert_hint_per_batch = True
        try:
            self._open()
        except CorruptStateError as error:
            log.warning("%s; rebuilding it from the changelogs", error)
            shutil.rmtree(path)
            self._open()

    def _open(self) -> None:
        options = _create_options(self._block_cache_mib)
        try:
            # Table options are ignored on reopening unless they are given per column family.
            self._db = rocksdict.Rdict(str(self.path), options, {"default": options})
        except Exception as error:
            # A file that the manifest lists may be missing, which is not reported as corruption.
            raise self._create_error(error, "No such file" in str(error)) from error
        try:
            version = self.get(_VERSION_KEY)
            self.is_outdated = version == _OUTDATED_VERSION  # its stores' entries have format 1
            if version is None:
                self.mark_current()
            elif version not in (_VERSION, _OUTDATED_VERSION):
                raise StateError(
                    f"{self.path} was written by a newer pystreams (format {version!r}): "
                    "upgrade, or delete the directory to rebuild it from the changelogs"
                )
        except StateError:
            self.close()
            raise

    def mark_current(self) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.put(_VERSION_KEY, _VERSION)
        self.write(batch)
        self.is_outdated = False

    def get_backend(self, store: str, partition: int) -> RocksBackend:
        return RocksBackend(self, f"{store}/{partition}".encode())

    def list_partitions(self) -> list[tuple[str, int]]:
        """The store partitions that have a checkpoint."""
        entries = self.read_page(_CHECKPOINTS, _CHECKPOINTS, _ENTRIES, False, 1 << 30)
        names = (name.decode().rpartition("/") for name, _ in entries)
        return [(store, int(partition)) for store, _, partition in names]

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._create_error(error) from error
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        with self._translate_errors():
            values: Any = self._db.get(keys)  # type: ignore[arg-type]
        return list(values)

    def read_page(
        self, prefix: bytes, low: bytes, high: bytes, reverse: bool, limit: int
    ) -> list[Entry]:
        """Entries of [low, high), with the prefix cut off their keys."""
        options = rocksdict.ReadOptions()
        # RocksDB borrows `high`, which outlives the iterator here. The lower bound's setter is
        # broken: it sets the upper bound.
        options.set_iterate_upper_bound(high)
        entries: list[Entry] = []
        cut = len(prefix)
        try:
            cursor = self._db.iter(options)
            try:
                if reverse:
                    cursor.seek_to_last()
                else:
                    cursor.seek(low)
                step = cursor.prev if reverse else cursor.next
                while cursor.valid() and (key := cursor.key()) >= low:
                    entries.append((key[cut:], cursor.value()))
                    if len(entries) >= limit:  # another step might iterate over deleted entries
                        break
                    step()
                cursor.status()  # a corrupt block otherwise looks like the end
            finally:
                # A live iterator keeps the directory locked, even from a traceback.
                cursor = step = None  # type: ignore[assignment]
        except Exception as error:
            raise self._create_error(error) from error
        return entries

    def write(self, batch: rocksdict.WriteBatch) -> None:
        with self._translate_errors():
            self._db.write(batch, self._write_options)

    def set_loading(self, is_loading: bool) -> None:
        """While loading, files accumulate: one merge at the end is less work than several."""
        if is_loading != self._is_loading:
            self._is_loading = is_loading
            files = _FILES_WHILE_LOADING if is_loading else _FILES_PER_COMPACTION
            buffer_bytes = _WRITE_BUFFER_BYTES * (2 if is_loading else 1)
            options = {
                "level0_file_num_compaction_trigger": str(files),
                "write_buffer_size": str(buffer_bytes),
            }
            with self._translate_errors():
                self._db.set_options(options)

    def compact(self, low: bytes, high: bytes) -> None:
        with self._translate_errors():
            self._db.compact_range(low, high)

    def persist(self) -> None:
        """Start writing memory tables to disk, which bounds the replay after a crash."""
        with self._translate_errors():
            self._db.flush(wait=False)

    def close(self) -> None:
        try:
            self._db.close()
        except Exception as error:
            log.warning("%s", self._create_error(error))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._create_error(error) from error

    def _create_error(self, error: Exception, is_corrupt: bool = False) -> StateError:
        if is_corrupt or "Corruption" in str(error):
            return CorruptStateError(f"the state in {self.path} is damaged ({error})")
        return StateError(
            f"cannot use the state in {self.path} ({error}). Check free space and permissions, "
            "then start again; the changelogs have everything that was committed"
        )


class RocksBackend:
    def __init__(self, database: Database, name: bytes) -> None:
        self._database = database
        self._checkpoint_key = _CHECKPOINTS + name
        self._prefix = _ENTRIES + hashlib.blake2b(name, digest_size=8).digest()
        self._end = get_prefix_end(self._prefix) or b""

    @property
    def checkpoint(self) -> bytes | None:
        return self._database.get(self._checkpoint_key)

    def get(self, key: bytes) -> bytes | None:
        return self._database.get(self._prefix + key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return self._database.get_many(list(map(self._prefix.__add__, keys)))

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        end = self._end if high is None else self._prefix + high
        return self._database.read_page(self._prefix, self._prefix + low, end, reverse, limit)

    def write(self, changes: Changes, checkpoint: bytes | None) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        prefix, put, delete = self._prefix, batch.put, batch.delete
        keys = sorted(changes)  # in key order, inserts are several times faster
        values = [*map(changes.__getitem__, keys)]  # a tight loop overlaps its cache misses
        for key, value in zip(keys, values, strict=True):
            if value is None:
                delete(prefix + key)
            else:
                put(prefix + key, value)
        if checkpoint is not None:
            put(self._checkpoint_key, checkpoint)
        self._database.write(batch)

    def clear(self) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.delete_range(self._prefix, self._end)
        batch.delete(self._checkpoint_key)
        self._database.write(batch)

    def remove(self) -> None:
        """Clear it, and give the disk space back now: an idle database never compacts."""
        self.clear()
        self._database.compact(self._prefix, self._end)


def _create_options(block_cache_mib: int) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(block_cache_mib * _MIB))
    table.set_bloom_filter(10, False)
    # Indexes and filters live in the block cache, in small pieces, so memory stays bounded.
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)

    options = rocksdict.Options(raw_mode=True)  # any other mode may unpickle values
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    options.set_max_write_buffer_number(3)
    options.set_memtable_whole_key_filtering(True)  # halves the cost of reading an absent key
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_level_zero_file_num_compaction_trigger(_FILES_PER_COMPACTION)
    # A write stall holds the GIL and would stop heartbeats, so stalls come late.
    options.set_level_zero_slowdown_writes_trigger(128)
    options.set_level_zero_stop_writes_trigger(256)
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MIB)
    return options

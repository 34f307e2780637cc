"""Sends a table's existing rows to a `KTable.to_sql` that has not had them.

Before the task takes input, it scans the table's stores in pages, with commits between them. Its
cursor is committed with the offsets: a store's index in one byte, then the next sort key.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pystreams.operators.base import OperatorBinding
from pystreams.record import Headers, Record, Windowed
from pystreams.runtime.offset_metadata import OffsetMetadata, get_clock_key
from pystreams.runtime.worker_context import WorkerContext
from pystreams.sinks.operators import TableChanges
from pystreams.state.key_value import KeyedStore
from pystreams.state.layout import PAGE_SIZE
from pystreams.state.typed import LATEST, TypedStore
from pystreams.state.values import StoredValue
from pystreams.state.windowed import WindowedStore

_FINISHED = b"\xff"
# Brokers limit the metadata to 4 KiB. A truncated cursor only repeats some upserts after a restart.
_MAX_CURSOR_BYTES = 128


class _ScannedRow(NamedTuple):
    store_index: int
    sort_key: bytes
    spelling: bytes  # of its key
    bounds: tuple[int, ...]  # a window's start and end
    value: StoredValue
    timestamp: int


class MirrorBackfill:
    """One task's part. A mirror is identified by its topic, so a recreated one is filled again."""

    def __init__(self, worker: WorkerContext, committed: Iterable[OffsetMetadata]) -> None:
        self._worker = worker
        self._committed = [metadata.mirror_cursors for metadata in committed]
        self._cursors: dict[str, bytes] = {}

    def get_cursors(self) -> dict[str, bytes]:
        """Return `OffsetMetadata.mirror_cursors`."""
        return {key: cursor[:_MAX_CURSOR_BYTES] for key, cursor in self._cursors.items()}

    def bind(self, operator: TableChanges, binding: OperatorBinding) -> None:
        task, cursors, mirror_key = binding.task, self._cursors, self._get_mirror_key(binding)
        cursors[mirror_key] = max(each.get(mirror_key, b"") for each in self._committed)
        if cursors[mirror_key] == _FINISHED:
            return
        lookup = operator.view.bind(task)
        # A join's keys can be in either store. A key that is in both is upserted twice.
        opened = [task.get_store(name) for name in dict.fromkeys(operator.view.stores)]
        store_type = WindowedStore if operator.is_windowed else KeyedStore
        stores: list[TypedStore] = [store for store in opened if isinstance(store, store_type)]

        # `suppress` keeps windows in a buffer, by the bytes of the whole `Windowed` key.
        buffers = [each for each in opened if operator.is_windowed and each.spec.kind == "buffer"]
        encode_key = buffers[0].encode_key if buffers else None

        def is_open(window: Windowed) -> bool:
            if operator.closing is None:
                return False
            store, closes_after = operator.closing
            return window.end + closes_after > task.get_clock(store).time

        def emit_row(scanned: _ScannedRow, headers: Headers) -> None:
            key = stores[scanned.store_index].decode_key(scanned.spelling)
            if scanned.bounds and is_open(key := Windowed(key, *scanned.bounds)):
                return
            if row := lookup(encode_key(key) if encode_key else scanned.sort_key, LATEST, key):
                binding.forward(key, row[0], scanned.timestamp, headers)

        def describe_row(scanned: _ScannedRow) -> Record[bytes, bytes | None]:
            value = stores[scanned.store_index].values.to_bytes(scanned.value)
            return Record(scanned.spelling, value, scanned.timestamp)

        def emit_page() -> None:
            rows = list(islice(_scan_rows(stores, cursors[mirror_key]), PAGE_SIZE + 1))
            task.emit_each(binding.name, rows[:PAGE_SIZE], emit_row, [], describe_row)
            cursors[mirror_key] = _FINISHED
            for following in rows[PAGE_SIZE:]:
                cursors[mirror_key] = bytes([following.store_index]) + following.sort_key
                task.defer(emit_page)

        task.on_start(lambda: task.defer(emit_page))

    def _get_mirror_key(self, binding: OperatorBinding) -> str:
        worker, (sink,) = self._worker, binding.children
        topic = worker.layout.get_internal_topic(worker.plan.sinks[sink].topic)
        return get_clock_key(worker.topics.get_identity(topic))


def _scan_rows(stores: list[TypedStore], cursor: bytes) -> Iterator[_ScannedRow]:
    first_index = int.from_bytes(cursor[:1])
    for index, store in enumerate(stores[first_index:], first_index):
        low = cursor[1:] if index == first_index else b""
        if isinstance(store, WindowedStore):
            for sort_key, (key, start, end, value, time) in store.scan_by_time(low, None, False):
                yield _ScannedRow(index, sort_key, key, (start, end), value, time)
        elif isinstance(store, KeyedStore):
            for key, (value, time, spelling) in store.scan_matching(low, None, False, b""):
                yield _ScannedRow(index, key, spelling or key, (), value, time)

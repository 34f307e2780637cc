"""Unfinished files in the sink's store, where they are committed with the task's input.

A row is its schema's number, then its Avro bytes. A file's rows are kept in numbered chunks.
"""

from collections.abc import Iterator

import msgspec

from pystreams.state.entries import ByteEntries
from pystreams.state.layout import PAGE_SIZE, get_prefix_end, scan
from pystreams.state.undo import UndoableValue, UndoLog

# An upgrade that changes this is refused.
STORE_PURPOSE = "the rows of unfinished Parquet files, format 1"
_NEXT_ID = b"n"
_NEXT_OFFSET = b"o"  # and a topic: the lowest offset that no file's name has reached
_PLAN = b"f"  # and a file's id
_CHUNK = b"r"  # and a file's id and a chunk's number
_COMPLETE, _CONTINUED = b"\0", b"\1"  # a chunk's first byte: whether it ends at a row boundary

CHUNK_BYTES = 256 << 10
_CHUNKS_PER_READ = 8


class FilePlan(msgspec.Struct, array_like=True):
    """Once a plan with a reason is committed, its file's name and content are final."""

    id: int
    topic: str
    directory: str
    name: str
    schema: int
    opened_at: int
    rows: int = 0
    size: int = 0
    chunk_count: int = 0
    reason: str | None = None  # why it takes no more rows
    is_published: bool = False

    @property
    def path(self) -> str:
        return f"topics/{self.topic}/{self.directory}/{self.name}"


class StagedFile:
    """A plan, and the rows that are not in the store yet."""

    __slots__ = ("chunk_count", "plan", "reason", "rows", "size", "unsaved")

    def __init__(self, plan: FilePlan, undo: UndoLog) -> None:
        self.plan = plan
        self.rows, self.size = plan.rows, plan.size
        self.chunk_count, self.reason = (
            UndoableValue(undo, plan.chunk_count),
            UndoableValue(undo, plan.reason),
        )
        self.unsaved = UndoableValue[list[bytes]](undo, [])

    def undo(self, size: int, _: None) -> None:
        """Undo the adding of a row."""
        self.unsaved.value.pop()
        self.rows -= 1
        self.size -= size


class StagingStore:
    def __init__(self, store: ByteEntries, max_record_bytes: int) -> None:
        self._store = store
        self._chunk_bytes = min(
            2 * CHUNK_BYTES, max_record_bytes - len(_get_chunk_key(0, 0) + _CONTINUED)
        )

    def list_plans(self) -> list[FilePlan]:
        entries = scan(self._store, _PLAN, get_prefix_end(_PLAN))
        return [msgspec.msgpack.decode(data, type=FilePlan) for _, data in entries]

    def allocate_file_name(self, topic: str, partition: int, offset: int) -> tuple[int, str]:
        """A new id, and a name that this task has never given. Rows from one record, a timer
        or a second input can have an offset that has been used, so those names add the id."""
        store, offset_key = self._store, _NEXT_OFFSET + topic.encode()
        id, offset = int.from_bytes(store.get(_NEXT_ID) or b""), max(offset, 0)
        store.put(_NEXT_ID, (id + 1).to_bytes(8))
        name = f"{topic}+{partition}+{offset:010d}"
        if offset < int.from_bytes(store.get(offset_key) or b""):
            return id, f"{name}-{id}"
        store.put(offset_key, (offset + 1).to_bytes(8))
        return id, name

    def save_rows(self, file: StagedFile) -> None:
        if not file.unsaved.value:
            return
        data, number, step = b"".join(file.unsaved.value), file.chunk_count.value, self._chunk_bytes
        for start in range(0, len(data), step):
            flag = _CONTINUED if start + step < len(data) else _COMPLETE
            self._store.put(_get_chunk_key(file.plan.id, number), flag + data[start : start + step])
            number += 1
        file.chunk_count.set(number)
        file.unsaved.set([])

    def save_plan(self, plan: FilePlan) -> None:
        self._store.put(_PLAN + plan.id.to_bytes(8), msgspec.msgpack.encode(plan))

    def read_rows(self, plan: FilePlan) -> Iterator[bytes]:
        """Runs of whole rows."""
        run: list[bytes] = []
        for first in range(0, plan.chunk_count, _CHUNKS_PER_READ):
            last = min(first + _CHUNKS_PER_READ, plan.chunk_count)
            low, high = _get_chunk_key(plan.id, first), _get_chunk_key(plan.id, last)
            for _, chunk in self._store.read_page(low, high, False, last - first):
                run.append(chunk[1:])
                if chunk.startswith(_COMPLETE):
                    yield b"".join(run)
                    run = []

    def delete_page(self, plan: FilePlan) -> FilePlan | None:
        """Delete a page of a published file's chunks, and return the remaining plan."""
        remaining_count = max(plan.chunk_count - PAGE_SIZE, 0)
        rest = (
            msgspec.structs.replace(plan, chunk_count=remaining_count, is_published=True)
            if remaining_count
            else None
        )
        # The plan goes first: without transactions, a crash may keep only the start of a commit.
        if rest:
            self.save_plan(rest)
        else:
            self._store.put(_PLAN + plan.id.to_bytes(8), None)
        for number in range(remaining_count, plan.chunk_count):
            self._store.put(_get_chunk_key(plan.id, number), None)
        return rest


def _get_chunk_key(id: int, number: int) -> bytes:
    return _CHUNK + id.to_bytes(8) + number.to_bytes(4)

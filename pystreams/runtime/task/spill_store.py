"""The memory budget of a worker's reorder buffers, and temporary files for what exceeds it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from pystreams.errors import StateError
from pystreams.record import Headers
from pystreams.transport.protocol import RawRecord

MAX_MEMORY_BYTES = 48 << 20
_SEGMENT_BYTES = 64 << 20


class _Record(msgspec.Struct, array_like=True, gc=False):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[_Record], list[int]]).decode


@dataclass
class _Segment:
    """An unlinked, append-only file. It is closed when its last entry is removed."""

    file: IO[bytes]
    size: int = 0
    entry_count: int = 0


class SpilledRecords(NamedTuple):
    segment: _Segment
    position: int
    size: int


class SpillStore:
    """Nothing in it needs to survive the process. Disk errors raise `StateError`."""

    def __init__(self, directory: Path | None) -> None:
        """Without a state directory, files go to the system's temporary directory."""
        self._directory = directory
        self._memory_bytes = 0
        self._segment: _Segment | None = None

    def reserve_memory(self, size: int) -> bool:
        """Return False if the budget does not allow `size` more bytes."""
        if self._memory_bytes + size > MAX_MEMORY_BYTES:
            return False
        self._memory_bytes += size
        return True

    def free_memory(self, size: int) -> None:
        self._memory_bytes -= size

    def write(self, records: list[RawRecord], order_times: list[int]) -> SpilledRecords:
        rows = [_Record(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records]
        data = _encode((rows, order_times))
        segment = self._segment
        try:
            if segment is None or segment.file.closed or segment.size > _SEGMENT_BYTES:
                file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                segment = self._segment = _Segment(file)
            segment.file.seek(segment.size)
            segment.file.write(data)
            segment.file.flush()
        except OSError as error:
            raise self._build_error(error) from error
        segment.size += len(data)
        segment.entry_count += 1
        return SpilledRecords(segment, segment.size - len(data), len(data))

    def take(self, spilled: SpilledRecords) -> tuple[list[Any], list[int]]:
        """Remove an entry, and return its records and order times."""
        try:
            spilled.segment.file.seek(spilled.position)
            data = spilled.segment.file.read(spilled.size)
        except OSError as error:
            raise self._build_error(error) from error
        self.discard(spilled)
        return _decode(data)

    def discard(self, spilled: SpilledRecords) -> None:
        spilled.segment.entry_count -= 1
        if not spilled.segment.entry_count:
            spilled.segment.file.close()

    def _build_error(self, error: OSError) -> StateError:
        return StateError(
            f"cannot buffer repartition records in {self._directory or tempfile.gettempdir()} "
            f"({error}): free some disk space, or choose another state_dir"
        )

"""Keeps a source partition behind the older records that `rescale` requeued for its task."""

from collections.abc import Callable

from pystreams.transport.protocol import FetchedRecords, PartitionReader


class GatedReader:
    """A `PartitionReader` whose log appears to end at `offset` until `may_open` returns True."""

    def __init__(self, reader: PartitionReader, offset: int, may_open: Callable[[], bool]) -> None:
        self._reader, self._offset, self._may_open = reader, offset, may_open
        self._is_open = False

    def poll(self) -> FetchedRecords | None:
        return self._reader.poll() if self._check_open() else None

    @property
    def is_caught_up(self) -> bool:
        return not self._check_open() or self._reader.is_caught_up

    @property
    def high_watermark(self) -> int:
        return self._reader.high_watermark if self._check_open() else self._offset

    @property
    def last_stable_offset(self) -> int:
        return self._reader.last_stable_offset if self._check_open() else self._offset

    def get_leader_epoch(self, offset: int) -> int:
        return self._reader.get_leader_epoch(offset)

    def close(self) -> None:
        self._reader.close()

    def _check_open(self) -> bool:
        self._is_open = self._is_open or self._may_open()
        return self._is_open

"""A source partition as a run with `stop_at` sees it."""

from itertools import takewhile

from pystreams.durations import END_OF_TIME
from pystreams.transport.protocol import FetchedRecords, PartitionReader


class BoundedReader:
    """A `PartitionReader` whose log ends at `stop_offset`. While that is unknown, it ends at the
    first record whose timestamp is at least `stop_time`."""

    def __init__(
        self, reader: PartitionReader, offset: int, stop_offset: int | None, stop_time: int | None
    ) -> None:
        self._reader = reader
        self._offset = offset
        self._stop_offset = END_OF_TIME if stop_offset is None else stop_offset
        self._stop_time = stop_time if stop_offset is None else None

    def poll(self) -> FetchedRecords | None:
        if self._offset >= self._stop_offset or (fetched := self._reader.poll()) is None:
            return None
        records = fetched.records
        if self._stop_time is not None:
            records = list(records)
            beyond = (record.offset for record in records if record.timestamp >= self._stop_time)
            self._stop_offset = next(beyond, self._stop_offset)
        if fetched.next_offset > (stop_offset := self._stop_offset):
            records = takewhile(lambda record: record.offset < stop_offset, records)
        self._offset = min(fetched.next_offset, stop_offset)
        return FetchedRecords(records, self._offset)

    @property
    def is_caught_up(self) -> bool:
        return self._offset >= self._stop_offset or self._reader.is_caught_up

    @property
    def high_watermark(self) -> int:
        return min(self._reader.high_watermark, self._stop_offset)

    @property
    def last_stable_offset(self) -> int:
        return min(self._reader.last_stable_offset, self._stop_offset)

    def get_leader_epoch(self, offset: int) -> int:
        return self._reader.get_leader_epoch(offset)

    def close(self) -> None:
        self._reader.close()

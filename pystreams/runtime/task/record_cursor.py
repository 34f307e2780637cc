"""Reads the raw records of one input partition in slices."""

from collections.abc import Iterator
from itertools import islice

from pystreams.errors import UnavailableError, UnreadableBatchError
from pystreams.transport.protocol import PartitionReader, RawRecord


class RecordCursor:
    def __init__(self, reader: PartitionReader, offset: int) -> None:
        self.reader = reader
        self.offset = offset  # everything below it has been returned
        self.fetch_count = 0
        self.record_count = 0  # returned so far
        self.is_unreachable = False  # the transport has retried for all of outage_timeout
        self._records: Iterator[RawRecord] | None = None
        self._fetch_end_offset = offset
        self._error: UnreadableBatchError | None = None

    @property
    def is_caught_up(self) -> bool:
        """Whether every record below the last stable offset has been returned."""
        return self._records is None and self.reader.is_caught_up

    def read(self, max_count: int) -> list[RawRecord]:
        """Return up to `max_count` records; none if no fetch has arrived."""
        records: list[RawRecord] = []
        while not records and (fetched := self._get_fetched_records()):
            try:
                records.extend(islice(fetched, max_count))
            except UnreadableBatchError as error:
                self._error = error  # raised after the records before it
            if len(records) < max_count and not self._error:
                self._records, self.offset = None, self._fetch_end_offset
            elif records:
                self.offset = records[-1].offset + 1
        self.record_count += len(records)
        return records

    def _get_fetched_records(self) -> Iterator[RawRecord] | None:
        if self._error:
            raise self._error
        if self._records is None:
            try:
                fetched = self.reader.poll()
            except UnavailableError:
                self.is_unreachable = True
                raise
            if fetched is not None:
                self.fetch_count += 1
                self._records, self._fetch_end_offset = iter(fetched.records), fetched.next_offset
        return self._records

"""Separates the partitions of a topic's dump, so that they can be replayed side by side.

A consumer prints long runs of one partition. Replayed in that order, the first run would advance
stream time past the records of all the others.
"""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from queue import Empty, Queue
from time import monotonic

import msgspec

from pystreams.cli.exits import CommandError
from pystreams.cli.files.input_file import IDLE_INTERVAL_SECONDS, abbreviate
from pystreams.cli.files.reader import FileRecord

log = logging.getLogger("pystreams")

# A pipe that stays open has caught up once it has delivered no old record for this long.
BACKLOG_TIMEOUT_SECONDS = 2.0
_CHUNK_BYTES = 32 << 10
_KEY_SAMPLE_SIZE = 1000
_QUEUE_SIZE = 1000

_encode = msgspec.msgpack.Encoder().encode_into
_decode = msgspec.msgpack.Decoder(FileRecord).decode


@dataclass
class _SpooledPartition:
    chunks: list[tuple[int, int]] = field(default_factory=list)  # file position and size
    buffer: bytearray = field(default_factory=bytearray)  # length-prefixed records


class PartitionSpool:
    """Holds records in a temporary file, with one chunk of each partition in memory."""

    def __init__(self, topic: str, directory: str) -> None:
        self._topic = topic
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._partitions: dict[tuple[str | None, int | None], _SpooledPartition] = {}
        self._key_samples: dict[str | None, dict[bytes, int | None]] = {}
        self._error: CommandError | None = None
        self._pipe: _PipeReader | None = None  # if it was still open when loading ended

    def load(self, records: Iterator[FileRecord], *, is_pipe: bool, start_time: int) -> None:
        """Read `records` to their end, or a pipe until its backlog ends. An invalid line is
        raised by `read_remainder`, after the records before it have been replayed."""
        try:
            if not is_pipe:
                for record in records:
                    self._append(record)
                return
            pipe, deadline = _PipeReader(records), monotonic() + BACKLOG_TIMEOUT_SECONDS
            for polled in pipe:
                if polled:
                    self._append(polled)
                    if polled.timestamp is not None and polled.timestamp < start_time:
                        deadline = monotonic() + BACKLOG_TIMEOUT_SECONDS
                if monotonic() > deadline:
                    log.info("%s: the backlog has ended; following the pipe", self._topic)
                    self._pipe = pipe
                    return
        except CommandError as error:
            self._error = error

    @property
    def partition_count(self) -> int | None:
        """None if some records have no partition, or more records may arrive."""
        numbers = [number for topic, number in self._partitions if self._is_selected(topic)]
        known = [number for number in numbers if number is not None]
        return None if self._pipe or known != numbers else max(known, default=0) + 1

    def get_key_sample(self) -> dict[bytes, int | None]:
        """Return the partitions of the first distinct keys."""
        samples = (keys for topic, keys in self._key_samples.items() if self._is_selected(topic))
        return {key: partition for keys in samples for key, partition in keys.items()}

    def read_partitions(self) -> list[Iterator[FileRecord]]:
        if skipped := [topic for topic in self._key_samples if not self._is_selected(topic)]:
            log.warning("%s: skipped the dump's records of %s", self._topic, abbreviate(skipped))
        partitions = self._partitions.items()
        return [self._read(each) for (topic, _), each in partitions if self._is_selected(topic)]

    def read_remainder(self, on_idle: Callable[[], None]) -> Iterator[FileRecord]:
        if self._error:
            raise self._error
        for record in self._pipe or ():
            if record is None:
                on_idle()
            elif self._is_selected(record.topic):
                yield record

    def close(self) -> None:
        self._file.close()

    def _is_selected(self, topic: str | None) -> bool:
        """Of a dump of several topics that includes this one, only its records are replayed."""
        return topic in (None, self._topic) or self._topic not in self._key_samples

    def _append(self, record: FileRecord) -> None:
        spooled = self._partitions.get((record.topic, record.partition))
        if spooled is None:
            spooled = self._partitions[record.topic, record.partition] = _SpooledPartition()
        keys = self._key_samples.setdefault(record.topic, {})
        if record.key is not None and len(keys) < _KEY_SAMPLE_SIZE:
            keys[record.key] = record.partition
        buffer, start = spooled.buffer, len(spooled.buffer)
        _encode(record, buffer, start + 4)
        buffer[start : start + 4] = (len(buffer) - start - 4).to_bytes(4)
        if len(buffer) > _CHUNK_BYTES:
            spooled.chunks.append((self._file.tell(), self._file.write(buffer)))
            buffer.clear()

    def _read(self, spooled: _SpooledPartition) -> Iterator[FileRecord]:
        for position, size in spooled.chunks:
            self._file.seek(position)
            yield from _decode_chunk(self._file.read(size))
        yield from _decode_chunk(bytes(spooled.buffer))


def _decode_chunk(chunk: bytes) -> Iterator[FileRecord]:
    end = 0
    while end < len(chunk):
        start = end + 4
        end = start + int.from_bytes(chunk[end:start])
        yield _decode(chunk[start:end])


class _PipeReader:
    """Reads on a thread, so that iteration can yield None every IDLE_INTERVAL_SECONDS."""

    def __init__(self, records: Iterator[FileRecord]) -> None:
        self._queue: Queue[FileRecord | Exception] = Queue(_QUEUE_SIZE)
        threading.Thread(target=self._fill_queue, args=(records,), daemon=True).start()

    def __iter__(self) -> Iterator[FileRecord | None]:
        next_idle_time = 0.0
        while True:
            try:
                item = self._queue.get(timeout=max(next_idle_time - monotonic(), 0))
            except Empty:
                yield None
                next_idle_time = monotonic() + IDLE_INTERVAL_SECONDS
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item

    def _fill_queue(self, records: Iterator[FileRecord]) -> None:
        try:
            while True:
                self._queue.put(next(records))
        except Exception as error:  # includes StopIteration
            self._queue.put(error)

"""A task that passes one partition of an internal topic to a `Sink`, in batches."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, NoReturn, override

from pystreams.errors import OffsetError, ProcessingError, StreamsError, UnavailableError
from pystreams.operators.base import Origin, is_record_error
from pystreams.record import Record, TopicPartition, remove_internal_headers
from pystreams.runtime.offset_metadata import ChangelogPosition, OffsetMetadata, encode_metadata
from pystreams.runtime.task.record_cursor import RecordCursor
from pystreams.runtime.task.reference_wait import Action, ReferenceWait
from pystreams.runtime.task.sink_writer import SinkWriter
from pystreams.runtime.task.skipping_reader import open_input_reader
from pystreams.runtime.task.start_positions import StartPosition
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes.base import get_codec
from pystreams.sinks.base import ForeignKeyError
from pystreams.topology.layout import TaskId
from pystreams.transport.protocol import OffsetAndMetadata, OffsetSpec, Outage, RawRecord

log = logging.getLogger(__name__)

_MAX_BATCH_BYTES = 4 << 20
_RECORDS_PER_READ = 256
_SLOW_CALL_SECONDS = 30  # a longer call is reported as an outage


class _Refusal(NamedTuple):
    error: ForeignKeyError
    timestamp: int
    actions: Iterator[Action]


class SinkTask(StreamTask):
    """Its position passes a record only when the sink has written it, or it has been rejected.
    It never waits for the sink, and reads no further than one batch: the topic holds the rest."""

    def __init__(
        self,
        worker: WorkerContext,
        task_id: TaskId,
        sources: Mapping[TopicPartition, str],
        positions: Mapping[TopicPartition, StartPosition],
        **options: Any,
    ) -> None:
        super().__init__(worker, task_id, sources, positions, **options)
        (self._queue,) = self.inputs.queues
        partition, source = self._queue.partition, worker.plan.sources[self._queue.source]
        self._name, sink = worker.plan.external_sinks[self._queue.source]
        self._decode_key, self._decode_value = (
            get_codec(serde, partition.topic, is_key=is_key, target="repartition").decode
            for serde, is_key in ((source.key_serde, True), (source.value_serde, False))
        )
        self._writer = SinkWriter(worker, self._name, sink.factory, partition)
        self._is_open = self._awaits_commit = False
        self._written_offset = positions[partition].metadata.sink_offset
        self._unwritten: list[RawRecord] = []
        self._max_batch_size = self._batch_size = sink.max_batch_size
        self._in_flight_count = 0  # the first records of `_unwritten` are being written
        self._reference_wait = ReferenceWait(worker, self._queue.source, partition)
        self._refusal: _Refusal | None = None  # of the first record of `_unwritten`
        self._next_step_at = 0.0

    @property
    @override
    def is_lagging(self) -> bool:
        return False  # a slow sink must not lengthen the commit interval of other tasks

    @property
    @override
    def has_shutdown_work(self) -> bool:
        return self._is_open and self._writer.is_busy

    @override
    def close(self, *, clean: bool) -> None:
        super().close(clean=clean)
        if clean:
            self._writer.close()

    @override
    def _build_offsets(
        self, changelogs: dict[str, ChangelogPosition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        queue = self._queue
        metadata = OffsetMetadata(sink_offset=self._written_offset, barrier=self._barrier)
        metadata.refused_row_time = self._refusal.timestamp if self._refusal else None
        leader_epoch = queue.cursor.reader.get_leader_epoch(queue.position)
        position = OffsetAndMetadata(queue.position, encode_metadata(metadata), leader_epoch)
        return {queue.partition: position}

    @override
    def _do_work(self, takes_input: bool, is_ahead: bool) -> bool:
        if self._context.deferred:
            return super()._do_work(False, is_ahead)
        if not self._is_open:
            return takes_input and self._open_sink()
        queue, position = self._queue, self._queue.position
        has_worked = False
        if takes_input and not (self._writer.is_busy or self._awaits_commit):
            if self._refusal:
                has_worked = self._resolve_refusal(self._refusal)
            else:
                self._begin_write()
        if self._writer.is_busy and self._is_call_done():
            has_worked |= self._complete_write()
        queue.position = self._unwritten[0].offset if self._unwritten else queue.cursor.offset
        return has_worked or queue.position != position

    def _resolve_refusal(self, refusal: _Refusal) -> bool:
        """Take one step, and return False if that was to wait."""
        if monotonic() < self._next_step_at:
            return False
        self._refusal = None  # so that the write is tried again if a step raises
        match action := next(refusal.actions):
            case "drop":
                del self._unwritten[0]
            case "reject":
                self._reject_first_record(refusal.error)
            case _:
                self._refusal = refusal
                if action == "retry":
                    self._begin_write()
                if action != "continue":
                    self._next_step_at = monotonic() + self._worker.intervals.retry_backoff / 10
        return action != "wait"

    def _is_call_done(self) -> bool:
        began_at = self._writer.call_began_at
        if self.outage is None and monotonic() - began_at > _SLOW_CALL_SECONDS:
            self.outage = Outage(began_at, f"a call of sink {self._name!r} has not returned")
        try:
            return self._writer.is_done()
        except UnavailableError:
            self._queue.cursor.is_unreachable = True  # outage_timeout has already passed
            raise

    def _open_sink(self) -> bool:
        if not self._writer.is_busy:
            self._writer.begin_open()
        if not self._is_call_done():
            return False
        try:
            offset = self._writer.take_result()
        except StreamsError:
            raise
        except Exception as error:
            raise self._create_error(f"failed to open: {error!r}") from error
        if offset is not None:
            self._resume_at(offset)
        self._is_open = True
        return True

    def _resume_at(self, offset: object) -> None:
        queue = self._queue
        if type(offset) is not int or offset < 0:
            raise self._create_error(f"returned {offset!r} from open: return an offset or None")
        if offset > queue.position:
            if offset > (end := self._fetch_offset("end")):
                raise self._create_error(
                    f"would resume at offset {offset}, but the partition ends at {end}: store "
                    "offsets by context.topic_id, or delete the stored offset"
                )
            self._seek(offset)
        elif offset < self._written_offset:
            start = self._fetch_offset("start")
            loss = f"has lost the records from offset {offset} to {self._written_offset - 1}"
            if offset < start and not self._worker.config.offset_reset:
                raise self._create_error(
                    f"{loss}, and those below {start} have been purged. Restore the destination, "
                    "or start with offset_reset='earliest' to continue without them, or run "
                    "`pystreams reset` to write everything again"
                )
            log.warning("sink %s %s of %s; writing them again", self._name, loss, queue.partition)
            self._seek(max(offset, start))
        self._written_offset = offset

    def _fetch_offset(self, spec: OffsetSpec) -> int:
        transport, partition = self._worker.transport, self._queue.partition
        return transport.run(transport.list_offsets([partition], spec))[partition]

    def _seek(self, offset: int) -> None:
        queue = self._queue
        queue.cursor.reader.close()
        reader = open_input_reader(self._worker, queue.partition, queue.source, offset)
        queue.cursor, queue.position = RecordCursor(reader, offset), offset

    def _begin_write(self) -> None:
        if not self._unwritten:
            self._read_batch()
        records: list[Record[Any, Any]] = []
        decode_key, decode_value = self._decode_key, self._decode_value
        topic, partition = self._queue.partition
        try:
            # Decoded for each attempt, since a failed one may have mutated the records.
            for raw in self._unwritten[: self._batch_size]:
                key, value, headers = raw.key, raw.value, raw.headers
                records.append(
                    Record(
                        None if key is None else decode_key(key),
                        None if value is None else decode_value(value),
                        raw.timestamp,
                        remove_internal_headers(headers) if headers else [],
                        topic,
                        partition,
                        raw.offset,
                    )
                )
        except Exception as error:
            if not records:  # otherwise the next batch begins with this record
                self._reject_first_record(error)
        if records:
            self._in_flight_count = len(records)
            self._writer.begin_write(records)

    def _read_batch(self) -> None:
        unwritten, byte_count = self._unwritten, 0
        while byte_count < _MAX_BATCH_BYTES and (free := self._max_batch_size - len(unwritten)):
            records = self._queue.cursor.read(min(free, _RECORDS_PER_READ))
            if not records:
                return
            unwritten += records
            byte_count += sum([len(record.value or b"") for record in records])

    def _complete_write(self) -> bool:
        """Return True if the batch failed, and is to be written again in part or later."""
        count, refusal, self._refusal = self._in_flight_count, self._refusal, None
        try:
            self._writer.take_result()
        except OffsetError:
            raise
        except Exception as error:
            if count == 1 and isinstance(error, ForeignKeyError):
                first, self._batch_size = self._unwritten[0], 1
                actions = refusal.actions if refusal else self._reference_wait.resolve(first)
                self._refusal = _Refusal(error, first.timestamp, actions)
                return True
            if count == 1 or not is_record_error(error):
                self._reject_first_record(error)
                return False
            self._batch_size = count // 2
            return True
        self._written_offset = self._unwritten[count - 1].offset + 1
        del self._unwritten[:count]
        self.inputs.processed_count += count
        self._worker.metrics.increment("sink_records", self._name, count)
        self._batch_size = min(2 * self._batch_size, self._max_batch_size)
        return False

    def _reject_first_record(self, error: Exception) -> None:
        """Apply the error policy. If that raises, the record stays unwritten."""
        raw, context = self._unwritten[0], self._context
        location = (*self._queue.partition, raw.offset)
        origin = Origin(Record(raw.key, raw.value, raw.timestamp, raw.headers, *location))
        context.undo.clear()
        context.resume(self._name, origin, partial(_raise_error, error))
        del self._unwritten[0]
        self.inputs.processed_count += 1
        if context.outputs:
            # A sink that stored a later offset would skip the record after a crash, and its dead
            # letter would be lost.
            self._awaits_commit = True
            context.after_commit(self._end_commit_wait)

    def _end_commit_wait(self) -> None:
        self._awaits_commit = False

    def _create_error(self, problem: str) -> ProcessingError:
        topic, partition = self._queue.partition
        return ProcessingError(
            f"sink {self._name!r} of {self._queue.partition} {problem}",
            operator=self._name,
            topic=topic,
            partition=partition,
            offset=self._queue.position,
        )


def _raise_error(error: Exception) -> NoReturn:
    raise error

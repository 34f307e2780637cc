"""Commits records and offsets for a member that runs no tasks."""

from collections.abc import Collection, Generator, Iterable, Mapping

from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.offset_metadata import OffsetMetadata, encode_metadata
from pystreams.runtime.restoration.migrations.redo_log import batch_records
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import Generation, OffsetAndMetadata, TransactionalProducer

type Positions = Mapping[TopicPartition, tuple[int, OffsetMetadata]]


class FencedWriter:
    """Every commit is fenced by `generation`. Its methods block."""

    def __init__(
        self, worker: WorkerContext, producer: TransactionalProducer, generation: Generation
    ) -> None:
        self.generation = generation
        self._worker, self._producer = worker, producer

    def commit(self, records: Iterable[Outgoing], positions: Positions) -> None:
        worker, transport, producer = self._worker, self._worker.transport, self._producer
        offsets = {
            partition: OffsetAndMetadata(offset, encode_metadata(metadata))
            for partition, (offset, metadata) in positions.items()
        }
        accumulator = transport.create_accumulator()
        accumulator.add(
            [*records, *worker.offset_backup.build_records(offsets, worker.wall_clock())]
        )
        if not worker.config.exactly_once:  # a zombie must not overwrite its successor's records
            transport.run(producer.commit({}, self.generation))
        transport.run(producer.send(accumulator))
        transport.run(producer.commit(offsets, self.generation))

    def apply_redo_log(
        self, records: Iterable[Outgoing], requeued_topics: Collection[str], positions: Positions
    ) -> Generator[int]:
        """Write `records`, then commit `positions`. Yield the size of each batch.

        Applying a log twice is harmless: a changelog keeps each key's last value, and the offsets
        of requeued topics move past whatever an earlier attempt appended.
        """
        transport = self._worker.transport
        requeued = [partition for partition in positions if partition.topic in requeued_topics]
        ends = transport.run(transport.list_offsets(requeued, "end")) if requeued else {}
        for batch in batch_records(records):
            self.commit(batch, {})
            yield len(batch)
        self.commit([], {p: (ends.get(p, offset), each) for p, (offset, each) in positions.items()})

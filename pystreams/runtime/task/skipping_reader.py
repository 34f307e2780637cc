"""Opens an input partition, without the records that `pystreams skip` has marked."""

from collections.abc import Iterable, Iterator
from typing import Any

from pystreams.record import TopicPartition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import NO_LEADER_EPOCH, FetchedRecords, PartitionReader, RawRecord


def open_input_reader(
    worker: WorkerContext,
    partition: TopicPartition,
    source: str,
    offset: int,
    leader_epoch: int = NO_LEADER_EPOCH,
) -> PartitionReader:
    sub_topology = worker.plan.sub_topology_by_node[source]
    # Merging inputs by time needs to know that one has no unread record, as only its leader does.
    topic_count = sum(len(worker.layout.topics[name]) for name in sub_topology.sources)
    allows_follower = topic_count == 1 and not sub_topology.is_global
    reader = worker.transport.open_reader(
        partition, offset, leader_epoch, allows_follower=allows_follower
    )
    if max(worker.skip_list.get(partition, ()), default=-1) < offset:
        return reader
    return _SkippingReader(worker, partition, source, reader)


class _SkippingReader:
    """A skipped record is never decoded, so it may also be one that hangs or kills a worker."""

    def __init__(
        self, worker: WorkerContext, partition: TopicPartition, source: str, reader: PartitionReader
    ) -> None:
        self._worker, self._partition, self._source = worker, partition, source
        self._reader = reader

    def poll(self) -> FetchedRecords | None:
        fetched = self._reader.poll()
        return fetched and fetched._replace(records=self._filter_records(fetched.records))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def _filter_records(self, records: Iterable[RawRecord]) -> Iterator[RawRecord]:
        skipped_offsets = self._worker.skip_list[self._partition]
        for record in records:
            if record.offset in skipped_offsets:
                message = "skipped offset %d of %s, as `pystreams skip` has marked it"
                details = record.offset, self._partition
                self._worker.metrics.warn("rejected_records", self._source, message, *details)
            else:
                yield record

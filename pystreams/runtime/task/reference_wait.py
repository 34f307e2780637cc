"""Decides what to do with a row that a SQL foreign key refuses.

Sinks write independently, so the row that it needs may still be on its way: in another sink's
topic, or unprocessed upstream of it. The row is bad only if it is still refused once all of that
has been written. Of sinks that wait for each other, the one with the oldest row gives up first.
"""

from collections.abc import Generator, Iterator
from itertools import batched
from time import monotonic
from typing import Literal

from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import decode_metadata
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import RawRecord

type Action = Literal["wait", "continue", "retry", "drop", "reject"]

_RECORDS_PER_STEP = 10_000


class ReferenceWait:
    """One sink task's part. Its steps block for one request at a time."""

    def __init__(self, worker: WorkerContext, source: str, partition: TopicPartition) -> None:
        plan, (_, sink) = worker.plan, worker.plan.external_sinks[source]
        self._worker, self._partition, self._is_mirror = worker, partition, sink.is_mirror
        peers = {
            name
            for name, (_, other) in plan.external_sinks.items()
            if other.database == sink.database
        }
        awaited = peers.union(*(plan.upstream[name] for name in peers))
        self._sources = sorted(awaited, key=lambda name: len(plan.upstream[name]))  # upstream first
        self._awaited_below = 0  # what was written before these records has been waited for
        self._scanned_below = 0
        self._last_offsets: dict[bytes | None, int] = {}  # by key, of the scanned records

    def resolve(self, record: RawRecord) -> Iterator[Action]:
        """After "retry", take the next action only if the row was refused again."""
        if record.offset >= self._awaited_below:
            end, is_complete = self._fetch_ends([self._partition])[self._partition], True
            for source in self._sources:
                is_complete &= yield from self._await_source(source, record)
            self._awaited_below = end if is_complete else 0
            yield "retry"
        # The other table may be ahead instead, and have deleted a parent that this row once had.
        is_superseded = self._is_mirror and (yield from self._find_later_change(record))
        yield "drop" if is_superseded else "reject"

    def _await_source(self, source: str, record: RawRecord) -> Generator[Action, None, bool]:
        """Return False if some of the source's records are not processed at the end."""
        worker, transport = self._worker, self._worker.transport
        partitions = worker.layout.get_source_partitions(source)
        ends = self._fetch_ends([each for each in partitions if each != self._partition])
        if (stop := worker.stop_point) and source not in worker.plan.writers:
            ends = {each: stop.limit_offset(each, end) for each, end in ends.items()}
        previous, progressed_at = None, monotonic()
        while monotonic() - progressed_at < worker.config.outage_timeout.total_seconds():
            committed = transport.run(
                transport.fetch_committed_offsets(
                    worker.config.application_id, [*ends], stable=False
                )
            )
            positions = {each: committed[each].offset if each in committed else 0 for each in ends}
            behind = [each for each, end in ends.items() if positions[each] < end]
            blocked_times = {
                each: decode_metadata(commit.metadata).refused_row_time
                for each, commit in committed.items()
            }
            if all(
                (time := blocked_times.get(each)) is not None
                and (time, each) > (record.timestamp, self._partition)
                for each in behind
            ):
                return not behind
            if positions == previous:
                yield "wait"
            else:
                previous, progressed_at = positions, monotonic()
                yield "retry"
        return False

    def _find_later_change(self, record: RawRecord) -> Generator[Action, None, bool]:
        if record.offset >= self._scanned_below:
            self._scanned_below, self._last_offsets = record.offset, {}
        end = self._fetch_ends([self._partition])[self._partition]
        records = scan_partition(self._worker.transport, self._partition, self._scanned_below, end)
        for page in batched(records, _RECORDS_PER_STEP, strict=False):
            if self._last_offsets.get(record.key, -1) > record.offset:
                break
            self._last_offsets.update((each.key, each.offset) for each in page)
            self._scanned_below = page[-1].offset + 1
            yield "continue"
        return self._last_offsets.get(record.key, -1) > record.offset

    def _fetch_ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        transport = self._worker.transport
        return transport.run(transport.list_offsets(partitions, "stable"))

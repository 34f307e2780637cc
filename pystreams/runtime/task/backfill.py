"""Fills a table that was added over a topic that the application has already consumed.

The task reads the partition again from its start. Below the offset that it had reached, records
pass only to the new table and the tables derived from it, so that no stream repeats a record.
"""

from collections.abc import Collection, Mapping

import msgspec

from pystreams.operators.base import Forward, Step
from pystreams.record import Headers, TopicPartition
from pystreams.runtime.offset_metadata import OffsetMetadata, get_clock_key
from pystreams.runtime.task.processor_context import InternalProcessorContext
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.table_lineage import find_backfill_nodes


def get_table_keys(worker: WorkerContext, source: str) -> dict[str, str]:
    """Return the stores of the source's tables, by a hash of their changelog's identity."""
    return {
        get_clock_key(worker.topics.get_identity(worker.layout.changelogs[store])): store
        for store in worker.timing.source_tables[source]
    }


def list_format_1_tables(
    worker: WorkerContext, source: str, format_1_changelogs: Collection[str]
) -> list[str]:
    """Return `OffsetMetadata.tables` for an offset of format 1, which did not record them."""
    keys, changelogs = get_table_keys(worker, source), worker.layout.changelogs
    return [key for key, store in keys.items() if changelogs[store] in format_1_changelogs]


def begin_backfill(
    worker: WorkerContext, source: str, offset: int, metadata: OffsetMetadata
) -> OffsetMetadata | None:
    """Return the metadata for reading from the start, or None if no table is new at `offset`."""
    keys = get_table_keys(worker, source).keys()
    if metadata.tables is None or not (new_keys := keys - {*metadata.tables}):
        return None
    return msgspec.structs.replace(
        metadata,
        backfill_end=max(offset, metadata.backfill_end),
        backfill_tables=sorted({*metadata.backfill_tables, *new_keys}),
    )


class Backfill:
    """One task's part. It adds nothing to the path of a task that starts without a backfill."""

    def __init__(
        self,
        worker: WorkerContext,
        sources: Mapping[TopicPartition, str],
        metadata: Mapping[TopicPartition, OffsetMetadata],
    ) -> None:
        self._table_keys = {p: get_table_keys(worker, s) for p, s in sources.items()}
        self._pending = {p: each for p, each in metadata.items() if each.backfill_end}
        self._nodes: set[str] = set()
        for partition, each in self._pending.items():
            keys, source = self._table_keys[partition], sources[partition]
            stores = [keys[key] for key in each.backfill_tables if key in keys]
            self._nodes |= {source, *find_backfill_nodes(worker.plan, source, stores)}
        self._is_active = False

    @property
    def has_work(self) -> bool:
        return bool(self._nodes)

    def update_metadata(
        self, partition: TopicPartition, offset: int, metadata: OffsetMetadata
    ) -> None:
        """Set the fields that are committed with `offset`."""
        metadata.tables = [*self._table_keys[partition]]
        if (pending := self._pending.get(partition)) and offset < pending.backfill_end:
            metadata.backfill_end = pending.backfill_end
            metadata.backfill_tables = pending.backfill_tables

    def wrap_source(
        self, source: str, forward: Forward, context: InternalProcessorContext
    ) -> Forward:
        if source not in self._nodes:
            return forward

        def process(key: object, value: object, timestamp: int, headers: Headers) -> None:
            pending = self._pending.get(context.input_partition)
            self._is_active = pending is not None and context.raw.offset < pending.backfill_end
            try:
                forward(key, value, timestamp, headers)
            finally:
                self._is_active = False

        return process

    def wrap_edge(self, parent: str, child: str, step: Step) -> Step:
        if parent not in self._nodes or child in self._nodes:
            return step

        def process(*arguments: object) -> None:
            if not self._is_active:
                step(*arguments)

        return process

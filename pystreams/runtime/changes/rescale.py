"""Moves state and unread records to their keys' partitions, after a source has got more."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from operator import itemgetter

from pystreams.errors import UpgradeError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.changes import store_entries
from pystreams.runtime.changes.placement import detect_partitioner, list_key_groups
from pystreams.runtime.changes.session import Change, ChangeSession
from pystreams.runtime.changes.store_mover import StoreMover
from pystreams.runtime.changes.task_times import merge_clocks, merge_progress
from pystreams.runtime.offset_metadata import OffsetMetadata
from pystreams.runtime.restoration.migrations import key_groups
from pystreams.runtime.restoration.migrations.key_groups import KeyGroup, Locate
from pystreams.runtime.restoration.migrations.rewrite import Rewrite
from pystreams.runtime.task.order_time import read_order_times
from pystreams.runtime.task.reorder_buffer import ProcessedRanges
from pystreams.runtime.topics.manifest import REQUEUED_DESCRIPTION, Manifest
from pystreams.runtime.topics.meta_topic import scan_partition
from pystreams.state.spec import StoreSpec
from pystreams.topology.layout import RESET_HINT, TaskId
from pystreams.topology.plan import SubTopology
from pystreams.transport.protocol import RawRecord


def plan_rescale(session: ChangeSession) -> Change | None:
    """Return None if the internal topics already fit the sources. Raise `UpgradeError` for state
    that cannot move."""
    return _Rescale(session).plan() if session.grown_topics else None


class _Rescale(Rewrite):
    def __init__(self, session: ChangeSession) -> None:
        super().__init__(session.worker, session.scratch)
        self._session = session
        self._starts = session.fetch_positions()
        self._positions = {p: (start.offset, start.metadata) for p, start in self._starts.items()}
        self._partition_counts = dict(session.grown_topics)
        self._summary = [
            f"grow topic {topic} from {session.partition_counts[topic]} to {count} partitions"
            for topic, count in session.grown_topics.items()
        ]
        self._records: list[Iterator[Outgoing]] = []
        self._requeued_topics: list[str] = []
        # By topic and partition. Records below them may be in their keys' old partitions.
        self._end_offsets: dict[str, list[int]] = {}

    def plan(self) -> Change:
        for partition, start in self._starts.items():
            if start.metadata.backfill_end:
                raise UpgradeError(
                    f"a table that was added over topic {partition.topic!r} is not filled yet: "
                    "rescale with the version of the application that lacks it"
                )
        groups = list_key_groups(self._session)
        self.moved_groups = [
            detect_partitioner(self._session, group) for group in groups if self._must_move(group)
        ]
        stores = [store for group in self.moved_groups for store in group.stores]
        stores += [j.join.subscriptions for j in self._joins if self._bind_left_locator(j)]
        specs = [self._plan.graph.stores[store] for store in dict.fromkeys(stores)]
        for spec in specs:
            if store_entries.get_layout(spec) is None:
                raise UpgradeError(
                    f"store {spec.name!r} holds {spec.purpose}, which rescale cannot move. "
                    f"Nothing was changed. {RESET_HINT}"
                )
        for spec in specs:
            self._move_store(spec)
        for sub_topology in self._plan.partitioned:
            self._merge_times(sub_topology)
        for source in self._layout.repartitions:
            self._requeue_repartition(source)
        for group in self.moved_groups:
            for source in set(group.sources) - self._layout.repartitions.keys():
                for topic in self._layout.topics[source]:
                    self._requeue_source(group, source, topic)
        records = chain.from_iterable(self._records)
        return Change(
            self._summary,
            records,
            self._positions,
            self._partition_counts,
            self._requeued_topics,
            self._update_manifest,
        )

    def _get_old_count(self, stores: tuple[str, ...] | list[str]) -> int | None:
        counts = (self._session.partition_counts.get(self._layout.changelogs[s]) for s in stores)
        return next(filter(None, counts), None)

    def _must_move(self, group: KeyGroup) -> bool:
        layout, old_count = self._layout, self._get_old_count(group.stores)
        counts = {t: layout.partitions[t] for s in group.sources for t in layout.topics[s]}
        if old_count is None or max(counts.values()) <= old_count:
            return False
        if len(set(counts.values())) > 1:
            sizes = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
            raise UpgradeError(
                f"the inputs of store {group.stores[0]!r} need equal partition counts, but "
                f"{sizes}: add partitions to the smaller ones"
            )
        return True

    def _move_store(self, spec: StoreSpec) -> None:
        worker, session = self._worker, self._session
        locators = None
        if group := self._find_moved_group(spec):
            old_group = replace(group, partition_count=self._get_old_count(group.stores))
            locate_old = key_groups.bind_spec_locator(worker, old_group, spec)
            locators = locate_old, key_groups.bind_spec_locator(worker, group, spec)
        convert_address = self._bind_subscription_converter(spec)
        changelogs = session.list_partitions(self._layout.changelogs[spec.name])
        mover = StoreMover(worker, spec, self._scratch, locators, len(changelogs), convert_address)
        for changelog in changelogs:
            old = self._scratch.get_backend("old", spec, changelog.partition)
            steps = (
                self.load_changelog(changelog, old),
                mover.move_partition(changelog.partition, old),
            )
            for _ in chain(*steps):
                session.report_progress(f"reading {spec.name}", mover.entry_count, None)
        self._records += [self.diff_partition(spec, c) for c in self.list_changelogs(spec.name)]
        self._summary.append(
            f"move {mover.moved_count:,} of the {mover.entry_count:,} entries of store {spec.name}"
        )
        if mover.merged_count:
            self._summary.append(f"merge {mover.merged_count:,} rows that are in two partitions")

    def _merge_times(self, sub_topology: SubTopology) -> None:
        layout, old_count = self._layout, self._get_old_count(sub_topology.stores)
        new_count = layout.get_task_count(sub_topology)
        groups = [g for g in self.moved_groups if g.sources[0] in sub_topology.sources]
        if old_count is None or not groups:
            return
        moved_sources = {s for group in groups for s in (*group.sources, *group.answer_sources)}
        # With a hash modulo the count, a key keeps its remainder by any common divisor.
        is_hashed = all(isinstance(group.partitioner, str) for group in groups)
        stride = math.gcd(old_count, new_count) if is_hashed else 1
        committed = {p: start.metadata for p, start in self._starts.items()}
        for number in range(new_count):
            predecessors = range(number % stride, old_count, stride)
            inputs = [
                layout.get_inputs(TaskId(sub_topology.number, predecessor))
                for predecessor in predecessors
            ]
            task_predecessors = [committed[p] for p in chain(*inputs) if self._is_committed(p)]
            for partition, source in layout.get_inputs(TaskId(sub_topology.number, number)).items():
                metadata = committed.get(partition, OffsetMetadata())
                if source in moved_sources:
                    partitions = (
                        TopicPartition(partition.topic, predecessor) for predecessor in predecessors
                    )
                    metadata = merge_progress(
                        [committed.get(each, OffsetMetadata()) for each in partitions],
                        is_repartition=source in layout.repartitions,
                    )
                offset = self._get_unread_offset(partition, old_count)
                self._positions[partition] = offset, merge_clocks(metadata, task_predecessors)

    def _is_committed(self, partition: TopicPartition) -> bool:
        return partition in self._starts and self._starts[partition].is_committed

    def _get_unread_offset(self, partition: TopicPartition, old_count: int) -> int:
        if partition not in self._starts:
            return 0
        if partition.partition >= old_count and not self._is_committed(partition):
            return self._fetch_range(partition)[0]  # whatever start_from is
        return self._starts[partition].offset

    def _scan_unread(self, partition: TopicPartition, end: int) -> Iterator[RawRecord]:
        offset = self._positions[partition][0]
        records = scan_partition(self._worker.transport, partition, offset, end)
        return (record for record in records if record.offset < end)

    def _requeue_repartition(self, source: str) -> None:
        convert_record = self._bind_record_converter(source)
        if convert_record is None:
            return

        def read(partition: TopicPartition) -> Iterator[tuple[int, Outgoing]]:
            processed = ProcessedRanges(self._starts[partition].metadata.processed_ranges)
            for record in self._scan_unread(partition, self._fetch_range(partition)[1]):
                (order_time,) = read_order_times([record])
                if not processed.covers(order_time, record.offset):
                    yield order_time, _to_outgoing(partition, record)

        topic = self._layout.repartitions[source]
        partitions = self._session.list_partitions(topic)
        self._end_offsets[topic] = [self._fetch_range(partition)[1] for partition in partitions]
        merged = heapq.merge(*map(read, partitions), key=itemgetter(0))
        self._records.append(convert_record(record) for _, record in merged)
        self._requeued_topics.append(topic)
        self._summary.append(f"move the unread records of topic {topic}")

    def _requeue_source(self, group: KeyGroup, source: str, topic: str) -> None:
        """The source topic belongs to the user, so its unread records are copied to a topic that
        each task reads first."""
        session, transport = self._session, self._worker.transport
        partitions, old_count = session.list_partitions(topic), self._get_old_count(group.stores)
        ends = transport.run(transport.list_offsets(partitions, "end"))
        self._end_offsets[topic] = [ends[partition] for partition in partitions]
        requeue_topic = self._layout.get_requeue_topic(topic)
        earlier = session.list_partitions(requeue_topic)
        ends |= transport.run(transport.list_offsets(earlier, "end")) if earlier else {}
        locate = key_groups.bind_record_locator(self._worker, group, source)
        misplaced_counts = {
            partition: sum(
                _find_partition(locate, partition, record) != partition.partition
                for record in session.track_progress(
                    f"reading {topic}", self._scan_unread(partition, ends[partition])
                )
            )
            for partition in ends
        }
        if not any(misplaced_counts.values()):
            return
        # A key's older records are in the earlier of these. Within one, timestamps decide.
        old = partitions[:old_count]
        stages = earlier, old, [p for p in partitions[old_count:] if misplaced_counts[p]]
        logs = {p: self._scan_unread(p, ends[p]) for p in chain(*stages)}

        def read(partition: TopicPartition) -> Iterator[tuple[tuple[int, bool], Outgoing]]:
            for record in logs[partition]:
                number = _find_partition(locate, partition, record)
                outgoing = _to_outgoing(TopicPartition(requeue_topic, number), record)
                yield (record.timestamp, number == partition.partition), outgoing

        merged = (heapq.merge(*map(read, stage), key=itemgetter(0)) for stage in stages)
        self._records.append(record for _, record in chain.from_iterable(merged))
        for partition in partitions:
            offset, metadata = self._positions[partition]
            self._positions[partition] = ends[partition] if partition in logs else offset, metadata
            self._positions[TopicPartition(requeue_topic, partition.partition)] = 0, metadata
        self._partition_counts[requeue_topic] = len(partitions)
        self._requeued_topics.append(requeue_topic)
        self._summary.append(
            f"copy the unread records of topic {topic} to {requeue_topic}, as "
            f"{sum(misplaced_counts.values()):,} are in their keys' old partitions"
        )

    def _update_manifest(self, manifest: Manifest) -> None:
        for topic in self._requeued_topics:
            manifest.repartitions.setdefault(topic, REQUEUED_DESCRIPTION)
        manifest.rescaled_offsets |= self._end_offsets


def _find_partition(locate: Locate, partition: TopicPartition, record: RawRecord) -> int:
    return partition.partition if record.key is None else locate(record.key)


def _to_outgoing(partition: TopicPartition, record: RawRecord) -> Outgoing:
    return partition, record.timestamp, record.key, record.value, list(record.headers)

"""Computes the records that take an application from format 1 to format 2. It writes only to the
scratch space and the redo log, so until it has finished the previous version can still run."""

import heapq
import logging
from collections.abc import Iterator, Mapping
from itertools import batched
from operator import itemgetter

from pystreams.operators.processor import RunProcessor
from pystreams.operators.suppress import decode_buffered_update
from pystreams.record import TopicPartition
from pystreams.runtime.restoration import store_layouts
from pystreams.runtime.restoration.migrations import format1, key_groups
from pystreams.runtime.restoration.migrations.key_groups import KeyGroup
from pystreams.runtime.restoration.migrations.redo_log import RedoLog
from pystreams.runtime.restoration.migrations.rewrite import Rewrite
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.restoration.migrations.store_converter import StoreConverter
from pystreams.runtime.restoration.migrations.stored_types import bind_type_check, is_typed
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.layout import PAGE_SIZE, scan
from pystreams.state.spec import StoreSpec

log = logging.getLogger(__name__)


class Conversion(Rewrite):
    """Its generators yield between blocking calls, so that the worker can rebalance and stop."""

    def __init__(
        self, worker: WorkerContext, state_manager: StateManager, scratch: ScratchSpace
    ) -> None:
        super().__init__(worker, scratch)
        self._state_manager = state_manager
        specs = (self._plan.graph.stores[store] for store in self._layout.changelogs)
        self._specs = {spec.name: spec for spec in specs if store_layouts.needs_rewrite(spec)}
        self.requeued_topics: list[str] = []  # their unread records are written again

    def run(self, offsets: Mapping[TopicPartition, int], redo_log: RedoLog) -> Iterator[None]:
        """`offsets` are the committed offsets of all inputs."""
        for spec in self._specs.values():
            for changelog in self.list_changelogs(spec.name):
                yield from self._load_entries(spec, changelog)
        yield from self._check_types(offsets)
        for group in key_groups.find_movable_groups(self._worker):
            yield from self._move_if_possible(group)
        for spec in self._specs.values():
            yield from self._convert_store(spec)
            for changelog in self.list_changelogs(spec.name):
                yield from redo_log.append(self.diff_partition(spec, changelog))
        for source, topic in self._layout.repartitions.items():
            if convert_record := self._bind_record_converter(source):
                self.requeued_topics.append(topic)
                partitions = self._layout.get_source_partitions(source)
                logs = [
                    self._read_records(partition, offsets[partition]) for partition in partitions
                ]
                records = heapq.merge(*logs, key=itemgetter(1))
                yield from redo_log.append(map(convert_record, records))

    def _load_entries(self, spec: StoreSpec, changelog: TopicPartition) -> Iterator[None]:
        old = self._scratch.get_backend("old", spec, changelog.partition)
        start, end = self._fetch_range(changelog)
        # Time retention may have deleted open windows that the local state still has.
        manager, worker = self._state_manager, self._worker
        if start and (local := manager.find_replayable(worker, spec.name, changelog, start, end)):
            self._incomplete_changelogs.add(changelog)
            for entries in batched(scan(local, b"", None), PAGE_SIZE, strict=False):
                old.write(dict(entries), None)
                yield
        yield from self.load_changelog(changelog, old)

    def _check_types(self, offsets: Mapping[TopicPartition, int]) -> Iterator[None]:
        for store in self._layout.changelogs:
            spec = self._plan.graph.stores[store]
            if store_layouts.get_layout(spec) and (is_typed(spec.keys) or is_typed(spec.values)):
                for changelog in self.list_changelogs(store):
                    if store not in self._specs:
                        yield from self._load_entries(spec, changelog)
                    yield from self._check_entries(spec, changelog)
        for name, topic in self._layout.repartitions.items():
            if is_typed(serde := self._plan.sources[name].value_serde):
                check_value = bind_type_check(serde, topic, "repartition", is_key=False)
                for partition in self._layout.get_source_partitions(name):
                    records = self._read_records(partition, offsets[partition])
                    for page in batched(records, PAGE_SIZE, strict=False):
                        for _, _, _, value, _ in page:
                            check_value(value)
                        yield

    def _check_entries(self, spec: StoreSpec, changelog: TopicPartition) -> Iterator[None]:
        check_key = bind_type_check(spec.keys, changelog.topic, "store", is_key=True)
        check_value = bind_type_check(spec.values, changelog.topic, "store", is_key=False)
        old = self._scratch.get_backend("old", spec, changelog.partition)
        for entries in batched(format1.read_entries(spec, old), PAGE_SIZE, strict=False):
            for entry in entries:
                check_key(entry.key)
                if isinstance(entry, format1.SuppressedUpdate):
                    check_value(decode_buffered_update(entry.data).latest)
                elif not isinstance(entry, format1.Subscription):
                    check_value(entry.value)
            yield

    def _move_if_possible(self, group: KeyGroup) -> Iterator[None]:
        """A processor may key its store by anything. Its rows can move only if each is in the
        partition that its key would have in the repartition topic."""
        nodes = (node for node in self._plan.order if isinstance(node.operator, RunProcessor))
        for store in {store for node in nodes for store in node.stores}.intersection(group.stores):
            for is_placed_by_key in self._check_placement(group, store):
                if not is_placed_by_key:
                    log.warning(
                        "store %r is not keyed by the keys of its input, so its rows cannot move: "
                        "topic %r stays partitioned by its keys as they are spelled",
                        store,
                        self._layout.repartitions[group.sources[0]],
                    )
                    return
                yield
        self.moved_groups.append(group)

    def _check_placement(self, group: KeyGroup, store: str) -> Iterator[bool]:
        for changelog in self.list_changelogs(store):
            if (spec := self._specs.get(store)) is None:
                yield self._fetch_range(changelog)[1] == 0
                continue
            locate = key_groups.bind_spec_locator(self._worker, group, spec, by_spelling=True)
            old = self._scratch.get_backend("old", spec, changelog.partition)
            for entries in batched(format1.read_entries(spec, old), PAGE_SIZE, strict=False):
                try:
                    is_placed = all(locate(entry.key) == changelog.partition for entry in entries)
                except Exception:  # the topic's serde or partitioner does not accept such a key
                    is_placed = False
                yield is_placed

    def _convert_store(self, spec: StoreSpec) -> Iterator[None]:
        group = self._find_moved_group(spec)
        converter = StoreConverter(
            self._worker,
            spec,
            self._scratch,
            key_groups.bind_spec_locator(self._worker, group, spec) if group else None,
            self._bind_subscription_converter(spec),
        )
        for _, number in self.list_changelogs(spec.name):
            old = self._scratch.get_backend("old", spec, number)
            yield from converter.convert_partition(number, old)
        if count := converter.merged_count:
            log.warning("merged %d rows of store %r with rows of equal keys", count, spec.name)

"""Exclusive access to a stopped application, and the steps that make a change survive a crash."""

import logging
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pystreams.config import Config
from pystreams.errors import UpgradeError
from pystreams.record import Outgoing, TopicPartition
from pystreams.runtime.assignment.assignor import ClientState
from pystreams.runtime.assignment.messages import Subscription, encode_message
from pystreams.runtime.intervals import RuntimeIntervals, read_system_clock
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.offset_metadata import decode_metadata, encode_metadata
from pystreams.runtime.restoration.migrations.fenced_writer import FencedWriter, Positions
from pystreams.runtime.restoration.migrations.redo_log import RedoLog
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.task.start_positions import StartPosition, fetch_start_positions
from pystreams.runtime.topics.manifest import Manifest, build_manifest_records, read_manifest
from pystreams.runtime.topics.pending_change import (
    PendingChange,
    build_pending_change_record,
    read_pending_change,
)
from pystreams.runtime.topics.redo_log_topic import delete_redo_log_topic, get_change_log_topic
from pystreams.runtime.topics.settings import define_repartition_topic
from pystreams.runtime.topics.stopped_group import refuse_if_running, refuse_other_members
from pystreams.runtime.worker.stream_worker import StreamWorker
from pystreams.topology.plan import Plan
from pystreams.transport.protocol import MemberAssignment, TopicInfo, Transport

log = logging.getLogger(__name__)

# A static member replaces its killed predecessor at once, and fences one that still runs.
_INSTANCE_ID = "pystreams-state-change"


@dataclass
class Change:
    """A change that has been computed in the scratch space. Nothing has been written yet."""

    summary: list[str]  # for the user: verb phrases, such as "move 12 entries of store counts"
    records: Iterable[Outgoing]
    positions: Positions = field(default_factory=dict)
    partition_counts: dict[str, int] = field(default_factory=dict)
    requeued_topics: list[str] = field(default_factory=list)
    update_manifest: Callable[[Manifest], None] = lambda manifest: None


class ChangeSession(ExitStack):
    """`worker` describes the application as it will be: with all of its internal topics, at the
    sizes that its sources call for. `partition_counts` has the sizes that exist."""

    def __init__(self, plan: Plan, config: Config, transport: Transport) -> None:
        """Raise `ApplicationRunningError`, or whatever would keep the application from starting."""
        super().__init__()
        self._plan, self._config, self._transport = plan, config, transport
        self.report_progress: Callable[[str, int, int | None], None] = lambda *_: None
        refuse_if_running(transport, config.application_id, _INSTANCE_ID)
        self._load()

    def __enter__(self) -> Self:
        directory = self.enter_context(tempfile.TemporaryDirectory(prefix="pystreams-"))
        self.scratch = ScratchSpace(Path(directory, "scratch"))
        self.callback(self.scratch.close)
        return self

    def lock(self) -> None:
        """Join the group, so that an instance that starts gets no tasks until the session ends."""
        transport, group = self._transport, self._config.application_id

        def assign(members: Mapping[str, bytes]) -> dict[str, MemberAssignment]:
            refuse_other_members(group, members, _INSTANCE_ID)
            return dict.fromkeys(members, MemberAssignment((), b""))

        # If this process is killed, a worker may find the subscription. It claims no tasks.
        subscription = Subscription(_INSTANCE_ID, -2.0, [], ClientState(), None, uuid.uuid4().hex)
        membership = transport.create_membership(group, _INSTANCE_ID)
        self.callback(lambda: transport.run(membership.leave(is_final=True)))
        self._generation = transport.run(membership.join([], encode_message(subscription), assign))
        refuse_if_running(transport, group, _INSTANCE_ID)
        transactional_id = f"{group}-{_INSTANCE_ID}" if self._config.exactly_once else None
        self._producer = transport.run(transport.create_producer(transactional_id))
        self._load()

    def read_pending(self) -> PendingChange | None:
        meta_topic, transport = self.worker.layout.meta_topic, self._transport
        if meta_topic not in self.partition_counts:
            return None
        return transport.run(read_pending_change(transport, meta_topic))

    def require_current_sizes(self) -> None:
        if self.grown_topics:
            raise UpgradeError("partitions were added to a source: run `pystreams rescale` first")

    def list_partitions(self, topic: str) -> list[TopicPartition]:
        """Return those that exist now."""
        return [TopicPartition(topic, n) for n in range(self.partition_counts.get(topic, 0))]

    def fetch_positions(self) -> dict[TopicPartition, StartPosition]:
        """Return the positions of the input partitions that exist."""
        layout = self.worker.layout
        if layout.meta_topic not in self.partition_counts:
            return {}
        sources = {
            partition: source
            for task in layout.tasks
            for partition, source in layout.get_inputs(task).items()
            if partition.partition < self.partition_counts.get(partition.topic, 0)
        }
        return self._transport.run(fetch_start_positions(self.worker, sources))

    def track_progress[T](self, label: str, items: Iterable[T]) -> Iterator[T]:
        for count, item in enumerate(items):
            if count % 10_000 == 9_999:
                self.report_progress(label, count + 1, None)
            yield item

    def apply(self, command: str, change: Change) -> None:
        """Requires `lock`. If it is interrupted, the change has no effect or is pending."""
        worker, transport = self.worker, self._transport
        # 1. Do what a start does. It leaves the state as it is.
        worker.topics.existing = self._existing
        transport.run(self._topic_manager.create_topics(read_system_clock()))
        manifest = transport.run(read_manifest(transport, worker.layout.meta_topic))
        assert manifest is not None
        change.update_manifest(manifest)
        # 2. Write the redo log.
        redo_log = RedoLog(worker, self._log_topic)
        for _ in redo_log.append(change.records):
            self.report_progress("writing the redo log", redo_log.written.record_count, None)
        # 3. From this commit on, the application refuses to run and every attempt applies the log.
        offsets = [(p, at, encode_metadata(each)) for p, (at, each) in change.positions.items()]
        counts, requeued_topics = change.partition_counts, change.requeued_topics
        pending = PendingChange(
            command, redo_log.written, manifest, offsets, counts, requeued_topics
        )
        self._writer.commit([self._build_pending_record(pending)], {})
        self.finish(pending)

    def finish(self, pending: PendingChange) -> None:
        """Requires `lock`. Each step can be repeated."""
        worker, transport, writer = self.worker, self._transport, self._writer
        # 4. Create and grow topics.
        counts = pending.partition_counts
        transport.run(
            transport.create_topics([define_repartition_topic(*c) for c in counts.items()])
        )
        transport.run(transport.create_partitions(counts))
        transport.run(worker.topics.load_topics(counts))
        transport.run(worker.topics.load_configs([*counts, *worker.layout.changelogs.values()]))
        # 5. Apply the log, and commit the offsets.
        records = RedoLog(worker, self._log_topic).read(pending.log)
        positions = {p: (offset, decode_metadata(text)) for p, offset, text in pending.offsets}
        applied_count = 0
        for count in writer.apply_redo_log(records, pending.requeued_topics, positions):
            applied_count += count
            self.report_progress("applying", applied_count, pending.log.record_count)
        # 6. Let the application run.
        meta_topic = worker.layout.meta_topic
        manifest_records = build_manifest_records(meta_topic, pending.manifest, read_system_clock())
        writer.commit([*manifest_records, self._build_pending_record(None)], {})
        self._load()
        self.delete_redo_log()

    def delete_redo_log(self) -> None:
        """Requires `lock`, and that no change is pending."""
        if self.partition_counts.pop(self._log_topic, None):
            self._transport.run(delete_redo_log_topic(self._transport, self._log_topic))

    @property
    def _writer(self) -> FencedWriter:
        return FencedWriter(self.worker, self._producer, self._generation)

    @property
    def _log_topic(self) -> str:
        return get_change_log_topic(self._config.application_id)

    def _build_pending_record(self, pending: PendingChange | None) -> Outgoing:
        return build_pending_change_record(
            self.worker.layout.meta_topic, pending, read_system_clock()
        )

    def _load(self) -> None:
        transport, intervals = self._transport, RuntimeIntervals()
        worker = StreamWorker(
            self._plan, self._config, transport, intervals, read_system_clock, Metrics()
        )
        self.worker, manager = worker.describe_for_state_change()
        self._topic_manager = manager
        if manager.needs_migration:
            raise UpgradeError(
                "the stored data has an older format: run the application once to migrate it"
            )
        self.manifest = manager.stored_manifest or Manifest()
        topics, layout = manager.topics, manager.layout
        self._existing = topics.existing
        self.partition_counts = {name: info.partitions for name, info in topics.existing.items()}
        self.grown_topics = {
            topic: count
            for topic, count in layout.partitions.items()
            if self.partition_counts.get(topic, count) < count
        }
        transport.run(topics.load_configs([t for t in layout.partitions if t in topics.existing]))
        missing = [topic for topic in layout.partitions if topic not in topics.existing]
        topics.configs = {**topics.configs, **{topic: {} for topic in missing}}
        topics.existing = {**topics.existing} | {
            topic: TopicInfo(count, topics.existing[topic].id if topic in topics.existing else "")
            for topic, count in layout.partitions.items()
        }

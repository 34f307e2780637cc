"""The steps of the migration. One member runs them, while no member of the group has tasks."""

import logging
from collections.abc import Generator, Iterator

import msgspec

from pystreams.errors import UpgradeError
from pystreams.record import Outgoing
from pystreams.runtime.restoration.migrations.clocks import merge_event_times
from pystreams.runtime.restoration.migrations.conversion import Conversion
from pystreams.runtime.restoration.migrations.fenced_writer import FencedWriter, Positions
from pystreams.runtime.restoration.migrations.redo_log import RedoLog
from pystreams.runtime.restoration.migrations.scratch import ScratchSpace
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.topics.manifest import (
    FORMAT,
    Manifest,
    MigrationState,
    build_manifest_records,
)
from pystreams.runtime.topics.redo_log_topic import delete_redo_log_topic, get_redo_log_topic
from pystreams.runtime.topics.settings import remove_time_retention
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import Generation, TransactionalProducer

log = logging.getLogger(__name__)


class Migration:
    """Every commit is fenced by `writer.generation`, which the caller keeps current for as long
    as this member misses none."""

    def __init__(
        self,
        worker: WorkerContext,
        producer: TransactionalProducer,
        state_manager: StateManager,
        generation: Generation,
    ) -> None:
        self.writer = FencedWriter(worker, producer, generation)
        self._worker, self._transport = worker, worker.transport
        self._state_manager = state_manager
        self._redo_log = RedoLog(worker, get_redo_log_topic(worker.config.application_id))

    def run(self, manifest: Manifest, positions: Positions) -> Iterator[None]:
        """`positions` are those of all inputs. Yield between blocking calls."""
        if manifest.format < FORMAT:
            # 1. Convert into the redo log. An error in this step changes no stored data.
            log.info("migrating to format %d: converting the state", FORMAT)
            manifest = yield from self._convert(manifest, positions)
            # 2. Format 1 expired windows by retention. Without the permission it stops here.
            self._transport.run(remove_time_retention(self._transport, self._worker.layout))
            # 3. Commit the offsets in format 2. A format-1 member that is given tasks later, when
            #    it no longer reads the manifest, stops when it reads those.
            self.writer.commit([], positions)
            # 4. From this commit on, every attempt applies this redo log.
            self.writer.commit(self._build_manifest_records(manifest), {})
        if state := manifest.migration:
            # 5. Apply it.
            log.info("migrating to format %d: writing %d records", FORMAT, state.log.record_count)
            metadata = {partition: position[1] for partition, position in positions.items()}
            merged = merge_event_times(self._worker, state.moved_topics, metadata)
            final = {p: (offset, merged[p]) for p, (offset, _) in positions.items()}
            records = self._redo_log.read(state.log)
            for _ in self.writer.apply_redo_log(records, state.requeued_topics, final):
                yield
            # 6. In a commit of its own, as without transactions records precede their offsets.
            finished = msgspec.structs.replace(manifest, migration=None)
            self.writer.commit(self._build_manifest_records(finished), {})
            log.info("migrated to format %d", FORMAT)

    def _convert(self, manifest: Manifest, positions: Positions) -> Generator[None, None, Manifest]:
        scratch = ScratchSpace(self._state_manager.scratch_path)
        conversion = Conversion(self._worker, self._state_manager, scratch)
        try:
            offsets = {partition: position[0] for partition, position in positions.items()}
            yield from conversion.run(offsets, self._redo_log)
        except UpgradeError:
            self.writer.commit([], {})  # a zombie must not delete its successor's log
            self._transport.run(delete_redo_log_topic(self._transport, self._redo_log.topic))
            raise
        finally:
            scratch.close()
        topics, groups = self._worker.layout.repartitions, conversion.moved_groups
        canonical = [topics[source] for group in groups for source in group.sources]
        moved = canonical + [topics[source] for group in groups for source in group.answer_sources]
        state = MigrationState(self._redo_log.written, moved, conversion.requeued_topics)
        return msgspec.structs.replace(
            manifest, format=FORMAT, canonical_topics=sorted(canonical), migration=state
        )

    def _build_manifest_records(self, manifest: Manifest) -> list[Outgoing]:
        worker = self._worker
        return build_manifest_records(worker.layout.meta_topic, manifest, worker.wall_clock())

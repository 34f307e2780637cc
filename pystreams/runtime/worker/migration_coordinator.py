"""What a worker does in place of running tasks while the stored data has an older format."""

import logging
from collections.abc import Generator
from typing import TYPE_CHECKING

from pystreams.errors import OffsetError, UpgradeError
from pystreams.runtime.assignment.group_member import Assignment
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.task.start_positions import fetch_start_positions
from pystreams.runtime.topics.manifest import read_manifest
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.layout import RESET_HINT
from pystreams.transport.protocol import TransactionalProducer

if TYPE_CHECKING:
    from pystreams.runtime.restoration.migrations.migration import Migration

log = logging.getLogger(__name__)


class MigrationCoordinator:
    """Runs the migration if the group has assigned it to this member. Otherwise it waits: whoever
    migrates causes a rebalance when it finishes or fails."""

    def __init__(
        self, worker: WorkerContext, producer: TransactionalProducer, state_manager: StateManager
    ) -> None:
        self._worker, self._producer, self._state_manager = worker, producer, state_manager
        self._assignment: Assignment | None = None
        self._migration: Migration | None = None
        self._steps: Generator[None] | None = None
        self.is_done = False
        self.has_invalid_offsets = False  # a committed offset is not in its log

    def run_once(self, assignment: Assignment) -> bool:
        """Return True if more work is available immediately. Blocks for one step."""
        if assignment is not self._assignment:
            self._assignment = assignment
            if self._migration and assignment.is_continuous and assignment.is_migrator:
                self._migration.writer.generation = assignment.generation
            else:
                self.close()
                self._steps = self._migrate_or_wait(assignment)
        if self._steps is None:
            return False
        if next(self._steps, StopIteration) is StopIteration:
            self.close()
        return True

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()
        self._migration = self._steps = None

    def _migrate_or_wait(self, assignment: Assignment) -> Generator[None]:
        worker, transport = self._worker, self._worker.transport
        manifest = transport.run(read_manifest(transport, worker.layout.meta_topic))
        if manifest is None:
            raise UpgradeError(f"topic {worker.layout.meta_topic!r} was emptied. {RESET_HINT}")
        if manifest.needs_migration and not assignment.is_migrator:
            other = "another member to migrate" if assignment.peers else "older members to stop"
            log.info("the stored data has an older format: waiting for %s", other)
            return
        if manifest.needs_migration:
            from pystreams.runtime.restoration.migrations.migration import Migration

            sources = {
                p: s for t in worker.layout.tasks for p, s in worker.layout.get_inputs(t).items()
            }
            try:
                starts = transport.run(fetch_start_positions(worker, sources, manifest.changelogs))
            except OffsetError:
                self.has_invalid_offsets = True
                raise
            self._migration = Migration(
                worker, self._producer, self._state_manager, assignment.generation
            )
            positions = {p: (start.offset, start.metadata) for p, start in starts.items()}
            yield from self._migration.run(manifest, positions)
        self.is_done = True

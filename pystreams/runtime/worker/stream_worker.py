"""One worker: its start-up, its local state, and recovery from recoverable failures."""

import logging
import re
import time
from asyncio import AbstractEventLoop
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic
from typing import Any

from pystreams.config import Config
from pystreams.errors import (
    CorruptStateError,
    MissingTopicError,
    OffsetError,
    StreamsError,
    UnavailableError,
)
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.restoration.state_directory import WORKER_ID_PATTERN, StateDirectory
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.sink_threads import SinkThreads
from pystreams.runtime.snapshot import State, WorkerSnapshot
from pystreams.runtime.stop_offsets import StopPoint
from pystreams.runtime.topics.destinations import DestinationCache
from pystreams.runtime.topics.internal_topic_manager import InternalTopicManager
from pystreams.runtime.topics.meta_topic import OffsetBackup
from pystreams.runtime.topics.skip_list import read_skip_list
from pystreams.runtime.worker.lifespan import Lifespan
from pystreams.runtime.worker.memory_reclaimer import MemoryReclaimer
from pystreams.runtime.worker.processing_loop import ProcessingLoop
from pystreams.runtime.worker.user_event_loop import UserEventLoop
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.plan import Plan
from pystreams.topology.timing import Timing
from pystreams.transport.protocol import CommitFailedError, Membership, TransactionScope, Transport

log = logging.getLogger(__name__)

# Fewer consecutive commit failures never stop the worker, however long the restores between them.
_MIN_FATAL_FAILURE_COUNT = 3
# State that is corrupt again this soon after a rebuild is on a failing disk.
_MIN_SECONDS_BETWEEN_REBUILDS = 600


class StreamWorker:
    """The task thread calls `start`, then `run_once` repeatedly, then `close`. Other threads may
    call only `get_snapshot`."""

    _context: WorkerContext  # set by `start`

    def __init__(
        self,
        plan: Plan,
        config: Config,
        transport: Transport,
        intervals: RuntimeIntervals,
        wall_clock: Callable[[], int],
        metrics: Metrics,
        host_loop: AbstractEventLoop | None = None,
    ) -> None:
        """Users' coroutines run on `host_loop`, or else on a thread that the worker starts."""
        self._plan = plan
        self._config = config
        self._transport = transport
        self._intervals = intervals
        self._wall_clock = wall_clock
        self._metrics = metrics
        self._user_event_loop = UserEventLoop(host_loop)
        self._sink_threads = SinkThreads(runs_inline=intervals.is_local)
        self._lifespan = Lifespan(config, self._user_event_loop.get)
        self._memory_reclaimer = MemoryReclaimer(intervals)
        self._directory: StateDirectory | None = None
        self._state_manager: StateManager | None = None
        self._membership: Membership | None = None
        self._stop_point = StopPoint(config) if config.stop_at else None
        self._member_id = ""
        self._consecutive_failures = 0
        self._failing_since = 0.0
        self._rebuilt_at = float("-inf")
        self.loop: ProcessingLoop | None = None

    @property
    def state(self) -> State:
        return self.loop.state if self.loop else "rebalancing"

    @property
    def is_finished(self) -> bool:
        """Whether the whole group has processed all input up to `stop_at`."""
        return bool(self.loop and self.loop.backfill and self.loop.backfill.is_finished)

    def get_snapshot(self) -> WorkerSnapshot | None:
        loop = self.loop
        return loop.get_snapshot() if loop else None

    def start(self, worker_index: int | None) -> None:
        """`worker_index` selects the state directory; with None, state is kept in memory."""
        config, transport = self._config, self._transport
        self._validate_topics()
        worker_id, instance_id = "memory", config.instance_id
        if worker_index is not None:
            self._directory = StateDirectory(config, self._context.topics.cluster_id, worker_index)
            self._context = replace(self._context, state_directory=self._directory.path)
            worker_id = self._directory.worker_id
            if instance_id and config.workers > 1:
                instance_id = f"{instance_id}-{worker_index}"
        transactional_id = f"{config.application_id}-{worker_id}" if config.exactly_once else None
        self._producer = transport.run(
            transport.create_producer(transactional_id, self._get_transaction_scope)
        )
        transport.run(self._topic_manager.create_topics(self._wall_clock()))
        self._lifespan.enter()
        self._membership = transport.create_membership(config.application_id, instance_id)
        if self._directory and self._directory.last_member_id and not instance_id:
            transport.run(self._membership.remove_member(self._directory.last_member_id))
        try:
            self._open_loop()
        except CorruptStateError as error:
            self._rebuild_state(error)

    def describe_for_state_change(self) -> tuple[WorkerContext, InternalTopicManager]:
        """For a command that runs no tasks, in place of `start`. It changes nothing."""
        self._validate_topics(is_state_change=True)
        return self._context, self._topic_manager

    def run_once(self, *, paused: bool = False) -> bool:
        """Run one iteration. Return True if more work may be available immediately."""
        loop = self.loop
        assert loop is not None
        try:
            is_busy = loop.run_once(paused=paused)
            self._record_progress(loop)
            self._memory_reclaimer.run_if_due(loop.task_manager.running.values())
            if not (loop.migration and loop.migration.is_done):
                if not loop.maintenance.is_layout_outdated():
                    return is_busy
                log.info("the source topics have changed; recomputing the tasks")
            loop.flush()
            self._recompute_tasks()
        except CommitFailedError as error:
            self._recover(loop, error)
        except (MissingTopicError, OffsetError) as error:
            current = self._transport.run(self._topic_manager.fetch_current_topics())
            if deleted := self._topic_manager.find_deleted_pattern_topics(current):
                log.info("source topics %s were deleted; recomputing the tasks", deleted)
                self.close_loop()
                self._transport.run(self._producer.reset())
                self._recompute_tasks()
            elif isinstance(error, OffsetError):
                self._recover(loop, error)
            else:
                raise
        except CorruptStateError as error:
            self._rebuild_state(error)
        return True

    def shut_down(self) -> None:
        """Commit what has been processed."""
        if self.loop is not None:
            try:
                self.loop.shut_down()
            except CommitFailedError as error:
                log.warning("the last commit failed, so its input will be read again: %s", error)
                self._transport.run(self._producer.reset())

    def close(self, *, clean: bool = True) -> None:
        """Discard uncommitted work. `clean` is False only when a test simulates a crash."""
        with ExitStack() as stack:
            if self._directory:
                stack.callback(self._directory.close)
            if self._state_manager:
                stack.callback(self._state_manager.close if clean else self._state_manager.destroy)
            stack.callback(self._user_event_loop.close)
            stack.callback(self._lifespan.close)
            stack.callback(self._sink_threads.close)
            self.close_loop(clean=clean)
        self._directory = self._state_manager = None

    def leave_group(self) -> None:
        """Leave the group and end any open transaction, so that other workers need not wait."""
        try:
            self._transport.run(self._leave_and_abort())
        except StreamsError as error:
            log.warning("could not leave the group: %s", error)

    def close_loop(self, *, clean: bool = True) -> None:
        """Close the tasks, and discard uncommitted work."""
        loop, self.loop = self.loop, None
        if loop is not None:
            loop.close(clean=clean)

    async def _leave_and_abort(self) -> None:
        if self._membership is not None:
            try:
                await self._membership.leave()
            finally:
                await self._producer.reset()  # last, since it waits for offline partitions

    def _get_transaction_scope(self) -> TransactionScope:
        """Called on the I/O thread."""
        manager, application_id = self._topic_manager, self._config.application_id
        layout = manager.layout
        return TransactionScope(
            re.compile(f"{re.escape(application_id)}-{WORKER_ID_PATTERN}"),
            application_id,
            [*layout.external, *layout.repartitions.values(), *layout.requeues.values()],
            manager.list_written_topics(),
        )

    def _recompute_tasks(self) -> None:
        self.close_loop()
        self._validate_topics()
        self._transport.run(self._topic_manager.create_topics(self._wall_clock()))
        self._open_loop()

    def _validate_topics(self, *, is_state_change: bool = False) -> None:
        planned_at = time.time()
        self._topic_manager = manager = InternalTopicManager.load_and_validate(
            self._plan,
            self._config,
            self._transport,
            self._intervals,
            self._metrics,
            is_state_change=is_state_change,
        )
        layout, topics = manager.layout, manager.topics
        for pattern in layout.unmatched_patterns:
            log.warning("no topic matches %r; it is read as soon as one does", pattern)
        self._shared_objects: dict[str, Any] = {}  # by operator, across this worker's tasks
        task_counts = Counter(task.sub_topology for task in layout.tasks)
        self._context = WorkerContext(
            config=self._config,
            plan=self._plan,
            timing=Timing(self._plan, task_counts, self._config.idle_timeout_ms),
            layout=layout,
            planned_at=planned_at,
            transport=self._transport,
            topics=topics,
            destinations=DestinationCache(self._transport, topics, manager.copartition_validator),
            offset_backup=OffsetBackup(layout.meta_topic, topics),
            stop_point=self._stop_point,
            skip_list=self._transport.run(
                read_skip_list(self._transport, layout.meta_topic, topics.existing)
            ),
            needs_migration=manager.needs_migration,
            state_directory=self._directory.path if self._directory else None,
            intervals=self._intervals,
            metrics=self._metrics,
            wall_clock=self._wall_clock,
            get_event_loop=self._user_event_loop.get,
            sink_threads=self._sink_threads,
        )

    def _open_loop(self) -> None:
        assert self._membership is not None
        if self._state_manager is None:
            path = self._directory.path / "rocksdb" if self._directory else None
            self._state_manager = StateManager(path, self._config.cache_bytes)
        self._state_manager.open_existing(self._context)
        self.loop = ProcessingLoop(
            self._context,
            self._topic_manager,
            self._membership,
            self._producer,
            self._state_manager,
            self._shared_objects,
        )

    def _record_progress(self, loop: ProcessingLoop) -> None:
        if loop.committer.committed_offsets or loop.is_idle:
            self._consecutive_failures = 0
        if loop.assignment and loop.assignment.generation.member_id != self._member_id:
            self._member_id = loop.assignment.generation.member_id
            if self._directory:
                self._directory.save_member_id(self._member_id)

    def _recover(self, loop: ProcessingLoop, error: CommitFailedError | OffsetError) -> None:
        """Discard uncommitted work, and take the tasks over again as any new owner would."""
        if (loop.migration or loop.task_manager).has_invalid_offsets:
            raise error  # a retry would find the same offsets
        if isinstance(error, CommitFailedError):
            self._metrics.increment("commits", "failed")
        self._consecutive_failures += 1
        if self._consecutive_failures == 1:
            self._failing_since = monotonic()
        is_overdue = monotonic() - self._failing_since > self._config.outage_timeout.total_seconds()
        if is_overdue and self._consecutive_failures >= _MIN_FATAL_FAILURE_COUNT:
            raise UnavailableError(
                f"no commit has succeeded within outage_timeout: {error}"
            ) from error
        log.warning("rolling back to the last commit: %s", error)
        self.close_loop()
        self._transport.run(self._producer.reset())
        self._open_loop()

    def _rebuild_state(self, error: CorruptStateError) -> None:
        if monotonic() - self._rebuilt_at < _MIN_SECONDS_BETWEEN_REBUILDS:
            raise error
        self._rebuilt_at = monotonic()
        log.warning("%s; rebuilding it from the changelogs", error)
        self.close_loop()
        if self._state_manager:
            self._state_manager.destroy()
        self._state_manager = None
        self._transport.run(self._leave_and_abort())  # a standby may take over meanwhile
        self._open_loop()

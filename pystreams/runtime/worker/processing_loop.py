"""A worker's main loop. It is replaced when a commit fails or the layout changes."""

from collections import deque
from collections.abc import Collection
from time import monotonic
from typing import Any

from pystreams.errors import OffsetError, ProcessingError, UnavailableError
from pystreams.runtime.assignment.group_member import Assignment, GroupMember
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.snapshot import State, WorkerSnapshot
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.topics.internal_topic_manager import InternalTopicManager
from pystreams.runtime.watermarks.tracker import WatermarkTracker
from pystreams.runtime.worker.backfill_coordinator import BackfillCoordinator
from pystreams.runtime.worker.committer import TaskCommitter
from pystreams.runtime.worker.global_task import GlobalStateUpdateTask
from pystreams.runtime.worker.maintenance import PeriodicMaintenance
from pystreams.runtime.worker.migration_coordinator import MigrationCoordinator
from pystreams.runtime.worker.scheduler import MAX_SLICES_PER_ROUND, ScheduledTask, schedule_round
from pystreams.runtime.worker.task_manager import TaskManager
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import Membership, TransactionalProducer


class ProcessingLoop:
    """Other threads may call only `get_snapshot`."""

    def __init__(
        self,
        worker: WorkerContext,
        topic_manager: InternalTopicManager,
        membership: Membership,
        producer: TransactionalProducer,
        state_manager: StateManager,
        shared_objects: dict[str, Any],
    ) -> None:
        self._worker = worker
        self._state_manager = state_manager
        self._global_tasks = [
            GlobalStateUpdateTask(worker, sub_topology, state_manager, shared_objects)
            for sub_topology in worker.plan.sub_topologies
            if sub_topology.is_global
        ]
        global_stores = {task.store.name: task.store for task in self._global_tasks}
        self.task_manager = TaskManager(worker, state_manager, global_stores, shared_objects)
        self._member = GroupMember(worker, membership, state_manager)
        self.committer = TaskCommitter(
            worker,
            producer,
            topic_manager.copartition_validator,
            self._member.get_stable_generation,
        )
        self.maintenance = PeriodicMaintenance(
            worker, topic_manager, state_manager, self.task_manager
        )
        self.migration = (
            MigrationCoordinator(worker, producer, state_manager)
            if worker.needs_migration
            else None
        )
        stop_point = worker.stop_point
        self.backfill = BackfillCoordinator(worker, stop_point) if stop_point else None
        self.assignment: Assignment | None = None
        self._next_assignment: Assignment | None = None  # until revoked tasks have committed
        self._assigned_at = 0.0
        self._watermark_tracker = WatermarkTracker(worker)
        self._run_queue: deque[ScheduledTask] = deque()  # the tasks yet to run in this round
        self._are_tasks_running = self._has_round_worked = False
        self._is_input_drained = False
        self._tasks_ran_at = monotonic()

    @property
    def state(self) -> State:
        if not self._are_global_stores_loaded:
            return "restoring"
        if self.assignment is None or self._member.is_joining:
            return "rebalancing"
        is_handover = monotonic() - self._assigned_at < self._worker.intervals.handover
        if self.assignment.withheld and is_handover:
            return "rebalancing"
        if self.migration and self.assignment.peers:  # no older member is running the tasks
            return "restoring"
        return "restoring" if self.task_manager.is_restoring else "running"

    @property
    def is_idle(self) -> bool:
        """Whether all input has been read and committed."""
        is_busy = self.task_manager.is_restoring or self.committer.has_work
        return self._is_input_drained and not is_busy

    @property
    def _are_global_stores_loaded(self) -> bool:
        return all(task.is_loaded for task in self._global_tasks)

    def get_snapshot(self) -> WorkerSnapshot:
        # Read before the tasks: the flag is cleared only after the new tasks are published.
        is_rebalancing = self._member.is_rebalancing
        return WorkerSnapshot(
            self._worker,
            self.assignment,
            self._are_global_stores_loaded,
            is_rebalancing,
            self.task_manager.snapshot,
            self._watermark_tracker.hold_monitor.holds,
            self.backfill.progress if self.backfill else (),
            self.task_manager.get_input_positions,
            self.task_manager.get_restore_progress,
            lambda: list(
                filter(None, (task.outage for task in self.task_manager.running.values()))
            ),
        )

    def run_once(self, *, paused: bool) -> bool:
        """Run one iteration. Return True if more work may be available immediately."""
        committer, task_manager = self.committer, self.task_manager
        is_busy = committer.complete_commit()
        is_busy |= self._handle_rebalance()
        if self._global_tasks and self._run_global_tasks():
            return True
        may_run, is_joining = self._are_global_stores_loaded, self._member.is_joining
        if self.migration:
            if may_run and self.assignment and not is_joining:
                is_busy |= self.migration.run_once(self.assignment)
            return is_busy or (self._are_global_stores_loaded and self._member.must_join)
        is_busy |= task_manager.restore(may_start=may_run and self._next_assignment is None)
        self._state_manager.set_loading(task_manager.is_restoring)
        self._are_tasks_running = may_run and not (paused or committer.is_buffer_full)
        if may_run and self.assignment:
            if not paused:
                is_busy |= self._run_tasks(self.assignment)
            if committer.get_seconds_until_due(is_input_drained=self._is_input_drained) == 0:
                committer.begin_commit(self._member.generation)
                is_busy = True
                committer.complete_commit()
            warming = self.assignment.warming
            if warming and not is_joining and all(map(task_manager.is_caught_up, warming)):
                self._member.request_rebalance()
        if self.backfill:
            is_round_complete = self._are_tasks_running and not (self._run_queue or is_joining)
            self._run_backfill(self.backfill, is_idle=is_round_complete and not is_busy)
        self._state_manager.limit_memory()
        self.maintenance.run_due_jobs(
            committer.committed_offsets, has_assignment=self.assignment is not None
        )
        return is_busy or (self._are_global_stores_loaded and self._member.must_join)

    def get_wait_seconds(self) -> float:
        """Return how long the loop may sleep unless the transport wakes it."""
        intervals, now = self._worker.intervals, self._worker.wall_clock()
        tasks = self.task_manager.running.values()
        waits = [intervals.max_wait]
        if self._are_tasks_running:
            waits.append(self._watermark_tracker.get_seconds_until_poll(tasks))
        commit_wait = self.committer.get_seconds_until_due(is_input_drained=self._is_input_drained)
        if commit_wait is not None:
            waits.append(commit_wait)
        waits += [(task.next_wall_clock_punctuation - now) / 1000 for task in tasks]
        return max(min(waits), 0.001)

    def flush(self) -> None:
        """Block until everything that has been processed is committed."""
        if self.assignment:
            self.committer.flush(self.task_manager.running.values(), self._member.generation)

    def shut_down(self) -> None:
        """Take no more input, complete the work in progress, and commit it."""
        tasks = list(self.task_manager.running.values())
        for task in tasks:
            task.begin_shutdown()
        deadline = monotonic() + self._worker.config.shutdown_timeout.total_seconds()
        self.flush()
        while monotonic() < deadline:
            unfinished = [task for task in tasks if task.has_shutdown_work]
            if not unfinished:
                return
            if not sum(task.run_time_slice(takes_input=False) for task in unfinished):
                self._worker.transport.wait(self._worker.intervals.max_wait)
            self.flush()

    def close(self, *, clean: bool) -> None:
        """Discard whatever is not committed."""
        for component in (self.committer, self._member, self._watermark_tracker, self.maintenance):
            component.close()
        for coordinator in (self.migration, self.backfill):
            if coordinator:
                coordinator.close()
        self.task_manager.close(clean=clean)
        for task in self._global_tasks:
            task.close(clean=clean)

    def _handle_rebalance(self) -> bool:
        """Return True if a new assignment was applied. It never blocks the tasks that stay."""
        task_manager, member, committer = self.task_manager, self._member, self.committer
        # Tasks assigned to a worker that is still loading global stores could not run.
        if member.must_join and self._are_global_stores_loaded:
            caught_up = filter(task_manager.is_caught_up, task_manager.standby)
            member.begin_join([*task_manager.running, *caught_up])
        if received := member.poll_assignment(has_uncommitted_work=committer.has_work):
            self._next_assignment = received
            self._run_queue.clear()
            self._is_input_drained = False
        assignment = self._next_assignment
        if assignment is None:
            return False
        revoked = set(task_manager.running.values()).difference(self._list_runnable_tasks())
        if any(map(committer.has_work_of, revoked)):
            committer.request_commit()
            return False
        self._run_queue.clear()
        task_manager.assign(
            assignment.active, assignment.standby, keep_running=assignment.is_continuous
        )
        self.assignment, self._next_assignment = assignment, None
        self._assigned_at = monotonic()
        member.complete_join()
        return True

    def _list_runnable_tasks(self) -> Collection[StreamTask]:
        """Leave out revoked tasks, which only wait for their last commit."""
        running, assignment = self.task_manager.running, self._next_assignment
        if assignment is None:
            return running.values()
        kept = assignment.active if assignment.is_continuous else ()
        return [task for task_id, task in running.items() if task_id in kept]

    def _run_backfill(self, backfill: BackfillCoordinator, *, is_idle: bool) -> None:
        backfill.poll()
        if is_idle and not (self.committer.has_work or self.task_manager.is_restoring):
            tasks = self.task_manager.running.values()
            backfill.advance_idle_tasks(tasks, self._watermark_tracker.result_polled_at)

    def _run_global_tasks(self) -> bool:
        """Return True if the other tasks should wait for the global stores to catch up."""
        behind = [task for task in self._global_tasks if task.run_time_slice() and task.is_behind]
        self._state_manager.limit_memory()
        if behind and monotonic() - self._tasks_ran_at < self._worker.intervals.global_priority:
            return True
        self._tasks_ran_at = monotonic()
        return False

    def _run_tasks(self, assignment: Assignment) -> bool:
        committer, tasks = self.committer, self._list_runnable_tasks()
        if not self._run_queue:
            self._has_round_worked = False
            self._watermark_tracker.update(tasks, assignment)
            self._run_queue.extend(
                schedule_round(tasks, self._worker.timing.aligned_sub_topologies)
            )
        deadline = monotonic() + self._worker.intervals.time_slice
        while self._run_queue:
            if committer.is_buffer_full:
                return False
            if monotonic() > deadline:
                return True
            task, is_ahead, slice_count = self._run_queue.popleft()
            try:
                has_worked = task.run_time_slice(is_ahead=is_ahead)
            except ProcessingError, UnavailableError, OffsetError:
                self.flush()  # the failed record is rolled back; keep those before it
                raise
            committer.collect_work(task)
            if has_worked or is_ahead:
                self._has_round_worked, self._is_input_drained = True, False
            may_repeat = has_worked and not is_ahead and slice_count + 1 < MAX_SLICES_PER_ROUND
            if may_repeat and task.inputs.has_repartition_backlog:
                self._run_queue.appendleft(ScheduledTask(task, False, slice_count + 1))
        if not self._has_round_worked:
            self._is_input_drained = bool(tasks) and not any(t.is_lagging for t in tasks)
        return self._has_round_worked

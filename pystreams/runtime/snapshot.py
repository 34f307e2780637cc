"""The immutable view of a worker that other threads read: queries, status, web and CLI."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from pystreams.record import TopicPartition
from pystreams.runtime.assignment.group_member import Assignment
from pystreams.runtime.restoration.changelog_reader import RestoreProgress
from pystreams.runtime.restoration.state_manager import StorePartitionId
from pystreams.runtime.watermarks.hold_monitor import WatermarkHold
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.buffered import BufferedStore
from pystreams.topology.layout import TaskId
from pystreams.transport.protocol import Outage

State = Literal["created", "rebalancing", "restoring", "running", "stopping", "stopped", "failed"]
# As reported: the last two replace the state of a worker that is alive but cannot make progress.
HealthState = Literal[State, "stuck", "unavailable"]


class InputPosition(NamedTuple):
    source: str
    partition: TopicPartition
    offset: int  # of the next record to process


class BackfillProgress(NamedTuple):
    """In offsets of one source topic, for the whole group."""

    topic: str
    done: int
    total: int


class TaskSnapshot(NamedTuple):
    """The task thread publishes a new one before it closes or clears any of these stores.
    Readers may use only a store's `committed` view."""

    active: frozenset[TaskId] = frozenset()  # running or restoring
    standby: frozenset[TaskId] = frozenset()
    active_stores: Mapping[StorePartitionId, BufferedStore] = {}  # of running tasks, and global
    # Standby stores that hold at least what their changelog held when they were assigned.
    standby_stores: Mapping[StorePartitionId, BufferedStore] = {}


class WorkerSnapshot(NamedTuple):
    context: WorkerContext
    assignment: Assignment | None  # None until the first join completes
    are_global_stores_loaded: bool
    is_rebalancing: bool  # the active tasks may already have another owner
    tasks: TaskSnapshot
    watermark_holds: tuple[WatermarkHold, ...]
    backfill_progress: tuple[BackfillProgress, ...]  # empty without `stop_at`
    # These values change with every batch, so they are copied only on request.
    get_input_positions: Callable[[], Mapping[TaskId, list[InputPosition]]]
    get_restore_progress: Callable[[], list[RestoreProgress]]
    get_task_outages: Callable[[], list[Outage]]


# Returns None while the worker has no processing loop.
SnapshotSupplier = Callable[[], WorkerSnapshot | None]

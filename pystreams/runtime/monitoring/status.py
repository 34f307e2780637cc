"""A report of a worker's health, tasks, lag, stores and metrics."""

from typing import Literal

import msgspec

from pystreams.runtime.metrics import Histogram, RecordWarning
from pystreams.runtime.monitoring.history import HistoryPoint
from pystreams.runtime.monitoring.lag import InputStatus, measure_lag
from pystreams.runtime.monitoring.store_sizes import StoreSizeEstimator
from pystreams.runtime.snapshot import HealthState, WorkerSnapshot
from pystreams.runtime.watermarks.hold_monitor import HOLD_EXPLANATIONS
from pystreams.topology.layout import TaskId

Role = Literal["running", "restoring", "standby"]


class StoreStatus(msgspec.Struct):
    name: str
    partition: int
    entries: int
    bytes: int


class RestoreStatus(msgspec.Struct):
    store: str
    partition: int
    done: int  # in changelog offsets
    remaining: int


class TaskStatus(msgspec.Struct):
    sub_topology: int
    partition: int
    role: Role
    inputs: list[InputStatus]


class WatermarkHoldStatus(msgspec.Struct):
    source: str  # the source node that waits
    topic: str
    partition: int
    reason: str
    owner: str | None
    seconds: float
    explanation: str


class Problem(msgspec.Struct):
    """Why a worker makes no progress. `blocked` becomes `stuck` after `stuck_after`."""

    kind: Literal["unavailable", "blocked", "stuck", "failed"]
    message: str
    seconds: float


class Status(msgspec.Struct):
    run_id: str  # changes when the worker restarts, and so do its counters
    state: HealthState
    paused: bool
    taken_at: float  # seconds on this machine's monotonic clock
    problems: list[Problem]
    counters: dict[str, dict[str, float]]
    histograms: dict[str, dict[str, Histogram]]
    warnings: list[RecordWarning]
    rates: dict[str, dict[str, float]]  # per second; see `WorkerMonitor` for the names
    history: list[HistoryPoint]
    tasks: list[TaskStatus] = []
    other_inputs: list[InputStatus] = []  # of other workers' tasks, at their committed offsets
    stores: list[StoreStatus] = []
    restores: list[RestoreStatus] = []
    watermark_holds: list[WatermarkHoldStatus] = []

    @property
    def own_inputs(self) -> list[InputStatus]:
        return [each for task in self.tasks for each in task.inputs]


def add_tasks(status: Status, snapshot: WorkerSnapshot, *, includes_group: bool) -> None:
    """Fill in the tasks, lag, restores and holds. Blocks for up to a second on the broker."""
    active = snapshot.tasks.active
    inputs = measure_lag(snapshot, snapshot.context.layout.tasks if includes_group else active)
    roles: dict[TaskId, Role] = dict.fromkeys(snapshot.tasks.standby, "standby")
    roles.update(dict.fromkeys(active, "restoring"))
    roles.update(dict.fromkeys(active & snapshot.get_input_positions().keys(), "running"))
    status.tasks = [
        TaskStatus(*task_id, role, inputs.pop(task_id) if task_id in active else [])
        for task_id, role in sorted(roles.items())
    ]
    status.other_inputs = [each for task_inputs in inputs.values() for each in task_inputs]
    status.restores = [
        RestoreStatus(p.store, p.partition, p.position - p.start, p.end - p.position)
        for p in snapshot.get_restore_progress()
    ]
    status.watermark_holds = [
        WatermarkHoldStatus(
            h.source, *h.partition, h.reason, h.owner, h.seconds, HOLD_EXPLANATIONS[h.reason]
        )
        for h in snapshot.watermark_holds
    ]


def add_stores(status: Status, snapshot: WorkerSnapshot, estimator: StoreSizeEstimator) -> None:
    sizes = estimator.estimate_sizes(snapshot.tasks.active_stores)
    status.stores = [StoreStatus(*id, *size) for id, size in sorted(sizes.items())]

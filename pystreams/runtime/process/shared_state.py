"""The state that the worker processes of one instance share, in memory that survives fork."""

import mmap
from collections.abc import Iterable
from time import monotonic
from typing import get_args

from pystreams.runtime.snapshot import HealthState, State

STATES: tuple[State, ...] = get_args(State)
# An instance is in the first of these that any of its workers is in.
HEALTH_STATES: tuple[HealthState, ...] = (
    *("failed", "stuck", "unavailable", "stopping"),
    *("rebalancing", "restoring", "created", "running", "stopped"),
)


class SharedWorkerState:
    def __init__(self, worker_count: int) -> None:
        slots = memoryview(mmap.mmap(-1, 8 * (1 + 3 * worker_count))).cast("d")
        self._paused = slots[:1]
        self._states = slots[1 : 1 + worker_count]
        self._heartbeats = slots[1 + worker_count : 1 + 2 * worker_count]
        self._outages = slots[1 + 2 * worker_count :]

    @property
    def paused(self) -> bool:
        return bool(self._paused[0])

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused[0] = float(paused)

    @property
    def state(self) -> State:
        return choose_worst_state(STATES[int(index)] for index in self._states)

    def record_heartbeat(self, worker_index: int, state: State) -> None:
        """Called on each iteration of a worker's loop."""
        self._states[worker_index] = float(STATES.index(state))
        self._heartbeats[worker_index] = monotonic()

    def record_outage(self, worker_index: int, has_outage: bool) -> None:
        self._outages[worker_index] = float(has_outage)

    def get_heartbeat_age(self, worker_index: int) -> float:
        """Return the seconds since the worker's last heartbeat, or 0 before its first."""
        heartbeat = self._heartbeats[worker_index]
        return heartbeat and monotonic() - heartbeat

    def get_worker_health(self, worker_index: int, stuck_after_seconds: float) -> HealthState:
        """A worker that waits out an outage is not stuck, since a restart would not help."""
        state = STATES[int(self._states[worker_index])]
        if state in ("failed", "stopped"):
            return state
        if self._outages[worker_index]:
            return "unavailable"
        return "stuck" if self.get_heartbeat_age(worker_index) > stuck_after_seconds else state

    def get_instance_health(self, stuck_after_seconds: float) -> HealthState:
        indexes = range(len(self._states))
        return choose_worst_state(self.get_worker_health(i, stuck_after_seconds) for i in indexes)


def choose_worst_state[S: HealthState](states: Iterable[S]) -> S:
    return min(states, key=HEALTH_STATES.index)

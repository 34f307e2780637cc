"""Attributes the task thread's time to operators by sampling its stack from another thread."""

import sys
from collections import defaultdict
from time import monotonic
from types import FrameType
from typing import NamedTuple

from pystreams.runtime.task.error_handler import OPERATOR_QUALNAME

IDLE = "idle"
# By qualified function name. The innermost match counts.
ACTIVITIES = {
    "RecordDecoder.decode": "deserialize",
    "RecordCursor.read": "read",
    "TaskCommitter.begin_commit": "commit",
    "TaskCommitter.complete_commit": "commit",
    "TaskCommitter.flush": "commit",
    "TaskCommitter.collect_work": "produce",
    "TaskManager.restore": "restore",
    "StateManager.limit_memory": "flush",
    "StateManager.continue_persist": "flush",
}
# These run timers and punctuators, and have the operator's name in a parameter.
_EMISSION_FUNCTION = "InternalProcessorContext.emit_each"
_WAIT_FUNCTIONS = ("KafkaTransport.wait", "WorkerRunner._run_until_stopped")


class Location(NamedTuple):
    counter: str  # "operator_seconds" or "runtime_seconds"
    label: str


class StackSampler:
    """One thread calls `sample`. The other methods are safe from any thread."""

    def __init__(self, thread_id: int) -> None:
        self._thread_id = thread_id
        self._sampled_at = monotonic()
        self._seconds: defaultdict[Location, float] = defaultdict(float)

    def sample(self) -> None:
        """Attribute the time since the last call to the thread's current location."""
        now = monotonic()
        self._seconds[self.get_location()] += now - self._sampled_at
        self._sampled_at = now

    def get_totals(self) -> dict[str, dict[str, float]]:
        totals: dict[str, dict[str, float]] = {"operator_seconds": {}, "runtime_seconds": {}}
        for (counter, label), seconds in self._seconds.copy().items():
            totals[counter][label] = seconds
        return totals

    def get_frame(self) -> FrameType | None:
        return sys._current_frames().get(self._thread_id)

    def get_location(self) -> Location:
        frame, callee = self.get_frame(), ""
        while frame is not None:
            name = frame.f_code.co_qualname
            if name == OPERATOR_QUALNAME:
                return Location("operator_seconds", frame.f_code.co_name)
            if name == _EMISSION_FUNCTION and (operator := frame.f_locals.get("operator")):
                return Location("operator_seconds", operator)
            if name in ACTIVITIES:
                return Location("runtime_seconds", ACTIVITIES[name])
            if (callee, name) == _WAIT_FUNCTIONS:
                return Location("runtime_seconds", IDLE)
            frame, callee = frame.f_back, name
        return Location("runtime_seconds", "other")

"""Keeps `peek` and `foreach` from running twice for a record that is retried."""

from typing import Any

from pystreams.operators.base import TaskContext


class SideEffectLog:
    """One operator's calls that `TaskContext.retry_record_after` has rolled back."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._rolled_back: list[tuple[Any, int]] = []  # the earliest call is last

    def should_run(self, key: Any, timestamp: int) -> bool:
        """Return False if the call has been made, or will be made in the retry."""
        if self._task.is_record_deferred:
            return False
        self._task.undo.append((self, key, timestamp))
        if self._rolled_back and self._rolled_back[-1] == (key, timestamp):
            self._rolled_back.pop()
            return False
        return True

    def undo(self, key: Any, timestamp: int) -> None:
        if self._task.is_record_deferred:
            self._rolled_back.append((key, timestamp))

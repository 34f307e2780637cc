"""Lets HTTP requests run ahead of records. While both share the GIL, a request takes twice as long,
and a burst of requests builds a queue."""

import selectors
import threading
from time import monotonic

_MAX_PAUSE_SECONDS = 0.05


class RequestPriority:
    """One per process, as the GIL is."""

    def __init__(self) -> None:
        self.is_server_idle = threading.Event()
        self.is_server_idle.set()
        self._budget_seconds = self._resumed_at = 0.0

    def wait_for_requests(self) -> None:
        """Pause the task thread while the server is busy, for at most half of its time."""
        if self.is_server_idle.is_set():
            return
        now = monotonic()
        budget = min(self._budget_seconds + now - self._resumed_at, _MAX_PAUSE_SECONDS)
        self.is_server_idle.wait(budget)
        self._resumed_at = monotonic()
        self._budget_seconds = max(budget - (self._resumed_at - now), 0)


REQUEST_PRIORITY = RequestPriority()


class PrioritySelector(selectors.DefaultSelector):
    """For the server's event loop, which counts as busy unless it is waiting for its sockets."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0)
        if not events and timeout != 0:
            REQUEST_PRIORITY.is_server_idle.set()
            events = super().select(timeout)
        if events:
            REQUEST_PRIORITY.is_server_idle.clear()
        return events

    def close(self) -> None:
        REQUEST_PRIORITY.is_server_idle.set()
        super().close()

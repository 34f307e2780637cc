"""A processor's scheduled callbacks: their failures, and their last ticks in a run on files."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pystreams.durations import END_OF_TIME
from pystreams.errors import ProcessingError
from pystreams.operators.base import OperatorBinding, Timer, is_record_error
from pystreams.record import Record

# A tick that raises is rolled back, so a callback that fails on a stored entry never recovers.
MAX_CONSECUTIVE_FAILURES = 10
_YEAR_MS = 365 * 86_400_000

type Callback = Callable[[int], object]
# Calls the callback with the time. The last argument is the default timestamp of its forwards.
type Invoke = Callable[[Callback, int, int], None]


class _Punctuator:
    def __init__(
        self, binding: OperatorBinding, invoke: Invoke, callback: Callback, interval: int
    ) -> None:
        self._binding, self._invoke, self._callback = binding, invoke, callback
        self.interval = interval
        self._failure_count = 0

    def tick(self, time: int, default_timestamp: int | None = None) -> None:
        timestamp = time if default_timestamp is None else default_timestamp
        action = partial(self._run, time, timestamp)
        self._binding.task.isolate(self._binding.name, Record(None, None, timestamp), action)

    def _run(self, time: int, timestamp: int) -> None:
        try:
            self._invoke(self._callback, time, timestamp)
        except Exception as error:
            self._failure_count += is_record_error(error)
            if self._failure_count < MAX_CONSECUTIVE_FAILURES:
                raise
            raise ProcessingError(
                f"a scheduled callback of {self._binding.name!r} has raised on "
                f"{self._failure_count} consecutive ticks, last with {error!r}. Each was rolled "
                "back, so it makes no progress: catch the error for the entry that causes it, "
                "or raise UnavailableError during an outage",
                operator=self._binding.name,
            ) from error
        self._failure_count = 0


class PunctuatorSet:
    """The punctuators of one processor."""

    def __init__(self, binding: OperatorBinding, invoke: Invoke) -> None:
        self._binding, self._invoke = binding, invoke
        self._punctuators: WeakKeyDictionary[Timer, _Punctuator] = WeakKeyDictionary()
        self.forward_count = 0

    def schedule(self, interval: int, callback: Callback, *, on_wall_clock: bool) -> Timer:
        punctuator = _Punctuator(self._binding, self._invoke, callback, interval)
        timer = self._binding.task.schedule(interval, punctuator.tick, on_wall_clock=on_wall_clock)
        self._punctuators[timer] = punctuator
        return timer

    def flush(self) -> Iterator[None]:
        """Fire the pending ticks, yielding after each so that the task can commit."""
        timers = sorted(self._punctuators, key=lambda timer: timer.get_due_time())
        if not timers or self._binding.task.get_stream_time() < 0:  # the task had no input
            return
        entry_count, forward_count = self._count_entries(), self.forward_count
        for timer in timers:
            yield from self._tick_while_draining(timer, 0, entry_count)
        # A callback that waits for entries to reach an age has left some or all of them.
        remaining_count = self._count_entries()
        if remaining_count and (
            self.forward_count == forward_count or remaining_count < entry_count
        ):
            for timer in timers:
                yield from self._tick_while_draining(timer, _YEAR_MS, remaining_count)

    def _tick_while_draining(self, timer: Timer, delay: int, max_tick_count: int) -> Iterator[None]:
        """Tick once, and again while each tick removes a store's first or last entry."""
        punctuator, due_time = self._punctuators[timer], timer.get_due_time()
        for index in range(max(max_tick_count, 1)):
            if timer.get_due_time() == END_OF_TIME:
                return
            boundary_keys, time = self._list_boundary_keys(), due_time + index * punctuator.interval
            punctuator.tick(time + delay, time)
            yield
            is_draining = any(store.get(key) is None for store, key in boundary_keys)
            if not (is_draining and self._list_boundary_keys()):
                return

    def _list_stores(self) -> list[Any]:
        task = self._binding.task
        names = (name for name in self._binding.stores if not task.is_global_store(name))
        return list(map(task.get_store, names))

    def _count_entries(self) -> int:
        return sum(1 for store in self._list_stores() for _ in store.all())

    def _list_boundary_keys(self) -> list[tuple[Any, Any]]:
        return [
            (store, entry[0])
            for store in self._list_stores()
            for reverse in (False, True)
            if (entry := next(store.all(reverse=reverse), None))
        ]
